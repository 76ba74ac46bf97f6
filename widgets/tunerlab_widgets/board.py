"""A dashboard's state, and the page that follows from it. Nothing here knows of Jupyter."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tunerlab.history.history import History
from tunerlab_widgets import header, launcher, tabs
from tunerlab_widgets.figures.model import is_model
from tunerlab_widgets.figures.shapes import is_ranged
from tunerlab_widgets.jobs import Jobs
from tunerlab_widgets.page import Page
from tunerlab_widgets.playback import Playback
from tunerlab_widgets.run import Run, runs

_MANY = 10_000  # trials, whose knobs are laid out before a tab asks for them
_OF_A_TASK = ("restrict", "configure", "measure", "sweep")
_POLL_MS = {"busy": 200, "moving": 450, "still": 2000}


class Board:
    """`script` is the Python that does what has been clicked."""

    def __init__(self, source: Any, names: Sequence[str], patient: bool = False) -> None:
        self.names, self.tab = list(names), names[0]
        self.state: dict[str, Any] = {}
        self.script: list[str] = []
        self.jobs, self.playback = Jobs(self._aside, patient), Playback()
        self.brush: dict[str, tuple[int, int]] = {}  # positions of a knob's values, both included
        self.picked: list[int] | None = None
        self._has_opened_a_trial = False
        self.restrictions: list[dict[str, Any]] = []  # earlier ones, to go back to
        self.comparison: Any = source if hasattr(source, "curves") else None
        self._buttons: dict[str, Callable[[], Any]] = {}
        self._lock, self._position = self.jobs.drawing, 0
        self.look_at([] if source is None or self.comparison is not None else source)

    def look_at(self, source: Any) -> None:
        parts = source if isinstance(source, list | tuple) else [source]
        self._parts = [part if hasattr(part, "journal") else runs(part) for part in parts]
        self._read: tuple[Any, list[Run]] = (None, [])

    @property
    def runs(self) -> list[Run]:
        """As of now. They are read again only when a session has moved."""
        logs = (part.journal.contents for part in self._parts if hasattr(part, "journal"))
        counts = [(len(c.trials), len(c.events), len(c.rankings), c.device) for c in logs]
        if counts != self._read[0]:
            self._read = counts, runs(self._parts)
        return self._read[1]

    @property
    def whole(self) -> Run:
        """The chosen run."""
        return self.runs[min(self._position, len(self.runs) - 1)]

    @property
    def run(self) -> Run:
        """The chosen run, as far as it has been played."""
        return self.playback.so_far(self.whole)

    @property
    def every(self) -> list[Run]:
        """The chosen run, and then the others."""
        whole = self.whole
        return [self.run, *(run for run in self.runs if run is not whole)]

    @property
    def history(self) -> History:
        return History(run.task for run in self.runs if len(run))

    @property
    def session(self) -> Any:
        """For a model, the view of the chosen task."""
        return self.whole.session if self.runs else None

    def _aside(self) -> AbstractContextManager[Any]:
        return self.session.between_rounds() if self.session else nullcontext()

    def selected(self, run: Run) -> np.ndarray | None:
        """Which trials are within the brush, and the box if one was drawn."""
        if not self.brush and self.picked is None:
            return None
        mask = np.isin(np.arange(len(run)), self.picked) if self.picked else np.ones(len(run), bool)
        for name, (low, high) in self.brush.items():
            column = run.trials.rows[:, list(run.space.knobs).index(name)]
            mask &= (low <= column) & (column <= high)
        return mask

    @property
    def selection(self) -> Any:
        """A key for the panels that show it."""
        return self.brush, self.picked and hash(tuple(self.picked))

    def clear_selection(self) -> None:
        self.brush, self.picked = {}, None

    def choose(self, position: int) -> None:
        if position != self._position:
            self._position, self._has_opened_a_trial, self.playback = position, False, Playback()
            self.clear_selection()
            self.state["run/Run"] = header.run_labels(self.runs)[position]

    def handle(self, request: dict[str, Any]) -> None:
        """Take in what the user did."""
        with self._lock:
            match request:
                case {"ask": "tab", "name": str(name)} if name in (*self.names, "Trial"):
                    self.tab = name
                case {"ask": "set", "control": str(control), "value": value}:
                    self.state[control] = value
                case {"ask": "press", "control": str(control)} if control in self._buttons:
                    self.jobs.command(control.partition("/")[2], self._buttons[control])
                case {"ask": "trial", "trial": [str(label), int(trial)]}:
                    self.choose([run.label for run in self.runs].index(label))
                    self.handle({"ask": "trial", "trial": trial})
                case {"ask": "trial", "trial": int(trial)}:
                    self.tab, self.state["trial/Trial"] = "Trial", trial + 1
                    self._has_opened_a_trial = True
                case {"ask": "pick", "trials": list(trials)}:
                    self.picked = [trial for trial in trials if isinstance(trial, int)] or None
                case {"ask": "brush", "knob": str(name), "range": [low, high]}:
                    steps = len(self.run.space.knobs[name]) - 1
                    ends = max(math.ceil(low * steps), 0), min(math.floor(high * steps), steps)
                    self.brush = self.brush | {name: ends} if ends[0] <= ends[1] else self.brush

    def page(self, drawn: dict[str, str] | None) -> dict[str, Any]:
        """What to show, without the panels that the browser has `drawn`; with None, without any."""
        with self._lock:
            page, head, names = Page(self.state, self.jobs, drawn), {}, list(self.names)
            if self.runs:
                is_tuned = self.session and self.whole.task.device  # not left to PyTorch
                names = [name for name in names if name != "Steer" or is_tuned]
                applies = {"Shapes": is_ranged(self.whole), "Model": is_model(self.whole)}
                names = [name for name in names if applies.get(name, True)] or names
                names += ["Trial"] * (self._has_opened_a_trial and "Trial" not in names)
                self.tab = self.tab if self.tab in names else names[0]
                head = header.describe(self, page)
                tabs.TABS[self.tab](self, page)
            elif self.comparison is not None:
                head, names = {"task": "Comparison"}, []
                tabs.transfer.given(self, page)
            else:
                head, names = {"task": "Start a session"}, []
                launcher.form(self, page)
            self._buttons = page.buttons
            if self.runs and len(whole := self.whole) > _MANY and "trials" not in vars(whole):
                self.jobs.ahead(lambda: whole.trials)
            pace = "busy" if self.jobs.is_busy else "moving" if self.is_moving else "still"
            return {
                "head": head,
                "tabs": names,
                "tab": self.tab,
                "blocks": page.blocks,
                "doing": self.jobs.doing,
                "error": self.jobs.error,
                "script": "\n".join(self.script),
                "poll_ms": _POLL_MS[pace],
            }

    @property
    def is_moving(self) -> bool:
        states = (getattr(part, "state", None) for part in self._parts)
        return self.playback.is_playing or "running" in states

    @property
    def is_active(self) -> bool:
        return any(getattr(part, "active", False) for part in self._parts)

    def call(self, method: str, /, *args: Any, **keywords: Any) -> Any:
        """Steer the session, and write down how."""
        session, name = self.session.root, "session"
        if method in _OF_A_TASK and (task := self.session.task_name):
            session, name = self.session, f"session.task({task!r})"
        result = getattr(session, method)(*args, **keywords)
        keywords.pop("wait", None)
        self.script.append(launcher.spelled(f"{name}.{method}", *args, **keywords))
        return result
