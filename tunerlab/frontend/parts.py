"""Find a model's largest submodules that can be traced, for calls that the whole cannot take."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from tunerlab.core.sizes import Range, Size
from tunerlab.frontend.graph.capture import Captured, capture
from tunerlab.frontend.graph.example import Example, is_ordinary
from tunerlab.frontend.graph.lowering import lower
from tunerlab.frontend.graph.passes import CACHED_BYTES
from tunerlab.frontend.graph.screening import generators_restored, screen
from tunerlab.operators.base import Shape
from tunerlab.pytorch import snapshot, torch_private
from tunerlab.pytorch.structure import structure_of
from tunerlab.runtime.graph.steps import Graph

_MIN_WEIGHT_RANK = 2  # a module with no such parameter has nothing to tune


@dataclass(frozen=True)
class Part:
    """Submodules that are alike but for their weights. The trace and the graph are the first's."""

    paths: list[str]
    captured: Captured
    graph: Graph

    def without_weights(self) -> "Part":
        return Part(self.paths, self.captured.with_module(nn.Module()), Graph((), {}, (), 0))


def find(module: nn.Module, example: Example) -> list[Part]:
    """Call this within `isolated`."""
    private = snapshot.copy_of(module, sealed=True)
    calls = _recorded_calls(private, example)
    is_streamed = sum(weight.nbytes for weight in module.parameters()) > CACHED_BYTES
    parts: dict[Hashable, Part | None] = {}

    def visit(path: str, part: nn.Module) -> None:
        if all(weight.dim() < _MIN_WEIGHT_RANK for weight in part.parameters()):
            return
        if path and part in calls and (sample := _example_for(calls.pop(part))):
            key = structure_of(part), sample.signature, sample.patterns
            if key not in parts:
                parts[key] = _traced(part, sample, is_streamed)
            if found := parts[key]:
                found.paths.append(path)
                return
        for name, child in part.named_children():
            visit(f"{path}.{name}".lstrip("."), child)

    visit("", private)
    return [part for part in parts.values() if part]


def _traced(module: nn.Module, example: Example, is_streamed: bool) -> Part | None:
    private = snapshot.copy_of(module, sealed=True)
    for hooks in torch_private.forward_hook_tables(private):  # they run around the kernels
        hooks.clear()
    try:
        screen(private, example)
        captured = replace(capture(private, example), is_streamed=is_streamed)
        return Part([], captured, lower(captured))
    except Exception:
        return None


type _Call = Example | None  # None if an argument is neither a tensor nor a plain value


def _recorded_calls(module: nn.Module, example: Example) -> dict[nn.Module, list[_Call]]:
    """Run a private copy on its example, and at the ends of its ranges."""
    calls: dict[nn.Module, list[_Call]] = defaultdict(list)

    def record(part: nn.Module, args: Any, keywords: dict[str, Any]) -> None:
        call = None
        with suppress(TypeError, ValueError):
            call = Example.of_call(part, args, keywords)
        calls[part].append(call)

    parts = [part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)]
    hooks = [part.register_forward_pre_hook(record, with_kwargs=True) for part in parts]
    at = example.sizes
    ends = [{r: r.low for r in at}, {r: r.usual for r in at}] if at else []
    with generators_restored():
        for sizes in (at, *ends):
            with suppress(Exception):
                example.call(module, example.tensors_at(sizes))
    for hook in hooks:
        hook.remove()
    return calls


def _example_for(calls: Sequence[_Call]) -> Example | None:
    """Return the first call, with a range for each axis on which the others differ."""
    first, examples = calls[0], [call for call in calls if call]
    if first is None or len(examples) < len(calls):
        return None
    if any(call.signature != first.signature for call in examples):
        return None
    if not all(is_ordinary(x) and x.is_cpu and x.numel() for x in first.tensors):
        return None
    ranges: dict[tuple[int, ...], Range] = {}  # axes that vary together share one

    def size(seen: tuple[int, ...]) -> Size:
        low, high = min(seen), max(seen)
        if low == high:
            return low
        return ranges.setdefault(seen, Range(f"size{len(ranges)}", low, high, high))

    patterns: list[Shape] = []
    for tensors in zip(*(call.tensors for call in examples), strict=True):
        if len({x.dim() for x in tensors}) > 1:
            return None
        by_axis = zip(*(x.shape for x in tensors), strict=True)
        patterns.append(tuple(map(size, by_axis)))
    return replace(first, patterns=tuple(patterns))
