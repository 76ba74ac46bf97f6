"""Arithmetic on sizes that are not known yet: a range of lengths, a loop's variable.

A `Size` is an integer, a NumPy column of them, or `Symbolic`. NumPy's `minimum` and `maximum` work
on all three, so a template is written once for one shape, for many configs, and for a range.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

type Size = Any
type Index = Any  # an Expr or a Size
type Sizes = Mapping[Range, int]  # a value for each range, which fixes one shape
UNBOUNDED = 1 << 31  # the `high` of a range that has no upper limit

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
}
_UFUNCS = (np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.mod)
_UFUNC_NAMES = dict(zip((*_UFUNCS, np.minimum, np.maximum), ARITHMETIC, strict=True))


def _methods(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the special method for a binary operation, and its reflected form."""
    return (lambda a, b: _binary(name, a, b)), (lambda b, a: _binary(name, a, b))


class Expr:
    """A node of an expression. Arithmetic on it builds a larger one."""

    __add__, __radd__ = _methods("+")
    __sub__, __rsub__ = _methods("-")
    __mul__, __rmul__ = _methods("*")
    __truediv__, __rtruediv__ = _methods("/")
    __floordiv__, __rfloordiv__ = _methods("//")
    __mod__, __rmod__ = _methods("%")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any) -> Index:
        return _binary(_UFUNC_NAMES[ufunc], *args) if ufunc in _UFUNC_NAMES else NotImplemented


@dataclass(frozen=True, eq=False)
class Op(Expr):
    """An operation: one of `ARITHMETIC`, a function such as an activation, or "if".

    "if" gives its second argument where its first is positive, and otherwise its third.
    """

    name: str
    args: tuple[Index, ...]


class Symbolic(Expr):
    """A size that is given when the kernel is called, and lies from `low` to `high`."""

    low: int
    high: int

    def __str__(self) -> str:
        return f"[{_format(self)}]"

    __repr__ = __str__


@dataclass(frozen=True, repr=False)
class Range(Symbolic):
    """Any size from `low` to `high`. Tuning looks at those up to `usual`."""

    name: str
    low: int
    high: int
    usual: int


@dataclass(frozen=True, repr=False)
class Formula(Symbolic, Op):
    """A size that is computed from other sizes."""

    low: int
    high: int


def _equals(value: Index, number: int) -> bool:
    return isinstance(value, int | np.integer) and bool(value == number)


def _binary(name: str, a: Index, b: Index) -> Index:
    """Return the expression `a <name> b`, simplified."""
    # In a sum or a product, the operand that is nearer to being a constant goes on the right.
    a_is_simpler = not isinstance(a, Expr) or (isinstance(a, Symbolic) and not _is_size(b))
    if name in ("+", "*") and a_is_simpler and isinstance(b, Expr):
        a, b = b, a
    b_is_zero, b_is_one = _equals(b, 0), _equals(b, 1)
    if (b_is_zero and name in ("+", "-")) or (b_is_one and name in ("*", "//")):
        return a
    if (b_is_zero and name == "*") or (b_is_one and name == "%"):
        return 0
    if name == "//" and _equals(a, 0):
        return 0
    if name != "/" and _is_size(a) and _is_size(b):
        return _formula(name, *(x if isinstance(x, Expr) else int(x) for x in (a, b)))
    return Op(name, (a, b))


def _is_size(value: Index) -> bool:
    return isinstance(value, Symbolic | int | np.integer)


def _formula(name: str, a: Size, b: Size) -> Size:
    """Return the size `a <name> b` with its bounds, or a number if those meet."""
    if name in ("min", "max"):
        for smaller, larger in ((a, b), (b, a)):
            if bounds(smaller)[1] <= bounds(larger)[0]:
                return smaller if name == "min" else larger
    if isinstance(a, Formula) and isinstance(b, int) and isinstance(a.args[1], int) and a.args[1]:
        inner, constant = a.args  # two constants in a row fold into one
        if name in ("+", "-") and a.name in ("+", "-"):
            shift = ARITHMETIC[name](ARITHMETIC[a.name](0, constant), b)
            return inner + shift if shift >= 0 else inner - abs(shift)
        if name == "//" and a.name == "*" and constant % b == 0:
            return inner * (constant // b)
    if name == "%":
        corners = [0, bounds(b)[1] - 1]
    else:
        apply = {"min": min, "max": max}.get(name, ARITHMETIC[name])
        corners = [apply(x, max(y, 1) if name == "//" else y) for x in bounds(a) for y in bounds(b)]
    low, high = min(corners), max(corners)
    return low if low == high else Formula(name, (a, b), low, high)


def within(index: Index, low: int, high: int) -> Size:
    """Return an index as a size. The caller promises that it keeps within these bounds."""
    return low if low == high else Formula("+", (index, 0), low, high)


def bounds(size: Size) -> tuple[Any, Any]:
    """Return the lowest and the highest value that a size can have."""
    return (size.low, size.high) if isinstance(size, Symbolic) else (size, size)


def may_exceed(a: Size, b: Size) -> bool:
    """Return whether a > b for some config or some shape."""
    return bool(np.any(bounds(a)[1] > bounds(b)[0]))


def ceil_div(a: Size, b: Size) -> Size:
    return (a - 1) // b + 1 if isinstance(a, Symbolic) and a.low > 0 else (a + b - 1) // b


def evaluate(index: Index, values: Mapping[Any, Any]) -> Any:
    """Return the value of an expression, given those of its ranges and loop variables."""
    if isinstance(index, Op):
        return ARITHMETIC[index.name](*(evaluate(arg, values) for arg in index.args))
    return values[index] if isinstance(index, Expr) else index


def satisfies(at: Sizes, conditions: Iterable[Size]) -> bool:
    """Return whether all the conditions hold. A condition is a size that must not be negative."""
    return all(evaluate(condition, at) >= 0 for condition in conditions)


def shape_at(shape: Sequence[Size], sizes: Sizes) -> tuple[int, ...]:
    return tuple(int(evaluate(size, sizes)) for size in shape)


def fixed(value: Any, sizes: Sizes) -> Any:
    """Replace each symbolic size in a value, or in its nested tuples, by a number."""
    if isinstance(value, tuple):
        return tuple(fixed(item, sizes) for item in value)
    return int(evaluate(value, sizes)) if isinstance(value, Symbolic) else value


def ranges(sizes: Iterable[Any]) -> tuple[Range, ...]:
    """Return the ranges that some sizes depend on, in the order of their first use."""

    def used(size: Any) -> Iterator[Range]:
        if isinstance(size, Range):
            yield size
        elif isinstance(size, Op | tuple):
            yield from ranges(size.args if isinstance(size, Op) else size)

    return tuple(dict.fromkeys(found for size in sizes for found in used(size)))


def describe_ranges(shapes: Iterable[Any]) -> str:
    """Describe the ranges in some shapes, in text to follow them: ", batch from 1 to 64"."""
    text = ""
    for extent in ranges(map(tuple, shapes)):
        text += f", {extent.name} from {extent.low}"
        if extent.high < UNBOUNDED:
            text += f" to {extent.high}"
    return text


def solve(patterns: Sequence[Sequence[Size]], shapes: Sequence[Sequence[int]]) -> Sizes | None:
    """Return the sizes, each within its range, that turn `patterns` into `shapes`; or None.

    Each range must have an axis that is a multiple of it alone, plus a number.
    """
    if [len(pattern) for pattern in patterns] != [len(shape) for shape in shapes]:
        return None
    axes = [pair for both in zip(patterns, shapes, strict=True) for pair in zip(*both, strict=True)]
    sizes = {}
    for size, actual in axes:
        unknowns = ranges([size])
        if len(unknowns) == 1 and (unknown := unknowns[0]) not in sizes:
            at_zero, at_one = (int(evaluate(size, {unknown: n})) for n in (0, 1))
            sizes[unknown] = (actual - at_zero) // (at_one - at_zero)
    fits = all(evaluate(size, sizes) == actual for size, actual in axes)
    return sizes if fits and all(r.low <= n <= r.high for r, n in sizes.items()) else None


def to_json(shape: Sequence[Size]) -> list[Any]:
    plain = (size.item() if isinstance(size, np.generic) else size for size in shape)
    return [asdict(size) if isinstance(size, Range | Formula) else size for size in plain]


def from_json(stored: Any) -> Any:
    """Reverse `dataclasses.asdict` and JSON: lists become tuples, and dicts symbolic sizes."""
    if isinstance(stored, dict):
        fields = {name: from_json(value) for name, value in stored.items()}
        return (Formula if "args" in stored else Range)(**fields)
    return tuple(map(from_json, stored)) if isinstance(stored, list) else stored


def _format(size: Index, is_operand: bool = False) -> str:
    if not isinstance(size, Op):
        return str(getattr(size, "name", size))
    a, b = size.args
    if size.name == "*" and isinstance(a, Range) and isinstance(b, int):
        return f"{b}{a.name}"
    if size.name.isalpha():
        return f"{size.name}({_format(a)}, {_format(b)})"
    text = f"{_format(a, is_operand=True)}{size.name}{_format(b, is_operand=True)}"
    return f"({text})" if is_operand else text
