"""The settings of some controls, in the order in which they deserve room in a report."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, product, zip_longest
from typing import Any

type Control = dict[str, Any]  # as a page describes it
_MAX_NUMBERS = 2000  # of a slider, which is more than any report has room for


def values_of(control: Control) -> list[Any]:
    """Return a control's values, its present one first. Free text and the like have no others."""
    match control:
        case {"type": "select", "options": options}:
            others = list(options)
        case {"type": "number" | "range", "step": 1, "min": int(low), "max": int(high)}:
            others = _coarse_to_fine(range(low, high + 1))
        case _:
            others = []
    value = control.get("value")
    return [value, *(other for other in others if other != value)]


def _coarse_to_fine(numbers: range) -> list[int]:
    """Order numbers so that however few are taken from the start, they span the range evenly."""
    strides = (1 << shift for shift in reversed(range(len(numbers).bit_length())))
    ever_finer = chain(numbers[-1:], *(numbers[::stride] for stride in strides))
    return list(dict.fromkeys(islice(ever_finer, _MAX_NUMBERS)))


def settings_of(controls: Sequence[Control]) -> Iterator[tuple[Any, ...]]:
    """Yield every other setting than the present one, first those that change one control."""
    values = list(map(values_of, controls))
    present = tuple(each[0] for each in values)
    changes = (
        [(*present[:i], value, *present[i + 1 :]) for value in each[1:]]
        for i, each in enumerate(values)
    )
    yield from filter(None, chain.from_iterable(zip_longest(*changes)))
    for setting in product(*values):
        if sum(new != old for new, old in zip(setting, present, strict=True)) > 1:
            yield setting
