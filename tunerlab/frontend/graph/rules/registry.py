"""The table of lowering rules, and what a rule is told of its node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from tunerlab.frontend.graph.emitter import Emitter
from tunerlab.frontend.graph.folding import Constants
from tunerlab.frontend.graph.layouts import Strided
from tunerlab.frontend.graph.nodes import arguments, is_float32, is_strided, name_of, traced_value
from tunerlab.frontend.graph.symbols import Symbols
from tunerlab.frontend.graph.tensors import NoKernelError, Tensor, require
from tunerlab.operators.base import Shape
from tunerlab.runtime.graph.steps import leaves, map_leaves

# What kernels can read, and as which of TVM's dtypes.
READABLE = {
    torch.float32: "float32",
    torch.bool: "uint8",
    torch.int64: "int64",
    torch.int32: "int32",
}


@dataclass(frozen=True)
class Call:
    """A node that is being lowered.

    `tensor` returns another node's result, and `argument` returns it for a call of PyTorch.
    """

    node: fx.Node
    symbols: Symbols
    constants: Constants
    emitter: Emitter
    tensor: Callable[[fx.Node], Tensor]
    argument: Callable[[fx.Node], Any]

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def shape(self) -> Shape:
        """The shape of its result."""
        return self.symbols.shape(traced_value(self.node))

    @property
    def shapes(self) -> list[Shape]:
        """The shape of each of its results."""
        return list(map(self.symbols.shape, traced_value(self.node)))

    def constant(self, tensor: torch.Tensor) -> Tensor:
        value = self.emitter.builder.constant(tensor.contiguous())
        return Tensor(self.emitter, Strided.dense(value, tensor.shape))

    def weight(self, name: str) -> Any:
        """Return the value of an argument that must be a constant, or None if it is absent."""
        if (node := arguments(self.node)[name]) is None:
            return None
        if node not in self.constants:
            raise NoKernelError
        return self.constants[node]


class Rule(NamedTuple):
    """`lower` takes a `Call` and the operator's arguments by name, with the main one as `x`.

    Tensors come as `Tensor`s, except for those named in `raw`, and sizes as `Size`s. It returns a
    `Tensor` or a list of them, or raises `NoKernelError`.
    """

    lower: Callable[..., Tensor | Sequence[Tensor]]
    allocates: bool  # PyTorch's result is never a view of an argument
    any_dtype: bool  # it also takes integers and booleans
    raw: tuple[str, ...]


RULES: dict[str, Rule] = {}


def allocates(node: fx.Node) -> bool:
    """Return whether a node has a rule, and its result is sure to be new memory."""
    if name_of(node) == "einsum":
        return len(arguments(node)["tensors"]) > 1
    return name_of(node) in RULES and RULES[name_of(node)].allocates


def apply_rule(call: Call) -> Tensor | Sequence[Tensor]:
    """Lower a node by its rule. Raises `NoKernelError` if it has none that can."""
    require(call.name in RULES)
    lower, _, any_dtype, raw = RULES[call.name]
    values = leaves([traced_value(node) for node in (call.node, *call.node.all_input_nodes)])
    for x in (x for x in values if isinstance(x, torch.Tensor)):
        require(is_strided(x) and x.is_cpu and x.dtype in READABLE)
    for x in leaves(traced_value(call.node)):
        require(isinstance(x, torch.Tensor) and 0 not in call.symbols.shape(x))
        require(any_dtype or is_float32(x) or call.name in ("max", "min"))

    def converted(argument: Any) -> Any:
        value = traced_value(argument)
        if isinstance(value, torch.SymInt):
            return call.symbols.size(value)
        if not isinstance(argument, fx.Node):
            return argument
        require(isinstance(value, torch.Tensor) and (any_dtype or is_float32(value)))
        if 0 in call.symbols.shape(value):
            require(call.name == "cat")
            return None
        return call.tensor(argument)

    named = {
        "x" if name in ("self", "input") else name: (
            value if name in raw or "*" in raw else map_leaves(converted, value)
        )
        for name, value in arguments(call.node).items()
    }
    return lower(call, **named)


def rule[Function: Callable[..., Any]](
    *names: str, allocates: bool = True, any_dtype: bool = False, raw: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, allocates, any_dtype, raw)))
        return function

    return register
