"""The tensor that lowering rules are written with. Kernels are emitted only when data is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tunerlab.core.factors import product
from tunerlab.core.sizes import Size
from tunerlab.frontend.graph import lazy
from tunerlab.frontend.graph.emitter import Emitter, Operand
from tunerlab.frontend.graph.layouts import LayoutError, Strided
from tunerlab.frontend.graph.lazy import Computed, Joined, Lazy, with_size
from tunerlab.frontend.graph.nodes import Order
from tunerlab.operators.base import Shape

_MAX_STEPS = 32  # in one formula; an argument with more is stored


class NoKernelError(Exception):
    """A rule cannot take these options, shapes or operands, so PyTorch runs the operator."""


def require(condition: object) -> None:
    if not condition:
        raise NoKernelError


def _arithmetic(name: str, **defaults: float) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda a, b: elementwise(name, self=a, other=b, **defaults)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Its methods are named as PyTorch's. An axis is never negative."""

    emitter: Emitter
    lazy: Lazy

    __add__, __sub__ = _arithmetic("add", alpha=1), _arithmetic("sub", alpha=1)
    __mul__, __truediv__ = _arithmetic("mul"), _arithmetic("div")

    @property
    def shape(self) -> Shape:
        return self.lazy.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def like(self, other: Lazy) -> Tensor:
        return Tensor(self.emitter, other)

    def full(self, shape: Shape, value: float) -> Tensor:
        return self.like(Computed.applying("scalar_tensor", {"s": value}, shape))

    def operand(self, order: Order | None = None) -> Operand:
        return Operand(self.lazy, order)

    # Memory

    @property
    def strided(self) -> Strided:
        """It as a view of memory, which takes a kernel if it is not computed yet."""
        return self.lazy if isinstance(self.lazy, Strided) else self.emitter.copy(self.lazy)

    def stored(self) -> Tensor:
        """Compute it now, so that it is not computed again for each use."""
        return self.like(self.strided)

    def copied(self, order: Order | None = None) -> Tensor:
        return self.like(self.emitter.copy(self.lazy, order))

    def _viewed(self, view: Callable[[Any], Lazy]) -> Tensor:
        """Take a view: as it is, or else of a copy in its own order, or of a contiguous one."""
        for order in (None, tuple(range(self.rank))):
            try:
                return self.like(view(self.lazy))
            except LayoutError:
                self = self.copied(order)
        return self.like(view(self.lazy))

    # Views

    def permute(self, axes: Sequence[int]) -> Tensor:
        return self.like(self.lazy.permute(list(axes)))

    def movedim(self, source: int, destination: int) -> Tensor:
        axes = [axis for axis in range(self.rank) if axis != source]
        axes.insert(destination, source)
        return self.permute(axes)

    def reshape(self, *shape: Size) -> Tensor:
        shape = tuple(product([size]) for size in shape)
        return self if shape == self.shape else self._viewed(lambda x: x.reshape(shape))

    def unsqueeze(self, axis: int) -> Tensor:
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def expand(self, *shape: Size) -> Tensor:
        shape = tuple(product([size]) for size in shape)
        x = self.reshape(*[1] * (len(shape) - self.rank), *self.shape)
        if x.shape == shape:
            return x
        require(all(size in (1, wanted) for size, wanted in zip(x.shape, shape, strict=True)))
        return x.like(x.strided.expand(shape))

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
        if (start, product([length]), step) == (0, self.shape[axis], 1):
            return self
        return self._viewed(lambda x: x.narrow(axis, start, length, step))

    def unfold(self, axis: int, count: Size, step: int, taps: int, dilation: int = 1) -> Tensor:
        return self.stored()._viewed(lambda x: x.unfold(axis, count, step, taps, dilation))

    def repeated(self, axis: int, count: Size, interleaves: bool) -> Tensor:
        """Repeat the whole of an axis, or else each of its elements."""
        x = self.unsqueeze(axis + interleaves)
        x = x.expand(*with_size(x.shape, axis + interleaves, count))
        return x.reshape(*with_size(self.shape, axis, self.shape[axis] * count))

    def pad(self, axis: int, before: Size, after: Size, value: float = 0.0) -> Tensor:
        """A negative width cuts the tensor short."""
        cut_before, cut_after = (-n if isinstance(n, int) and n < 0 else 0 for n in (before, after))
        x = self.narrow(axis, cut_before, self.shape[axis] - cut_before - cut_after)
        first, last = (
            x.full(with_size(x.shape, axis, width), value)
            for width in (before + cut_before, after + cut_after)
        )
        return cat([first, x, last], axis)

    # Arithmetic

    def apply(self, name: str) -> Tensor:
        return elementwise(name, self=self)

    def reduce(self, combiner: str, axes: Sequence[int]) -> Tensor:
        """Return the "sum", "mean", "amax" or "amin". The reduced axes stay, with a length of 1."""
        if all(self.shape[axis] == 1 for axis in axes):
            return self
        terms = self.strided if isinstance(self.lazy, Joined) else self.lazy
        return self.like(self.emitter.reduce(Computed.of(terms), combiner, axes))


def cat(tensors: Sequence[Tensor], axis: int, length: Size = None) -> Tensor:
    """`length` is the result's along that axis, if the trace has its own form of the sum."""
    first, *others = parts = [x for x in tensors if x.shape[axis] != 0]
    if not others:
        return first
    length = sum(x.shape[axis] for x in parts) if length is None else length
    shape = with_size(first.shape, axis, length)
    require(all(with_size(x.shape, axis, length) == shape for x in parts))
    return first.like(Joined(shape, axis, tuple(x.lazy for x in parts)))


def elementwise(name: str, /, **arguments: Any) -> Tensor:
    """Apply one of `formulas.OPERATORS`, with all its arguments. The tensors are broadcast."""
    tensors = {key: x for key, x in arguments.items() if isinstance(x, Tensor)}
    rank = max(x.rank for x in tensors.values())
    padded = [(1,) * (rank - x.rank) + x.shape for x in tensors.values()]
    shape = tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True))
    for key, x in tensors.items():
        is_long = isinstance(x.lazy, Computed) and len(x.lazy.steps) >= _MAX_STEPS
        tensors[key] = (x.stored() if is_long else x).expand(*shape)
    like = next(iter(tensors.values())).like
    try:
        return like(lazy.apply(name, arguments | {k: x.lazy for k, x in tensors.items()}, shape))
    except LayoutError:  # their axes are cut in places that do not fit together
        copies = {key: x.copied().lazy for key, x in tensors.items()}
        return like(lazy.apply(name, arguments | copies, shape))
