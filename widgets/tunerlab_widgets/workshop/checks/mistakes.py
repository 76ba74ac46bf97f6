"""Recognise a mistake by what it computes."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

Function = Callable[..., Any]
_MAX_SHOWN = 8  # numbers of one array in a message


class MistakeError(Exception):
    """An answer is wrong. The message says how, and does not give the right one."""


def compare(
    answer: Function,
    right: Function,
    cases: Sequence[tuple[Any, ...]],
    mistakes: Mapping[str, Function],
) -> None:
    """Raise `MistakeError` unless `answer` returns what `right` does for each case's arguments.

    `mistakes` has a message for each likely wrong function. An answer that behaves like none of
    them is shown a case that it fails.
    """

    def results(function: Function) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            return tuple(function(*deepcopy(case)) for case in cases)

    got, expected = results(answer), results(right)
    if any(result is None for result in got):
        raise MistakeError("It returns None. Is a `return` missing?")
    if is_same(got, expected):
        return
    for message, mistake in mistakes.items():
        if is_same(got, results(mistake)):
            raise MistakeError(message)
    for case, result, wanted in zip(cases, got, expected, strict=True):
        if not is_same(result, wanted):
            raise MistakeError(_difference(case, result, wanted))


def is_same(got: Any, expected: Any) -> bool:
    """Return whether two numbers, arrays or tuples of them agree, but for rounding."""
    if isinstance(expected, tuple):
        is_sequence = isinstance(got, tuple | list) and len(got) == len(expected)
        return is_sequence and all(map(is_same, got, expected, strict=True))
    if isinstance(got, tuple) or np.shape(got) != np.shape(expected):
        return False
    return bool(np.allclose(got, expected, rtol=1e-4, atol=1e-6, equal_nan=True))


def _difference(case: tuple[Any, ...], got: Any, expected: Any) -> str:
    if isinstance(expected, tuple):
        if not (isinstance(got, tuple | list) and len(got) == len(expected)):
            return f"It should return {len(expected)} things, with a comma between them."
        index = list(map(is_same, got, expected, strict=True)).index(False)
        return f"Look at result {index + 1}. {_difference(case, got[index], expected[index])}"
    if (shape := tuple(np.shape(got))) != (wanted := tuple(np.shape(expected))):
        return f"It has the shape {shape}, and should have {wanted}."
    if all(np.size(np.asarray(value)) <= _MAX_SHOWN for value in (*case, expected)):
        arguments = ", ".join(map(_shown, case))
        return f"For {arguments} it gives {_shown(got)}, and should give {_shown(expected)}."
    index = int(np.argmin(np.isclose(got, expected, rtol=1e-4, atol=1e-6)))
    where = [int(i) for i in np.unravel_index(index, shape)]
    found, wanted_value = (_shown(np.asarray(array).flat[index]) for array in (got, expected))
    return f"Its shape is right, but element {where} is {found}, and should be {wanted_value}."


def _shown(value: Any) -> str:
    return str(value if isinstance(value, dict) else np.round(np.asarray(value), 3).tolist())
