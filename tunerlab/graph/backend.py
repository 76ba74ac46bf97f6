"""`torch.compile(model, backend="tunerlab")`: each graph that Dynamo finds is tuned as a model."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, nn

from tunerlab import api

_MAX_COPIES, _MAX_SESSIONS = 256, 4  # of one graph: for different weights, and different numbers


class _Frozen(nn.Module):
    """Dynamo passes weights and sizes as arguments. Here the weights are the module's own, and the
    sizes are read from the other tensors."""

    def __init__(self, graph: "_Graph", args: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self._about, self._count = graph.module, (graph,), len(args)
        for i in graph.weights:
            self.register_buffer(f"weight{i}", args[i].detach())
        self._numbers = {i: args[i] for i in graph.numbers}

    def forward(self, *tensors: torch.Tensor) -> Any:
        (graph,) = self._about
        args = self._numbers | dict(zip(graph.inputs, tensors, strict=True))
        args |= {i: getattr(self, f"weight{i}") for i in graph.weights}
        args |= {i: args[j].shape[axis] for i, (j, axis) in graph.sizes.items()}
        return self.graph(*(args[i] for i in range(self._count)))


class _NoBackward(torch.autograd.Function):
    """Without this, training would go on with no gradient for the tuned part."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise RuntimeError("the 'tunerlab' backend is for inference, and has no backward pass")


class _Graph:
    def __init__(self, module: fx.GraphModule, options: dict[str, Any]) -> None:
        self.module, self._options = module, options
        nodes = [node for node in module.graph.nodes if node.op == "placeholder"]
        traced = [node.meta["example_value"] for node in nodes]
        tensors = [i for i, x in enumerate(traced) if isinstance(x, torch.Tensor)]
        self.weights = [i for i in tensors if _is_weight(nodes[i])]
        self.inputs = [i for i in tensors if i not in self.weights]
        axes = {
            str(n): (i, axis)
            for i in self.inputs
            for axis, n in enumerate(traced[i].shape)
            if isinstance(n, torch.SymInt)
        }
        others = [i for i in range(len(traced)) if i not in tensors]
        self.sizes = {i: axes[str(traced[i])] for i in others if str(traced[i]) in axes}
        self.numbers = [i for i in others if i not in self.sizes]
        self._dynamic = [
            {
                a: torch.export.Dim.AUTO
                for a, n in enumerate(traced[i].shape)
                if isinstance(n, torch.SymInt)
            }
            for i in self.inputs
        ]
        self._sessions: dict[Any, Any] = {}  # by the values of the `numbers`
        self._compiled: dict[Any, tuple[list[int], Any, list[torch.Tensor]]] = {}

    def __call__(self, *args: Any) -> Any:
        held, numbers = [args[i] for i in self.weights], tuple(args[i] for i in self.numbers)
        key, versions = (*(x.data_ptr() for x in held), *numbers), [_version(x) for x in held]
        inputs = [args[i].detach() for i in self.inputs]
        if key not in self._compiled or self._compiled[key][0] != versions:
            if len(self._compiled) >= _MAX_COPIES:
                del self._compiled[next(iter(self._compiled))]
            # The weights are held, so that no other tensor comes to have their addresses.
            self._compiled[key] = versions, self._compile(args, inputs, numbers), held
        fast = self._compiled[key][1]
        try:
            results = fast and fast(*inputs)
        except ValueError:  # a shape for which the graph takes another path
            results = None
        if results is None:
            return self.module(*args)
        sources = [x for x in args if getattr(x, "requires_grad", False)]
        if not (sources and torch.is_grad_enabled()):
            return results
        return [
            _NoBackward.apply(x, sources[0]) if torch.is_tensor(x) and x.is_floating_point() else x
            for x in results
        ]

    def _compile(self, args: Sequence[Any], inputs: list[torch.Tensor], numbers: Any) -> Any:
        """None if PyTorch is to run it. For other weights, the same winners are compiled again."""
        frozen = _Frozen(self, args)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            if numbers not in self._sessions and len(self._sessions) < _MAX_SESSIONS:
                options = {"dynamic_shapes": self._dynamic} | self._options
                self._sessions[numbers] = api.tune(frozen, inputs, **options)
            session = self._sessions.get(numbers)
            if not (session and session.workload.captured):
                return None
            for name, weight in frozen.named_buffers(recurse=False):
                setattr(session.workload.module, name, weight)
            return session.compile()


def _version(weight: torch.Tensor) -> int:
    return 0 if weight.is_inference() else weight._version


def _is_weight(node: fx.Node) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_static) or isinstance(node.meta["example_value"], nn.Parameter)


def backend(module: fx.GraphModule, _: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
    """`options` are keywords of `tl.tune`, for each graph. Tuning happens in the first call."""
    return _Graph(module, options or {})
