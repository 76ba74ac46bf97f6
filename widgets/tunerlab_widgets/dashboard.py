"""The widgets, which connect a board to the browser."""

import math
import threading
import time
import uuid
from collections import deque
from importlib.resources import files
from statistics import median
from typing import Any

import anywidget
import traitlets

import tunerlab as tl
from tunerlab.inspection import cpu
from tunerlab.inspection.scripts import CallSite
from tunerlab_widgets import assets, tabs
from tunerlab_widgets.board import Board
from tunerlab_widgets.cell_output import CellOutput

_FIRST_REQUEST_S = 2  # is waited for so long before pages are pushed
_LATE_REQUEST_S = 0.9  # a later one may be overdue by so much
_PUSH_INTERVAL_S = 0.6
_DRAWING_SHARE, _MAX_POLL_S = 0.12, 1.5  # of the time, while a session measures
_SNAPSHOT_INTERVAL_S = 20
# How long timings are held back: at most for a redraw, for a push, and once a page is painted.
_DRAWING_S, _PUSHING_S, _SETTLING_S = 1.0, 0.2, 0.07


class Dashboard(anywidget.AnyWidget):
    """Watch and steer a session, or look into a stored one or any log.

    `source` is a session, a race, a history, a recorded task, a path, or a list of these. At a
    path, sessions are opened and logs are followed. With no source, a form starts a session.

    The browser asks for each update, because some hosts drop what a kernel's threads push. But
    without subshells a running cell keeps the kernel from answering, and then a thread pushes.
    """

    _esm = assets.SCRIPT + "\nexport default { initialize, render };\n"
    _css = assets.STYLE
    _tabs = tuple(tabs.TABS)
    _plotly_was_sent = False
    comm_id = traitlets.Unicode().tag(sync=True)  # for messages that go through a subshell

    def __init__(self, source: Any = None) -> None:
        site = CallSite.of_caller([type(self).__name__], ["source"])
        self._board = Board(source, self._tabs, site=site)
        comm_id = uuid.uuid4().hex
        super().__init__(model_id=comm_id, comm_id=comm_id)
        # ipykernel would take each request to the subshell that last sent a page, which may be
        # running a cell, or have gone with a reload.
        self.comm._reply_subshell_for = None
        self._push_after = time.monotonic() + _FIRST_REQUEST_S
        self._asked_at, self._redraws_s = time.monotonic(), deque([0.0] * 5, 5)
        self._pusher: threading.Thread | None = None
        self._output = CellOutput(self, self._board)
        self.on_msg(self._answer)

    @property
    def session(self) -> tl.Session | None:
        """The session on show, such as the one that the form started."""
        session = self._board.state.session
        return session.root if session else None

    @property
    def race(self) -> tl.Race | None:
        """The race on show."""
        return self._board.state.race

    @property
    def result(self) -> tl.Compiled | None:
        """The function that was last compiled here."""
        results = self._board.state.results.by_session.values()
        return next((result.function for result in reversed(results)), None)

    @property
    def history(self) -> tl.History:
        """The trials of every run on show, with all that a followed log has by now."""
        self._board.refresh()
        return self._board.state.history

    @property
    def comparison(self) -> Any:
        """The table of the latest experiment in transfer."""
        return self._board.state.comparison

    @property
    def script(self) -> str:
        """Python that repeats the session or the race on show, and the experiments."""
        self._board.refresh()
        return self._board.state.script_text

    def __repr__(self) -> str:
        state = self._board.state
        if state.runs:
            return repr(self.race or self.session or state.history)
        return f"{type(self).__name__}({', '.join(map(repr, state.followers))})"

    def _ipython_display_(self) -> None:
        self._output.display()
        self._start_pushing()

    def _answer(self, _widget: Any, request: dict[str, Any], _buffers: Any) -> None:
        match request.get("ask"):
            case "closed":
                self._push_after = math.inf  # nothing is pushed to a view that has been cleared
            case "drawn":
                self._redraws_s.append(time.monotonic() - self._asked_at)
                cpu.announce_drawing(self, _SETTLING_S)
            case "plotly":
                cpu.announce_drawing(self, _DRAWING_S)
                self._send_plotly(request.get("ticket"))
            case _:
                cpu.announce_drawing(self, _DRAWING_S)
                self._send_page(request)

    def _send_page(self, request: dict[str, Any]) -> None:
        self._asked_at = arrived = time.monotonic()
        page = self._board.answer(request)
        poll_s = page["poll_ms"] / 1e3
        if self._board.state.is_measuring:  # a slow browser leaves the tuner most of the CPU
            spacing_s = median(self._redraws_s) / _DRAWING_SHARE
            poll_s = max(poll_s, min(spacing_s, _MAX_POLL_S))
            page["poll_ms"] = round(1e3 * poll_s)
        self._push_after = time.monotonic() + poll_s + _LATE_REQUEST_S
        cpu.announce_request(self, arrived + poll_s - time.monotonic())
        reply, buffers = {"ticket": request.get("ticket")}, [assets.to_json(page)]
        if download := self._board.state.results.take_download():
            reply["download"], contents = download
            buffers.append(contents)
        self.send(reply, buffers)
        self._start_pushing()

    def _send_plotly(self, ticket: str | None) -> None:
        Dashboard._plotly_was_sent = True
        script = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
        self.send({"ticket": ticket, "plotly": True}, [script])

    def _start_pushing(self) -> None:
        if self._board.state.is_active and not (self._pusher and self._pusher.is_alive()):
            self._pusher = threading.Thread(target=self._push, name="tunerlab-view", daemon=True)
            self._pusher.start()

    def _push(self) -> None:
        """While the source is active, push overdue pages and keep the snapshot current."""
        state = self._board.state
        drawn: dict[str, str] = {}
        is_active, was_changing, snapshot_at = True, True, time.monotonic()
        while is_active and self.comm:
            time.sleep(_PUSH_INTERVAL_S)
            if time.monotonic() > self._push_after:
                self._board.refresh()
            is_active, is_changing = state.is_active, state.is_changing
            has_settled = (was_changing and not is_changing) or not is_active
            if time.monotonic() > self._push_after and (is_changing or has_settled):
                drawn = self._push_page(drawn)
            is_stale = is_changing and time.monotonic() > snapshot_at + _SNAPSHOT_INTERVAL_S
            if is_stale or has_settled:
                cpu.announce_drawing(self._output, _PUSHING_S)
                self._board.refresh()
                self._output.update_picture()
                snapshot_at = time.monotonic()
            was_changing = is_changing

    def _push_page(self, drawn: dict[str, str]) -> dict[str, str]:
        """Send a page that was not asked for, and return the versions of its panels."""
        cpu.announce_drawing(self, _PUSHING_S)
        if not Dashboard._plotly_was_sent:
            self._send_plotly(None)
        page = self._board.page(drawn)
        self.send({"ticket": "push"}, [assets.to_json(page)])
        return {block["id"]: block.get("version") for block in page["blocks"]}


class Progress(Dashboard):
    """Every trial and the best so far; the failures; where the time went."""

    _tabs = ("Progress",)


class Runs(Dashboard):
    """A table of all the runs, and two of them side by side."""

    _tabs = ("Runs",)


class Result(Dashboard):
    """Compile a session's winner, see its check and its gain, and save it."""

    _tabs = ("Result",)


class Model(Dashboard):
    """A whole model: its tasks, the budget's flow, and its time by layer and end to end."""

    _tabs = ("Model",)


class Shapes(Dashboard):
    """A range of shapes: the cover of each length, the filters, and the latency across it."""

    _tabs = ("Shapes",)


class SearchSpace(Dashboard):
    """The knobs, where the search has been, and the brush that confines it."""

    _tabs = ("Search space",)


class Predictions(Dashboard):
    """Predicted against measured."""

    _tabs = ("Predictions",)


class Transfer(Dashboard):
    """Experiments in transfer. It also shows the result of `tl.compare`."""

    _tabs = ("Transfer",)


class Hardware(Dashboard):
    """The same work on different devices."""

    _tabs = ("Hardware",)


class Trial(Dashboard):
    """One trial's knobs, tiling and code."""

    _tabs = ("Trial",)
