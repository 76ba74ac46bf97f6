"""Recognise the layers that multiply by weights: dense ones, and 1-D and 2-D convolutions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import fx

from tunerlab.frontend.graph.folding import Constants
from tunerlab.frontend.graph.nodes import (
    Order,
    arguments,
    channels_last_order,
    is_float32,
    name_of,
    per_axis,
    traced_value,
)
from tunerlab.frontend.graph.symbols import Symbols, UnknownSizeError
from tunerlab.operators.base import Shape
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.products import Conv2d, Dense, as_2d, same_padding, sides_of
from tunerlab.runtime.layer_weights import Weights


@dataclass
class Match:
    """The nodes that one kernel replaces. Its operands and its result have their axes in `order`.

    The result is the last node's. Or else it is that of each of `siblings`, side by side.
    """

    operator: Builtin
    operands: list[fx.Node]
    weights: Weights = field(default_factory=dict)
    order: Order | None = None  # None is contiguous
    nodes: list[fx.Node] = field(default_factory=list)
    siblings: list["Match"] = field(default_factory=list)

    @property
    def main_node(self) -> fx.Node:
        """The node whose layer the kernel is reported under."""
        return next(node for node in self.nodes if "pad" not in name_of(node))


def _without_zero_padding(x: fx.Node) -> tuple[fx.Node, Shape, list[fx.Node]]:
    """Look through a node that only adds a border of zeros to a convolution's input.

    Return the input, the border's top, bottom, left and right, and the nodes that were skipped.
    """
    if name_of(x) in ("pad", "constant_pad_nd") and len(x.users) == 1:
        named = arguments(x)
        widths = named["pad"]
        is_zeros = named.get("mode", "constant") == "constant" and not named["value"]
        is_spatial = len(widths) <= 2 * (traced_value(x).dim() - 2)
        if is_zeros and is_spatial and all(isinstance(n, int) and n >= 0 for n in widths):
            return named["self"], sides_of(widths), [x]
    return x, (0, 0, 0, 0), []


class Matcher:
    """Each reader takes a node and its operator's arguments by name, the main input as `x`."""

    def __init__(self, symbols: Symbols, constants: Constants) -> None:
        self.symbols, self.constants = symbols, constants
        self._readers: dict[str, Callable[..., Match | None]] = {
            "linear": self._linear,
            "addmm": self._addmm,
            **dict.fromkeys(("mm", "bmm", "matmul"), self._matmul),
            **dict.fromkeys(("conv1d", "conv2d", "convolution"), self._conv),
        }

    def knows(self, node: fx.Node) -> bool:
        """Return whether some forms of the node's operator have a kernel."""
        return name_of(node) in self._readers

    def shape(self, node: fx.Node) -> Shape:
        return self.symbols.shape(traced_value(node))

    def match(self, node: fx.Node) -> Match | None:
        """Return the kernel that computes the node, or None if there is none."""
        if not self.knows(node) or not is_float32(node):
            return None
        if not all(isinstance(traced_value(x), torch.Tensor) for x in node.all_input_nodes):
            return None  # an option is computed at run time
        named = arguments(node)
        x = named.pop("input", None) or named.pop("self", None)
        if x is not None and not is_float32(x):
            return None
        try:
            match = self._readers[name_of(node)](node, x=x, **named)
        except (UnknownSizeError, ValueError):  # such as an empty tensor, or one over the limit
            return None
        if match:
            match.nodes.append(node)
        return match

    def _weights(self, **nodes: fx.Node | None) -> Weights | None:
        """Return the values of the nodes that are present, or None if one is not a constant."""
        present = {name: node for name, node in nodes.items() if node is not None}
        if not all(node in self.constants for node in present.values()):
            return None
        return {name: self.constants[node] for name, node in present.items()}

    def _dense(self, x: fx.Node, weights: Weights | None, is_transposed: bool) -> Match | None:
        if not weights or weights["weight"].dim() != 2:
            return None
        if is_transposed:
            weights["weight"] = weights["weight"].T
        n, k = weights["weight"].shape
        if "bias" in weights and weights["bias"].shape != (n,):
            return None
        dense = Dense(prod(self.shape(x)[:-1]), n, k, bias="bias" in weights)
        return Match(dense, [x], weights)

    def _linear(
        self, _: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None
    ) -> Match | None:
        return self._dense(x, self._weights(weight=weight, bias=bias), is_transposed=False)

    def _addmm(
        self, _: fx.Node, x: fx.Node, mat1: fx.Node, mat2: fx.Node, **scales: Any
    ) -> Match | None:
        if set(scales.values()) != {1}:
            return None
        return self._dense(mat1, self._weights(weight=mat2, bias=x), is_transposed=True)

    def _matmul(self, _: fx.Node, x: fx.Node, **named: Any) -> Match | None:
        (other,) = named.values()  # the operators differ in its name
        return self._dense(x, self._weights(weight=other), is_transposed=True)

    def _conv(
        self, _: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None, **options: Any
    ) -> Match | None:
        x, border, padding_nodes = _without_zero_padding(x)
        weights, shape = self._weights(weight=weight, bias=bias), self.shape(x)
        rank = len(shape)
        if not weights or options.get("transposed"):
            return None
        if rank != traced_value(weight).dim() or rank > 4:  # it has no batch, or is 3-D
            return None

        stride, dilation = (per_axis(options[name], rank - 2) for name in ("stride", "dilation"))
        sides = sides_of_option(options["padding"], weights["weight"].shape[2:], dilation)
        sides = [a + b for a, b in zip(sides, border[-len(sides) :], strict=True)]
        operator, weights = convolution(shape, weights, stride, sides, dilation, options["groups"])
        return Match(operator, [x], weights, channels_last_order(rank), padding_nodes)


def sides_of_option(padding: Any, kernel: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """Return the widths before and after each axis, from a convolution's `padding`."""
    if padding == "same":
        return same_padding(kernel, dilation)
    widths = per_axis([0] if padding == "valid" else padding, len(kernel))
    return [side for width in widths for side in (width, width)]


def convolution(
    shape: Shape,
    weights: Weights,
    stride: Sequence[int],
    sides: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> tuple[Dense | Conv2d, Weights]:
    """Return the operator of a 1-D or 2-D convolution whose channels are last, and its weights.

    `sides` has the padding before and after each axis.
    """
    (batch, channels), (height, width) = shape[:2], as_2d(shape[2:])
    filters, kernel = len(weights["weight"]), as_2d(weights["weight"].shape[2:])
    padding: Any = (0, 0, *sides)[-4:]
    window = kernel, as_2d(stride), padding, as_2d(dilation)
    operator: Dense | Conv2d = Conv2d(
        batch, channels, filters, height, width, *window, groups, True, bias="bias" in weights
    )
    if kernel == as_2d(stride) == (1, 1) and not any(padding) and groups == 1:
        operator = Dense(batch * height * width, filters, channels, bias="bias" in weights)
    weight = weights["weight"].reshape(operator.weight_shapes["weight"])
    return operator, weights | {"weight": weight}
