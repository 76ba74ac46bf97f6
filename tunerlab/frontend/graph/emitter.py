"""Emit the kernels that put lazy tensors in memory, and hand them to other kernels."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from tunerlab.core.factors import product
from tunerlab.core.sizes import Size, bounds
from tunerlab.frontend.graph import lazy
from tunerlab.frontend.graph.builder import GraphBuilder
from tunerlab.frontend.graph.layouts import CommonAxis, Memory, Strided, common_axes
from tunerlab.frontend.graph.lazy import Computed, Lazy
from tunerlab.frontend.graph.nodes import Order, contiguous_order
from tunerlab.operators.base import Shape, Window
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.elementwise import Elementwise, Piece, Place, Reduction
from tunerlab.runtime.graph.steps import Value
from tunerlab.runtime.layer_weights import Weights

# A reduction this long, with fewer results than this, is divided so that threads can share it.
_LONG_REDUCTION, _FEW_RESULTS, _MAX_SHARES = 1024, 8, 16
_UNPLACED = Value(-1)


class Operand(NamedTuple):
    """A kernel's input, which it reads with its axes in `order`, or else as contiguous."""

    tensor: Lazy
    order: Order | None = None


def natural_order(tensor: Lazy) -> Order:
    """Return the order of the largest thing that it reads, in which it is quickest to write."""
    reads = lazy.reads(tensor)
    if not reads:
        return contiguous_order(len(tensor.shape))
    return max(reads, key=lambda read: read.distinct_elements).order


class _Inputs:
    """Numbers the memory that one kernel reads."""

    def __init__(self) -> None:
        self._memories: dict[Value, Memory] = {}

    def places(self, reads: Sequence[Strided], loops: Sequence[CommonAxis]) -> tuple[Place, ...]:
        """`loops` have a stride for each of `reads`, and perhaps more after those."""
        for read in reads:
            self._memories.setdefault(read.memory.value, read.memory)
        return tuple(
            Place(self.values.index(x.memory.value), x.offset, tuple(a.strides[i] for a in loops))
            for i, x in enumerate(reads)
        )

    @property
    def values(self) -> list[Value]:
        return list(self._memories)

    @property
    def described(self) -> tuple[tuple[Size, str], ...]:
        return tuple((memory.length, memory.dtype) for memory in self._memories.values())


class Emitter:
    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self._results: dict[object, Value] = {}  # by an operator and its inputs

    def _call(self, operator: Builtin, inputs: list[Value], reuse: bool = True) -> Value:
        key = operator, *inputs
        if not reuse or key not in self._results:
            self._results[key] = self.builder.kernel_call(operator, inputs, {})
        return self._results[key]

    def copy(self, tensor: Lazy, order: Order | None = None, reuse: bool = True) -> Strided:
        """Write a tensor to new memory. With `reuse`, an identical earlier copy serves."""
        order = natural_order(tensor) if order is None else order
        target, inputs, pieces = Strided.dense(_UNPLACED, tensor.shape, order), _Inputs(), []
        for computed, part in lazy.pieces(tensor, target):
            loops = common_axes([*computed.reads, part], order)
            loops = loops or [CommonAxis(1, (1,) * (len(computed.reads) + 1))]
            write = Place(0, part.offset, tuple(loop.strides[-1] for loop in loops))
            reads = inputs.places(computed.reads, loops)
            pieces.append(Piece(computed.formula, _extents(loops), reads, write))
        operator = Elementwise(inputs.described, tuple(pieces), target.memory.length)
        return Strided.dense(self._call(operator, inputs.values, reuse), tensor.shape, order)

    def reduce(self, terms: Computed, combiner: str, axes: Sequence[int]) -> Strided:
        """Reduce some axes to a length of 1. The others keep their order in memory."""
        if not terms.reads:
            terms = Computed.of(self.copy(terms))
        order = natural_order(terms)
        last = max(order.index(axis) for axis in axes if terms.shape[axis] != 1)
        outer, reduced, inner = (
            common_axes(terms.reads, some)
            for some in (
                [axis for axis in order[:last] if axis not in axes],
                [axis for axis in order if axis in axes],
                [axis for axis in order[last:] if axis not in axes],
            )
        )
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(terms.shape))
        extent, strides = reduced[0]
        is_long = isinstance(extent, int) and extent >= _LONG_REDUCTION
        shares = 1
        if is_long and bounds(prod(_extents(outer)))[1] < _FEW_RESULTS:
            shares = max(n for n in range(1, _MAX_SHARES + 1) if extent % n == 0)
        if shares == 1:
            return Strided.dense(self._reduce(terms, combiner, outer, reduced, inner), shape, order)
        reduced[0] = CommonAxis(extent // shares, strides)
        share = CommonAxis(shares, tuple(product([s, extent // shares]) for s in strides))
        value = self._reduce(terms, combiner, [*outer, share], reduced, inner)
        parts = Strided.dense(value, (product(_extents(outer)), shares, product(_extents(inner))))
        whole = self.reduce(Computed.of(parts), combiner, [1])
        return Strided.dense(whole.memory.value, shape, order)

    def _reduce(self, terms: Computed, combiner: str, *groups: list[CommonAxis]) -> Value:
        inputs = _Inputs()
        reads = inputs.places(terms.reads, [loop for group in groups for loop in group])
        outer, reduced, inner = map(_extents, groups)
        operator = Reduction(
            inputs.described, terms.formula, reads, outer, reduced, inner, combiner
        )
        return self._call(operator, inputs.values)

    def kernel(
        self,
        operator: Builtin,
        operands: Sequence[Operand | Value],
        shape: Shape,
        order: Order | None = None,
        weights: Weights | None = None,
    ) -> Strided:
        """Call a kernel, whose result has this shape, with its axes in `order`."""
        placed = [
            (x, None) if isinstance(x, Value) else self._place(x, row)
            for x, row in zip(operands, operator.row_lengths[:-1], strict=True)
        ]
        if any(window for _, window in placed):
            operator = replace(operator, windows=(*(window for _, window in placed), None))
        value = self.builder.kernel_call(operator, [value for value, _ in placed], weights or {})
        return Strided.dense(value, shape, order)

    def _place(self, operand: Operand, row: Size | None) -> tuple[Value, Window | None]:
        """Return the memory that has an operand, which is a copy only if it must be."""
        tensor, order = operand
        order = order or contiguous_order(len(tensor.shape))
        if isinstance(tensor, Strided) and tensor.memory.dtype == "float32":
            ordered = tensor.permute(order)
            if ordered.is_whole:
                return tensor.memory.value, None
            if isinstance(row, int) and (window := ordered.window(row)):
                return tensor.memory.value, window
        return self.copy(tensor, order).memory.value, None


def _extents(loops: Sequence[CommonAxis]) -> Shape:
    return tuple(loop.extent for loop in loops)
