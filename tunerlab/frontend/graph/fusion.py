"""Group nodes into kernels: a layer with its epilogue, or several layers."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast, get_args

import torch
from torch import fx

from tunerlab.frontend.graph.matching import Match, Matcher
from tunerlab.frontend.graph.nodes import (
    arguments,
    is_float32,
    is_identity,
    is_reshape,
    layer_of,
    name_of,
    same_shape,
    traced_value,
)
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.products import Dense
from tunerlab.runtime.layer_weights import Arithmetic, fold

MayFuse = Callable[[Builtin], bool]  # whether a kernel for several layers may be used
_MAX_MERGED_WEIGHTS = 1 << 25
_MIN_DIVISOR, _MAX_CONSTANT = 1e-9, 1e9  # of what is folded into weights


def find_matches(graph: fx.Graph, matcher: Matcher, may_fuse: MayFuse) -> list[Match]:
    """Return the groups of nodes that each become one kernel. No node is in two of them."""
    matches, taken = [], set(matcher.constants)
    for node in graph.nodes:
        if node not in taken and (match := matcher.match(node)):
            _fuse_epilogue(match, matcher, taken)
            matches.append(match)
            taken.update(match.nodes)
    return _with_siblings_merged(matches, may_fuse)


def _fuse_epilogue(match: Match, matcher: Matcher, taken: set[fx.Node]) -> None:
    """Extend a match with per-channel factors and terms, then a residual, then an activation."""
    while len(match.nodes[-1].users) == 1 and not match.operator.activation:
        (node,) = match.nodes[-1].users
        if node in taken or not name_of(node) or not is_float32(node):
            return
        if is_identity(node) or (is_reshape(node) and _keeps_channels(match, node)):
            pass
        elif activation := activation_of(name_of(node), arguments(node)):
            match.operator = replace(match.operator, activation=activation)
        elif not _fuse_arithmetic(match, node, matcher):
            return
        match.nodes.append(node)


def _fuse_arithmetic(match: Match, node: fx.Node, matcher: Matcher) -> bool:
    """Absorb a node into the match's weights, or as its residual. Return whether that was done."""
    name, named, result = name_of(node), arguments(node), match.nodes[-1]
    others = [arg for arg in node.args[:2] if arg is not result]
    if name not in get_args(Arithmetic) or len(others) != 1:
        return False
    if named.get("alpha", 1) != 1 or named.get("rounding_mode"):
        return False
    if match.operator.residual or not same_shape(node, result):
        return False
    (other,) = others
    if (per_channel := _per_channel_constant(match, other, matcher)) is not None:
        if name in ("sub", "div") and node.args[0] is not result:
            return False
        if name == "div" and per_channel.abs().min() < _MIN_DIVISOR:
            return False
        match.weights = fold(match.weights, cast(Arithmetic, name), per_channel)
        match.operator = replace(match.operator, bias=True)
        return True
    if name == "add" and is_float32(other) and same_shape(other, result):
        match.operator = replace(match.operator, residual=True)
        match.operands.append(cast(fx.Node, other))
        return True
    return False


def _keeps_channels(match: Match, reshape: fx.Node) -> bool:
    """Return whether a reshape leaves the output channels as the last axis."""
    before, after = (str(traced_value(x).shape[-1:]) for x in (reshape.args[0], reshape))
    return match.order is None and before == after


def activation_of(name: str, named: dict[str, Any]) -> str | None:
    """Return which of `ACTIVATIONS` an operator is with these arguments, if any."""
    if name == "hardtanh" and (named["min_val"], named["max_val"]) == (0, 6):
        return "relu6"
    return name if name in ACTIVATIONS and named.get("approximate", "none") == "none" else None


def _per_channel_constant(match: Match, operand: Any, matcher: Matcher) -> torch.Tensor | None:
    """Return an operand as a float64 number for each output channel, if it can be folded so."""
    constant = matcher.constants.get(operand) if isinstance(operand, fx.Node) else operand
    if constant is None:
        return None
    values = torch.as_tensor(constant, dtype=torch.float64)
    channel_axis = 1 - len(match.order) if match.order else -1  # counted from the end
    channel_length = values.shape[channel_axis] if values.dim() >= -channel_axis else 1
    if values.numel() != channel_length:
        return None
    if not (values.isfinite() & (values.abs() < _MAX_CONSTANT)).all():
        return None
    return values.flatten().expand(len(match.weights["weight"]))


def _with_siblings_merged(matches: list[Match], may_fuse: MayFuse) -> list[Match]:
    """Make one product of a module's plain dense layers that share an input, as attention's do."""
    groups: dict[object, list[Match]] = defaultdict(list)
    for match in matches:
        op, module = match.operator, layer_of(match.main_node).rpartition(".")[0]
        is_plain = isinstance(op, Dense) and replace(op, bias=False) == op.core and not match.order
        groups[(module, *match.operands) if is_plain else id(match)].append(match)
    merged = []
    for siblings in groups.values():
        weights = [match.weights["weight"] for match in siblings]
        if len(siblings) > 1 and sum(map(torch.numel, weights)) <= _MAX_MERGED_WEIGHTS:
            has_bias = any(match.operator.bias for match in siblings)
            first = cast(Dense, siblings[0].operator)
            if may_fuse(operator := replace(first, n=sum(map(len, weights)), bias=has_bias)):
                joined = {"weight": torch.cat(weights)}
                if has_bias:
                    pairs = zip(siblings, weights, strict=True)
                    joined["bias"] = torch.cat(
                        [m.weights.get("bias", w.new_zeros(len(w))) for m, w in pairs]
                    )
                nodes = [node for match in siblings for node in match.nodes]
                siblings = [Match(operator, siblings[0].operands, joined, None, nodes, siblings)]
        merged += siblings
    return merged
