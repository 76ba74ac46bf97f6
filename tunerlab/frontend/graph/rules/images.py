"""Pooling and resizing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tunerlab.core.factors import quotient
from tunerlab.core.sizes import bounds
from tunerlab.frontend.graph.nodes import arguments, channels_last_order, per_axis
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import Tensor, require
from tunerlab.operators import auxiliary

_MAX_POOL_WINDOW = 15  # along one axis, for the kernel that unrolls it
_MAX_RESIZED, _MAX_TAPS = 4096, 8  # along one axis
_NHWC = channels_last_order(4)


def _spatial_axes(call: Call, x: Tensor) -> range:
    """The name of such an operator ends with their number, as in "max_pool2d"."""
    return range(x.rank - int(call.name.removesuffix("_aa")[-2]), x.rank)


@rule(*(f"{kind}_pool{n}d" for kind in ("max", "avg") for n in (1, 2, 3)))
def _pool(call: Call, x: Tensor, kernel_size: list[int], **options: Any) -> Tensor:
    axes, is_max = _spatial_axes(call, x), call.name.startswith("max")
    given = (
        kernel_size,
        options["stride"] or kernel_size,
        options["padding"],
        options.get("dilation", [1]),
    )
    kernel, stride, padding, dilation = (per_axis(option, len(axes)) for option in given)
    require(all(isinstance(n, int) for n in (*kernel, *stride, *padding, *dilation)))
    counts_all = not options.get("divisor_override")
    counts_all &= options.get("count_include_pad", True) or not any(padding)
    if (x.rank, len(axes)) == (4, 2) and max(kernel) <= _MAX_POOL_WINDOW and counts_all:
        sides: Any = (padding[0],) * 2 + (padding[1],) * 2
        fields: Any = *x.shape, kernel, stride, sides, dilation, is_max
        pool = auxiliary.Pool(*fields)
        if not options["ceil_mode"] or pool.output_size == call.shape[2:]:
            return x.like(x.emitter.kernel(pool, [x.operand(_NHWC)], call.shape, _NHWC))
    shape = x.shape
    for axis, taps, step, width, spacing in zip(
        axes, kernel, stride, padding, dilation, strict=True
    ):
        reach = (call.shape[axis] - 1) * step + (taps - 1) * spacing + 1
        after = max(bounds(reach - width - shape[axis])[1], 0) if options["ceil_mode"] else width
        x = x.pad(axis, width, min(after, width + step), -np.inf if is_max else 0.0)
    for axis, taps, step, spacing in zip(axes, kernel, stride, dilation, strict=True):
        x = x.unfold(axis, call.shape[axis], step, taps, spacing)
    taps_axes = list(range(len(shape), x.rank))
    if is_max or (counts_all and not options["ceil_mode"]):
        return x.reduce("amax" if is_max else "mean", taps_axes).reshape(*call.shape)
    return x.reduce("sum", taps_axes).reshape(*call.shape) / call.constant(
        _divisors(call, shape, axes)
    )


def _divisors(call: Call, shape: tuple[Any, ...], axes: range) -> torch.Tensor:
    """Return what PyTorch divides each window's sum by, which its options make differ at edges."""
    require(all(isinstance(shape[axis], int) for axis in axes))
    named, ones = arguments(call.node), torch.ones(1, 1, *shape[axes[0] :], dtype=torch.float64)
    operator: Any = call.node.target
    means = operator(**named | {"self": ones})
    if len(axes) == 1:  # which has no `divisor_override`
        sizes = {key: [1, *named[key]] for key in ("kernel_size", "stride") if named[key]}
        options: dict[str, Any] = sizes | {
            "padding": [0, *named["padding"]],
            "ceil_mode": named["ceil_mode"],
        }
        sums = functional.avg_pool2d(ones[None], **options, divisor_override=1)[0]
    else:
        sums = operator(**named | {"self": ones, "divisor_override": 1})
    return (sums / means).round().float()[0, 0]


@rule(*(f"adaptive_avg_pool{n}d" for n in (1, 2, 3)))
def _adaptive_pool(call: Call, x: Tensor, **_: Any) -> Tensor:
    axes = _spatial_axes(call, x)
    windows = [quotient(x.shape[axis], call.shape[axis]) for axis in axes]
    if None in windows:
        return _resized(
            call, x, lambda eye, axis, length: functional.adaptive_avg_pool1d(eye, length)
        )
    cut = [size for axis, n in zip(axes, windows, strict=True) for size in (call.shape[axis], n)]
    x = x.reshape(*x.shape[: axes[0]], *cut)
    return x.reduce("mean", list(range(axes[0] + 1, x.rank, 2))).reshape(*call.shape)


@rule(
    *(f"upsample_nearest{n}d" for n in (1, 2, 3)),
    *(f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
)
def _upsample(call: Call, x: Tensor, scale_factors: Any = (), **options: Any) -> Tensor:
    axes = _spatial_axes(call, x)
    require(call.node.target.__name__.endswith(".vec"))  # type: ignore[union-attr]
    factors = [quotient(call.shape[axis], x.shape[axis]) for axis in axes]
    is_whole = all(isinstance(n, int) for n in factors) and scale_factors in (None, factors)
    if is_whole and ("nearest" in call.name or (set(factors) == {1} and "linear" in call.name)):
        for axis, factor in zip(axes, factors, strict=True):
            x = x.repeated(axis, factor, interleaves=True)
        return x.reshape(*call.shape)

    def resize(eye: torch.Tensor, axis: int, length: int) -> torch.Tensor:
        """Resize along the last axis alone. Any other has a length of 1, and keeps it."""
        others, named = len(axes) - 1, dict(options)
        if scale_factors:
            named["scale_factors"] = [1.0] * others + [scale_factors[axes.index(axis)]]
        else:
            named |= {"output_size": [1] * others + [length], "scale_factors": None}
        operator: Any = call.node.target
        return operator(eye.view(1, len(eye), *[1] * others, -1), **named).view(len(eye), length)

    return _resized(call, x, resize)


def _resized(call: Call, x: Tensor, resize: Callable[..., torch.Tensor]) -> Tensor:
    """Lower an operator that takes weighted sums along each axis in turn, as `resize` does."""
    axes = _spatial_axes(call, x)
    require(axes[0] == 2 and len(axes) <= 2 and isinstance(x.shape[1], int))
    sizes = [(x.shape[axis], call.shape[axis]) for axis in axes]
    require(all(isinstance(n, int) and n <= _MAX_RESIZED for pair in sizes for n in pair))
    tables: list[Any] = [(torch.zeros(1, 1), torch.ones(1, 1))] * (2 - len(axes))
    for axis, (before, after) in zip(axes, sizes, strict=True):
        tables.append(_taps(partial(resize, axis=axis, length=after), before))
    (rows, row_weights), (columns, column_weights) = tables
    require(max(rows.shape[1], columns.shape[1]) <= _MAX_TAPS)
    height, width = (1, *x.shape[2:])[-2:]
    operator = auxiliary.Resize(x.shape[0], height, width, x.shape[1], rows.shape, columns.shape)
    weights = {"rows": rows, "row_weights": row_weights}
    weights |= {"columns": columns, "column_weights": column_weights}
    order = channels_last_order(x.rank)
    return x.like(x.emitter.kernel(operator, [x.operand(order)], call.shape, order, weights))


def _taps(resize: Callable[[torch.Tensor], torch.Tensor], length: int) -> tuple[torch.Tensor, ...]:
    """Return the positions that each output reads, and their weights, as PyTorch has them.

    A NaN shows which are read, even with a weight of 0. An output with fewer taps than others reads
    its last one several times, with a share of the weight each.
    """
    eye = torch.eye(length, dtype=torch.float32)
    weights, is_read = resize(eye).T, resize(eye.masked_fill(eye == 1, torch.nan)).isnan().T
    counts = is_read.sum(1, keepdim=True)
    taps = torch.arange(int(counts.max()))
    positions = is_read.int().argmax(1, keepdim=True) + torch.minimum(taps, counts - 1)
    shares = torch.where(taps >= counts - 1, len(taps) - counts + 1, 1)
    return positions.float(), weights.gather(1, positions) / shares
