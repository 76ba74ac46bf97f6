"""Passes over a lowered graph: dropping dead steps, ordering the rest, and avoiding copies."""

from collections.abc import Sequence
from dataclasses import replace

from tunerlab.frontend.graph.fusion import MayFuse
from tunerlab.frontend.graph.in_place import concatenated_in_place
from tunerlab.frontend.graph.merging import merged
from tunerlab.frontend.graph.reordering import mixed_before_enlarged
from tunerlab.frontend.graph.trimming import without_idle_taps
from tunerlab.operators.products import Conv2d, Dense
from tunerlab.runtime.graph.steps import Graph, KernelCall, Step, TorchCall, Value, value_numbers

CACHED_BYTES = 16 << 20  # a model with more weights than this reads them from memory at each call


def optimised(graph: Graph, may_fuse: MayFuse, is_streamed: bool) -> Graph:
    graph = without_idle_taps(replace(graph, steps=_live_steps(graph)), may_fuse)
    graph = mixed_before_enlarged(graph, may_fuse)
    graph = merged(replace(graph, steps=_live_steps(graph)), may_fuse)
    steps = _as_layers_of_a_model(_in_runs(graph.steps), is_streamed)
    graph = _with_results_as_outputs(replace(graph, steps=steps))
    return concatenated_in_place(replace(graph, steps=_live_steps(graph)))


def _with_results_as_outputs(graph: Graph) -> Graph:
    """Return a kernel's result as it is, where it already has the shape that the model gives it."""
    shapes = {
        Value(s.output): s.operator.output_shape for s in graph.steps if isinstance(s, KernelCall)
    }
    results = {
        Value(step.output): step.args[0]
        for step in graph.steps
        if isinstance(step, TorchCall)
        and step.target == "unpacked"
        and (shapes.get(step.args[0]), sorted(step.args[2])) == (tuple(step.args[1]), step.args[2])
    }
    return replace(
        graph, outputs=[results.get(x, x) if isinstance(x, Value) else x for x in graph.outputs]
    )


def _live_steps(graph: Graph) -> list[Step]:
    """Drop what a rule emitted before it gave up, and what only dead steps read.

    A check that the model makes has no result, and stays.
    """
    needed, live = set(value_numbers(graph.outputs)), []
    for step in reversed(graph.steps):
        if step.output in needed or (not isinstance(step, KernelCall) and "assert" in step.target):
            needed.update(step.inputs)
            live.append(step)
    return live[::-1]


def _in_runs(steps: Sequence[Step]) -> list[Step]:
    """Order the steps so that PyTorch interrupts the kernels as seldom as it can."""
    turns: dict[int, int] = {}  # PyTorch has the even ones, and the kernels the odd
    for step in steps:
        ready = max((turns.get(number, 0) for number in step.inputs), default=0)
        turns[step.output] = ready + (ready % 2 != isinstance(step, KernelCall))
    return sorted(steps, key=lambda step: turns[step.output])


def _as_layers_of_a_model(steps: list[Step], is_streamed: bool) -> list[Step]:
    """Tell each product what the caches will hold when it runs, which affects its tuning."""
    products = {
        i: step
        for i, step in enumerate(steps)
        if isinstance(step, KernelCall) and isinstance(step.operator, Dense | Conv2d)
    }
    nbytes = sum(
        x.nbytes
        for step in products.values()
        for key, x in step.weights.items()
        if key.endswith("weight")
    )
    streamed = is_streamed or nbytes > CACHED_BYTES
    for i, step in products.items():
        steps[i] = replace(step, operator=replace(step.operator, chained=True, streamed=streamed))
    return steps
