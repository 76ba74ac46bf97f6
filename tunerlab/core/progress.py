"""Progress bars, for a terminal or a notebook."""

import io
import sys
from collections.abc import Iterable
from typing import Any

_CELL_COLUMNS, _CELL_INTERVAL_S = 90, 0.25


def progress_bar(
    items: Iterable[Any] | None, title: str, is_wanted: bool = True, **options: Any
) -> Any:
    """Return a tqdm bar with these options. It is shown only in a terminal or a notebook.

    In a notebook it is text and not a widget, which would reopen as an error once it was saved.
    """
    from tqdm import tqdm

    if is_wanted and _is_in_a_kernel():
        look = {"ascii": False, "ncols": _CELL_COLUMNS, "mininterval": _CELL_INTERVAL_S}
        return tqdm(items, title, file=_CellLine(), position=0, **look | options)
    return tqdm(items, title, disable=None if is_wanted else True, **options)


def _is_in_a_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _CellLine(io.TextIOBase):
    """One output of the running cell, which is replaced by whatever follows a carriage return."""

    _handle: Any = None

    def write(self, text: str) -> int:
        from IPython.display import display

        if text.startswith("\r") and text != "\r":
            bundle = {"text/plain": text.strip()}
            if self._handle:
                self._handle.update(bundle, raw=True)
            else:
                self._handle = display(bundle, raw=True, display_id=True)
        return len(text)
