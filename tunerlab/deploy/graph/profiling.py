"""Measure where a model's time goes: step by step, and by layer with kernels and without."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tunerlab.runtime.graph.executable import GraphExecutable
from tunerlab.runtime.graph.steps import Graph, KernelCall, TorchCall, leaves

StepTimes = Mapping[int, float]  # seconds, by the step's position in its graph
_BUDGET_S = 0.25
_MIN_RUNS, _MAX_RUNS = 2, 30


def time_steps(executable: GraphExecutable, inputs: list[torch.Tensor]) -> StepTimes:
    """Return the median time of each step, except for views and arithmetic on sizes.

    The steps are timed within whole runs, so that the caches are as they will be in a call.
    """
    at = executable.sizes_of(tuple(x.shape for x in inputs))
    initial_values, _, actions, *_ = executable.workspace().bound(at)

    def new_values() -> list[Any]:
        return inputs + initial_values[len(inputs) :]

    values, costly = new_values(), []
    for i, action in actions.items():
        step = executable.graph.steps[i]
        read = _storages([values[number] for number in step.inputs])
        action(values)
        if isinstance(step, KernelCall) or not _moves_no_data(step, read, values[step.output]):
            costly.append(i)

    runs: list[np.ndarray] = []
    deadline_s = time.perf_counter() + _BUDGET_S
    while len(runs) < _MIN_RUNS or (len(runs) < _MAX_RUNS and time.perf_counter() < deadline_s):
        values = new_values()
        timestamps = [time.perf_counter()]
        for action in actions.values():
            action(values)
            timestamps.append(time.perf_counter())
        runs.append(np.diff(timestamps))
    medians_s = dict(zip(actions, np.median(runs, axis=0).tolist(), strict=True))
    return {i: medians_s[i] for i in costly}


def _storages(values: Any) -> set[torch.UntypedStorage | torch.Tensor]:
    """Return the storage of each tensor among nested values. A sparse one stands for itself."""
    tensors = (x for x in leaves(values) if isinstance(x, torch.Tensor))
    return {x.untyped_storage() if x.layout == torch.strided else x for x in tensors}


def _moves_no_data(
    step: TorchCall, read: set[torch.UntypedStorage | torch.Tensor], result: Any
) -> bool:
    """Return whether a step only takes a view of what it read, or only works on sizes."""
    if written := _storages(result):
        return written <= read
    return any(part in step.target for part in (":", "sym_", "_assert"))  # ":" marks Python's


def compare_layers(
    fast: Graph, fast_times: StepTimes, slow: Graph, slow_times: StepTimes
) -> list[dict[str, Any]]:
    """Return each layer's time with kernels and without. It includes what was fused into it."""
    after_s, before_s = _layer_times(fast, fast_times), _layer_times(slow, slow_times)
    kernel_names: dict[str, str] = {}
    for step in fast.steps:
        if isinstance(step, KernelCall):
            kernel_names.setdefault(step.layer, step.operator.name)
    return [
        {
            "layer": layer,
            "kernel": kernel_names.get(layer),
            "before_s": before_s.get(layer, 0),
            "after_s": after_s.get(layer, 0),
        }
        for layer in dict.fromkeys([*before_s, *after_s])
    ]


def _layer_times(graph: Graph, times: StepTimes) -> dict[str, float]:
    totals_s: dict[str, float] = {}
    for i, step_s in times.items():
        layer = graph.steps[i].layer
        totals_s[layer] = totals_s.get(layer, 0) + step_s
    return totals_s
