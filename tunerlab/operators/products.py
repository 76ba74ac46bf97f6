"""The operators that are matrix products: dense layers, batched products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, ClassVar

from tunerlab.core.sizes import Size
from tunerlab.operators.base import Shape
from tunerlab.operators.builtin import Builtin

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Dense(Builtin):
    """`x @ weight.T`, with x of shape (m, k) and weight (n, k)."""

    has_epilogue = True

    m: Size
    n: int
    k: int

    @property
    def name(self) -> str:
        return self.full_name(f"dense {self.m}x{self.n}x{self.k}")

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
    def row_lengths(self) -> tuple[Size | None, ...]:
        return self.k, *[self.n] * (1 + self.residual)

    @property
    def reduction_extent(self) -> int:
        return self.k

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.linear(inputs[0], **weights)


@dataclass(frozen=True)
class BatchMatmul(Builtin):
    """`a @ b`, with a of shape (batch, m, k) and b (batch, k, n), or (batch, n, k) transposed."""

    has_epilogue = True

    batch: Size
    m: Size
    n: Size
    k: Size
    transpose_b: bool = False

    @property
    def name(self) -> str:
        size = f"batch_matmul {self.batch}x{self.m}x{self.n}x{self.k}"
        return self.full_name(size, "transposed" if self.transpose_b else "")

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        b = ("batch", "n", "k") if self.transpose_b else ("batch", "k", "n")
        return ("batch", "m", "k"), b

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return {"bias": (self.n,)} if self.bias else {}

    @property
    def output_shape(self) -> Shape:
        return (self.batch, self.m, self.n)

    @property
    def reduction_extent(self) -> int:
        return self.k

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        a, b = inputs
        b = b.mT if self.transpose_b else b
        return weights["bias"].baddbmm(a, b) if self.bias else a.bmm(b)


def same_padding(kernel: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """Return PyTorch's `padding="same"`: the widths before and after each axis."""
    totals = [d * (k - 1) for d, k in zip(dilation, kernel, strict=True)]
    return [side for total in totals for side in (total // 2, total - total // 2)]


def sides_of(widths: Sequence[int]) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right, from widths as `torch.nn.functional.pad` has them."""
    left, right, top, bottom = (*widths, 0, 0, 0, 0)[:4]
    return top, bottom, left, right


def as_2d(values: Sequence[Size], missing: int = 1) -> tuple[Size, Size]:
    """Return a 1-D or 2-D convolution's option for two axes. A 1-D one has a height of 1."""
    height, width = (missing, *values)[-2:]
    return height, width


class Windowed:
    """A mixin for operators that slide a window over an image."""

    height: Size
    width: Size
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]
    dilation: tuple[int, int]

    @property
    def output_size(self) -> tuple[Size, Size]:
        """The height and the width of the output."""
        padded = (self.height + sum(self.padding[:2]), self.width + sum(self.padding[2:]))
        axes = zip(padded, self.kernel, self.dilation, self.stride, strict=True)
        height, width = ((size - d * (k - 1) - 1) // s + 1 for size, k, d, s in axes)
        return height, width


@dataclass(frozen=True)
class Conv2d(Windowed, Builtin):
    """A 2-D convolution on NCHW tensors, or on NHWC ones if `channels_last`."""

    has_epilogue = True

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

        return self.full_name(
            "conv2d " + "x".join(map(str, self.input_shapes[0])),
            f"to {self.out_channels}",
            option("k", self.kernel, None),
            option("s", self.stride, 1),
            option("p", self.padding, 0),
            option("d", self.dilation, 1),
            option("g", (self.groups,), 1),
            "nhwc" if self.channels_last else "",
        )

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        if self.channels_last:
            return (("batch", "height", "width", "in_channels"),)
        return (("batch", "in_channels", "height", "width"),)

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return self._with_bias((self.out_channels, self.in_channels // self.groups, *self.kernel))

    @property
    def output_shape(self) -> Shape:
        if self.channels_last:
            return (self.batch, *self.output_size, self.out_channels)
        return (self.batch, self.out_channels, *self.output_size)

    @property
    def reduction_extent(self) -> int:
        return prod(self.weight_shapes["weight"][1:])

    @property
    def is_depthwise(self) -> bool:
        """Whether each channel has one filter, no window is all padding, and none is very wide."""
        reaches_image = max(self.padding[:2]) <= (self.kernel[0] - 1) * self.dilation[0]
        has_one_filter_each = self.groups == self.in_channels == self.out_channels > 1
        return self.channels_last and has_one_filter_each and reaches_image and self.kernel[1] <= 64

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        if not self.channels_last:
            return super().row_lengths
        x = self.in_channels if self.is_depthwise else None
        return x, *[self.out_channels] * (1 + self.residual)

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        x = inputs[0].permute(0, 3, 1, 2) if self.channels_last else inputs[0]
        top, bottom, left, right = self.padding
        if (top, left) != (bottom, right):  # `conv2d` pads both sides of an axis alike
            x = functional.pad(x, (left, right, top, bottom))
            top = left = 0
        weight, bias = weights["weight"], weights.get("bias")
        y = functional.conv2d(x, weight, bias, self.stride, (top, left), self.dilation, self.groups)
        return y.permute(0, 2, 3, 1) if self.channels_last else y


@dataclass(frozen=True, kw_only=True)
class ExpandedDepthwise(Conv2d):
    """A dense layer from `source_channels` on each pixel, and then a depthwise convolution."""

    expansion_names: ClassVar = ("expansion_weight", "expansion_bias")
    source_channels: int
    expansion_activation: str | None = None

    @property
    def name(self) -> str:
        expansion = f"through {self.in_channels} " + (self.expansion_activation or "")
        return "expanded_" + super().name.replace(f"to {self.out_channels}", expansion.strip())

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return (("batch", "height", "width", "source_channels"),)

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        shapes = (self.in_channels, self.source_channels), (self.in_channels,)
        return super().weight_shapes | dict(zip(self.expansion_names, shapes, strict=True))

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        return self.source_channels, *super().row_lengths[1:]

    @property
    def reduction_extent(self) -> int:
        return prod(self.kernel) * self.source_channels

    @property
    def work(self) -> Size:
        expansion = prod(self.input_shapes[0]) * self.in_channels
        return (expansion + prod(self.output_shape) * prod(self.kernel)) * 2

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        x = functional.linear(inputs[0], *(weights[name] for name in self.expansion_names))
        if self.expansion_activation:
            x = getattr(functional, self.expansion_activation)(x)
        return super().compute(x, **weights)
