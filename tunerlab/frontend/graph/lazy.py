"""Tensors that are not in memory yet: formulas of views, and concatenations.

Views pass through them to what they read, so a whole chain of elementwise operators, views,
padding and concatenation becomes one kernel.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

from tunerlab.core.factors import product, quotient
from tunerlab.core.sizes import Size
from tunerlab.frontend.graph.layouts import LayoutError, Strided, common_axes
from tunerlab.operators.base import Shape


@dataclass(frozen=True)
class _Read:
    position: int  # among a formula's reads


@dataclass(frozen=True)
class _Result:
    position: int  # among a formula's steps


type _Step = tuple[str, tuple[tuple[str, Any], ...]]  # an operator, and its arguments by name


@dataclass(frozen=True, eq=False)
class Computed:
    """Elementwise `steps` on `reads`, which all have its shape. With no step it is a copy."""

    shape: Shape
    reads: tuple[Strided, ...]
    steps: tuple[_Step, ...] = ()

    @classmethod
    def of(cls, tensor: "Strided | Computed") -> "Computed":
        return tensor if isinstance(tensor, Computed) else cls(tensor.shape, (tensor,))

    @classmethod
    def applying(cls, name: str, arguments: Mapping[str, Any], shape: Shape) -> Self:
        """Return an operator's result. What its arguments have in common is computed once."""
        reads: dict[Strided, _Read] = {}
        steps: dict[str, tuple[_Step, _Result]] = {}

        def add(name: str, named: Sequence[tuple[str, Any]]) -> _Result:
            step = name, tuple(named)
            return steps.setdefault(repr(step), (step, _Result(len(steps))))[1]

        def absorb(tensor: Computed) -> _Read | _Result:
            moved: dict[Any, _Read | _Result] = {}
            for i, read in enumerate(tensor.reads):
                moved[_Read(i)] = last = reads.setdefault(read, _Read(len(reads)))
            result: _Read | _Result | None = last if tensor.reads else None
            for i, (name, named) in enumerate(tensor.steps):
                moved[_Result(i)] = result = add(name, [(k, moved.get(x, x)) for k, x in named])
            assert result is not None
            return result

        named = [
            (key, absorb(cls.of(x)) if isinstance(x, Strided | Computed) else x)
            for key, x in arguments.items()
        ]
        add(name, named)
        return cls(shape, tuple(reads), tuple(step for step, _ in steps.values()))._checked()

    @property
    def formula(self) -> str:
        """Its steps, as `operators.elementwise` has them."""

        def encoded(argument: Any) -> Any:
            if isinstance(argument, _Result):
                return {"value": len(self.reads) + argument.position}
            return {"value": argument.position} if isinstance(argument, _Read) else argument

        steps: list[Any] = [
            (name, [], {key: encoded(x) for key, x in named}) for name, named in self.steps
        ]
        return json.dumps(steps)

    def _checked(self) -> Self:
        """Raise `LayoutError` unless one nest of loops can walk all that it reads."""
        if self.reads:
            common_axes(self.reads, range(len(self.shape)))
        return self

    def _viewed(self, shape: Sequence[Size], view: Callable[[Strided], Strided]) -> Self:
        return replace(self, shape=tuple(shape), reads=tuple(map(view, self.reads)))._checked()

    def permute(self, axes: Sequence[int]) -> Self:
        return self._viewed([self.shape[axis] for axis in axes], lambda x: x.permute(axes))

    def reshape(self, shape: Shape) -> Self:
        return self._viewed(shape, lambda x: x.reshape(shape))

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> Self:
        shape = with_size(self.shape, axis, length)
        return self._viewed(shape, lambda x: x.narrow(axis, start, length, step))


@dataclass(frozen=True, eq=False)
class Joined:
    """`parts`, one after another along an axis."""

    shape: Shape
    axis: int
    parts: tuple["Lazy", ...]

    @property
    def starts(self) -> list[Size]:
        return [0, *accumulate(part.shape[self.axis] for part in self.parts[:-1])]

    def permute(self, axes: Sequence[int]) -> "Joined":
        shape = tuple(self.shape[axis] for axis in axes)
        return Joined(shape, axes.index(self.axis), tuple(x.permute(axes) for x in self.parts))

    def reshape(self, shape: Shape) -> "Joined":
        """The parts must come to lie along one axis of the new shape too."""
        before = product(self.shape[: self.axis])
        axes = [axis for axis in range(len(shape)) if product(shape[:axis]) == before]
        if not axes:
            raise LayoutError
        axis, parts = axes[-1], []
        for part in self.parts:
            length = quotient(product(part.shape[self.axis :]), product(shape[axis + 1 :]))
            if length is None:
                raise LayoutError
            parts.append(part.reshape(with_size(shape, axis, length)))
        return Joined(shape, axis, tuple(parts))

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> "Lazy":
        shape = with_size(self.shape, axis, length)
        if axis != self.axis:
            parts = [part.narrow(axis, start, length, step) for part in self.parts]
            return Joined(shape, self.axis, tuple(parts))
        if step != 1 or not all(isinstance(n, int) for n in (start, length, self.shape[axis])):
            raise LayoutError
        parts = []
        for first, part in zip(self.starts, self.parts, strict=True):
            low, high = max(start - first, 0), min(start + length - first, part.shape[axis])
            if low < high:
                parts.append(part.narrow(axis, low, high - low))
        return Joined(shape, axis, tuple(parts)) if len(parts) > 1 else parts[0]


type Lazy = Strided | Computed | Joined


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return *shape[:axis], product([size]), *shape[axis + 1 :]


def apply(name: str, arguments: Mapping[str, Any], shape: Shape) -> Computed | Joined:
    """Return an elementwise operator's result, part by part if an argument is `Joined`."""
    joined = next((x for x in arguments.values() if isinstance(x, Joined)), None)
    if joined is None:
        return Computed.applying(name, arguments, shape)
    parts, axis = [], joined.axis
    for start, part in zip(joined.starts, joined.parts, strict=True):
        named = dict(arguments)
        for key, x in arguments.items():
            if isinstance(x, Strided | Computed | Joined):
                named[key] = part if x is joined else x.narrow(axis, start, part.shape[axis])
        parts.append(apply(name, named, part.shape))
    return Joined(shape, axis, tuple(parts))


def pieces(tensor: Lazy, target: Strided) -> Iterator[tuple[Computed, Strided]]:
    """Yield each formula of a tensor, with the part of `target` that it fills."""
    if not isinstance(tensor, Joined):
        yield Computed.of(tensor), target
        return
    for start, part in zip(tensor.starts, tensor.parts, strict=True):
        yield from pieces(part, target.narrow(tensor.axis, start, part.shape[tensor.axis]))


def reads(tensor: Lazy) -> list[Strided]:
    if isinstance(tensor, Joined):
        return [read for part in tensor.parts for read in reads(part)]
    return list(Computed.of(tensor).reads)
