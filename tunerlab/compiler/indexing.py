"""A plan's loop variables and indices, as TVM expressions from which LLVM makes tight loops.

An address is one 64-bit sum that ends with the terms of the unrolled loops. Those become constant
displacements, so that a whole register tile is read through a single pointer.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from tvm import s_tir, tirx

from tunerlab.core.sizes import (
    ARITHMETIC,
    UNBOUNDED,
    Expr,
    Index,
    Op,
    Range,
    Size,
    Symbolic,
    bounds,
)
from tunerlab.plans import plan as p

INDEX = "int64"
_SPATIAL_AXIS, _REDUCE_AXIS = 0, 2  # TVM's kinds of `IterVar`
# The operations that cannot be expanded into a sum. Indices are never negative, so the cheaper,
# truncating division serves.
_NONLINEAR: dict[str, Callable[..., tirx.Expr]] = {
    "//": tirx.truncdiv, "%": tirx.truncmod, "min": tirx.min, "max": tirx.max,
}  # fmt: skip

type Integer = tirx.Expr | int  # an `int` where the value is known
type Terms = dict[Expr | None, Size]  # the factor of each term of a sum; None stands for 1


def integer(value: Integer) -> tirx.Expr:
    return value if isinstance(value, tirx.Expr) else tirx.IntImm(INDEX, int(value))


class _Axis(NamedTuple):
    """An outer loop that a block uses: its variable in the block, and its value outside."""

    loop: p.Loop
    variable: tirx.Var
    value: tirx.Expr


class Scope:
    """The loop variables of one block. An outer loop becomes an axis when it is first used."""

    def __init__(
        self,
        outer: Scope | None,
        sizes: Mapping[Range, tirx.Var],
        find_buffer: Callable[[p.Buffer], tirx.Buffer],
    ) -> None:
        """`sizes` has the variable of each range, and `find_buffer` returns TVM's buffers."""
        self._outer, self.sizes, self._find_buffer = outer, sizes, find_buffer
        self.values: dict[p.Loop, Integer] = {}
        self._axes: list[_Axis] = []

    def nested(self) -> Scope:
        """Return the scope of a block inside this one."""
        return Scope(self, self.sizes, self._find_buffer)

    def __getitem__(self, loop: p.Loop) -> Integer:
        if loop not in self.values:
            if self._outer is None:
                raise ValueError(f"{loop.name} is used outside its loop")
            value = self._outer[loop]
            if not isinstance(value, int):
                variable = tirx.Var(f"v_{loop.name}", INDEX)
                self._axes.append(_Axis(loop, variable, value))
                value = variable
            self.values[loop] = value
        return self.values[loop]

    def block(
        self,
        name: str,
        body: tirx.Stmt,
        init: tirx.Stmt | None = None,
        allocations: Iterable[tirx.Buffer] = (),
    ) -> s_tir.SBlockRealize:
        """Return `body` as a block whose axes are the outer loops that it has used."""
        iter_vars = []
        for loop, variable, _ in self._axes:
            domain = integer(0), integer(min(bounds(loop.extent)[1], UNBOUNDED))
            kind = _REDUCE_AXIS if loop.reduce and init is not None else _SPATIAL_AXIS
            iter_vars.append(tirx.IterVar(domain, variable, kind))
        block = s_tir.SBlock(iter_vars, [], [], name, body, init, list(allocations))
        return s_tir.SBlockRealize([axis.value for axis in self._axes], True, block)

    def load(self, access: p.Access) -> tirx.Expr:
        return tirx.BufferLoad(self._find_buffer(access.buffer), [self._offset(access)])

    def store(self, access: p.Access, value: tirx.Expr) -> tirx.Stmt:
        return tirx.BufferStore(self._find_buffer(access.buffer), value, [self._offset(access)])

    def _offset(self, access: p.Access) -> tirx.Expr:
        """Return the position of an element in its flattened buffer."""
        index, shape = access.index, access.buffer.shape
        if access.buffer.window is None:
            return integer(self.index(_flat(index, shape)))
        start, width, pitch = access.buffer.window
        cuts = [axis for axis in range(len(shape)) if prod(shape[axis:]) == width]
        if cuts:
            axis = cuts[-1]
            row, column = _flat(index[:axis], shape[:axis]), _flat(index[axis:], shape[axis:])
        else:
            row, column = _flat(index, shape) // width, _flat(index, shape) % width
        return integer(self.index(row * pitch + column + start))

    def index(self, index: Index) -> Integer:
        """Return an index as a sum of terms, of which the constant is the last."""
        terms: Terms = defaultdict(int)
        _expand(index, 1, terms)
        constant, total = 0, None
        for term in sorted(terms, key=_position):
            factor = self._size(terms[term])
            if _is_zero(factor):
                continue
            value = 1 if term is None else self._term(term)
            if _is_zero(value):
                continue
            if isinstance(value, int) and isinstance(factor, int):
                constant += value * factor
            else:
                total = value * factor if total is None else total + value * factor
        return constant if total is None else total + constant

    def _size(self, size: Size) -> Integer:
        return self._term(size) if isinstance(size, Expr) else operator.index(size)

    def _term(self, term: Expr) -> Integer:
        if isinstance(term, p.Loop):
            return self[term]
        if isinstance(term, Range):
            return self.sizes[term]
        if isinstance(term, p.Access):
            return self.load(term)
        assert isinstance(term, Op)
        a, b = map(self.index, term.args)
        if isinstance(a, int) and isinstance(b, int):
            return int(ARITHMETIC[term.name](a, b))
        return _NONLINEAR.get(term.name, ARITHMETIC[term.name])(integer(a), integer(b))


def _flat(index: Sequence[Index], shape: Sequence[Size]) -> Index:
    flat: Index = 0
    for position, extent in zip(index, shape, strict=True):
        flat = flat * extent + position
    return flat


def _is_zero(value: Integer) -> bool:
    return isinstance(value, int) and value == 0


def _expand(index: Index, factor: Size, terms: Terms) -> None:
    """Add `factor * index` to a sum of multiples of loops, nonlinear operations and 1."""
    if not isinstance(index, Expr):
        terms[None] += factor * operator.index(index)
    elif not isinstance(index, Op) or index.name in _NONLINEAR or isinstance(index, Symbolic):
        terms[index] += factor
    elif index.name == "*":
        _expand(index.args[0], factor * index.args[1], terms)
    else:
        _expand(index.args[0], factor, terms)
        _expand(index.args[1], factor if index.name == "+" else 0 - factor, terms)


def _position(term: Expr | None) -> int:
    """Order terms by how often they change, so that LLVM can hoist the sum of the first ones."""
    if not isinstance(term, p.Loop):
        return 0
    if term.kind == "vector":
        return 3
    if term.kind == "unroll":
        return 2
    return 1 if term.reduce else 0
