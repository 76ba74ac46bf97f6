"""Read a whole model as a workload: trace it, and find the distinct tasks in its graph."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from tunerlab.frontend.arguments import as_arguments, module_of
from tunerlab.frontend.graph.capture import capture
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
    with isolated():
        private = snapshot.copy_of(module, sealed=True)
        screen(private, example)
        captured = capture(private, example)
        graph = lower(captured)
    return ModelWorkload(
        type(module).__name__,
        example.patterns,
        _tasks(graph),
        example.signature.identity,
        _digest(graph),
        captured.with_module(module),
        module=module,
    )


def _tasks(graph: Graph) -> dict[Builtin, tuple[str, ...]]:
    """Return each task with its layers. Layers that differ only in their epilogue are one task."""
    calls_by_core: dict[Builtin, list[KernelCall]] = defaultdict(list)
    for step in graph.steps:
        if isinstance(step, KernelCall) and is_tunable(step.operator):
            calls_by_core[step.operator.core].append(step)
    tasks = {}
    for calls in calls_by_core.values():
        # A layer with a residual stands for them all, as not every form of kernel can add one.
        task = max((call.operator for call in calls), key=lambda operator: operator.residual)
        tasks[replace(task, windows=())] = tuple(call.layer for call in calls)
    return tasks


def _digest(graph: Graph) -> str:
    names = [s.operator.name if isinstance(s, KernelCall) else s.target for s in graph.steps]
    return hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]
