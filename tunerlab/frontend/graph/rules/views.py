"""Operators that only choose another view of their input."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from tunerlab.core.sizes import Size, bounds
from tunerlab.frontend.graph.nodes import traced_value
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import Tensor, require
from tunerlab.pytorch.views import RESHAPES


def view_rule[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    return rule(*names, allocates=False, any_dtype=True, raw=("other",))


@view_rule(*RESHAPES, "ravel")
def _reshape(call: Call, x: Tensor, **options: Any) -> Tensor:
    require("dtype" not in options)
    return x.reshape(*call.shape)


@view_rule("expand", "expand_as", "broadcast_to")
def _expand(call: Call, x: Tensor, **_: Any) -> Tensor:
    return x.expand(*call.shape)


@view_rule(
    "permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "mT", "numpy_T"
)
def _permute(call: Call, x: Tensor, **options: Any) -> Tensor:
    """PyTorch says where each axis goes, by doing it to a tensor whose sizes number them."""
    numbered = torch.empty(tuple(range(x.rank)), device="meta")
    operator: Any = call.node.target
    return x.permute(operator(numbered, **options).shape)


def _from_start(index: Size, length: Size) -> Size:
    """Return a position that may count from the end. Its sign must be known."""
    low, high = bounds(index)
    require(low >= 0 or high < 0)
    return index if low >= 0 else length + index


@view_rule("slice", "narrow")
def _slice(call: Call, x: Tensor, dim: int, start: Size, step: int = 1, **_: Any) -> Tensor:
    require(not isinstance(start, Tensor) and isinstance(step, int))
    axis = dim % x.rank
    start = _from_start(0 if start is None else start, x.shape[axis])
    start = np.maximum(start, 0) if bounds(start)[0] < 0 else start
    return x.narrow(axis, start, call.shape[axis], step)


@view_rule("select")
def _select(call: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = dim % x.rank
    position = _from_start(index, x.shape[axis])
    require(_is_within(index, position, x.shape[axis]))
    return x.narrow(axis, position, 1).reshape(*call.shape)


def _is_within(index: Size, position: Size, length: Size) -> bool:
    """Where the index may be out of range, PyTorch is left to raise the error."""
    return bool(bounds(position)[0] >= 0 if bounds(index)[1] < 0 else bounds(length - index)[0] > 0)


@view_rule("split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_chunk", "unbind")
def _split(call: Call, x: Tensor, dim: int, **_: Any) -> list[Tensor]:
    axis, shapes = dim % x.rank, call.shapes
    lengths = [1 if call.name == "unbind" else shape[axis] for shape in shapes]
    starts, x = [0, *accumulate(lengths[:-1])], x.stored()
    parts = zip(starts, lengths, shapes, strict=True)
    return [x.narrow(axis, start, length).reshape(*shape) for start, length, shape in parts]


@view_rule("unfold")
def _unfold(call: Call, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    require(x.rank and isinstance(size, int) and isinstance(step, int))
    return x.unfold(dimension % x.rank, call.shape[dimension % x.rank], step, size)


@rule("index", any_dtype=True, raw=("indices",))
def _index(call: Call, x: Tensor, indices: list[Any]) -> Tensor:
    """Constant indices that rise at an even pace, as `arange` gives them, are a view."""
    require(len(indices) == x.rank and all(index in call.constants for index in indices))
    require(all(traced_value(index).dtype is torch.int64 for index in indices))
    require(all(isinstance(size, int) for size in x.shape))
    walked_by: dict[int, int] = {}  # by the result's axis
    for axis, node in enumerate(indices):
        index = call.constants[node]
        index = index.view((1,) * (len(call.shape) - index.dim()) + index.shape)
        values = index.flatten().tolist()
        require(index.numel() == max(index.shape, default=1))
        require(values == list(range(values[0], values[0] + len(values))))
        require(values[0] >= 0 and values[-1] < x.shape[axis])
        x = x.narrow(axis, values[0], len(values))
        if len(values) > 1:
            require(walked_by.setdefault(index.shape.index(len(values)), axis) == axis)
    walking = [walked_by[axis] for axis in sorted(walked_by)]
    return x.permute([*walking, *(a for a in range(x.rank) if a not in walking)]).reshape(
        *call.shape
    )
