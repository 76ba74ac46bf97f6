"""Read a whole model as a workload: trace it, and find the distinct tasks in its graph."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from tunerlab.frontend import parts
from tunerlab.frontend.arguments import as_arguments, module_of
from tunerlab.frontend.graph.capture import Captured, capture
from tunerlab.frontend.graph.dynamic_shapes import exported_patterns, patterns_of
from tunerlab.frontend.graph.example import Example, is_ordinary
from tunerlab.frontend.graph.lowering import lower
from tunerlab.frontend.graph.screening import screen
from tunerlab.frontend.workloads import ModelWorkload
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch import snapshot
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError
from tunerlab.runtime.graph.calling import Signature
from tunerlab.runtime.graph.steps import Graph, KernelCall
from tunerlab.spaces.registry import is_tunable


def read(
    module: nn.Module, inputs: Any, dynamic_shapes: Any, keeps_layout: bool = False
) -> ModelWorkload:
    """Read a module on its example. Raises `LeftToPyTorchError` if it cannot be traced."""
    example = _example(module, inputs, keeps_layout)
    return _read(module, replace(example, patterns=patterns_of(example, dynamic_shapes)))


def read_exported(program: ExportedProgram, inputs: Any, dynamic_shapes: Any) -> ModelWorkload:
    """Read a program. Its own example and ranges stand in for an argument that is None."""
    module = module_of(program)
    inputs = as_arguments(_exported_inputs(program, module) if inputs is None else inputs)
    if dynamic_shapes is not None:
        return read(module, inputs, dynamic_shapes)
    example = _example(module, inputs)
    return _read(module, replace(example, patterns=exported_patterns(example, program)))


def read_like(
    module: nn.Module,
    stored: ModelWorkload,
    tensors: Sequence[torch.Tensor],
    keyword_order: Sequence[str] | None,
) -> ModelWorkload:
    """Read a module on the example of a stored session."""
    example = Example.from_stored(Signature(*stored.signature), tensors, keyword_order)
    return _read(module, replace(example.for_module(module), patterns=stored.input_shapes))


def _exported_inputs(program: ExportedProgram, module: nn.Module) -> Any:
    if program.example_inputs is None:
        raise ValueError("the exported program has no example inputs; pass example_inputs")
    args, keywords = program.example_inputs
    names = Signature.of(module, args, {}).names
    return dict(zip(names, args, strict=False)) | keywords if keywords else args


def _example(module: nn.Module, inputs: Any, keeps_layout: bool = False) -> Example:
    if isinstance(module, torch.jit.ScriptModule):
        raise LeftToPyTorchError("it is TorchScript, which torch.export does not take")
    example = Example.of(module, inputs, keeps_layout)
    if not all(map(is_ordinary, example.tensors)):
        raise LeftToPyTorchError("an input is a sparse, nested or quantised tensor")
    return example


def _read(module: nn.Module, example: Example) -> ModelWorkload:
    """A model that cannot be traced whole is read as its parts, unless none has a task."""
    captured, found, reason = None, list[parts.Part](), ""
    with isolated():
        try:
            private = snapshot.copy_of(module, sealed=True)
            screen(private, example)
            captured = capture(private, example)
            graphs = [(lower(captured), [""])]
        except LeftToPyTorchError as error:
            if example.keeps_layout or not (found := with_tasks(parts.find(module, example))):
                raise
            captured, reason, graphs = None, str(error), [(x.graph, x.paths) for x in found]
    return ModelWorkload(
        type(module).__name__,
        example.patterns,
        _tasks(graphs),
        example.signature.identity,
        _digest([graph for graph, _ in graphs]),
        captured and captured.with_module(module),
        example,
        [part.without_weights() for part in found],
        reason,
        module=module,
    )


def with_tasks(found: Sequence[parts.Part]) -> list[parts.Part]:
    return [part for part in found if _tasks([(part.graph, part.paths)])]


def unfused_cores(captured: Captured) -> set[Builtin]:
    """Return the cores of the tasks that a model has if no layers are fused together."""
    with isolated():
        graph = lower(captured, may_fuse=lambda _: False)
    return {task.core for task in _tasks([(graph, [""])])}


def _tasks(graphs: Sequence[tuple[Graph, Sequence[str]]]) -> dict[Builtin, tuple[str, ...]]:
    """Return each task with its layers. Layers that differ only in their epilogue are one task.

    Each graph comes with the paths of the modules that it stands for.
    """
    calls_by_core: dict[Builtin, list[tuple[Builtin, str]]] = defaultdict(list)
    for graph, paths in graphs:
        for step in graph.steps:
            if isinstance(step, KernelCall) and is_tunable(step.operator):
                layers = (f"{path}.{step.layer}".strip(".") for path in paths)
                calls_by_core[step.operator.core] += [(step.operator, name) for name in layers]
    tasks = {}
    for calls in calls_by_core.values():
        # A layer with a residual stands for them all, as not every form of kernel can add one.
        task = max((operator for operator, _ in calls), key=lambda operator: operator.residual)
        tasks[replace(task, windows=())] = tuple(layer for _, layer in calls)
    return tasks


def _digest(graphs: Sequence[Graph]) -> str:
    steps = (step for graph in graphs for step in graph.steps)
    names = [s.operator.name if isinstance(s, KernelCall) else s.target for s in steps]
    return hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]
