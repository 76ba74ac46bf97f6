"""The base class of operators that PyTorch computes too, and that may have a range of shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tunerlab.core import sizes
from tunerlab.core.sizes import Range, Size, Sizes
from tunerlab.operators import dims, formulas
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.operators.base import MAX_ELEMENTS, Operator, Parameter, Shape, Window

if TYPE_CHECKING:
    from torch import Tensor

DTYPES = ("float32", "float64", "float16")
# Fractions of a range. Round sizes alone would hide what wide vectors waste on the others.
_SAMPLED = (1 / 256, 1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 3 / 16, 5 / 16, 9 / 16, 3 / 4, 1)
# Larger shapes of a range are not sampled: they take long, and only have more of the same blocks.
_HEAVY_FLOPS, _HEAVY_LENGTH = 8e9, 1 << 24


@dataclass(frozen=True, kw_only=True)
class Builtin(Operator, ABC):
    """An operator whose kernels come from plans, and are checked against PyTorch.

    A subclass has its sizes as fields, some of which may be symbolic, and defines `name`, `axes`,
    `output_shape`, `reduction_extent` and `compute`; and `weight_shapes` if it has weights. A size
    may be passed as a Python `range`.
    """

    has_epilogue: ClassVar[bool] = False  # its plans apply `residual` and `activation`
    bias: bool = False
    activation: str | None = None
    dtype: str = "float32"
    # For a layer of a model:
    residual: bool = False  # it has one more input, which is added ahead of the activation
    chained: bool = False  # other layers write its input and read its output
    streamed: bool = False  # other layers push its weights out of the caches between calls
    # A formula of the result and of the residual, which then is not added. See `formulas`.
    epilogue: str = ""
    windows: tuple[Window | None, ...] = ()  # for each parameter, where `row_lengths` allows one

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), range):
                object.__setattr__(self, field.name, dims.size(field.name, value))
        if (self.activation or self.residual or self.epilogue) and not self.has_epilogue:
            raise ValueError(f"{self.kind} cannot fuse an activation or a residual; leave that out")
        if self.bias and "bias" not in self.weight_shapes:
            raise ValueError(f"{self.kind} has no bias among its weights; leave bias=True out")
        if self.activation not in (None, *ACTIVATIONS):
            expected = tuple(ACTIVATIONS)
            raise ValueError(f"activation={self.activation!r}: expected one of {expected}")
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype={self.dtype!r}: expected one of {DTYPES}")
        if self.ranges:
            self._check_ranges()
        else:
            self._check_shapes()

    def _check_ranges(self) -> None:
        if varying := sizes.ranges(n for shape in self.weight_shapes.values() for n in shape):
            raise ValueError(f"{varying[0].name} cannot vary, as it is a size of the weights")
        if len({extent.name for extent in self.ranges}) < len(self.ranges):
            raise ValueError(f"{self.name} has two different ranges of one name")
        self.at(self.samples[0])  # which checks the smallest shape

    def _check_shapes(self) -> None:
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
        """For each input, the names of the fields that give the sizes of its axes."""

    @property
    @abstractmethod
    def output_shape(self) -> Shape: ...

    @property
    @abstractmethod
    def reduction_extent(self) -> Size: ...

    @abstractmethod
    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        """Return PyTorch's result, before the residual and the activation."""

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        shapes = tuple(tuple(getattr(self, name) for name in names) for names in self.axes)
        return (*shapes, self.output_shape) if self.residual else shapes

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        shapes = [*self.input_shapes, self.output_shape]
        for i, window in enumerate(self.windows):
            if window:
                shapes[i] = prod(shapes[i]) // window[1], window[2]
        inputs = (Parameter(shape, self.dtype, True, False) for shape in shapes[:-1])
        return (*inputs, Parameter(shapes[-1], self.dtype, False, True))

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        """For each parameter, the length of its rows if they may be parts of longer ones.

        A model then slices and concatenates without copies.
        """
        return (None,) * (len(self.input_shapes) + 1)

    def in_window(self, position: int, tensor: Tensor) -> Tensor:
        """Return the view of a parameter's tensor that the operator reads or writes."""
        if self.windows and (window := self.windows[position]):
            tensor = tensor.view(-1, window[2]).narrow(1, *window[:2])
        return tensor.view((*self.input_shapes, self.output_shape)[position])

    def write(self, output: Tensor, *inputs: Tensor, **weights: Tensor) -> None:
        """Do in PyTorch what a kernel does, with a contiguous tensor for each parameter."""
        views = [self.in_window(i, x) for i, x in enumerate(inputs)]
        self.in_window(-1, output).copy_(self.reference(*views, **weights))

    def describe(self) -> dict[str, Any]:
        """What few operators have is left out where it is unused."""
        items = super().describe().items()
        return {
            name: value for name, value in items if value or name not in ("epilogue", "windows")
        }

    @cached_property
    def ranges(self) -> tuple[Range, ...]:
        return sizes.ranges(getattr(self, field.name) for field in fields(self))

    @cached_property
    def samples(self) -> tuple[Sizes, ...]:
        """The values of `ranges` that it is tuned on, the smallest first. They rise together."""
        ranges, top = self.ranges, 1.0
        limit = 1 / 4 if self.chained else 1  # a model has many tasks

        def scaled(share: float) -> Sizes:
            return {r: max(r.low, round(r.usual * share ** (1 / len(ranges)))) for r in ranges}

        def is_heavy(sample: Sizes) -> bool:
            length = max(sizes.evaluate(prod(p.shape), sample) for p in self.parameters)
            flops = sizes.evaluate(self.work, sample)
            return bool(max(flops / _HEAVY_FLOPS, length / _HEAVY_LENGTH) > limit)

        while scaled(top) != scaled(0) and is_heavy(scaled(top)):
            top /= 2
        rising = [scaled(top * share) for share in (0, *_SAMPLED)]
        return tuple({tuple(sample.values()): sample for sample in rising}.values())

    def at(self, sample: Sizes) -> Self:
        """Return the operator for one shape of its range."""
        if not self.ranges:
            return self
        fixed = {f.name: sizes.fixed(getattr(self, f.name), sample) for f in fields(self)}
        return replace(self, **fixed)

    @property
    def largest(self) -> Self:
        """The operator for the largest sampled shape."""
        return self.at(self.samples[-1])

    @property
    def core(self) -> Self:
        return replace(self, bias=False, residual=False, activation=None, epilogue="", windows=())

    @property
    def work(self) -> Size:
        """The FLOPs of a call. Override this unless each output has a reduction of its own."""
        return prod(self.output_shape) * self.reduction_extent * 2

    @cached_property
    def flops(self) -> float:
        """For a range of shapes, the geometric mean over its samples, as its latency is."""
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

    def reference(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        """Return PyTorch's result."""
        return self.activate(self.preactivation(*inputs, **weights))

    def preactivation(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        if not self.residual:
            terms = [self.compute(*inputs, **weights)]
        else:
            terms = [self.compute(*inputs[:-1], **weights), inputs[-1]]
        return (
            formulas.in_pytorch(self.epilogue, terms) if self.epilogue else sum(terms[1:], terms[0])
        )

    def activate(self, result: Tensor) -> Tensor:
        from torch.nn import functional

        return getattr(functional, self.activation)(result) if self.activation else result

    def full_name(self, *parts: str) -> str:
        """Join the parts of a name that are not empty, and add the options and the ranges."""
        options = {
            "bias": self.bias,
            "residual": self.residual,
            self.activation or "": True,
            f"({', '.join(dict.fromkeys(formulas.names(self.epilogue or '[]')))})": bool(
                self.epilogue
            ),
            "streamed": self.streamed,
            "chained": self.chained and not self.streamed,
            self.dtype: self.dtype != "float32",
        }
        words = [*parts, *(word for word, applies in options.items() if applies)]
        return " ".join(filter(None, words)) + sizes.describe_ranges([self.ranges])

    def _with_bias(self, weight: Shape) -> dict[str, Shape]:
        return {"weight": weight} | ({"bias": weight[:1]} if self.bias else {})
