"""Trace a module on its example with `torch.export`, into a graph of PyTorch's operators."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tunerlab.core import sizes
from tunerlab.core.sizes import Size, Sizes
from tunerlab.frontend.graph import aliasing, screening, tracing
from tunerlab.frontend.graph.example import Example
from tunerlab.frontend.graph.nodes import arguments, name_of, traced_inputs, traced_value
from tunerlab.frontend.graph.symbols import Symbols, UnknownSizeError
from tunerlab.pytorch import torch_private
from tunerlab.pytorch.modules import LeftToPyTorchError, cause_of
from tunerlab.pytorch.torch_flags import flags_lock
from tunerlab.runtime.graph import calling

_SIZE_CHECKS = ("_assert_tensor_metadata", "sym_constrain_range_for_size", "sym_constrain_range")


@dataclass(frozen=True)
class Captured:
    """A model's trace. It holds no weights: `constants` reads them from `module`."""

    module: nn.Module
    example: Example
    exported: ExportedProgram
    symbols: Symbols
    conditions: list[Size]  # the trace holds for the sizes at which none is negative
    frame: bytes  # the structure of the model's result, without its tensors
    in_eval: frozenset[str]  # the paths of the modules that were in eval mode
    depends_on_layout: bool  # the inputs' strides may decide which outputs share memory
    is_final: bool = False  # the module is itself a graph, so it never needs another trace
    is_streamed: bool = False  # it is a part of a model whose weights no cache holds

    def with_module(self, module: nn.Module) -> Self:
        """Return the same graph, with the weights of another copy of its module."""
        return replace(self, module=module)

    def constants(self) -> dict[str, torch.Tensor]:
        """Return the current weights, by the names of the graph's placeholders."""
        wrapper = nn.ModuleDict({"model": self.module})  # for the paths that the trace has
        tensors: dict[Any, Any] = dict(self.exported.constants)
        tensors.update(wrapper.named_parameters(remove_duplicate=False))
        tensors.update(wrapper.named_buffers(remove_duplicate=False))
        return {
            spec.arg.name: tensors[spec.target].detach()
            for spec in self.exported.graph_signature.input_specs
            if spec.kind != InputKind.USER_INPUT
        }


def capture(module: nn.Module, example: Example, at: Sizes | None = None) -> Captured:
    """Trace a model on its example, or `at` other sizes. Raises `LeftToPyTorchError` if it cannot.

    Call this within `isolated`, on a sealed copy of the model that has passed `screen`.
    """
    # An example often has a batch of one, and the usual path is that of larger sizes.
    at = at or {extent: max(size, 2) for extent, size in example.sizes.items()}
    if at != example.sizes:
        with suppress(Exception):  # so that a cache for this shape is filled with real tensors
            example.call(module, example.tensors_at(at))
    exported, frame, depends_on_layout = _export(module, example, at)
    _require_pure(module, exported)
    graph = exported.graph
    aliasing.drop_unneeded_contiguous(graph)
    exported.state_dict.clear()
    for node in list(graph.nodes):
        if name_of(node) in _SIZE_CHECKS:
            graph.erase_node(node)
    symbols = Symbols(traced_inputs(exported), example.patterns)
    return Captured(
        module,
        example,
        exported,
        symbols,
        conditions=[*symbols.conditions(at), *_squeeze_conditions(graph, symbols)],
        frame=frame,
        in_eval=frozenset(path for path, part in module.named_modules() if not part.training),
        depends_on_layout=depends_on_layout,
    )


def _export(module: nn.Module, example: Example, at: Sizes) -> tuple[ExportedProgram, bytes, bool]:
    """Return the exported program, and the `frame` and `depends_on_layout` of `Captured`."""
    frames = []

    class Flat(nn.Module):
        """The model as a function from a list of tensors to a list of results."""

        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
            with tracing.RecordContiguous():
                frame, leaves = calling.split_tensors(example.call(self.model, tensors))
            frames.append(frame)
            return leaves

    dynamic = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(pattern) if sizes.ranges([size])}
        for pattern in example.patterns
    ]
    torch_private.require_tracing_names()  # outside the `try`, which would hide the error
    try:
        with flags_lock, torch_private.guarding_size_one(), tracing.prepared(module) as observed:
            inputs = example.tensors_at(at)
            exported = torch.export.export(Flat(), (inputs,), dynamic_shapes=(dynamic,))
            # Ask now, as the decompositions drop `contiguous`.
            depends_on_layout = aliasing.depends_on_layout(exported.graph)
            if any(map(_mutates_or_nests, exported.graph.nodes)):
                exported = exported.run_decompositions({})
    except Exception as error:
        raise LeftToPyTorchError(f"torch.export cannot trace it ({cause_of(error)})") from None
    if observed:
        raise LeftToPyTorchError(
            f"a hook watches {observed[0]}, and would not run among kernels; remove it, or put it "
            "on the tuned function"
        )
    return exported, frames[-1], depends_on_layout


def _squeeze_conditions(graph: fx.Graph, symbols: Symbols) -> Iterator[Size]:
    """Yield the condition that each dynamic axis of a `squeeze` is longer than 1.

    The trace keeps such an axis, and records no guard for it.
    """
    for node in graph.nodes:
        if name_of(node) == "squeeze" and (shape := traced_value(node.args[0]).shape):
            axes = arguments(node).get("dim", range(len(shape)))
            for axis in [axes] if isinstance(axes, int) else axes:
                try:
                    size = symbols.size(shape[axis])
                except UnknownSizeError:
                    raise LeftToPyTorchError(
                        "it squeezes an axis that depends on the data"
                    ) from None
                if sizes.ranges([size]) and sizes.bounds(size)[0] < 2:
                    yield size - 2


def _mutates_or_nests(node: fx.Node) -> bool:
    """Return whether the node writes in place, or refers to a subgraph."""
    schema = torch_private.schema(node.target)
    return node.op == "get_attr" or bool(schema and schema.is_mutable)


def _require_pure(module: nn.Module, exported: ExportedProgram) -> None:
    """Raise unless the graph is a straight-line function of its inputs' values."""
    for node in exported.graph.nodes:
        name = torch_private.operator_name(node.target)
        if name:
            screening.require_deterministic(module, node.target, arguments(node))
        if _mutates_or_nests(node) or name.startswith("as_strided"):
            raise LeftToPyTorchError(f"its graph has {name or 'branches or loops'}")
    signature = exported.graph_signature
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in signature.output_specs):
        raise LeftToPyTorchError("it changes its inputs or its own buffers as it runs")
    if any(spec.kind in (InputKind.CUSTOM_OBJ, InputKind.TOKEN) for spec in signature.input_specs):
        raise LeftToPyTorchError("it calls objects or operators that keep state")
