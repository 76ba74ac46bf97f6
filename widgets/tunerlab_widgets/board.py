"""Turn the browser's requests into changes of state, and the state into pages.

Nothing here knows of Jupyter, so a report uses it too.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tunerlab_widgets import header, launcher, tabs
from tunerlab_widgets.jobs import Jobs
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State

_LONG_RUN = 10_000  # trials, above which their knobs are tabulated before a tab asks for them
_POLL_BUSY_MS, _POLL_CHANGING_MS, _POLL_IDLE_MS = 200, 450, 2000


class Board:
    """Shows a source on the tabs of these names.

    A `synchronous` one never defers a panel, and follows no log.
    """

    def __init__(self, source: Any, tab_names: Sequence[str], synchronous: bool = False) -> None:
        self.state = State(source, follows=not synchronous)
        self.tab_names, self.tab = list(tab_names), tab_names[0]
        self._jobs = Jobs(self._between_rounds, synchronous)
        self._buttons: dict[str, Callable[[], Any]] = {}  # the enabled ones of the latest page

    def _between_rounds(self) -> AbstractContextManager[None]:
        session = self.state.session
        return session.between_rounds() if session else nullcontext()

    def handle(self, request: dict[str, Any]) -> None:
        """Apply what the user did. A request that is not understood is ignored."""
        state = self.state
        with self._jobs.page_lock:
            match request:
                case {"ask": "tab", "name": str(name)} if name in (*self.tab_names, "Trial"):
                    self.tab = name
                case {"ask": "set", "control": str(control), "value": value}:
                    state.controls[control] = value
                case {"ask": "press", "control": str(control)} if control in self._buttons:
                    label = control.partition("/")[2]
                    self._jobs.command(label, self._buttons[control])
                case {"ask": "trial", "trial": [str(label), int(position)]}:
                    state.choose_run([run.label for run in state.runs].index(label))
                    self._open_trial(position)
                case {"ask": "trial", "trial": int(position)}:
                    self._open_trial(position)
                case {"ask": "pick", "trials": list(positions)}:
                    state.selection.boxed = [i for i in positions if isinstance(i, int)] or None
                case {"ask": "brush", "knob": str(knob), "range": [low, high]}:
                    state.selection.brush_axis(state.run, knob, low, high)

    def _open_trial(self, position: int) -> None:
        self.tab = "Trial"
        self.state.controls["trial/Trial"] = position + 1
        self.state.has_opened_a_trial = True

    def read_logs(self) -> None:
        """Take in what is new in the logs that are followed."""
        with self._jobs.page_lock:
            if self.state.read_logs():
                self._jobs.forget_panels()

    def page(self, drawn: dict[str, str] | None) -> dict[str, Any]:
        """Describe what to show.

        `drawn` has the version of each panel that the browser already shows, whose body is then
        left out. With None, every panel is left out.
        """
        state = self.state
        with self._jobs.page_lock:
            self.read_logs()
            page, tab_names = Page(state.controls, self._jobs, drawn), []
            if state.runs:
                tab_names = self.applicable_tabs()
                if self.tab not in tab_names:
                    self.tab = tab_names[0]
                head = header.describe(state, page, self.tab)
                tabs.TABS[self.tab](state, page)
                self._prepare_long_run()
            elif state.followers:
                head = header.waiting(state.followers)
            elif state.comparison is not None:
                head = {"task": "Comparison"}
                tabs.transfer.comparison(state, page)
            else:
                head = {"task": "Start a session"}
                launcher.form(state, page)
            self._buttons = page.buttons
            return {
                "head": head,
                "tabs": tab_names,
                "tab": self.tab,
                "blocks": page.blocks,
                "doing": self._jobs.current_command,
                "error": self._jobs.error,
                "script": "\n".join(state.script),
                "poll_ms": self._poll_ms(),
            }

    def applicable_tabs(self) -> list[str]:
        """Return the tabs that the chosen run has something to show on."""
        run = self.state.full_run
        names = [name for name in self.tab_names if name != "Steer" or run.is_steerable]
        applies = {"Shapes": run.is_ranged, "Model": run.is_of_model}
        # A widget of one view keeps it even if it does not apply, in order to say so.
        names = [name for name in names if applies.get(name, True)] or names
        if self.state.has_opened_a_trial and "Trial" not in names:
            names.append("Trial")
        return names

    def _prepare_long_run(self) -> None:
        run = self.state.full_run
        if len(run) > _LONG_RUN and not run.has_cached_trials:
            self._jobs.prefetch(lambda: self.state.full_run.trials)  # a log may grow meanwhile

    def _poll_ms(self) -> int:
        if self._jobs.is_busy:
            return _POLL_BUSY_MS
        may_change = self.state.is_changing or self.state.followers
        return _POLL_CHANGING_MS if may_change else _POLL_IDLE_MS
