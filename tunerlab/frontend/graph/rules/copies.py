"""Operators that copy elements to other places: joining, padding, rolling and repeating."""

from typing import Any

from tunerlab.core.sizes import Size, bounds
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import NoKernelError, Tensor, cat, require


@rule("cat", "concat", "concatenate")
def _cat(call: Call, tensors: list[Tensor | None], dim: int) -> Tensor:
    axis = dim % len(call.shape)
    return cat([x for x in tensors if x is not None], axis, call.shape[axis])


@rule("stack")
def _stack(call: Call, tensors: list[Tensor], dim: int) -> Tensor:
    axis = dim % len(call.shape)
    return cat([x.unsqueeze(axis) for x in tensors], axis)


@rule("pad", "constant_pad_nd")
def _pad(call: Call, x: Tensor, pad: list[Size], value: Any, mode: str = "constant") -> Tensor:
    for axis, before, after in zip(range(x.rank - 1, -1, -1), pad[::2], pad[1::2], strict=False):
        require(all(isinstance(n, int) or bounds(n)[0] >= 0 for n in (before, after)))
        if mode == "constant":
            require(isinstance(value, int | float | None))
            x = x.pad(axis, before, after, value or 0.0)
        else:
            x = _pad_from_inside(x, axis, before, after, mode)
    return x.reshape(*call.shape)


def _pad_from_inside(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    length = x.shape[axis]
    require(isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0)
    require(mode == "replicate" or bounds(length)[0] > max(before, after))
    first, last, step = {
        "reflect": (before, length - 2, -1),
        "replicate": (0, length - 1, 0),
        "circular": (length - before, 0, 1),
    }[mode]
    start = [x.narrow(axis, first, before, step)] if before else []
    end = [x.narrow(axis, last, after, step)] if after else []
    return cat([*start, x, *end], axis)


@rule("roll")
def _roll(call: Call, x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    if not dims:
        x, dims = x.reshape(*[1] * (x.rank == 0), *x.shape), [0]
        require(x.rank == 1)
    for shift, dim in zip(shifts, dims, strict=True):
        axis = dim % x.rank
        length = x.shape[axis]
        require(isinstance(shift, int) and isinstance(length, int))
        if shift := shift % length:
            x = cat(
                [x.narrow(axis, length - shift, shift), x.narrow(axis, 0, length - shift)], axis
            )
    return x.reshape(*call.shape)


@rule("flip")
def _flip(_: Call, x: Tensor, dims: list[int]) -> Tensor:
    for axis in (dim % x.rank for dim in dims if x.rank):
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@rule("repeat")
def _repeat(call: Call, x: Tensor, repeats: list[Size]) -> Tensor:
    x = x.reshape(*[1] * (len(repeats) - x.rank), *x.shape)
    for axis, count in enumerate(repeats):
        x = x.repeated(axis, count, interleaves=False)
    return x.reshape(*call.shape)


@rule("repeat_interleave")
def _repeat_interleave(
    call: Call, repeats: Any, x: Tensor | None = None, dim: int | None = None, **_: Any
) -> Tensor:
    if x is None or dim is None or not x.rank or not isinstance(repeats, int):
        raise NoKernelError
    return x.repeated(dim % x.rank, repeats, interleaves=True).reshape(*call.shape)


@rule("pixel_shuffle")
def _pixel_shuffle(call: Call, x: Tensor, upscale_factor: int) -> Tensor:
    require(x.rank == 4)
    (batch, _, height, width), factor = x.shape, upscale_factor
    x = x.reshape(batch, call.shape[1], factor, factor, height, width)
    return x.permute([0, 1, 4, 2, 5, 3]).reshape(*call.shape)


@rule("pixel_unshuffle")
def _pixel_unshuffle(call: Call, x: Tensor, downscale_factor: int) -> Tensor:
    require(x.rank == 4)
    (batch, _, height, width), factor = call.shape, downscale_factor
    x = x.reshape(batch, x.shape[1], height, factor, width, factor)
    return x.permute([0, 1, 3, 5, 2, 4]).reshape(*call.shape)


@rule("channel_shuffle")
def _channel_shuffle(call: Call, x: Tensor, groups: int) -> Tensor:
    batch, channels, *pixels = x.shape
    x = x.reshape(batch, groups, channels // groups, *pixels)
    return x.movedim(1, 2).reshape(*call.shape)
