"""Make the panels and carry out the commands, the slow ones in background threads."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple

from tunerlab.inspection import EmptyError, cpu

type Body = dict[str, Any]  # a panel's content, under one of: figure, table, code, empty, failed

# When a panel is made:
# - "live": while its page is described, and again for each new trial.
# - "now": while its page is described. As trials come in, it is made again every few seconds.
# - "soon": in the background, between the session's rounds, so it may use the session's cost model.
# - "long": in the background, in another thread, as it may take seconds.
# The last two take the CPU lock, so that they disturb no timing.
type Pace = Literal["live", "now", "soon", "long"]

_MIN_REFRESH_S = 2.5
_COMMAND_WAIT_S = 0.02
_WORKING = {"empty": "Working\N{HORIZONTAL ELLIPSIS}"}
_versions = count(time.time_ns())  # a browser may still show those of an earlier kernel


class Shown(NamedTuple):
    """A panel's content. It `is_stale` while it answers what the user asked before."""

    version: str
    body: Body
    is_stale: bool = False


@dataclass
class _Panel:
    key: Any  # of what it was last asked to show
    acts: int  # how many the user had made by then
    shown: Shown = field(default_factory=lambda: Shown(str(next(_versions)), _WORKING))
    refresh_after: float = math.inf
    future: Future[None] | None = None

    def fill(self, make: Callable[[], Any]) -> None:
        began = time.monotonic()
        body, now = _body_from(make), time.monotonic()
        self.shown = Shown(str(next(_versions)), body)
        # Refreshing a panel takes about a tenth of the time at most.
        interval_s = max(_MIN_REFRESH_S, 10 * min(now - began, 1))
        self.refresh_after = now if "empty" in body else now + interval_s


def _body_from(make: Callable[[], Any]) -> Body:
    """`make` returns code as a string, a figure's data, or a finished body."""
    try:
        content = make()
    except EmptyError as reason:
        return {"empty": str(reason)}
    except Exception as error:
        return {"failed": f"{type(error).__name__}: {error}"}
    if isinstance(content, str):
        return {"code": content}
    return {"figure": content} if "data" in content else content


class Jobs:
    """If `synchronous`, as for a report, every panel is made at once, whatever its pace."""

    def __init__(
        self,
        page_lock: AbstractContextManager[Any],
        between_rounds: Callable[[], AbstractContextManager[None]],
        synchronous: bool,
    ) -> None:
        self._between_rounds, self._synchronous = between_rounds, synchronous
        self._panels: dict[str, _Panel] = {}
        self._workers = {pace: ThreadPoolExecutor(1, "tunerlab-view") for pace in ("soon", "long")}
        self._command_thread = ThreadPoolExecutor(1, "tunerlab-command")
        self._commands: dict[str, Future[None]] = {}  # by the label of their button
        self._page_lock = page_lock
        self.acts = 0  # of the user's, so far
        self.is_changing = False  # whether trials are coming in
        self.error = ""  # of the latest command

    @property
    def current_command(self) -> str:
        """The label of the button whose action is under way."""
        return next((label for label, done in list(self._commands.items()) if not done.done()), "")

    @property
    def is_busy(self) -> bool:
        futures = (panel.future for panel in list(self._panels.values()) if panel.future)
        return bool(self.current_command) or not all(future.done() for future in futures)

    def panel(self, name: str, make: Callable[[], Any], key: Any, pace: Pace) -> Shown:
        """Return a panel's content, which is a placeholder until it has been made.

        It is made again if `key` has changed: at once, unless all that has happened is more trials.
        """
        earlier = self._panels.get(name)
        if earlier and earlier.key == key:
            earlier.acts = self.acts
            return earlier.shown
        only_grew = earlier is not None and earlier.acts == self.acts and self.is_changing
        if earlier and only_grew and pace != "live" and time.monotonic() < earlier.refresh_after:
            return earlier.shown
        panel = self._panels[name] = _Panel(key, self.acts)
        if pace in ("live", "now") or self._synchronous:
            panel.fill(make)
            return panel.shown
        if earlier and earlier.future:
            earlier.future.cancel()
        if earlier and (only_grew or pace == "soon"):  # it stays for now, so that nothing flickers
            panel.shown = earlier.shown._replace(is_stale=earlier.shown.is_stale or not only_grew)
        shown = panel.shown
        panel.future = self._workers[pace].submit(self._fill_under_lock, panel, make, pace)
        return shown

    def _fill_under_lock(self, panel: _Panel, make: Callable[[], Any], pace: Pace) -> None:
        with self._page_lock:
            pass  # the page that asked for the panel is finished first
        with self._between_rounds() if pace == "soon" else nullcontext(), cpu.exclusive():
            panel.fill(make)

    def forget_panels(self) -> None:
        """Have every panel made again, whatever its key."""
        self._panels = {}

    def prefetch(self, work: Callable[[], Any]) -> None:
        """Start on something that a later page will need."""
        self._workers["long"].submit(work)

    def command(self, label: str, action: Callable[[], Any]) -> None:
        """Run a button's action after any earlier ones, unless it is still under way."""

        def run() -> None:
            try:
                action()
            except Exception as error:
                self.error = str(error)
            self.acts += 1

        if label in self._commands and not self._commands[label].done():
            return
        self.error = ""
        self._commands.pop(label, None)
        self._commands[label] = self._command_thread.submit(run)
        wait([self._commands[label]], _COMMAND_WAIT_S)
