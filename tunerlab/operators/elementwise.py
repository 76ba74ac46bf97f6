"""Formulas of strided views: written to strided places, or reduced along some axes.

A formula is JSON: a list of [operator, args, keywords] of ATen's elementwise operators, in which
{"value": i} stands for the i-th of its reads and its results so far. The last of those is its
value. All are floats, so a condition is 1 or 0.
"""

from __future__ import annotations

import json
from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from tunerlab.core.sizes import Size
from tunerlab.operators import formulas
from tunerlab.operators.auxiliary import Auxiliary
from tunerlab.operators.base import Parameter, Shape

if TYPE_CHECKING:
    from torch import Tensor

_EXPONENTIAL_ROUNDING = 256  # as that of a sum of so many terms, which allows for its argument's


class Place(NamedTuple):
    """Where a view's elements lie in one of a kernel's flat tensors. A stride may be negative."""

    tensor: int  # its position among the inputs; 0 for the output
    offset: Size
    strides: tuple[Size, ...]


class Piece(NamedTuple):
    """`write = formula(*reads)`, for each element of `shape`."""

    formula: str
    shape: Shape
    reads: tuple[Place, ...]
    write: Place


@dataclass(frozen=True)
class _OfViews(Auxiliary, ABC):
    """`inputs` has the length and the dtype of each flat tensor. Any is read as floats."""

    inputs: tuple[tuple[Size, str], ...]

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return tuple((length,) for length, _ in self.inputs)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        inputs = (Parameter((length,), dtype, True, False) for length, dtype in self.inputs)
        return *inputs, Parameter(self.output_shape, self.dtype, False, True)

    @property
    def row_lengths(self) -> tuple[Size | None, ...]:
        return (None,) * (len(self.inputs) + 1)


@dataclass(frozen=True)
class Elementwise(_OfViews):
    """It computes, copies, transposes, concatenates and pads. What no piece writes is left."""

    stored_pieces: tuple[Piece, ...]  # plain tuples, if they come from a file
    length: Size

    @property
    def pieces(self) -> list[Piece]:
        return [
            Piece(formula, shape, tuple(Place(*read) for read in reads), Place(*write))
            for formula, shape, reads, write in self.stored_pieces
        ]

    @property
    def name(self) -> str:
        pieces = self.pieces
        steps = dict.fromkeys(name for piece in pieces for name in formulas.names(piece.formula))
        size = "x".join(map(str, pieces[0].shape)) if len(pieces) == 1 else str(self.length)
        parts = f"in {len(pieces)} parts" if len(pieces) > 1 else ""
        return self.full_name(f"({', '.join(steps)})" if steps else "copy", size, parts)

    @property
    def output_shape(self) -> Shape:
        return (self.length,)

    @property
    def reduction_extent(self) -> Size:
        return _EXPONENTIAL_ROUNDING

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        """The elements that it does not write are NaN."""
        import torch

        output = torch.full((self.length,), torch.nan, dtype=torch.float32, device="cpu")
        self.write(output, *inputs)
        return output

    def write(self, output: Tensor, *inputs: Tensor, **weights: Tensor) -> None:
        for formula, shape, reads, (_, offset, strides) in self.pieces:
            if prod(shape):
                target = output.as_strided(shape, strides, output.storage_offset() + offset)
                target.copy_(_evaluate(formula, shape, reads, inputs))


@dataclass(frozen=True)
class Reduction(_OfViews):
    """The "sum", "mean", "amax" or "amin" of a formula, along the `reduced` axes."""

    formula: str
    stored_reads: tuple[Place, ...]
    outer: Shape
    reduced: Shape
    inner: Shape
    combiner: str

    @property
    def reads(self) -> list[Place]:
        return [Place(*read) for read in self.stored_reads]

    @property
    def name(self) -> str:
        steps = ", ".join(formulas.names(self.formula))
        size = "x".join(str(prod(axes)) for axes in (self.outer, self.reduced, self.inner))
        return self.full_name(self.combiner, f"of ({steps})" if steps else "", size)

    @property
    def output_shape(self) -> Shape:
        return prod(self.outer), prod(self.inner)

    @property
    def reduction_extent(self) -> Size:
        return prod(self.reduced) + (_EXPONENTIAL_ROUNDING if json.loads(self.formula) else 0)

    def compute(self, *inputs: Tensor, **weights: Tensor) -> Tensor:
        shape = *self.outer, *self.reduced, *self.inner
        values = _evaluate(self.formula, shape, self.reads, inputs).expand(shape)
        return getattr(values.reshape(prod(self.outer), -1, prod(self.inner)), self.combiner)(1)


def _evaluate(
    formula: str, shape: Shape, reads: Sequence[Place], inputs: Sequence[Tensor]
) -> Tensor:
    def view(tensor: int, offset: int, strides: tuple[int, ...]) -> Tensor:
        """PyTorch has no negative strides, so such an axis is read from its end, and flipped."""
        x, reversed_axes = inputs[tensor], [a for a, stride in enumerate(strides) if stride < 0]
        offset += int(x.storage_offset()) + sum(strides[a] * (shape[a] - 1) for a in reversed_axes)
        x = x.as_strided(shape, [abs(stride) for stride in strides], offset).float()
        return x.flip(reversed_axes) if reversed_axes else x

    return formulas.in_pytorch(formula, [view(*read) for read in reads])
