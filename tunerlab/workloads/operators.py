"""The operators that can be tuned: their shapes, and PyTorch's way to compute them."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, fields, replace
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
DTYPES = ("float32", "float64")
MAX_ELEMENTS = 1 << 28  # in one tensor; with Winograd's growth, indices still fit 32 bits
_SAMPLED = (1 / 256, 1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)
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
            return sizes.evaluate(self.work, given) > _HEAVY_FLOPS or max(lengths) > _HEAVY_LENGTH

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
        rare = ("streamed" * self.streamed, self.dtype * (self.dtype != "float32"))
        name = " ".join(part for part in (*parts, *extras, *rare) if part)
        return ", ".join([name, *(own.words for own in self.ranges)])

    def _with_bias(self, weight: Shape) -> dict[str, Shape]:
        return {"weight": weight} | ({"bias": weight[:1]} if self.bias else {})


@dataclass(frozen=True)
class Dense(Builtin):
    m: Size
    n: int
    k: int

    @property
    def name(self) -> str:
        return self._named(f"dense {self.m}x{self.n}x{self.k}")

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return (("m", "k"),)

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return self._with_bias((self.n, self.k))

    @property
    def output_shape(self) -> Shape:
        return (self.m, self.n)

    @property
    def depth(self) -> int:
        return self.k

    def product(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.linear(inputs[0], **weights)


@dataclass(frozen=True)
class BatchMatmul(Builtin):
    batch: Size
    m: Size
    n: Size
    k: Size
    transpose_b: bool = False

    @property
    def name(self) -> str:
        size = f"batch_matmul {self.batch}x{self.m}x{self.n}x{self.k}"
        return self._named(size, "transposed" * self.transpose_b)

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return ("batch", "m", "k"), ("batch", *("nk" if self.transpose_b else "kn"))

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return {"bias": (self.n,)} if self.bias else {}

    @property
    def output_shape(self) -> Shape:
        return (self.batch, self.m, self.n)

    @property
    def depth(self) -> int:
        return self.k

    def product(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        a, b = inputs
        b = b.mT if self.transpose_b else b
        return weights["bias"].baddbmm(a, b) if self.bias else a.bmm(b)


class Windowed:
    """What slides a window over an image."""

    height: Size
    width: Size
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]
    dilation: tuple[int, int]

    @property
    def output_size(self) -> tuple[Size, Size]:
        padded = (self.height + sum(self.padding[:2]), self.width + sum(self.padding[2:]))
        axes = zip(padded, self.kernel, self.dilation, self.stride, strict=True)
        height, width = ((size - d * (k - 1) - 1) // s + 1 for size, k, d, s in axes)
        return height, width


@dataclass(frozen=True)
class Conv2d(Windowed, Builtin):
    batch: Size
    in_channels: int
    out_channels: int
    height: Size
    width: Size
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]  # top, bottom, left, right
    dilation: tuple[int, int]
    groups: int
    channels_last: bool = False

    @property
    def name(self) -> str:
        def option(label: str, values: Shape, default: int | None) -> str:
            shown = values[:1] if len(set(values)) == 1 else values
            return "" if shown == (default,) else label + "x".join(map(str, shown))

        return self._named(
            "conv2d " + "x".join(map(str, self.input_shapes[0])),
            f"to {self.out_channels}",
            option("k", self.kernel, None),
            option("s", self.stride, 1),
            option("p", self.padding, 0),
            option("d", self.dilation, 1),
            option("g", (self.groups,), 1),
            "nhwc" * self.channels_last,
        )

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        last = ("batch", "height", "width", "in_channels")
        return (last if self.channels_last else ("batch", "in_channels", "height", "width"),)

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return self._with_bias((self.out_channels, self.in_channels // self.groups, *self.kernel))

    @property
    def output_shape(self) -> Shape:
        if self.channels_last:
            return (self.batch, *self.output_size, self.out_channels)
        return (self.batch, self.out_channels, *self.output_size)

    @property
    def depth(self) -> int:
        return prod(self.weight_shapes["weight"][1:])

    def product(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        x, (top, bottom, left, right) = inputs[0], self.padding
        x = x.permute(0, 3, 1, 2) if self.channels_last else x
        if (top, left) != (bottom, right):
            x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
        weight, bias = weights["weight"], weights.get("bias")
        y = functional.conv2d(x, weight, bias, self.stride, (top, left), self.dilation, self.groups)
        return y.permute(0, 2, 3, 1) if self.channels_last else y


@dataclass(frozen=True)
class Function(Operator):
    """Any TVM `PrimFunc`, as TVM's JSON."""

    name: str
    source: str = field(repr=False)
    flops: float
    depth: int
    parameters: tuple[Parameter, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", tuple(Parameter(*p) for p in self.parameters))

    @property
    def family(self) -> str:
        return self.name

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(parameter.shape for parameter in self.parameters)


@dataclass(frozen=True)
class Recorded(Operator):
    """An operator that is known only from another tool's log, and so can only be replayed."""

    key: str
    name: str = field(compare=False)
    family: str = field(compare=False)
    shapes: tuple[Shape, ...] = field(compare=False)
    flops: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class Opaque(Operator):
    """A module with nothing that we can tune, and why."""

    name: str
    reason: str
    flops: float = 0.0


@dataclass(frozen=True)
class Model(Operator):
    """A whole model: its distinct `tasks`, the `layers` that each stands for, how it is called,
    and a digest of its steps."""

    name: str
    tasks: tuple[Builtin, ...]
    layers: tuple[tuple[str, ...], ...]
    signature: tuple[Any, ...]
    digest: str

    @property
    def flops(self) -> float:
        return sum(t.flops * len(own) for t, own in zip(self.tasks, self.layers, strict=True))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"tasks": [task.describe() for task in self.tasks]}


def tasks_of(operator: Operator) -> tuple[Operator, ...]:
    return operator.tasks if isinstance(operator, Model) else (operator,)


def from_description(description: dict[str, Any]) -> Operator:
    from tunerlab.workloads import between

    classes = (Dense, BatchMatmul, Conv2d, Function, Recorded, Opaque, Model)
    kinds = {kind.__name__: kind for kind in (*classes, *between.Between.__subclasses__())}
    given = {
        name: tuple(map(from_description, value)) if name == "tasks" else sizes.from_json(value)
        for name, value in description.items()
    }
    operator: Operator = kinds[given.pop("kind")](**given)
    return operator
