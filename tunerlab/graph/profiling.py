"""Where a model's time goes, layer by layer, with our kernels and without."""

import time
from collections import Counter
from typing import Any

import numpy as np
import torch

from tunerlab.graph.network import Network
from tunerlab.graph.steps import Launch, Steps

_SECONDS, _LEAST, _MOST = 0.25, 2, 30


def _seconds(network: Network, graph: Steps, tensors: list[torch.Tensor]) -> Counter[str]:
    """Each step is timed in its place in whole runs, so that the caches are as they will be."""
    sizes = network.sizes_of(tuple(x.shape for x in tensors))
    start, acts, _ = network.workspace().bound(sizes)
    runs: list[Any] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST or (len(runs) < _MOST and time.perf_counter() < end):
        values, marks = tensors + start[len(tensors) :], [time.perf_counter()]
        for act in acts.values():
            act(values)
            marks.append(time.perf_counter())
        runs.append(np.diff(marks))
    totals: Counter[str] = Counter()
    for i, seconds in zip(acts, np.median(runs[1:], axis=0).tolist(), strict=True):
        totals[graph.steps[i].layer] += seconds
    return totals


def by_layer(
    tensors: list[torch.Tensor], ours: tuple[Network, Steps], theirs: tuple[Network, Steps]
) -> list[dict[str, Any]]:
    """A layer includes what was fused into it."""
    after, before = _seconds(*ours, tensors), _seconds(*theirs, tensors)
    launches = [step for step in reversed(ours[1].steps) if isinstance(step, Launch)]
    kernels = {step.layer: step.operator.name for step in launches}
    return [
        {
            "layer": layer,
            "kernel": kernels.get(layer),
            "before_s": before[layer],
            "after_s": after[layer],
        }
        for layer in dict.fromkeys([*before, *after])
    ]
