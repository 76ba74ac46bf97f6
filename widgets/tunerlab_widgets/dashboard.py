"""The widgets, which connect a board to the browser."""

import math
import threading
import time
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets

import tunerlab as tl
from tunerlab.inspection import cpu
from tunerlab_widgets import assets, snapshot, tabs
from tunerlab_widgets.board import Board

_FIRST_REQUEST_S = 2  # is waited for so long before pages are pushed
_LATE_REQUEST_S = 0.9  # a later one may be overdue by so much
_PUSH_INTERVAL_S = 0.6
_SNAPSHOT_INTERVAL_S = 20
# How long timings are held back: at most for a redraw, for a push, and once a page is painted.
_DRAWING_S, _PUSHING_S, _SETTLING_S = 1.0, 0.2, 0.07


class Dashboard(anywidget.AnyWidget):
    """Watch and steer a session, or look into a stored one or any log.

    `source` is a session, a history, a recorded task, the path of logs, or a list of these.
    The logs at a path are followed as they grow. With no source, a form starts a session.

    The browser asks for each update, because some hosts drop what a kernel's threads push. But
    a kernel that is running a cell may answer nothing, so when the requests stop, a thread pushes.
    """

    _esm = assets.SCRIPT + "\nexport default { initialize, render };\n"
    _css = assets.STYLE
    _tabs = tuple(tabs.TABS)
    _plotly_was_sent = False

    def __init__(self, source: Any = None) -> None:
        self._board = Board(source, self._tabs)
        super().__init__()
        self._push_after = time.monotonic() + _FIRST_REQUEST_S
        self._pusher: threading.Thread | None = None
        self._snapshot_display: Any = None
        self.on_msg(self._answer)

    @property
    def session(self) -> tl.Session | None:
        """The session on show, such as the one that the form started."""
        session = self._board.state.session
        return session.root if session else None

    @property
    def history(self) -> tl.History:
        """The trials of every run on show, with all that a followed log has by now."""
        self._board.read_logs()
        return self._board.state.history

    @property
    def comparison(self) -> Any:
        """The table of the latest experiment in transfer."""
        return self._board.state.comparison

    @property
    def script(self) -> str:
        """What has been clicked, as Python."""
        return "\n".join(self._board.state.script)

    def __repr__(self) -> str:
        state = self._board.state
        if state.runs:
            return repr(self.session or state.history)
        return f"{type(self).__name__}({', '.join(map(repr, state.followers))})"

    def _ipython_display_(self) -> None:
        """Display the widget, and then a snapshot that only a viewer without widgets shows."""
        from IPython.display import display

        data, metadata = self._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)
        self._hidden_widget = ipywidgets.Box(layout={"display": "none"})
        self._snapshot_display = display(self._snapshot_bundle(), raw=True, display_id=True)
        self._start_pushing()

    def _snapshot_bundle(self) -> dict[str, Any]:
        """A viewer that has widgets prefers the hidden one to the picture."""
        state = self._board.state
        picture = {"image/svg+xml": snapshot.svg(state.runs_chosen_first)} if state.runs else {}
        return self._hidden_widget._repr_mimebundle_() | picture | {"text/plain": ""}

    def _answer(self, _widget: Any, request: dict[str, Any], _buffers: Any) -> None:
        match request.get("ask"):
            case "closed":
                self._push_after = math.inf  # nothing is pushed to a view that has been cleared
            case "drawn":
                cpu.announce_drawing(self, _SETTLING_S)
            case "plotly":
                cpu.announce_drawing(self, _DRAWING_S)
                self._send_plotly(request.get("id"))
            case _:
                cpu.announce_drawing(self, _DRAWING_S)
                self._send_page(request)

    def _send_page(self, request: dict[str, Any]) -> None:
        arrived = time.monotonic()
        self._board.handle(request)
        # A press is answered at once, and the next request brings the panels.
        page = self._board.page(None if request.get("ask") == "press" else request.get("drawn", {}))
        poll_s = page["poll_ms"] / 1e3
        self._push_after = time.monotonic() + poll_s + _LATE_REQUEST_S
        cpu.announce_request(self, arrived + poll_s - time.monotonic())
        self.send({"id": request.get("id")}, [assets.to_json(page)])
        self._start_pushing()

    def _send_plotly(self, request_id: str | None) -> None:
        Dashboard._plotly_was_sent = True
        script = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
        self.send({"id": request_id, "plotly": True}, [script])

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
                self._board.read_logs()
            is_active, is_changing = state.is_active, state.is_changing
            has_settled = (was_changing and not is_changing) or not is_active
            if time.monotonic() > self._push_after and (is_changing or has_settled):
                drawn = self._push_page(drawn)
            is_stale = is_changing and time.monotonic() > snapshot_at + _SNAPSHOT_INTERVAL_S
            if self._snapshot_display and (is_stale or has_settled):
                cpu.announce_drawing(self._snapshot_display, _PUSHING_S)
                self._snapshot_display.update(self._snapshot_bundle(), raw=True)
                snapshot_at = time.monotonic()
            was_changing = is_changing

    def _push_page(self, drawn: dict[str, str]) -> dict[str, str]:
        """Send a page that was not asked for, and return the versions of its panels."""
        cpu.announce_drawing(self, _PUSHING_S)
        if not Dashboard._plotly_was_sent:
            self._send_plotly(None)
        page = self._board.page(drawn)
        self.send({"id": "push"}, [assets.to_json(page)])
        return {block["id"]: block.get("version") for block in page["blocks"]}


class Progress(Dashboard):
    """Every trial and the best so far; the failures; where the time went."""

    _tabs = ("Progress",)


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
