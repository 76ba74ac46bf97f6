"""Make the panels and carry out the commands, the slow ones in background threads."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from tunerlab.inspection import EmptyError, cpu

Body = dict[str, Any]  # a panel's content, under one of: figure, table, code, empty, failed

# When a panel is made:
# - "now": while its page is described.
# - "soon": in the background, between the session's rounds, so it may use the session's cost model.
# - "long": in the background, in another thread, as it may take seconds.
# The last two take the CPU lock, so that they disturb no timing.
Pace = Literal["now", "soon", "long"]

_MIN_REFRESH_S = 2.5
_COMMAND_WAIT_S = 0.02
_WORKING = {"empty": "Working\N{HORIZONTAL ELLIPSIS}"}
_versions = count(time.time_ns())  # a browser may still show those of an earlier kernel


@dataclass
class _Panel:
    key: str
    refresh_key: str
    version: str
    body: Body
    refresh_after: float = 0.0
    future: Future[None] | None = None

    def fill(self, make: Callable[[], Any]) -> None:
        began = time.monotonic()
        self.body = _body_from(make)
        self.version, now = str(next(_versions)), time.monotonic()
        # Refreshing a panel takes about a tenth of the time at most.
        interval_s = max(_MIN_REFRESH_S, 10 * min(now - began, 1))
        self.refresh_after = now if "empty" in self.body else now + interval_s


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
        self, between_rounds: Callable[[], AbstractContextManager[None]], synchronous: bool
    ) -> None:
        self._between_rounds, self._synchronous = between_rounds, synchronous
        self._panels: dict[str, _Panel] = {}
        self._workers = {pace: ThreadPoolExecutor(1, "tunerlab-view") for pace in ("soon", "long")}
        self._commands = ThreadPoolExecutor(1, "tunerlab-command")
        self.page_lock = threading.RLock()  # held while a request is handled or a page described
        self.current_command = ""  # its button's label
        self.error = ""  # of the latest command

    @property
    def is_busy(self) -> bool:
        futures = (panel.future for panel in self._panels.values() if panel.future)
        return bool(self.current_command) or not all(future.done() for future in futures)

    def panel(
        self, name: str, make: Callable[[], Any], key: str, refresh_key: str, pace: Pace
    ) -> tuple[str, Body]:
        """Return a panel's version and body, which is a placeholder until it has been made.

        It is made again at once if `key` has changed, and in a while if `refresh_key` has.
        """
        panel = self._panels.get(name)
        if panel is None or panel.key != key:
            if panel and panel.future:
                panel.future.cancel()
            # For a short wait the previous picture stays, so that nothing flickers.
            placeholder = panel.body if panel and pace == "soon" else _WORKING
            panel = self._panels[name] = _Panel(key, refresh_key, str(next(_versions)), placeholder)
        elif panel.refresh_key == refresh_key or time.monotonic() < panel.refresh_after:
            return panel.version, panel.body
        panel.refresh_key, panel.refresh_after = refresh_key, math.inf
        if pace == "now" or self._synchronous:
            panel.fill(make)
        else:
            panel.future = self._workers[pace].submit(self._fill_under_lock, panel, make, pace)
        return panel.version, panel.body

    def _fill_under_lock(self, panel: _Panel, make: Callable[[], Any], pace: Pace) -> None:
        with self.page_lock:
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
        """Run a button's action after any earlier ones. A slow one is shown as under way."""

        def run() -> None:
            self.current_command = label
            try:
                action()
            except Exception as error:
                self.error = str(error)
            self.current_command = ""

        self.current_command, self.error = label, ""
        wait([self._commands.submit(run)], _COMMAND_WAIT_S)
