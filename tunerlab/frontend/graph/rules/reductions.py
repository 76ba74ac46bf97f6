"""Reductions, and the norms and softmaxes that are made of them."""

from math import prod
from typing import Any

import torch

from tunerlab.frontend.graph.emitter import natural_order
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import Tensor, require
from tunerlab.operators import auxiliary


def _axes(x: Tensor, dim: list[int] | int | None) -> list[int]:
    """No axes stands for all of them."""
    require(x.rank)
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [axis % x.rank for axis in dims]


@rule("sum", "mean", "amax", "amin")
def _reduce(call: Call, x: Tensor, dim: list[int] | None = None, **_: Any) -> Tensor:
    return x.reduce(call.name, _axes(x, dim)).reshape(*call.shape)


@rule("max", "min")
def _extreme(call: Call, x: Tensor, **options: Any) -> Tensor | list[Tensor]:
    require("other" not in options)
    result = x.reduce("a" + call.name, _axes(x, options.get("dim")))
    if "dim" not in options:
        return result.reshape()
    require(all(item.args[1] == 0 for item in call.node.users))  # and not the indices
    return [result.reshape(*call.shapes[0])]


def _centred(x: Tensor, axes: list[int]) -> Tensor:
    """The mean is taken about the first element, or a large offset's rounding would be in it."""
    first = x = x.stored()
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    shifted = x - first
    return shifted - shifted.reduce("mean", axes)


@rule("var", "std")
def _spread(call: Call, x: Tensor, dim: list[int] | None = None, **options: Any) -> Tensor:
    axes, correction = _axes(x, dim), options.get("correction", options.get("unbiased"))
    count, correction = prod(x.shape[a] for a in axes), 1 if correction is None else correction
    require(not correction or (isinstance(count, int) and count > correction))
    variance = _centred(x, axes).apply("square").reduce("mean", axes)
    if correction:
        variance = variance * (count / (count - correction))
    return (variance.apply("sqrt") if call.name == "std" else variance).reshape(*call.shape)


@rule("linalg_vector_norm", "norm")
def _length(call: Call, x: Tensor, dim: list[int] | None = None, **options: Any) -> Tensor:
    power = options.get("ord", options.get("p"))
    require(power in (1, 2))
    total = x.apply("abs" if power == 1 else "square").reduce("sum", _axes(x, dim))
    return (total if power == 1 else total.apply("sqrt")).reshape(*call.shape)


@rule("softmax", "_softmax")
def _softmax(_: Call, x: Tensor, dim: int, **__: Any) -> Tensor:
    (axis,) = _axes(x, dim)
    order = (*(other for other in natural_order(x.lazy) if other != axis), axis)
    rows = prod(x.shape[other] for other in order[:-1])
    softmax = auxiliary.Softmax(rows, x.shape[axis])
    return x.like(x.emitter.kernel(softmax, [x.operand(order)], x.shape, order))


@rule("log_softmax", "_log_softmax")
def _log_softmax(_: Call, x: Tensor, dim: int, **__: Any) -> Tensor:
    axes, x = _axes(x, dim), x.stored()
    shifted = x - x.reduce("amax", axes)
    return shifted - shifted.apply("exp").reduce("sum", axes).apply("log")


@rule("layer_norm", raw=("weight", "bias"))
def _layer_norm(call: Call, x: Tensor, normalized_shape: list[int], eps: float, **_: Any) -> Tensor:
    rows, columns = prod(x.shape[: -len(normalized_shape)]), prod(normalized_shape)
    require(isinstance(columns, int))
    affine = {name: call.weight(name) for name in ("weight", "bias")}
    weights = {"weight": torch.ones(columns)}
    weights |= {name: value.flatten() for name, value in affine.items() if value is not None}
    norm = auxiliary.LayerNorm(rows, columns, eps, bias="bias" in weights)
    return x.like(x.emitter.kernel(norm, [x.operand()], x.shape, weights=weights))


@rule("rms_norm")
def _rms_norm(
    _: Call, x: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float | None
) -> Tensor:
    x, axes = x.stored(), list(range(x.rank - len(normalized_shape), x.rank))
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    x = x * (x.apply("square").reduce("mean", axes) + eps).apply("rsqrt")
    return x if weight is None else x * weight


@rule("group_norm", "instance_norm")
def _group_norm(
    _: Call, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, **options: Any
) -> Tensor:
    """Each statistic is taken for each channel and then for each group, to keep vectors whole."""
    require(options.get("use_input_stats", True) and options.get("running_mean") is None)
    batch, channels, *pixels = shape = x.shape
    require(isinstance(channels, int))
    groups, axes = options.get("num_groups", channels), list(range(2, x.rank))
    grouped, by_channel = (batch, groups, channels // groups), (channels, *[1] * len(pixels))

    def for_each_channel(of_groups: Tensor) -> Tensor:
        return of_groups.expand(*grouped).reshape(batch, *by_channel).copied()

    def group_means(terms: Tensor) -> Tensor:
        return terms.reduce("mean", axes).reshape(*grouped).reduce("mean", [2])

    first = x = x.stored()
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    shifted = x - for_each_channel(first.reshape(*grouped).narrow(2, 0, 1))
    centred = shifted - for_each_channel(group_means(shifted))
    x = centred * for_each_channel((group_means(centred.apply("square")) + eps).apply("rsqrt"))
    if weight is not None:
        x = x * weight.reshape(*by_channel)
    return (x if bias is None else x + bias.reshape(*by_channel)).reshape(*shape)
