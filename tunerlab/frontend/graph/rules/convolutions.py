"""The convolutions that come down to a 2-D one: 3-D, transposed, and those with no batch."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch

from tunerlab.core.sizes import Size
from tunerlab.frontend.graph.matching import convolution, sides_of_option
from tunerlab.frontend.graph.nodes import channels_last_order, per_axis
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import Tensor, cat, require
from tunerlab.runtime.layer_weights import Weights


class _Axis(NamedTuple):
    """How a convolution moves along one axis, to give `count` outputs."""

    count: Size
    stride: int
    before: int
    after: int
    dilation: int


@rule(
    *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)),
    "convolution",
    raw=("weight", "bias"),
)
def _convolution(call: Call, x: Tensor, groups: int, padding: Any, **options: Any) -> Tensor:
    weight, bias = call.weight("weight"), call.weight("bias")
    kernel, shape = weight.shape[2:], call.shape
    x = x.reshape(*[1] * (weight.dim() - x.rank), *x.shape)
    stride, dilation = (per_axis(options[name], len(kernel)) for name in ("stride", "dilation"))
    sides = sides_of_option(padding, kernel, dilation)
    require(all(isinstance(n, int) for n in sides))
    axes = list(map(_Axis, shape[-len(kernel) :], stride, sides[::2], sides[1::2], dilation))
    is_transposed = "transpose" in call.name or options.get("transposed")
    if is_transposed:  # or the last outputs are beyond the reach of every input
        extras = per_axis(options["output_padding"], len(kernel))
        sizes = zip(axes, kernel, extras, strict=True)
        require(all(extra <= axis.after + -taps % axis.stride for axis, taps, extra in sizes))
    weights = {"weight": weight} | ({} if bias is None else {"bias": bias})
    return (_transposed if is_transposed else _convolve)(x, weights, axes, groups).reshape(*shape)


def _convolve(x: Tensor, weights: Weights, axes: Sequence[_Axis], groups: int) -> Tensor:
    if len(axes) == 3:
        return _by_planes(x, weights, axes, groups)
    sides = [width for axis in axes for width in (axis.before, axis.after)]
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    operator, weights = convolution(x.shape, weights, strides, sides, dilations, groups)
    shape = x.shape[0], len(weights["weight"]), *(axis.count for axis in axes)
    order = channels_last_order(x.rank)
    operand = x.operand(order)
    return x.like(x.emitter.kernel(operator, [operand], shape, order, weights))


def _by_planes(x: Tensor, weights: Weights, axes: Sequence[_Axis], groups: int) -> Tensor:
    """The planes of the output are a batch, and the planes that one reads are further channels."""
    (depth, *others), weight = axes, weights["weight"]
    batch, channels, _, *pixels = x.shape
    x = x.pad(2, depth.before, depth.after)
    planes = [
        x.narrow(2, tap * depth.dilation, depth.count, depth.stride)
        .movedim(2, 1)
        .reshape(batch, depth.count, groups, 1, channels // groups, *pixels)
        for tap in range(weight.shape[2])
    ]
    stacked = cat(planes, 3).copied((0, 1, 5, 6, 2, 3, 4))
    stacked = stacked.reshape(batch * depth.count, channels * len(planes), *pixels)
    weights = weights | {"weight": weight.transpose(1, 2).flatten(1, 2)}
    y = _convolve(stacked, weights, others, groups)
    return y.reshape(batch, depth.count, *y.shape[1:]).movedim(1, 2)


def _transposed(x: Tensor, weights: Weights, axes: Sequence[_Axis], groups: int) -> Tensor:
    """Outputs at the same phase of the stride are a plain convolution, with that phase's taps.

    The phases with as many taps are further filters of one convolution. No zero is multiplied.
    """
    weight = weights["weight"]
    pairs = list(zip(axes, weight.shape[2:], x.shape[2:], strict=True))
    require(all(axis.dilation == 1 and taps >= axis.stride for axis, taps, _ in pairs))
    batch, filters = x.shape[0], weight.shape[1]
    # It is (groups, filters, channels, *taps), and gains an axis of phases ahead of the filters.
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2)
    counts = [length + (taps - 1) // axis.stride for axis, taps, length in pairs]
    x = x.stored()

    def phases(weight: torch.Tensor, chosen: list[_Axis]) -> Tensor:
        """Return (batch, groups, *phases, filters, *counts), choosing one more axis's phases."""
        done = len(chosen)
        if done == len(axes):
            part = {"weight": weight.flatten(0, done + 1)}
            if "bias" in weights:
                bias = weights["bias"].view(groups, *[1] * done, filters)
                part["bias"] = bias.expand(weight.shape[: done + 2]).flatten()
            y = _convolve(x, part, chosen, groups)
            return y.reshape(batch, *weight.shape[: done + 2], *counts)
        stride, along, parts = axes[done].stride, done - len(axes), []
        by_phase = [
            weight.index_select(along, torch.arange(phase, weight.shape[along], stride).flip(0))
            for phase in range(stride)
        ]
        most = by_phase[0].shape[along]
        for taps, alike in groupby(by_phase, key=lambda part: part.shape[along]):
            axis = _Axis(counts[done], 1, taps - 1, most - 1, 1)
            parts.append(phases(torch.stack(list(alike), done + 1), [*chosen, axis]))
        return cat(parts, done + 2)

    rank, y = len(axes), phases(weight, [])
    interleaved = [n for axis in range(rank) for n in (rank + 3 + axis, 2 + axis)]
    y = y.permute([0, *interleaved, 1, rank + 2])
    lengths = [count * axis.stride for count, axis in zip(counts, axes, strict=True)]
    y = y.reshape(batch, *lengths, groups * filters).movedim(rank + 1, 1)
    for position, axis in enumerate(axes, 2):
        y = y.narrow(position, axis.before, axis.count)
    return y
