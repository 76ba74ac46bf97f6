"""What every operator has, and what those with plans of our own have besides."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from math import prod
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tunerlab import sizes
from tunerlab.sizes import Range, Size, Sizes

if TYPE_CHECKING:
    from torch import Tensor

Shape = tuple[Size, ...]
ACTIVATIONS = ("relu", "relu6", "gelu", "silu", "sigmoid", "tanh", "hardswish")
DTYPES = ("float32", "float64", "float16")
MAX_ELEMENTS = 1 << 28  # in one tensor; with Winograd's growth, indices still fit 32 bits
# Shares of a range. Round sizes alone would hide what wide vectors waste on the others.
_SAMPLED = (1 / 256, 1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 3 / 16, 5 / 16, 9 / 16, 3 / 4, 1)
# Larger shapes of a range are not sampled: they take long, and only have more of the same blocks.
_HEAVY_FLOPS, _HEAVY_LENGTH = 8e9, 1 << 24


class Parameter(NamedTuple):
    """A tensor that a kernel takes. One that is both input and output is updated in a copy."""

    shape: Shape
    dtype: str
    is_input: bool
    is_output: bool


@dataclass(frozen=True)
class Operator:
    """A computation without its weights."""

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        @property
        def flops(self) -> float:
            """The arithmetic of the direct algorithm; 0 if it is not known."""

        @property
        def family(self) -> str:
            """What operators that differ only in their sizes have in common."""

        @property
        def shapes(self) -> tuple[Shape, ...]:
            """Of its main tensors: the input, the other operand, the output."""

    def describe(self) -> dict[str, Any]:
        """A description in JSON's types, which `from_description` reverses."""
        return {"kind": type(self).__name__, **json.loads(json.dumps(asdict(self)))}


@dataclass(frozen=True, kw_only=True)
class Builtin(Operator, ABC):
    """An operator that has templates of our own. Some of its sizes may be symbolic."""

    bias: bool = False
    activation: str | None = None
    dtype: str = "float32"
    # For a layer of a model:
    residual: bool = False  # one more input, which is added ahead of the activation
    chained: bool = False  # other layers write its input and read its output
    streamed: bool = False  # the other layers push its weights out of the caches between calls

    def __post_init__(self) -> None:
        if self.activation not in (None, *ACTIVATIONS):
            raise ValueError(f"activation={self.activation!r}: expected one of {ACTIVATIONS}")
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype={self.dtype!r}: expected one of {DTYPES}")
        if self.ranges:
            fixed = [*self.weight_shapes.values()]
            if varying := sizes.ranges(size for shape in fixed for size in shape):
                raise ValueError(f"{varying[0].name} cannot vary, as it is a size of the weights")
            if len({own.name for own in self.ranges}) < len(self.ranges):
                raise ValueError(f"{self.name} has two different ranges of one name")
            self.at(self.samples[0])
            return
        for shape in (*self.input_shapes, *self.weight_shapes.values(), self.output_shape):
            if min(shape) < 1:
                raise ValueError(f"{self.name} has an empty tensor, of shape {shape}")
            if prod(shape) > MAX_ELEMENTS:
                raise ValueError(
                    f"{self.name} has a tensor of shape {shape}, over the limit of "
                    f"{MAX_ELEMENTS:,} elements; tune a smaller batch"
                )

    @property
    @abstractmethod
    def axes(self) -> tuple[tuple[str, ...], ...]:
        """The field that gives the size of each axis of each input."""

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        shapes = tuple(tuple(getattr(self, name) for name in names) for names in self.axes)
        return (*shapes, self.output_shape) if self.residual else shapes

    @property
    @abstractmethod
    def weight_shapes(self) -> dict[str, Shape]: ...

    @property
    @abstractmethod
    def output_shape(self) -> Shape: ...

    @property
    @abstractmethod
    def depth(self) -> Size:
        """The number of products summed into each output."""

    @abstractmethod
    def product(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        """PyTorch's result, before the residual and the activation."""

    def linear(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        result = self.product(*inputs, **weights)
        return result + inputs[-1] if self.residual else result

    @cached_property
    def ranges(self) -> tuple[Range, ...]:
        return sizes.ranges(getattr(self, own.name) for own in fields(self))

    @cached_property
    def samples(self) -> tuple[Sizes, ...]:
        """The shapes that it is tuned on, from the smallest. Its ranges rise together."""
        ranges, top = self.ranges, 1.0

        def scaled(share: float) -> Sizes:
            return {r: max(r.low, round(r.usual * share ** (1 / len(ranges)))) for r in ranges}

        def is_heavy(given: Sizes) -> bool:
            lengths = (sizes.evaluate(prod(p.shape), given) for p in self.parameters)
            weight = max(
                sizes.evaluate(self.work, given) / _HEAVY_FLOPS, max(lengths) / _HEAVY_LENGTH
            )
            return bool(weight > (1 / 4 if self.chained else 1))  # a model has many tasks

        while scaled(top) != scaled(0) and is_heavy(scaled(top)):
            top /= 2
        rising = [scaled(top * share) for share in (0, *_SAMPLED)]
        return tuple({tuple(own.values()): own for own in rising}.values())

    @property
    def work(self) -> Size:
        """The FLOPs of the direct algorithm."""
        return prod(self.output_shape) * self.depth * 2

    def at(self, given: Sizes) -> Self:
        """The operator for one shape."""
        if not self.ranges:
            return self
        own = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return replace(self, **{n: sizes.fixed(s, given) for n, s in own.items()})

    @property
    def core(self) -> Self:
        """Without what follows the product, which hardly changes the best schedule."""
        return replace(self, bias=False, residual=False, activation=None)

    @property
    def largest(self) -> Self:
        return self.at(self.samples[-1])

    @cached_property
    def flops(self) -> float:
        """For a range, the geometric mean over its samples, as its latency is."""
        if self.ranges:
            return geometric_mean(self.at(sample).flops for sample in self.samples)
        return float(self.work)

    @property
    def family(self) -> str:
        return self.name.split()[0]

    @property
    def shapes(self) -> tuple[Shape, ...]:
        op = self.largest
        return (*(*op.input_shapes, *op.weight_shapes.values())[:2], op.output_shape)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        inputs = (Parameter(shape, self.dtype, True, False) for shape in self.input_shapes)
        return (*inputs, Parameter(self.output_shape, self.dtype, False, True))

    def reference(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        """PyTorch's result."""
        return self.activate(self.linear(*inputs, **weights))

    def activate(self, result: Tensor) -> Tensor:
        from torch.nn import functional

        return getattr(functional, self.activation)(result) if self.activation else result

    def _named(self, *parts: Any) -> str:
        extras = ("bias" * self.bias, "residual" * self.residual, self.activation)
        place = "streamed" if self.streamed else "chained" * self.chained
        rare = (place, self.dtype * (self.dtype != "float32"))
        name = " ".join(part for part in (*parts, *extras, *rare) if part)
        return name + sizes.limits([self.ranges])

    def _with_bias(self, weight: Shape) -> dict[str, Shape]:
        return {"weight": weight} | ({"bias": weight[:1]} if self.bias else {})
