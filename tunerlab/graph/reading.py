"""A whole model as a workload: its graph, and the distinct tasks in it."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from tunerlab import sizes
from tunerlab.graph.calling import Signature
from tunerlab.graph.capture import capture, cause_of, patterns_of, quietly
from tunerlab.graph.lowering import lower
from tunerlab.graph.steps import Launch
from tunerlab.spaces.registry import is_tunable
from tunerlab.workloads import dims, layers
from tunerlab.workloads.base import Builtin, Shape
from tunerlab.workloads.operators import Model
from tunerlab.workloads.workload import Workload


def model(module: nn.Module, example: Any, dynamic_shapes: Any) -> Workload:
    signature, tensors = Signature.of(module, example)
    order = list(signature.names[: len(example)])
    if isinstance(example, Mapping):
        order = [name for name in dict.fromkeys([*signature.names, *example]) if name in example]
    return _read(module, signature, tensors, patterns_of(signature, tensors, dynamic_shapes, order))


def from_file(path: Path) -> torch.export.ExportedProgram:
    with path.expanduser().open("rb") as file, quietly():
        try:
            return torch.export.load(file)
        except Exception as error:
            raise ValueError(
                f"{path} is not a whole file from torch.export.save ({cause_of(error)})"
            ) from None


def exported(program: torch.export.ExportedProgram, example: Any, dynamic_shapes: Any) -> Workload:
    """With the example and the ranges that it was exported with, unless others are given."""
    module = program.module()
    if example is None:
        if program.example_inputs is None:
            raise ValueError("the exported program has no example inputs; pass example_inputs")
        args, keywords = program.example_inputs
        names = Signature.of(module, args)[0].names
        example = dict(zip(names, args, strict=False)) | keywords if keywords else args
    if dynamic_shapes is not None:
        return model(module, example, dynamic_shapes)
    signature, tensors = Signature.of(module, example)
    users = set(program.graph_signature.user_inputs)
    traced = [node.meta["val"] for node in program.graph.nodes if node.name in users]
    given = [x for x in pytree.tree_leaves(example) if isinstance(x, torch.Tensor)]
    traced = [x for x in traced if isinstance(x, torch.Tensor)]
    by_tensor = {id(x): _pattern(program, own) for x, own in zip(given, traced, strict=True)}
    return _read(module, signature, tensors, tuple(by_tensor[id(x)] for x in tensors))


def _pattern(program: torch.export.ExportedProgram, traced: torch.Tensor) -> Shape:
    def size(n: Any) -> Any:
        if isinstance(n, int) or not (symbols := n.node.expr.free_symbols):
            return int(n)
        (symbol,), term = symbols, n.node.expr
        ends, offset = program.range_constraints[symbol], int(term.subs(symbol, 0))
        low = int(ends.lower) if ends.lower > 2 else 1
        high = int(ends.upper) if ends.upper < sizes.UNBOUNDED else None
        root = dims.named(str(symbol), low, high, n.node.hint or 1)
        return root * (int(term.subs(symbol, 1)) - offset) + offset

    return tuple(map(size, traced.shape))


def again(module: Any, stored: Workload, tensors: Sequence[torch.Tensor]) -> Workload:
    """A model on the example of a stored session."""
    assert isinstance(stored.operator, Model)
    module = module.module() if isinstance(module, torch.export.ExportedProgram) else module
    signature = Signature(*stored.operator.signature)
    return _read(module, signature, list(tensors), stored.input_shapes)


def _read(
    module: nn.Module,
    signature: Signature,
    tensors: list[torch.Tensor],
    patterns: tuple[Shape, ...],
) -> Workload:
    if not all(x.is_cpu for x in (*tensors, *module.parameters(), *module.buffers())):
        raise ValueError("the model and its example must be on the CPU; call .cpu() on both")
    for part in module.modules():
        layers.require_eval(part)
    examples = [x.detach().clone(memory_format=torch.contiguous_format) for x in tensors]
    captured = capture(module, signature, examples, patterns)
    steps = lower(captured).steps
    alike: dict[Builtin, list[Launch]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Launch) and is_tunable(step.operator):
            alike[step.operator.core].append(step)
    # Layers that differ only in what is fused into them are one task. One with a residual stands
    # for them, as not every form can add one.
    tasks = {
        max((s.operator for s in own), key=lambda op: op.residual): [s.layer for s in own]
        for own in alike.values()
    }
    outline = [s.operator.name if isinstance(s, Launch) else s.target for s in steps]
    described = Model(
        type(module).__name__,
        tuple(tasks),
        tuple(map(tuple, tasks.values())),
        tuple(asdict(signature).values()),
        hashlib.sha256("\n".join(outline).encode()).hexdigest()[:16],
    )
    return Workload(described, patterns, module=module, captured=captured)
