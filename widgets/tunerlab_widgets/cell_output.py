"""What a dashboard leaves in its cell: the widget, and a picture for whenever that is not live.

JupyterLab keeps no widget's state in a saved notebook, and prints an error for an output whose
widget is gone, whatever else that output offers. So the picture is a second output, with no widget
in it, and its style sheet shows one or the other. A host that strips the style sheet, as JupyterLab
does for an untrusted notebook, runs no widget either.
"""

import base64
from typing import Any

from tunerlab.inspection import launch
from tunerlab_widgets import snapshot
from tunerlab_widgets.board import Board

# A widget is live once it has a title, which only a kernel can have given it.
_HTML = """<style>
:root:has(.{widget} .tl-task:not(:empty)) :is(.{picture}, .jp-OutputArea-child:has(.{picture})),
.jp-OutputArea-child:has(+ * .{picture}):not(:has(.tl-task:not(:empty))) {{ display: none; }}
</style>
<div class="tl-picture {picture}">
<img alt="{caption}" src="data:image/svg+xml;base64,{svg}" style="max-width: 100%">
</div>"""


class CellOutput:
    def __init__(self, widget: Any, board: Board) -> None:
        self._widget, self._board = widget, board
        self._classes = {kind: f"tl-{kind}-{widget.model_id}" for kind in ("widget", "picture")}
        self._handle: Any = None
        widget.add_class(self._classes["widget"])

    def display(self) -> None:
        """Display the widget as any other is displayed, and then the picture."""
        from IPython.display import display

        data, metadata = self._widget._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)
        if not launch.is_app():  # Voilà saves nothing
            self._handle = display(self._bundle(), raw=True, display_id=True)

    def update_picture(self) -> None:
        if self._handle:
            self._handle.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, Any]:
        """JupyterLab shows an untrusted SVG only inside HTML, and some viewers only outside it."""
        svg = self._picture()
        encoded = base64.b64encode(svg.encode()).decode()
        html = _HTML.format(svg=encoded, caption=snapshot.CAPTION, **self._classes)
        return {"text/html": html, "image/svg+xml": svg, "text/plain": ""}

    def _picture(self) -> str:
        """Draw the first figure of a dashboard of one view if it is ready, or else the progress."""
        state = self._board.state
        with state.lock:
            is_one_view = len(self._board.tab_names) == 1
            page = self._board.page({} if is_one_view else None)
            runs = state.runs_chosen_first if state.runs else []
        return snapshot.svg(runs, page)
