"""What a dashboard shows and what its user has chosen: all that a tab reads or changes."""

import math
import os
import time
from typing import Any

import numpy as np

import tunerlab as tl
from tunerlab.inspection import Follower, Run, is_session, revision, runs
from tunerlab_widgets.playback import Playback
from tunerlab_widgets.python_code import format_call

_TASK_METHODS = ("restrict", "configure", "measure", "sweep")  # the others act on a whole session
_SETTLING_S = 4  # a log counts as changing for so long after it has, until every panel is redrawn


class Selection:
    """The trials that the user has picked out, which every view highlights."""

    def __init__(self) -> None:
        self.brush: dict[str, tuple[int, int]] = {}  # by knob, its first and last value's index
        self.boxed: list[int] | None = None  # the positions of the trials within a drawn box

    @property
    def key(self) -> Any:
        """A key for the panels that show it."""
        return self.brush, hash(tuple(self.boxed)) if self.boxed else None

    def mask(self, run: Run) -> np.ndarray | None:
        """Return which trials are within both the brush and the box; None if there is neither."""
        if not self.brush and not self.boxed:
            return None
        mask = np.isin(np.arange(len(run)), self.boxed) if self.boxed else np.ones(len(run), bool)
        for knob, (first, last) in self.brush.items():
            indices = run.trials.rows[:, list(run.space.knobs).index(knob)]
            mask &= (first <= indices) & (indices <= last)
        return mask

    def brush_values(self, knob: str, first: int, last: int) -> None:
        # A new dict, as a panel in another thread may be reading the old one.
        self.brush = self.brush | {knob: (first, last)}

    def brush_axis(self, run: Run, knob: str, low: float, high: float) -> None:
        """Brush the values between two heights, from 0 to 1, of a knob's axis, if there are any."""
        steps = len(run.space.knobs[knob]) - 1
        first, last = max(math.ceil(low * steps), 0), min(math.floor(high * steps), steps)
        if first <= last:
            self.brush_values(knob, first, last)

    def carry_over(self, earlier: Run, later: Run) -> None:
        """Keep the same values brushed, although a log's new trials may add values between them."""
        if not later.continues(earlier):
            self.boxed = None
        brush = {}
        for knob, ends in self.brush.items():
            values = later.space.knobs.get(knob, ())
            first, last = (earlier.space.knobs[knob][end] for end in ends)
            if first in values and last in values:
                brush[knob] = values.index(first), values.index(last)
        self.brush = brush

    def clear(self) -> None:
        self.brush, self.boxed = {}, None


class State:
    """`source` is anything that `runs` reads, the result of `tl.compare`, or None.

    Unless it `follows` them, the logs at a path are read only once.
    """

    def __init__(self, source: Any, follows: bool = True) -> None:
        self.controls: dict[str, Any] = {}  # what the user has entered, by "block/label"
        self.remembered: dict[str, Any] = {}  # what tabs keep from one page to the next
        self.script: list[str] = []  # the lines of Python that do what has been clicked
        self.earlier_restrictions: list[dict[str, Any]] = []
        self.selection, self.playback = Selection(), Playback()
        self.has_opened_a_trial = False
        self._chosen, self._follows = 0, follows
        self._vanished: tuple[Run, Selection] | None = None  # the chosen run, if its log has gone
        self._log_revision, self._read_after, self._changing_until = 0, 0.0, 0.0
        # Recognised by its method, as importing its class would import pandas.
        self.comparison: Any = source if hasattr(source, "curves") else None
        self.set_source([] if source is None or self.comparison is not None else source)

    def set_source(self, source: Any) -> None:
        """Show another source. Sessions, and the logs at a path, are followed."""
        parts = list(source) if isinstance(source, list | tuple) else [source]
        if self._follows:
            parts = [Follower(p) if isinstance(p, str | os.PathLike) else p for p in parts]
        self._sessions = [part for part in parts if is_session(part)]
        self._followers = {i: part for i, part in enumerate(parts) if isinstance(part, Follower)}
        self._parts: list[Any] = [
            part if is_session(part) else runs(part.runs if i in self._followers else part)
            for i, part in enumerate(parts)
        ]
        self._cache: tuple[Any, list[Run]] = (None, [])  # one value, as threads share it

    @property
    def followers(self) -> list[Follower]:
        return list(self._followers.values())

    @property
    def follower(self) -> Follower | None:
        """The follower that the chosen run is from, if any."""
        run = self.full_run
        return next((each for i, each in self._followers.items() if run in self._parts[i]), None)

    def read_logs(self) -> bool:
        """Take in what is new in the followed logs, and keep the chosen run and the selection.

        Return whether trials that were on show have gone, as when a log is replaced.
        """
        if not self._followers or (began := time.monotonic()) < self._read_after:
            return False
        for follower in self.followers:
            follower.update()
        now = time.monotonic()
        self._read_after = now + (now - began)  # a log that is read whole takes half the time
        if all(self._parts[i] == follower.runs for i, follower in self._followers.items()):
            return False
        earlier_runs = self.runs
        chosen = self._vanished or ((self.full_run, self.selection) if earlier_runs else None)
        for i, follower in self._followers.items():
            self._parts[i] = follower.runs
        self._log_revision, self._changing_until = self._log_revision + 1, now + _SETTLING_S
        if chosen:
            self._choose_again(*chosen)
        tables = {run.table for run in self.runs}
        return any(run.table not in tables for run in earlier_runs if run.table)

    def _choose_again(self, earlier: Run, selection: Selection) -> None:
        """Choose the run that stands for an earlier one. If there is none, wait for its return."""
        same_task = [run for run in self.runs if run.key == earlier.key]
        # Of the same task in several sources, it is the one that went on from the earlier run.
        successors = (run for run in same_task if run.continues(earlier))
        later = next(successors, next((run for run in same_task if run.table), None))
        if later is None:
            self._vanished, self.selection = (earlier, selection), Selection()
            self._chosen, self.playback = 0, Playback()
        else:
            selection.carry_over(earlier, later)
            self._vanished, self.selection = None, selection
            self._chosen = self.runs.index(later)
        if self.runs:
            self.controls["run/Run"] = self.run_labels[self._chosen]

    @property
    def runs(self) -> list[Run]:
        """All the runs. They are read again only if a session or a log has recorded something."""
        revisions = [self._log_revision, *map(revision, self._sessions)]
        if revisions != self._cache[0]:
            self._cache = revisions, runs(self._parts)
        return self._cache[1]

    @property
    def run_labels(self) -> list[str]:
        return [f"{number}. {run.label}" for number, run in enumerate(self.runs, 1)]

    def choose_run(self, position: int) -> None:
        if position != self._chosen:
            self._chosen, self.has_opened_a_trial, self.playback = position, False, Playback()
            self._vanished = None
            self.selection.clear()
            self.controls["run/Run"] = self.run_labels[position]

    @property
    def full_run(self) -> Run:
        """The chosen run, with all its trials."""
        return self.runs[min(self._chosen, len(self.runs) - 1)]

    @property
    def run(self) -> Run:
        """The chosen run, as far as it has been played."""
        return self.playback.so_far(self.full_run)

    @property
    def runs_chosen_first(self) -> list[Run]:
        full_run = self.full_run
        return [self.run, *(run for run in self.runs if run is not full_run)]

    @property
    def history(self) -> tl.History:
        return tl.History(run.task for run in self.runs if len(run))

    @property
    def session(self) -> Any:
        """The chosen run's session, which for a model is that of one task; or None."""
        return self.full_run.session if self.runs else None

    @property
    def is_changing(self) -> bool:
        """Whether a session is running, a recording is playing or a log has just changed."""
        is_running = any(session.state == "running" for session in self._sessions)
        return is_running or self.playback.is_playing or time.monotonic() < self._changing_until

    @property
    def is_active(self) -> bool:
        """Whether a session is running or paused, or a log is followed."""
        return bool(self._followers) or any(session.active for session in self._sessions)

    def call(self, method: str, /, *args: Any, **keywords: Any) -> Any:
        """Call a method of the session, and add the call to the script."""
        session, expression = self.session.root, "session"
        if method in _TASK_METHODS and (task := self.session.task_name):
            session, expression = self.session, f"session.task({task!r})"
        result = getattr(session, method)(*args, **keywords)
        keywords.pop("wait", None)  # unlike a button, a script should wait
        self.script.append(format_call(f"{expression}.{method}", *args, **keywords))
        return result
