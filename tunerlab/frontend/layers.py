"""Read a single layer from its module. This needs no `torch.export`, which is slow to load."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import nn

from tunerlab import ops
from tunerlab.core import sizes
from tunerlab.operators import dims
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.operators.base import Shape
from tunerlab.operators.builtin import DTYPES
from tunerlab.operators.products import as_2d, sides_of
from tunerlab.pytorch import snapshot, torch_private
from tunerlab.pytorch.modules import DROPOUTS, LeftToPyTorchError, require_eval
from tunerlab.pytorch.patching import plain_attributes
from tunerlab.runtime.layer import Layer
from tunerlab.runtime.layer_weights import Folding

_PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


def read(module: nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any) -> Layer:
    """Read a linear layer or a convolution, with any batch norm and activation that follow it.

    Raises `LeftToPyTorchError` for any other module.
    """
    return _read(module, inputs, lambda shape: _with_ranges(shape, dynamic_shapes))


def read_like(module: nn.Module, tuned: Layer) -> Layer:
    """Read a layer on the input shapes of one that was tuned."""
    device = next((weight.device for weight in module.parameters()), None)
    x = torch.zeros((), dtype=getattr(torch, tuned.operator.dtype), device=device)
    return _read(module, (x,), lambda _: tuned.input_shapes[0])


def reread(module: nn.Module, tuned: Layer) -> Layer:
    """Read a layer as it is now. Raises `ValueError` unless it is still the one that was tuned."""
    try:
        if (layer := read_like(module, tuned)) == tuned:
            return layer
        change = f"it is {layer.operator.name}"
    except LeftToPyTorchError as reason:
        change = str(reason)
    raise ValueError(f"the layer has changed since it was tuned as {tuned.operator.name}: {change}")


def _with_ranges(shape: Shape, dynamic_shapes: Any) -> Shape:
    if dynamic_shapes is None:
        return shape
    (pattern,) = dims.symbolic_shapes(dynamic_shapes, [shape])
    if sizes.solve([pattern], [shape]) is None:
        ranges = sizes.describe_ranges([pattern])
        raise ValueError(
            f"the example has shape {shape}, and dynamic_shapes says {pattern}{ranges}"
        )
    return pattern


def _is_stock(module: nn.Module, *classes: type[nn.Module]) -> bool:
    """Return whether the module computes just what one of these classes of PyTorch's does."""
    if torch_private.has_forward_hooks(module) or "forward" in plain_attributes(module):
        return False
    return any(
        isinstance(module, stock)
        and all(
            getattr(type(module), name, None) is getattr(stock, name, None)
            for name in torch_private.FORWARD_METHODS
        )
        for stock in classes
    )


def _flattened(module: nn.Module) -> Iterator[Any]:
    """Yield the modules that a call runs through, but for those that do nothing."""
    if isinstance(module, nn.Sequential) and _is_stock(module, nn.Sequential):
        for child in module:
            yield from _flattened(child)
        return
    require_eval(module)
    if not _is_stock(module, nn.Identity, *DROPOUTS):
        yield module


def _activation(module: nn.Module) -> str | None:
    if getattr(module, "approximate", "none") != "none":
        return None
    classes = {name: getattr(nn, activation.module) for name, activation in ACTIVATIONS.items()}
    return next((name for name, stock in classes.items() if _is_stock(module, stock)), None)


def _example_of(product: Any, inputs: tuple[Any, ...]) -> torch.Tensor:
    if len(inputs) != 1 or not isinstance(x := inputs[0], torch.Tensor):
        raise TypeError(f"{type(product).__name__} takes one tensor; pass example_inputs=(x,)")
    weight = product.weight
    if x.device != weight.device or x.device.type not in ("cpu", "cuda"):
        raise ValueError("the layer and its example must both be on the CPU, or on one CUDA device")
    if x.dtype != weight.dtype:
        raise ValueError(f"the example is {x.dtype}, and the layer's weights {weight.dtype}")
    if str(x.dtype).removeprefix("torch.") not in DTYPES or (x.is_cpu and x.dtype is torch.half):
        raise LeftToPyTorchError(f"there are no templates for {x.dtype}")
    return x


def _read(module: nn.Module, inputs: tuple[Any, ...], shaped: Callable[[Shape], Shape]) -> Layer:
    parts = list(_flattened(module))
    if not 1 <= len(parts) <= 3 or not _is_stock(parts[0], *_PRODUCTS):
        raise LeftToPyTorchError("it is not a Linear, Conv1d or Conv2d layer")
    private = snapshot.copy_of(module)  # reading a computed weight may change the module's buffers
    product, *rest = _flattened(private)
    x = _example_of(product, inputs)
    shape = shaped(tuple(x.shape))

    norm: Any = None
    is_batched = len(shape) == product.weight.dim()  # so that the channels are the second axis
    if rest and _is_stock(rest[0], *_NORMS) and rest[0].running_var is not None and is_batched:
        norm = rest.pop(0)
    if activation := _activation(rest[0]) if rest else None:
        rest.pop(0)
    if rest:
        raise LeftToPyTorchError(f"{type(rest[0]).__name__} cannot be fused into the layer before")

    has_bias = product.bias is not None or norm is not None
    fused = {"bias": has_bias, "activation": activation, "dtype": x.dtype}
    layer = (_linear if isinstance(product, nn.Linear) else _conv)(product, shape, fused)
    paths = {part: path for path, part in reversed(list(private.named_modules()))}
    return replace(
        layer, folding=Folding(paths[product], paths.get(norm), getattr(norm, "eps", 0.0))
    )


def _linear(linear: nn.Linear, shape: Shape, fused: dict[str, Any]) -> Layer:
    n, k = linear.weight.shape
    if shape[-1:] != (k,):
        raise ValueError(f"the example has shape {shape}, and the layer takes {k} features")
    return Layer(ops.dense(prod(shape[:-1]), n, k, **fused), (shape,), (*shape[:-1], n))


def _conv(conv: nn.Conv1d | nn.Conv2d, shape: Shape, fused: dict[str, Any]) -> Layer:
    filters, group_channels, *window = conv.weight.shape
    axes, channels = len(window), group_channels * conv.groups
    if len(shape) - axes not in (1, 2) or shape[-axes - 1] != channels:
        raise ValueError(
            f"the example has shape {shape}; expected a batch, {channels} channels "
            f"and {axes} more axes"
        )
    kernel, dilation = as_2d(window), as_2d(conv.dilation)
    pads = torch_private.conv_padding(conv)
    top, bottom, left, right = sides_of(pads)
    totals = top + bottom, left + right
    least = [d * (k - 1) + 1 - pad for k, d, pad in zip(kernel, dilation, totals, strict=True)]
    shape = dims.at_least(shape, least[-axes:])
    height, width = as_2d(shape[-axes:])
    padding, border = (top, bottom, left, right), None
    if conv.padding_mode != "zeros":
        height, width = height + top + bottom, width + left + right
        padding, border = (0, 0, 0, 0), (conv.padding_mode, pads)
    operator = ops.conv2d(
        (prod(shape[: -axes - 1]), channels, height, width),
        filters,
        kernel,
        stride=as_2d(conv.stride),
        padding=padding,
        dilation=dilation,
        groups=conv.groups,
        **fused,
    )
    output = (*shape[: -axes - 1], filters, *operator.output_size[-axes:])
    return Layer(operator, (shape,), output, border)
