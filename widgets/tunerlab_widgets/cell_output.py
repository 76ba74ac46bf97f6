"""What a dashboard leaves in its cell: the widget, and a picture for wherever that cannot run."""

from typing import Any

import ipywidgets

from tunerlab_widgets import snapshot
from tunerlab_widgets.state import State


class CellOutput:
    def __init__(self, widget: Any, state: State) -> None:
        self._widget, self._state = widget, state
        self._handle: Any = None

    def display(self) -> None:
        """Display the widget, and then a snapshot that only a viewer without widgets shows."""
        from IPython.display import display

        data, metadata = self._widget._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)
        self._hidden_widget = ipywidgets.Box(layout={"display": "none"})
        self._handle = display(self._bundle(), raw=True, display_id=True)

    def update_picture(self) -> None:
        if self._handle:
            self._handle.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, Any]:
        """A viewer that has widgets prefers the hidden one to the picture."""
        with self._state.lock:
            runs = self._state.runs_chosen_first if self._state.runs else []
        picture = {"image/svg+xml": snapshot.svg(runs)} if runs else {}
        return self._hidden_widget._repr_mimebundle_() | picture | {"text/plain": ""}
