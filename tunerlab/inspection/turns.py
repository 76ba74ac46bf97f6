"""Time any functions side by side, outside any session."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tunerlab.core import timing
from tunerlab.measure import cpu_lock

_TIMING_S, _ROUNDS = 0.02, 5


def latencies_s(functions: Mapping[str, Callable[..., Any]], *inputs: Any) -> dict[str, float]:
    """Call each function on `inputs` in turns, and return their latencies by name.

    Running sessions wait meanwhile, and PyTorch records no gradients.
    """
    import torch

    if not functions:
        raise ValueError("there is nothing to time: expected a name for each of some functions")
    timers = {
        name: partial(timing.settled_latency, partial(function, *inputs), _TIMING_S)
        for name, function in functions.items()
    }
    with cpu_lock.locked(), torch.no_grad():
        return timing.interleaved(timers, 0, _ROUNDS)
