"""A report's data: JSON values, each kept once, in chunks that are compressed apart."""

import base64
import gzip
import hashlib
from typing import Any

import numpy as np

from tunerlab_widgets import assets
from tunerlab_widgets.figures.style import Data

_MIN_SHARED_BYTES = 300  # of a trace's field that is worth a part of its own
_DIGITS = 5


class Parts:
    """Parts are numbered in order, and are the lines of their chunks.

    Within a part, `{"$": number}` stands for another.
    """

    def __init__(self) -> None:
        self.chunks: list[tuple[int, str]] = []  # the number of its first part, and its text
        self._numbers: dict[bytes, int] = {}  # by digest
        self._lines: list[bytes] = []  # of the open chunk

    def add(self, value: Any) -> int:
        """Keep a value, unless an equal one is kept already, and return its number."""
        line = assets.to_json(value)
        if (digest := hashlib.sha256(line).digest()) not in self._numbers:
            self._numbers[digest] = len(self._numbers)
            self._lines.append(line)
        return self._numbers[digest]

    def add_figure(self, figure: Data) -> int:
        """Keep a panel that shows a figure, whose long columns other figures may share."""
        traces = [{name: self._shared(v) for name, v in each.items()} for each in figure["data"]]
        return self.add({"figure": figure | {"data": traces}})

    def _shared(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._shared(field) for name, field in value.items()}
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            value = shortened(value)
        is_column = isinstance(value, list | np.ndarray)
        is_long = is_column and len(assets.to_json(value)) >= _MIN_SHARED_BYTES
        return {"$": self.add(value)} if is_long else value

    def end_chunk(self) -> None:
        """Compress the parts that are new since the last chunk."""
        if self._lines:
            first = len(self._numbers) - len(self._lines)
            self.chunks.append((first, packed(b"\n".join(self._lines))))
            self._lines = []


def packed(content: bytes) -> str:
    """Compress bytes into text that is safe anywhere in HTML."""
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def shortened(values: np.ndarray) -> np.ndarray:
    """Drop the digits that no figure could show. Whole numbers keep all of theirs."""
    with np.errstate(all="ignore"):
        decimals = np.clip(_DIGITS - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        scale = 10.0**decimals
        return np.round(values * scale) / scale
