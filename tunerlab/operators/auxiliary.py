"""The operators that are not matrix products: those between a model's heavy layers."""

from __future__ import annotations

from abc import ABC
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Self

from tunerlab.core.sizes import Size, ceil_div
from tunerlab.operators.base import Parameter, Shape
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.products import Windowed

if TYPE_CHECKING:
    from torch import Tensor

QUERY_STEP = 16  # a mask's queries are padded to a multiple of this, the most lanes of any CPU


@dataclass(frozen=True)
class Auxiliary(Builtin, ABC):
    """A base with defaults for an operator that works on each row of one matrix."""

    @property
    def name(self) -> str:
        return self.full_name(self.kind.lower(), "x".join(map(str, self.output_shape)))

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return (("rows", "width"),)

    @property
    def output_shape(self) -> Shape:
        return self.input_shapes[0]

    @property
    def reduction_extent(self) -> Size:
        return self.input_shapes[0][1]

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        return self.input_shapes[0][-1], *[self.output_shape[-1]] * (1 + self.residual)


@dataclass(frozen=True)
class LayerNorm(Auxiliary):
    rows: Size
    width: int
    eps: float

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return self._with_bias((self.width,))

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.layer_norm(inputs[0], (self.width,), **weights, eps=self.eps)


@dataclass(frozen=True)
class Softmax(Auxiliary):
    rows: Size
    width: Size

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        return inputs[0].softmax(-1)


@dataclass(frozen=True)
class Pool(Windowed, Auxiliary):
    """Max or average pooling of an image whose channels are last. An average counts the padding."""

    batch: Size
    in_channels: int
    height: Size
    width: Size
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]
    dilation: tuple[int, int]
    is_max: bool

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return (("batch", "height", "width", "in_channels"),)

    @property
    def output_shape(self) -> Shape:
        return self.batch, *self.output_size, self.in_channels

    @property
    def reduction_extent(self) -> Size:
        return prod(self.kernel)

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        x, padding = inputs[0].permute(0, 3, 1, 2), self.padding[::2]
        if self.is_max:
            y = functional.max_pool2d(x, self.kernel, self.stride, padding, self.dilation)
        else:
            y = functional.avg_pool2d(x, self.kernel, self.stride, padding)
        return y.permute(0, 2, 3, 1)


@dataclass(frozen=True)
class Embedding(Auxiliary):
    """A look-up of `rows` indices in a table of `count` vectors."""

    rows: Size
    count: int
    width: int

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return (("rows",),)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        indices, output = super().parameters
        return indices._replace(dtype="int64"), output

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.count, self.width)}

    @property
    def output_shape(self) -> Shape:
        return self.rows, self.width

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        return None, self.width

    @property
    def reduction_extent(self) -> Size:
        return 1

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        return weights["weight"][inputs[0]]


@dataclass(frozen=True)
class DotProductAttention(Auxiliary, kind="Attention"):
    """Scaled dot-product attention on tensors of shape (batch, tokens, heads, width).

    A mask is added to the scores. Its shape is (`mask_batch`, `mask_heads`, keys, padded queries),
    where either of the first two may be 1, to broadcast. With a `mask_heads` of 0 there is no mask.
    """

    batch: Size
    heads: int
    key_heads: int
    queries: Size
    keys: Size
    width: int
    scale: float
    mask_batch: Size = 1
    mask_heads: int = 0
    causal: bool = False

    @property
    def name(self) -> str:
        size = (self.batch, self.heads, self.queries, self.keys, self.width)
        kinds = "masked" if self.mask_heads else "", "causal" if self.causal else ""
        groups = f"g{self.key_heads}" if self.key_heads != self.heads else ""
        return self.full_name("attention " + "x".join(map(str, size)), groups, *kinds)

    @property
    def core(self) -> Self:
        return replace(self, scale=1.0, mask_batch=1, mask_heads=0, windows=())

    @property
    def work(self) -> Size:
        return prod(self.output_shape) * self.keys * 4

    @property
    def padded_queries(self) -> Size:
        return padded_queries(self.queries)

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        query = ("batch", "queries", "heads", "width")
        key = value = ("batch", "keys", "key_heads", "width")
        mask = ("mask_batch", "mask_heads", "keys", "padded_queries")
        return (query, key, value, mask) if self.mask_heads else (query, key, value)

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        query, key = self.heads * self.width, self.key_heads * self.width
        return query, key, key, *[None] * bool(self.mask_heads), query

    @property
    def reduction_extent(self) -> Size:
        return 2 * self.keys + 16 * self.width  # the scores' rounding goes through an exponential

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        from torch.nn import functional

        q, k, v = (x.transpose(1, 2) for x in inputs[:3])
        mask = inputs[3][..., : q.shape[2]].mT if self.mask_heads else None
        is_grouped = self.heads != self.key_heads
        result = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=self.causal, scale=self.scale, enable_gqa=is_grouped
        )
        return result.transpose(1, 2)


def padded_queries(queries: Size) -> Size:
    return ceil_div(queries, QUERY_STEP) * QUERY_STEP


@dataclass(frozen=True)
class Resize(Auxiliary):
    """Weighted sums of an image's pixels, whose channels are last, with one table for each axis.

    `rows` and `columns` are the shapes of those: an output's positions and weights are a row.
    """

    has_epilogue = True

    batch: Size
    height: int
    width: int
    channels: int
    rows: tuple[int, int]
    columns: tuple[int, int]

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return (("batch", "height", "width", "channels"),)

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        rows = dict.fromkeys(("rows", "row_weights"), self.rows)
        return dict(rows | dict.fromkeys(("columns", "column_weights"), self.columns))

    @property
    def output_shape(self) -> Shape:
        return self.batch, self.rows[0], self.columns[0], self.channels

    @property
    def reduction_extent(self) -> Size:
        return self.rows[1] * self.columns[1]

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        x = (inputs[0][:, weights["rows"].long()] * weights["row_weights"][..., None, None]).sum(2)
        return (x[:, :, weights["columns"].long()] * weights["column_weights"][..., None]).sum(3)
