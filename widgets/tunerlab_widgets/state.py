"""What a dashboard shows and what its user has chosen: all that a tab reads or changes."""

import os
import threading
import time
from typing import Any

import tunerlab as tl
from tunerlab.inspection import Follower, Run, is_race, is_session, revision, runs
from tunerlab.inspection.scripts import CallSite
from tunerlab_widgets.playback import Playback
from tunerlab_widgets.results import Results
from tunerlab_widgets.script import Script
from tunerlab_widgets.selection import Selection

_SETTLING_S = 4  # a log counts as changing for so long after it has, until every panel is redrawn
# The controls that lose their meaning when another run is chosen.
_OF_ONE_RUN = ("trial/", "hand/", "search/", "parallel/", "predictions/", "length/", "tiling/")


class State:
    """`source` is anything that `runs` reads, the result of `tl.compare`, or None.

    Unless it `follows` them, the logs at a path are read only once.
    """

    def __init__(self, source: Any, follows: bool = True, site: CallSite | None = None) -> None:
        self.lock = threading.RLock()  # held while a request is handled or a page described
        self.controls: dict[str, Any] = {}  # what the user has entered, by "block/label"
        self.remembered: dict[Any, Any] = {}  # what tabs keep from one page to the next
        self.script, self.results = Script(source, site), Results()
        self.selection, self.playback = Selection(), Playback()
        self.has_opened_a_trial = False
        self.has_form = self.shows_form = source is None
        self._follows = follows
        self.runs: list[Run] = []  # as of the latest `refresh`, so that a page shows one moment
        self.position = 0  # of the chosen run
        self._vanished: tuple[Run, Selection] | None = None  # the chosen run, if its log has gone
        self._parts: list[Any] = []  # sessions, races, followers and runs
        self._key: Any = None  # of `runs`
        self._read_after = self._changing_until = 0.0
        # Recognised by its method, as importing its class would import pandas.
        self.comparison: Any = source if hasattr(source, "curves") else None
        if source is not None and self.comparison is None:
            self._parts = self._parts_of(source)
        self.refresh()

    def _parts_of(self, source: Any) -> list[Any]:
        if isinstance(source, list | tuple):
            return [part for each in source for part in self._parts_of(each)]
        if self._follows and isinstance(source, str | os.PathLike):
            return [Follower(source)]
        if is_session(source) or is_race(source) or isinstance(source, Follower):
            return [source]
        return runs(source)

    def show(self, source: Any) -> None:
        """Add what the form has started or opened, in place of any earlier view of its folders."""
        parts = self._parts_of(source)
        folders = _folders_of(parts)
        with self.lock:
            others = [part for part in self._parts if not folders & _folders_of([part])]
            self._parts, self.shows_form = others, False
            self.refresh()
            count = len(self.runs)
            self._parts = others + parts
            self.refresh()
            self.choose_run(count)

    @property
    def sessions(self) -> list[Any]:
        return [session for part in self._parts for session in _sessions_in(part)]

    @property
    def followers(self) -> list[Follower]:
        return [part for part in self._parts if isinstance(part, Follower)]

    @property
    def follower(self) -> Follower | None:
        """The follower whose log the chosen run is from, if any."""
        run = self.full_run
        return next((each for each in self.followers if run in each.log_runs), None)

    def read_logs(self) -> bool:
        """Take in what is new in the followed logs.

        Return whether trials that were on show have gone, as when a log is replaced.
        """
        if not self.followers or (began := time.monotonic()) < self._read_after:
            return False
        self.refresh()
        earlier_runs = self.runs
        for follower in self.followers:
            follower.update()
        self.refresh()
        now = time.monotonic()
        self._read_after = now + (now - began)  # a log that is read whole takes half the time
        if self.runs is earlier_runs:
            return False
        self._changing_until = now + _SETTLING_S
        tables = {run.table for run in self.runs}
        return any(run.table not in tables for run in earlier_runs if run.table)

    def refresh(self) -> None:
        """Take a new snapshot of the runs, if a session or a log has recorded something.

        The chosen run and its selection are kept, even while its log is gone for a time.
        """
        revisions = [(id(session), revision(session)) for session in self.sessions]
        key = (
            list(map(id, self._parts)),
            revisions,
            [follower.log_runs for follower in self.followers],
        )
        if key == self._key:
            return
        chosen = self._vanished or ((self.full_run, self.selection) if self.runs else None)
        parts = [[p.sessions, p.log_runs] if isinstance(p, Follower) else p for p in self._parts]
        self._key, self.runs = key, runs(parts)
        if chosen is None:
            return
        earlier, selection = chosen
        if (later := _successor(earlier, self.runs)) is None:
            self._vanished, self.selection = chosen, Selection()
            self.position, self.playback = 0, Playback()
        else:
            selection.carry_over(earlier, later)
            self._vanished, self.selection = None, selection
            self.position = self.runs.index(later)

    def choose_run(self, position: int) -> None:
        if position != self.position and position in range(len(self.runs)):
            self.position, self._vanished, self.has_opened_a_trial = position, None, False
            self.selection, self.playback = Selection(), Playback()
            for control in [name for name in self.controls if name.startswith(_OF_ONE_RUN)]:
                del self.controls[control]

    @property
    def full_run(self) -> Run:
        """The chosen run, with all its trials."""
        return self.runs[self.position]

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
    def race(self) -> Any:
        """The race that the chosen run is in, or None."""
        root = self.session.root if self.session else None
        return next((p for p in self._parts if is_race(p) and root in p.values()), None)

    @property
    def is_changing(self) -> bool:
        """Whether a session is running, a recording is playing or a log has just changed."""
        steered = (*self.sessions, *filter(is_race, self._parts))
        is_running = any(each.state == "running" for each in steered)
        return is_running or self.playback.is_playing or time.monotonic() < self._changing_until

    @property
    def is_measuring(self) -> bool:
        return any(s.state == "running" and not s.device.is_replay for s in self.sessions)

    @property
    def is_active(self) -> bool:
        """Whether a session is running or paused, or a log is followed."""
        return bool(self.followers) or any(session.active for session in self.sessions)

    @property
    def script_text(self) -> str:
        """Python that repeats the chosen run's session or race, and the experiments."""
        chosen = self.race or (self.session and self.session.root)
        return self.script.text(_sessions_in(chosen))


def _successor(earlier: Run, found: list[Run]) -> Run | None:
    """Return the run that an earlier one has become."""
    if earlier in found:
        return earlier
    if earlier.session:  # it may have gone on with another device, or have had none yet
        root, operator = earlier.session.root, earlier.task.operator
        for run in found:
            if run.session and run.session.root is root and run.task.operator == operator:
                return run
    same_task = [run for run in found if run.key == earlier.key]
    # Of the same task in several sources, it is the one that went on from the earlier run.
    successors = (run for run in same_task if run.continues(earlier))
    return next(successors, next((run for run in same_task if run.table), None))


def _folders_of(parts: list[Any]) -> set[Any]:
    stored = {session.journal.folder for part in parts for session in _sessions_in(part)}
    return (stored | {part.path for part in parts if isinstance(part, Follower)}) - {None}


def _sessions_in(part: Any) -> list[Any]:
    if isinstance(part, Follower):
        return part.sessions
    if is_race(part):
        return list(part.values())
    return [part] if is_session(part) else []
