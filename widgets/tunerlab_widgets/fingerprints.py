"""What a panel is made from, as a value that differs whenever the panel would."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

import tunerlab as tl
from tunerlab.inspection import Run, is_session, revision


def fingerprint(value: Any) -> Any:
    """Runs and sessions count by how far they have come, and recordings by their identity."""
    match value:
        case str() | Number() | None:
            return value
        case Run():
            return value.version
        case _ if is_session(value):
            return id(value.root), value.task_name, revision(value), value.state
        case np.ndarray():
            return value.shape, hash(value.tobytes())
        case tl.History() | tl.Task() | tl.Network():
            return _Identity(value)
        case Mapping():
            return fingerprint(list(value.items()))
        case list() | tuple():
            return tuple(map(fingerprint, value))
        case partial():
            return fingerprint((value.func, value.args, value.keywords))
        case _ if is_dataclass(value):
            return type(value), *(fingerprint(getattr(value, f.name)) for f in fields(value))
        case _ if getattr(value, "__closure__", None):
            raise TypeError(f"{value!r} hides what it reads; pass that as arguments")
    return value if callable(value) else _Identity(value)


class _Identity:
    """Equal only for the very same object, which it keeps, so that no other can take its place."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._value is other._value

    def __hash__(self) -> int:
        return id(self._value)
