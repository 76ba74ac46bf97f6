"""A log's text, and JSON values and positions within it."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import orjson


def as_text(data: bytes) -> io.TextIOWrapper:
    """Return a piece of a log as a stream of text, decoded as a whole file is."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace")


def parse_json(text: str) -> Any:
    """Return the JSON value in `text`, or None if it is not JSON."""
    try:
        # Files that were joined may each bring a byte-order mark.
        return orjson.loads(text.lstrip("\ufeff"))
    except orjson.JSONDecodeError:
        return None


def line_numbers(document: str, positions: Iterable[int]) -> Iterator[int]:
    """Yield the line, counted from 1, of each character position, in ascending order."""
    line, previous = 1, 0
    for position in sorted(positions):
        line += document.count("\n", previous, position)
        previous = position
        yield line
