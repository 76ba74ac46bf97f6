"""Memory planning: kernels write to a few buffers, each of which is reused once it is free."""

from collections import defaultdict
from dataclasses import dataclass

from tunerlab.operators.elementwise import Elementwise
from tunerlab.runtime.graph.steps import Graph, KernelCall, value_numbers


@dataclass(frozen=True)
class MemoryPlan:
    """Where a graph's values live, and for how long.

    A kernel's result that may reach the caller has no slot, and is a fresh tensor in each call.
    """

    slots: dict[int, int]  # by value: the buffer that a kernel writes it to
    dead_after: dict[int, list[int]]  # by step: the values that no later step reads
    precomputed: set[int]  # the values that depend only on constants and the inputs' shapes
    returned: set[int]  # the values whose memory may reach the caller


def roots(graph: Graph) -> dict[int, set[int]]:
    """Map each value that may be a view to those whose memory it may share, itself included."""
    aliases: dict[int, set[int]] = {}
    for step in graph.steps:
        if not isinstance(step, KernelCall) and step.may_alias:
            aliases[step.output] = {step.output}.union(*(aliases.get(n, {n}) for n in step.inputs))
    return aliases


def returned(graph: Graph) -> set[int]:
    aliases = roots(graph)
    return set[int]().union(*(aliases.get(n, {n}) for n in value_numbers(graph.outputs)))


def precomputed(graph: Graph) -> set[int]:
    """Return the values that depend only on constants and shapes. PyTorch computes them once."""
    known = set(graph.constants)
    shared = {step.into for step in graph.steps if isinstance(step, KernelCall)}
    for step in graph.steps:
        is_layer = isinstance(step, KernelCall) and not isinstance(step.operator, Elementwise)
        if not is_layer and step.output not in shared and known.issuperset(step.inputs):
            known.add(step.output)
    return known


def plan(graph: Graph) -> MemoryPlan:
    aliases = roots(graph)

    def aliases_of(number: int) -> set[int]:
        return aliases.get(number, {number})

    last_use: dict[int, int] = {}
    for i, step in enumerate(graph.steps):
        written = step.target if isinstance(step, KernelCall) else step.output
        last_use |= dict.fromkeys({written}.union(*map(aliases_of, step.inputs)), i)
    kept, known = returned(graph), precomputed(graph)

    dead_after = defaultdict(list)
    for number in last_use.keys() - kept:
        dead_after[last_use[number]].append(number)

    slots: dict[int, int] = {}
    free: list[int] = []  # the last to be freed is the likeliest to be cached, and is taken first
    for i, step in enumerate(graph.steps):
        if isinstance(step, KernelCall) and not (
            step.target in kept or step.target in known or step.target in slots
        ):
            slots[step.target] = free.pop() if free else max(slots.values(), default=-1) + 1
        free += [slots[number] for number in dead_after[i] if number in slots]
    return MemoryPlan(slots, dict(dead_after), known, kept)
