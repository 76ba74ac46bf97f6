"""Lower an exported graph to steps, leaving each tensor in the layout in which it was written.

Layers with weights are matched and fused first. Every other node goes to its rule, which mostly
returns a lazy tensor, or else to PyTorch. So views cost no step, and a copy is made only where two
neighbours disagree, together with whatever elementwise work lies between them.

None of that applies to memory that the outputs may share, which is called exposed. It is laid out
as PyTorch would, and PyTorch itself takes the views and copies of it, so that the outputs alias
exactly what the model's do.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from tunerlab.core.sizes import bounds
from tunerlab.frontend.graph import aliasing, fusion, nodes, passes
from tunerlab.frontend.graph.builder import GraphBuilder
from tunerlab.frontend.graph.capture import Captured
from tunerlab.frontend.graph.emitter import Emitter, natural_order
from tunerlab.frontend.graph.folding import fold_constants
from tunerlab.frontend.graph.fusion import MayFuse
from tunerlab.frontend.graph.layouts import Strided
from tunerlab.frontend.graph.matching import Match, Matcher
from tunerlab.frontend.graph.nodes import Order, contiguous_order, name_of, traced_value
from tunerlab.frontend.graph.rules import pointwise, registry
from tunerlab.frontend.graph.symbols import UnknownSizeError
from tunerlab.frontend.graph.tensors import NoKernelError, Tensor, require
from tunerlab.pytorch import torch_private
from tunerlab.pytorch.modules import LeftToPyTorchError, cause_of
from tunerlab.pytorch.views import RELAYOUTS
from tunerlab.runtime.graph.coverage import NO_KERNEL
from tunerlab.runtime.graph.steps import Graph, Value, map_leaves

# A tensor may no longer have the strides that a view was traced with. So a view is replaced by
# the reshape that may copy, or else its input is made contiguous.
_RESHAPE_FOR_VIEW = {"view": "reshape", "_unsafe_view": "reshape", "view_as": "reshape_as"}
_NEED_CONTIGUOUS = ("view", "view_as_complex")
_CONTIGUOUS = "aten.contiguous.default"
_SCALAR_MODULES = ("_operator", "math", "torch", "builtins")  # for functions of sizes and numbers


def lower(
    captured: Captured,
    kernels: bool = True,
    layers: dict[str, str] | None = None,
    may_fuse: MayFuse = lambda _: True,
) -> Graph:
    """Return the model's steps with its current weights. Without `kernels`, all run in PyTorch.

    `layers` maps the name of each node to its layer, and gains the nodes that it lacks. Pass the
    same one with kernels and then without, and the two graphs can be compared layer by layer.
    """
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        try:
            graph = _Lowering(captured, kernels, may_fuse, {} if layers is None else layers).run()
            return passes.optimised(graph, may_fuse, captured.is_streamed)
        except LeftToPyTorchError:
            raise
        except Exception as error:  # a rare operator must not stop the user's model from running
            raise LeftToPyTorchError(f"its graph cannot be read ({cause_of(error)})") from error


class _Lowering:
    def __init__(
        self, captured: Captured, kernels: bool, may_fuse: MayFuse, layers: dict[str, str]
    ) -> None:
        self.graph, self.constants = fold_constants(captured, expand_batch_norms=kernels)
        self.symbols, self.kernels, self.layers = captured.symbols, kernels, layers
        self.matcher = Matcher(self.symbols, self.constants)
        self.matches = fusion.find_matches(self.graph, self.matcher, may_fuse) if kernels else []
        self.main_nodes = {node: match.main_node for match in self.matches for node in match.nodes}
        # These are views of no other node.
        self.fresh = {*self.main_nodes, *self.constants}
        self.fresh.update(filter(registry.allocates, self.graph.nodes))
        self.exposed = aliasing.exposed_nodes(self.graph, self.fresh)
        self.inlined = _inlined_nodes(self.graph)
        inputs = [n for n in self.graph.nodes if n.op == "placeholder" and n not in self.constants]
        self.depends_on_data = set(inputs)  # any other node is computed once for each shape
        self.builder = GraphBuilder(len(inputs))
        self.emitter = Emitter(self.builder)
        # A node's result as PyTorch takes it, and as kernels do. It may have either, or both.
        self.values: dict[fx.Node, Any] = {node: Value(i) for i, node in enumerate(inputs)}
        self.tensors: dict[fx.Node, Any] = {}
        self.identities: dict[fx.Node, fx.Node] = {}  # the earlier node that each one equals
        self.ours: set[fx.Node] = set()  # what a kernel or a rule has computed
        self.claimed: set[Value] = set()  # the kernels' results that are an exposed node's memory

    def run(self) -> Graph:
        match_at = {
            min(part.nodes[-1] for part in match.siblings or [match]): match
            for match in self.matches
        }
        for node in self.graph.nodes:
            self.builder.layer = self._layer_of(node)
            if node in match_at:
                self._lower_match(match_at[node])
            elif node.op == "call_function" and not (
                node in self.main_nodes or node in self.constants
            ):
                self._lower_call(node)
        results: Any = self.graph.output_node().args[0]
        return self.builder.graph([self._with_traced_strides(result) for result in results])

    def _layer_of(self, node: fx.Node) -> str:
        layer = nodes.layer_of(self.main_nodes.get(node, node))
        return self.layers.setdefault(node.meta.get("traced_as", node.name), layer)

    def _original(self, node: fx.Node) -> fx.Node:
        return self.identities.get(node, node)

    # Kernels

    def _lower_match(self, match: Match) -> None:
        operands = [self._tensor(node).operand(match.order) for node in match.operands]
        shape = (
            match.operator.output_shape if match.siblings else self.matcher.shape(match.nodes[-1])
        )
        result = self.emitter.kernel(match.operator, operands, shape, match.order, match.weights)
        whole, start = Tensor(self.emitter, result), 0
        if not match.siblings:
            self._record(match.nodes[-1], whole)
        for sibling in match.siblings:
            node, width = sibling.nodes[-1], sibling.operator.output_shape[-1]
            self._record(node, whole.narrow(1, start, width).reshape(*self.matcher.shape(node)))
            start += width

    def _lower_call(self, node: fx.Node) -> None:
        traced, sources = traced_value(node), node.all_input_nodes
        try:
            if isinstance(traced, torch.SymInt):
                self.values[node] = self.symbols.size(traced)
                return
        except UnknownSizeError:
            pass  # PyTorch works it out at each call
        if not self.depends_on_data.isdisjoint(sources):
            self.depends_on_data.add(node)
        if nodes.is_identity(node) and node not in self.exposed:
            self.identities[node] = self._original(sources[0])
            if len(node.users) > 1 and self.identities[node] in self.ours:
                self._record(self.identities[node], self._tensor(node).stored())
            return
        if self.kernels and node in self.depends_on_data:
            try:
                self._record(node, self._by_rule(node))
                return
            except (NoKernelError, UnknownSizeError, ValueError):  # as for a tensor over the limit
                pass
        self.values[node] = self._torch_call(node)

    def _by_rule(self, node: fx.Node) -> Tensor | Sequence[Tensor]:
        source: Any = node.args[0] if node.args else None
        if node.target is operator.getitem:
            require(source in self.ours)
            return self.tensors[source][node.args[1]]
        if nodes.is_identity(node):
            return self._tensor(source)
        context = self.symbols, self.constants, self.emitter, self._tensor, self._argument
        return registry.apply_rule(registry.Call(node, *context))

    def _record(self, node: fx.Node, result: Tensor | Sequence[Tensor]) -> None:
        """Keep a result. A formula is computed now if it would otherwise be computed twice."""
        if isinstance(result, Tensor) and len(node.users) > 1 and node not in self.inlined:
            result = result.stored()
        self.tensors[node] = result
        self.ours.add(node)
        self.depends_on_data.add(node)

    def _tensor(self, node: fx.Node) -> Tensor:
        """Return a node's result for kernels. PyTorch's is made contiguous in its likely order."""
        node = self._original(node)
        if node not in self.tensors:
            traced = traced_value(node)
            require(nodes.is_strided(traced) and traced.dtype in registry.READABLE)
            dtype, order = registry.READABLE[traced.dtype], self._likely_order(node)
            value = self.builder.helper_call("packed", self._argument(node), order, dtype)
            strided = Strided.dense(value, self.symbols.shape(traced), order, dtype)
            self.tensors[node] = Tensor(self.emitter, strided)
        return self.tensors[node]

    def _likely_order(self, node: fx.Node) -> Order:
        """PyTorch's results keep the order of their inputs."""
        traced = traced_value(node)
        for source in map(
            self._original, node.all_input_nodes if node not in self.constants else ()
        ):
            if isinstance(x := self.tensors.get(source), Tensor) and x.rank == traced.dim():
                return natural_order(x.lazy)
        return tuple(nodes.memory_order(traced) or contiguous_order(traced.dim()))

    # PyTorch

    def _torch_call(self, node: fx.Node) -> Value:
        name, target, is_exposed = name_of(node), node.target, node in self.exposed
        is_exposed_view = is_exposed and node not in self.fresh and aliasing.aliased_inputs(node)
        argument = self._with_traced_strides if is_exposed_view else self._argument
        args, keywords = map_leaves(argument, [node.args, node.kwargs])
        self.builder.layer = self._layer_of(node)
        if nodes.is_reshape(node) and name in _RESHAPE_FOR_VIEW:
            target = getattr(torch.ops.aten, _RESHAPE_FOR_VIEW[name]).default
        elif name in _NEED_CONTIGUOUS and not is_exposed:
            args[0] = self.builder.helper_call(_CONTIGUOUS, args[0])
        # Two outputs that the model computes apart must not come to share memory.
        return self.builder.torch_call(
            _target_name(target), args, keywords, self._why_no_kernel(node), reuse=not is_exposed
        )

    def _argument(self, node: Any) -> Any:
        """Return a node, or a literal, as an argument of a `TorchCall`."""
        if not isinstance(node, fx.Node):
            return node
        node = self._original(node)
        if node in self.constants and node not in self.values:
            if not isinstance(self.constants[node], torch.Tensor | list | tuple):
                return self.constants[node]
            self.values[node] = self.builder.constant(self.constants[node])
        if node not in self.values:
            self.values[node] = self._for_pytorch(node)
        return self.values[node]

    def _for_pytorch(self, node: fx.Node) -> Value:
        """Return what a rule has lowered. Kernels write only floats, and no view is exposed."""
        if not nodes.is_float32(node) or (node in self.exposed and self._is_view(node)):
            return self._torch_call(node)
        tensor, layer = self.tensors[node], self.builder.layer
        self.builder.layer = self._layer_of(node)
        strided = self._own_memory(node) if node in self.exposed else tensor.strided
        if not all(
            len(axis) < 2 and bounds(part.stride)[0] >= 0 for axis in strided.axes for part in axis
        ):
            strided = self.emitter.copy(strided)
        self.builder.layer = layer
        value, order, shape = strided.memory.value, strided.order, self.matcher.shape(node)
        if strided.permute(order).is_whole:
            inverse = np.argsort(order).tolist()
            return self.builder.helper_call("unpacked", value, [shape[a] for a in order], inverse)
        return self._view_of(strided, shape)

    def _view_of(self, strided: Strided, shape: Sequence[Any]) -> Value:
        strides = [axis[0].stride if axis else 1 for axis in strided.axes]
        return self.builder.helper_call(
            "strided", strided.memory.value, shape, strides, strided.offset
        )

    def _is_view(self, node: fx.Node) -> bool:
        return node not in self.fresh and bool(aliasing.aliased_inputs(node))

    def _own_memory(self, node: fx.Node) -> Strided:
        """Return an exposed node in the model's order, in memory that no other such node has."""
        traced, tensor = traced_value(node), self.tensors[node].lazy
        order = contiguous_order(traced.dim())
        if not torch_private.is_contiguous_or_false(traced):
            order = tuple(nodes.memory_order(traced) or order)
        is_own = isinstance(tensor, Strided) and tensor.permute(order).is_whole
        if (
            not (is_own and self.builder.is_result(tensor.memory.value))
            or tensor.memory.value in self.claimed
        ):
            tensor = self.emitter.copy(tensor, order, reuse=False)
        self.claimed.add(tensor.memory.value)
        return tensor

    def _with_traced_strides(self, node: Any) -> Any:
        """Return `_argument`, with the model's strides if PyTorch allocates exposed memory."""
        argument, traced = self._argument(node), traced_value(node)
        if not (isinstance(node, fx.Node) and node in self.exposed and nodes.is_strided(traced)):
            return argument
        if node.op != "call_function" or node in self.constants or self._is_view(node):
            return argument
        if node in self.ours and nodes.is_float32(node):
            return argument
        if torch_private.is_contiguous_or_false(traced):
            return self.builder.helper_call(_CONTIGUOUS, argument)
        order = nodes.memory_order(traced)
        return self.builder.helper_call("laid_out", argument, order) if order else argument

    def _why_no_kernel(self, node: fx.Node) -> str:
        name = torch_private.operator_name(node.target) or getattr(node.target, "__name__", "")
        dtype = getattr(traced_value(node), "dtype", torch.float32)
        if name in RELAYOUTS:
            return ""
        if dtype is not torch.float32:
            return f"{NO_KERNEL}{name} in {str(dtype).removeprefix('torch.')}"
        if self.matcher.knows(node) or name in registry.RULES:
            return f"{NO_KERNEL}{name} with these options, shapes or operands"
        return f"{NO_KERNEL}{name}"


def _inlined_nodes(graph: fx.Graph) -> set[fx.Node]:
    """Return the nodes whose uses all end in one elementwise node, as that of x * sigmoid(x) do."""
    ends: dict[fx.Node, fx.Node] = {}
    for node in reversed(graph.nodes):
        is_tensor = isinstance(traced_value(node), torch.Tensor)
        users = [
            u
            for u in node.users
            if is_tensor and pointwise.step_of(u) and nodes.same_shape(u, node)
        ]
        found = {ends.get(user, user) for user in users}
        if len(found) == 1 and len(users) == len(node.users):
            ends[node] = found.pop()
    return set(ends)


def _target_name(target: Any) -> str:
    """Return the name by which a `TorchCall` finds an operator or a function."""
    if torch_private.schema(target) is not None:
        return str(target)
    if target.__module__ in _SCALAR_MODULES:
        return f"{target.__module__}:{target.__name__}"
    raise LeftToPyTorchError(f"its graph calls {target}")
