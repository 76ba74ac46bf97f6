"""Views of flat memory. Reshaping, transposing, slicing and broadcasting one moves no data.

An axis may consist of several parts with a stride each, so even a transposed tensor can be
reshaped, where PyTorch would copy it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tunerlab.core.factors import product, quotient
from tunerlab.core.sizes import Size, bounds
from tunerlab.frontend.graph.nodes import Order
from tunerlab.operators.base import Shape, Window
from tunerlab.runtime.graph.steps import Value


class LayoutError(ValueError):
    """No strides describe the view that was asked for, so the tensor must be copied first."""


class Memory(NamedTuple):
    """A value of the graph that is contiguous, and has `length` elements."""

    value: Value
    length: Size
    dtype: str = "float32"


class Part(NamedTuple):
    extent: Size
    stride: Size


type Axis = tuple[Part, ...]  # the outermost part first; an axis of length 1 has none


def _merged(parts: Iterable[Part]) -> Axis:
    """Drop the parts of extent 1, and join those that follow one another in memory."""
    merged: list[Part] = []
    for extent, stride in parts:
        if merged and merged[-1].stride == product([extent, stride]):
            merged[-1] = Part(product([merged[-1].extent, extent]), stride)
        elif extent != 1:
            merged.append(Part(product([extent]), product([stride])))
    return tuple(merged)


def _cut(parts: Sequence[Part], extents: Sequence[Size]) -> tuple[Axis, ...]:
    """Divide some parts among axes of these extents."""
    remaining, axes = list(parts), []
    for wanted in reversed(extents):
        axis: list[Part] = []
        while wanted != 1:
            if not remaining:
                raise LayoutError
            extent, stride = remaining.pop()
            if (rest := quotient(wanted, extent)) is not None:
                axis.append(Part(extent, stride))
                wanted = rest
            elif (rest := quotient(extent, wanted)) is not None:
                remaining.append(Part(rest, product([stride, wanted])))
                axis.append(Part(product([wanted]), stride))
                wanted = 1
            else:
                raise LayoutError
        axes.append(tuple(reversed(axis)))
    if remaining:
        raise LayoutError
    return tuple(reversed(axes))


@dataclass(frozen=True)
class Strided:
    """A tensor whose elements lie in `memory`."""

    memory: Memory
    axes: tuple[Axis, ...]
    offset: Size = 0

    @classmethod
    def dense(
        cls, value: Value, shape: Shape, order: Order | None = None, dtype: str = "float32"
    ) -> Self:
        """Return the tensor that fills a value, with its axes in `order`."""
        axes: list[Axis] = [()] * len(shape)
        stride: Size = 1
        for axis in reversed(order or range(len(shape))):
            axes[axis] = _merged([Part(shape[axis], stride)])
            stride = product([stride, shape[axis]])
        return cls(Memory(value, stride, dtype), tuple(axes))

    @property
    def shape(self) -> Shape:
        return tuple(product(part.extent for part in axis) for axis in self.axes)

    @property
    def _parts(self) -> Axis:
        return _merged(part for axis in self.axes for part in axis)

    @property
    def is_whole(self) -> bool:
        """Whether it is contiguous, and is all that its memory holds."""
        return self.offset == 0 and self._parts == _merged([Part(self.memory.length, 1)])

    def window(self, width: int) -> Window | None:
        """Return where it lies, if its rows of `width` are the same columns of longer rows."""
        try:
            rows, columns = _cut(self._parts, (quotient(product(self.shape), width) or 0, width))
        except LayoutError:
            return None
        pitch = quotient(self.memory.length, product(part.extent for part in rows))
        if not (isinstance(pitch, int) and isinstance(self.offset, int)):
            return None
        is_regular = len(rows) <= 1 and all(part.stride == pitch for part in rows)
        if is_regular and columns == ((width, 1),) and self.offset + width <= pitch:
            return self.offset, width, pitch
        return None

    @property
    def distinct_elements(self) -> int:
        """The most elements that it can have, where those that are broadcast count once."""
        return bounds(product(part.extent for part in self._parts if part.stride != 0))[1]

    @property
    def order(self) -> Order:
        """Its axes as they lie in memory. One that has no stride follows the axis before it."""
        spans: list[float] = []
        for axis in self.axes:
            span = max((max(map(abs, bounds(part.stride))) for part in axis), default=0)
            spans.append(span or (spans[-1] if spans else float("inf")))
        return tuple(sorted(range(len(spans)), key=lambda axis: -spans[axis]))

    def permute(self, axes: Sequence[int]) -> Self:
        return replace(self, axes=tuple(self.axes[axis] for axis in axes))

    def reshape(self, shape: Shape) -> Self:
        if self.is_whole:  # whether or not the factors of symbolic sizes show that they fit
            return self.dense(self.memory.value, shape, dtype=self.memory.dtype)
        return replace(self, axes=_cut(self._parts, shape))

    def expand(self, shape: Shape) -> Self:
        """Repeat axes of length 1, to a shape of the same rank."""
        pairs = zip(self.axes, shape, strict=True)
        return replace(self, axes=tuple(axis or _merged([Part(n, 0)]) for axis, n in pairs))

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> Self:
        """Take `length` elements of an axis. The `step` may be negative, or 0."""
        outer, *inner = self.axes[axis] or [Part(1, 0)]
        if inner:  # only whole repeats of the inner parts can be taken
            repeat = product(part.extent for part in inner)
            start, length = quotient(start, repeat), quotient(length, repeat)
            if start is None or length is None or step != 1:
                raise LayoutError
        narrowed = _merged([Part(length, product([outer.stride, step])), *inner])
        axes = (*self.axes[:axis], narrowed, *self.axes[axis + 1 :])
        return replace(self, axes=axes, offset=self.offset + start * outer.stride)

    def unfold(self, axis: int, count: Size, step: int, taps: int, dilation: int) -> Self:
        """Replace an axis by `count` windows, whose `taps` become a new last axis."""
        windows = self.narrow(axis, 0, count, step)
        if len(self.axes[axis]) > 1:
            raise LayoutError
        return replace(
            windows, axes=(*windows.axes, self.narrow(axis, 0, taps, dilation).axes[axis])
        )


class CommonAxis(NamedTuple):
    """A loop along which each of several tensors has one stride."""

    extent: Size
    strides: tuple[Size, ...]


def common_axes(tensors: Sequence[Strided], axes: Sequence[int]) -> list[CommonAxis]:
    """Return the fewest loops that walk some axes of tensors of one shape, in the order given."""
    loops: list[CommonAxis] = []
    for axis in axes:
        for extent, strides in _refined([tensor.axes[axis] for tensor in tensors]):
            if loops and loops[-1].strides == tuple(product([s, extent]) for s in strides):
                extent = product([loops.pop().extent, extent])
            loops.append(CommonAxis(extent, strides))
    return loops


def _refined(axes: Sequence[Axis]) -> list[CommonAxis]:
    """Cut one axis of several tensors wherever any of them has a cut."""
    extents = [part.extent for part in axes[0]]
    for axis in axes[1:]:
        extents = [part.extent for piece in _cut(axis, extents) for part in piece]
    cut = [_cut(axis, extents) for axis in axes]
    return [
        CommonAxis(n, tuple(parts[i][0].stride for parts in cut)) for i, n in enumerate(extents)
    ]
