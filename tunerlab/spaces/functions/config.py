"""`cfg`: the object that a template asks for its knobs' values."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from math import gcd, isfinite, isqrt, prod
from numbers import Integral
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

MAX_VALUES, MAX_ORDERED, MAX_KNOBS = 4096, 6, 128


class RequirementError(Exception):
    """A config fails a `cfg.require`, and so is not part of the space."""


class KnobError(ValueError):
    """A template asks for a knob in a way that cannot work."""


class Domain(NamedTuple):
    """The values that a knob may take in one run.

    A factor of a split must also divide what the `inner` factors leave of the `extent`.
    """

    values: tuple[Any, ...]
    extent: int = 0
    inner: tuple[str, ...] = ()

    def nearest(self, wanted: Any) -> Any:
        """Return that value, or else the nearest number, or else the first value."""
        if wanted in self.values:
            return self.values[self.values.index(wanted)]
        if not all(isinstance(value, int | float) for value in (wanted, *self.values)):
            return self.values[0]
        return min(self.values, key=lambda value: abs(value - wanted))


def divisors(extent: int) -> tuple[int, ...]:
    small = [n for n in range(1, isqrt(extent) + 1) if extent % n == 0]
    return tuple(sorted({*small, *(extent // n for n in small)}))


class TemplateConfig:
    """Answers with one config's values. Where that has none, or one that does not fit, it answers
    with the nearest that does.

    `asked` has each knob's domain and each requirement's outcome, in the order of the calls.
    `chosen` has the values that were answered.
    """

    def __init__(self, wanted: Mapping[str, Any]) -> None:
        self._wanted = wanted
        self.asked: dict[str | int, Domain | bool] = {}
        self.chosen: dict[str, Any] = {}

    def knob[T](self, name: str, values: Iterable[T]) -> T:
        """Return one of `values`. They may depend on earlier knobs; with none, no config exists.

        Unless they are all numbers or all strings, trials show them as text.
        """
        by_label = _labelled(name, values)
        if not by_label:
            self._require(False, name)
        return by_label[self.choose(name, Domain(tuple(by_label)))]

    def split(self, name: str, extent: int, parts: int = 2) -> list[int]:
        """Return `parts` factors whose product is `extent`, the outermost first.

        The knobs `name_1`, `name_2` and so on are the factors after the first.
        """
        extent = getattr(extent, "value", extent)  # TVM's integer, such as a loop's extent
        if not all(isinstance(n, Integral) for n in (extent, parts)) or extent < 1 or parts < 2:
            raise KnobError(
                f"cfg.split({name!r}, {extent!r}, parts={parts!r}): expected a positive whole "
                "extent, and 2 parts or more"
            )
        return self.factors(name, int(extent), [divisors(int(extent))] * (parts - 1))

    def order[T](self, name: str, items: Sequence[T]) -> list[T]:
        """Return `items` in some order. A trial shows it in letters: "bac" swaps the first two."""
        items = list(items)
        if not 0 < len(items) <= MAX_ORDERED:
            raise KnobError(
                f"cfg.order({name!r}) got {len(items)} items; it takes 1 to {MAX_ORDERED}. "
                "Order them in groups, or list the orders in cfg.knob"
            )
        orders = tuple(map("".join, permutations(ascii_lowercase[: len(items)])))
        return [
            items[ascii_lowercase.index(letter)] for letter in self.choose(name, Domain(orders))
        ]

    def require(self, condition: object) -> None:
        """Leave this config out of the space, unless the condition holds."""
        self._require(bool(condition), sys._getframe(1).f_lineno)

    def _require(self, holds: bool, place: str | int) -> None:
        self.asked[place] = holds
        if not holds:
            raise RequirementError

    def factors(self, name: str, extent: int, allowed: Sequence[tuple[int, ...]]) -> list[int]:
        """Do a `split` in which each factor after the first has only some values."""
        factors: dict[str, int] = {}
        remaining = extent
        for level, values in reversed(list(enumerate(allowed, 1))):
            knob = f"{name}_{level}"
            factor = gcd(self.choose(knob, Domain(values, extent, tuple(factors))), remaining)
            self.chosen[knob] = factors[knob] = factor
            remaining //= factor
        return [remaining, *reversed(factors.values())]

    def choose(self, name: str, domain: Domain) -> Any:
        """Return a knob's value as a trial has it. Asked again, it gives the same."""
        if not (isinstance(name, str) and name):
            raise KnobError(f"a knob is called {name!r}; expected a name, such as 'rows'")
        if self.asked.setdefault(name, domain) != domain:
            raise KnobError(f"two knobs with different values are called {name!r}; rename one")
        if len(self.asked) > MAX_KNOBS:
            raise KnobError(f"there are over {MAX_KNOBS} knobs and requirements; use fewer")
        return self.chosen.setdefault(name, domain.nearest(self._wanted.get(name)))


class RandomConfig(TemplateConfig):
    """Chooses at random. The mean of `alternatives` is Knuth's estimate of the space's size."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._drawn: dict[str, Any] = {}
        super().__init__(self._drawn)
        self._rng, self.alternatives = rng, 1

    def choose(self, name: str, domain: Domain) -> Any:
        if name not in self._drawn:
            remaining = domain.extent // prod(self.chosen[factor] for factor in domain.inner)
            values = [value for value in domain.values if not remaining or remaining % value == 0]
            self._drawn[name] = values[self._rng.integers(len(values))]
            self.alternatives *= len(values)
        return super().choose(name, domain)


def _labelled[T](name: str, values: Iterable[T]) -> dict[Any, T]:
    """Return each value under what a journal stores for it."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise KnobError(f"cfg.knob({name!r}, {values!r}): expected a list of values")
    is_unordered = isinstance(values, set | frozenset)
    listed: list[Any] = []
    for value in sorted(values, key=repr) if is_unordered else values:
        listed.append(value.item() if isinstance(value, np.generic) else value)
        if len(listed) > MAX_VALUES:
            raise KnobError(f"the knob {name!r} has over {MAX_VALUES:,} values; use fewer")
    if all(isinstance(value, int | float) and isfinite(value) for value in listed):
        return {value: value for value in listed}
    labelled: dict[Any, T] = {}
    for position, value in enumerate(listed):
        label = _text(value)
        is_taken = label in labelled and not isinstance(value, str)
        labelled[f"{label} {position}" if is_taken else label] = value
    return labelled


def _text(value: Any) -> str:
    """Return text for a value that is the same in every process."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))})"
    if value is None or isinstance(value, str | int | float):
        return str(value)
    return str(getattr(value, "__name__", type(value).__name__))
