"""Read the nodes of an exported graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from tunerlab.pytorch import torch_private
from tunerlab.pytorch.views import RESHAPES

Order = tuple[int, ...]  # a tensor's axes, from the outermost in memory to the innermost

_COPIES = (
    "clone",
    "contiguous",
    "dropout",
    "feature_dropout",
    "alias",
    "detach",
    "lift_fresh_copy",
)
_CASTS = ("to", "_to_copy", "type_as", "expand")


def name_of(node: Any) -> str:
    """Return the name of the node's ATen operator, such as "conv2d", or else an empty string."""
    name = torch_private.operator_name(getattr(node, "target", None))
    return name if name and node.target.namespace == "aten" else ""


def arguments(node: fx.Node) -> dict[str, Any]:
    """Return the arguments of the node's operator by name, with the defaults filled in."""
    return torch_private.named_arguments(node.target, node.args, node.kwargs)


def traced_value(node: Any) -> Any:
    """Return the node's fake tensor or symbolic number. A literal argument is returned as it is."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def traced_inputs(program: torch.export.ExportedProgram) -> list[Any]:
    """Return the traced values of the inputs that a caller passes, which excludes the weights."""
    names = set(program.graph_signature.user_inputs)
    return [node.meta["val"] for node in program.graph.nodes if node.name in names]


def is_strided(value: Any) -> bool:
    """Return whether a value is a tensor with strides, as opposed to a sparse one."""
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def is_float32(node: Any) -> bool:
    value = traced_value(node)
    return is_strided(value) and value.dtype is torch.float32


def same_shape(a: Any, b: Any) -> bool:
    # Comparing the symbols themselves would add a guard to the trace.
    return str(traced_value(a).shape) == str(traced_value(b).shape)


def _keeps_dtype(node: fx.Node) -> bool:
    return traced_value(node).dtype is traced_value(node.args[0]).dtype


def is_reshape(node: fx.Node) -> bool:
    return name_of(node) in RESHAPES and _keeps_dtype(node)


def is_identity(node: fx.Node) -> bool:
    """Return whether its result equals its input. The graph never writes, so a copy counts."""
    if name_of(node) not in (*_COPIES, *_CASTS) and not is_reshape(node):
        return False
    return _keeps_dtype(node) and same_shape(node, node.args[0])


def per_axis(option: Sequence[Any], count: int) -> tuple[Any, ...]:
    """Return an option for each axis. ATen lets a single value stand for all."""
    return tuple(list(option) * count)[:count]


def contiguous_order(rank: int) -> Order:
    return tuple(range(rank))


def channels_last_order(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def memory_order(traced: torch.Tensor) -> list[int] | None:
    """Return a traced tensor's axes from the outermost in memory, or None if that is unknown."""
    strides: list[Any] = list(map(torch_private.example_size, traced.stride()))
    if None in strides or 0 in strides:  # it depends on the data, or is broadcast
        return None
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def layer_of(node: fx.Node) -> str:
    """Return the path of the module that the node comes from, or else the node's name."""
    stack = list(node.meta.get("nn_module_stack", {}).values())
    path = stack[-1][0].removeprefix("model").removeprefix(".") if stack else ""
    return path.partition("@")[0] or node.name
