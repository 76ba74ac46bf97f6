"""A function for a range of shapes, timed beside PyTorch from one end of the range to the other."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from tunerlab import timing
from tunerlab.compiled import Compiled
from tunerlab.sizes import Sizes, shape_at
from tunerlab.workloads import cases
from tunerlab.workloads.operators import Builtin
from tunerlab.workloads.workload import Workload

_MOST = 128
_TURN_S = 0.004


def steps(operator: Builtin) -> list[Sizes]:
    """Every shape between the smallest and the largest sampled, or an even spread of many. Several
    ranges rise together."""
    low, high = [list(operator.samples[end].values()) for end in (0, -1)]
    table = np.unique(np.linspace(low, high, _MOST).round().astype(int), axis=0)
    return [dict(zip(operator.ranges, row, strict=True)) for row in table.tolist()]


def beside_pytorch(
    fast: Compiled, workload: Workload, shapes: Sequence[Sizes], seconds: float
) -> list[dict[str, Any]]:
    """For each shape its sizes, `latency_s` and `baseline_s`, which were taken in turns."""
    rng, rows = np.random.default_rng(0), []
    operator = workload.operator
    assert isinstance(operator, Builtin)
    for sizes in shapes:
        given = (shape_at(shape, sizes) for shape in workload.input_shapes)
        inputs = [torch.tensor(cases.noise(rng, shape, operator.dtype)) for shape in given]
        pairs = zip(inputs, operator.at(sizes).input_shapes, strict=True)
        theirs = [workload.bordered(x).view(shape) for x, shape in pairs]
        calls = {
            "latency_s": partial(fast, *inputs),
            "baseline_s": partial(operator.reference, *theirs, **fast.weights),
        }
        timers = {name: partial(timing.settled, call, _TURN_S) for name, call in calls.items()}
        times = timing.race(timers, seconds / len(shapes))
        rows.append({own.name: size for own, size in sizes.items()} | times)
    return rows
