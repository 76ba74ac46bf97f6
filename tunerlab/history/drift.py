"""Correct a recorded latency for the state of the machine, which its reference timings show."""

from collections.abc import Iterator, Sequence

import numpy as np

from tunerlab.history.recording import TaskRecording
from tunerlab.spaces.space import Config

USUAL_QUANTILE = 0.2  # of a reference kernel's timings; other work only ever slows it down
# A reference is a fast kernel, which a busy machine slows more than most. Of 0, 1/4, 1/2 and 1,
# this power of its slowdown makes the repeats agree best.
_SENSITIVITY = 0.5


def corrected_trials(task: TaskRecording) -> Iterator[tuple[Config, float | None]]:
    """Yield each trial's config, and its corrected latency unless it failed."""
    usual_s = _usual_latencies(task)
    for batch in task.batches:
        for i, config in enumerate(map(task.config, batch.configs)):
            first_s = batch.latencies_s[i]
            yield config, first_s and corrected(config, first_s, batch.timings_s[i], usual_s)


def _usual_latencies(task: TaskRecording) -> list[float]:
    """Return each reference kernel's latency when the machine is calm."""
    timings = [t[1:] for batch in task.batches for each in batch.timings_s for t in each]
    return np.quantile(timings, USUAL_QUANTILE, axis=0).tolist() if timings else []


def corrected(
    config: Config, first_s: float, timings_s: Sequence[Sequence[float]], usual_s: Sequence[float]
) -> float:
    """Return the lowest of a trial's timings, corrected by the calmest reference beside them.

    A config on one thread goes by the last reference, which is on one thread too.
    """
    if not timings_s:
        return first_s
    reference = len(usual_s) - 1 if config.get("threads") == 1 else 0
    slowdown = min(timing[1 + reference] for timing in timings_s) / usual_s[reference]
    return min(first_s, *(timing[0] for timing in timings_s)) / slowdown**_SENSITIVITY
