"""A function for a range of shapes, timed beside PyTorch from one end of the range to the other."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch

from tunerlab import timing
from tunerlab.compiled import Compiled
from tunerlab.sizes import Sizes, shape_at
from tunerlab.workloads import cases
from tunerlab.workloads.base import Builtin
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
    fast: Compiled, workload: Workload, shapes: Sequence[Sizes], passes: int
) -> list[dict[str, Any]]:
    """For each shape its sizes, `latency_s` and `baseline_s`: the best of some passes over all the
    shapes, in each of which the two take turns."""
    operator, rng = workload.operator, np.random.default_rng(0)
    assert isinstance(operator, Builtin)
    # Each shape's inputs are the start of the same noise, which is enough for the largest.
    lengths = np.max([[prod(shape_at(s, at)) for s in workload.input_shapes] for at in shapes], 0)
    noise = [torch.tensor(cases.noise(rng, (n,), operator.dtype)).to(fast.device) for n in lengths]

    def finished(call: Callable[[], Any]) -> None:
        call()
        torch.cuda.synchronize(fast.device)

    def both(sizes: Sizes) -> list[float]:
        given = (shape_at(shape, sizes) for shape in workload.input_shapes)
        inputs = [x[: prod(shape)].view(shape) for x, shape in zip(noise, given, strict=True)]
        pairs = zip(inputs, operator.at(sizes).input_shapes, strict=True)
        theirs = [workload.bordered(x).view(shape) for x, shape in pairs]
        calls = partial(fast, *inputs), partial(operator.reference, *theirs, **fast.placed_weights)
        on_gpu = fast.device.type == "cuda"
        return [timing.latency(partial(finished, c) if on_gpu else c, _TURN_S) for c in calls]

    best = np.min([list(map(both, shapes)) for _ in range(passes)], axis=0).tolist()
    return [
        {own.name: size for own, size in sizes.items()} | {"latency_s": ours, "baseline_s": theirs}
        for sizes, (ours, theirs) in zip(shapes, best, strict=True)
    ]
