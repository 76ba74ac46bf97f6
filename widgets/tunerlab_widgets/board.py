"""Turn the browser's requests into changes of state, and the state into pages.

Nothing here knows of Jupyter, so a report uses it too.
"""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from tunerlab.inspection.scripts import CallSite
from tunerlab_widgets import header, launcher, tabs
from tunerlab_widgets.jobs import Jobs
from tunerlab_widgets.page import Page, Request
from tunerlab_widgets.state import State

_log = logging.getLogger(__name__)
_LONG_RUN = 10_000  # trials, above which their knobs are tabulated before a tab asks for them
_POLL_BUSY_MS, _POLL_CHANGING_MS, _POLL_IDLE_MS = 200, 450, 2000


class Board:
    """Shows a source on the tabs of these names. `site` is where the user passed the source.

    A `synchronous` one never defers a panel, and follows no log.
    """

    def __init__(
        self,
        source: Any,
        tab_names: Sequence[str],
        synchronous: bool = False,
        site: CallSite | None = None,
    ) -> None:
        self.state = State(source, follows=not synchronous, site=site)
        self.tab_names, self.tab = list(tab_names), tab_names[0]
        self._jobs = Jobs(self.state.lock, self._between_rounds, synchronous)

    def _between_rounds(self) -> AbstractContextManager[None]:
        with self.state.lock:
            session = self.state.session
        return session.between_rounds() if session else nullcontext()

    def answer(self, request: Request) -> dict[str, Any]:
        """Handle a request, and return the next page. The browser waits for one, whatever fails."""
        try:
            self.handle(request)
            # A press is answered at once, and the next request brings the panels.
            return self.page(None if request.get("ask") == "press" else request.get("drawn", {}))
        except Exception as error:
            _log.exception("the dashboard could not answer %r", request.get("ask"))
            return {
                "head": {"task": "This view could not be drawn"},
                "tabs": self.tab_names,
                "tab": self.tab,
                "blocks": [],
                "error": f"{type(error).__name__}: {error}",
                "poll_ms": _POLL_IDLE_MS,
            }

    def handle(self, request: Request) -> None:
        """Apply what the user did. A request that is not understood is ignored."""
        if request.get("ask") == "view":
            return
        with self.state.lock:
            self._jobs.acts += 1
            self._change_view(request)
        match request:
            case {"ask": "press", "control": str(control)}:
                self._jobs.command(control.partition("/")[2], partial(self._press, control))

    def _change_view(self, request: Request) -> None:
        state = self.state
        match request:
            case {"ask": "tab", "name": str(name)} if name in (*self.tab_names, "Trial"):
                self.tab = name
            case {"ask": "set", "control": str(control), "value": value}:
                state.controls[control] = value
            case _ if not state.runs:
                pass
            case {"ask": "run", "run": int(position)}:
                state.choose_run(position)
            case {"ask": "trial", "trial": [str(label), int(position)]}:
                if label in (labels := [run.label for run in state.runs]):
                    state.choose_run(labels.index(label))
                    self._open_trial(position)
            case {"ask": "trial", "trial": int(position)}:
                self._open_trial(position)
            case {"ask": "pick", "trials": list(positions)}:
                state.selection.boxed = [i for i in positions if isinstance(i, int)] or None
            case {"ask": "brush", "knob": str(knob), "range": [low, high]}:
                if knob in state.run.space.knobs:
                    state.selection.brush_axis(state.run, knob, low, high)

    def _press(self, control: str) -> None:
        """Act on a button as it is by now, when it may be gone or disabled."""
        with self.state.lock:
            self.state.refresh()
            self._describe(page := Page(self.state.controls, self._jobs, None))
        if action := page.buttons.get(control):
            action()

    def _open_trial(self, position: int) -> None:
        self.tab = "Trial"
        self.state.controls["trial/Trial"] = position + 1
        self.state.has_opened_a_trial = True

    def refresh(self) -> None:
        """Take in what is new in the sessions, and in the logs that are followed."""
        with self.state.lock:
            if self.state.read_logs():
                self._jobs.forget_panels()
            self.state.refresh()

    def page(self, drawn: dict[str, str] | None) -> dict[str, Any]:
        """Describe what to show.

        `drawn` has the version of each panel that the browser already shows, whose body is then
        left out. With None, every panel is left out.
        """
        with self.state.lock:
            # These are read first, so that a page never says that all is done and shows less.
            doing, self._jobs.is_changing = self._jobs.current_command, self.state.is_changing
            self.refresh()
            head, tab_names = self._describe(page := Page(self.state.controls, self._jobs, drawn))
            return {
                "head": head,
                "tabs": tab_names,
                "tab": self.tab,
                "blocks": page.blocks,
                "doing": doing,
                "error": self._jobs.error,
                "script": "" if self.state.shows_form else self.state.script_text,
                "poll_ms": _POLL_BUSY_MS if doing else self._poll_ms(),
            }

    def _describe(self, page: Page) -> tuple[header.Head, list[str]]:
        """Fill a page in, and return its head and its tabs."""
        state = self.state
        if state.shows_form:
            launcher.form(state, page)
            return {"task": "Start a session"}, []
        if not state.runs and state.followers:
            return header.waiting(state.followers), []
        if not state.runs and state.comparison is not None:
            tabs.transfer.comparison(state, page)
            return {"task": "Comparison"}, []
        if not state.runs:
            return {"task": "No trials", "note": "The source has no trial to show."}, []
        header.choose_run(state, page)
        if self.tab not in (tab_names := self.applicable_tabs()):
            self.tab = tab_names[0]
        head = header.describe(state, page, self.tab)
        tabs.TABS[self.tab](state, page)
        self._prepare_long_run()
        return head, tab_names

    def applicable_tabs(self) -> list[str]:
        """Return the tabs that the chosen run has something to show on."""
        run = self.state.full_run
        applies = {
            "Model": run.is_of_model,
            "Shapes": run.is_ranged,
            "Runs": len(self.state.runs) > 1,
            "Steer": run.is_steerable,
            "Result": run.is_live,
        }
        # A widget of one view keeps it even if it does not apply, in order to say so.
        names = [name for name in self.tab_names if applies.get(name, True)] or self.tab_names[:]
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
        may_change = self._jobs.is_changing or self.state.is_changing or self.state.followers
        return _POLL_CHANGING_MS if may_change else _POLL_IDLE_MS
