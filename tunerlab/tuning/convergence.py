"""How much more a search is expected to gain, judged by how its results have improved so far."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tunerlab.core.trial import Trial

_LEADERS = 3  # whose mean stands for the best, as a single timing may be lucky
_CARRIED_OVER = 0.1  # the share of the last doubling's gain that the next one brings
_UNSEEN = 1.0  # over the number of trials: what a search that has stalled may still find


def expected_gain(trials: Sequence[Trial], layers: Mapping[str, int]) -> float | None:
    """Return the share by which as many trials again should raise the speed.

    `layers` has how many layers each task stands for. The answer is None until each task has had a
    success within the first half of the trials.
    """
    earlier_s, latest_s = _latency_s(trials[: len(trials) // 2], layers), _latency_s(trials, layers)
    if not (earlier_s and latest_s):
        return None
    return _CARRIED_OVER * max(earlier_s / latest_s - 1, 0) + _UNSEEN / len(trials)


def _latency_s(trials: Sequence[Trial], layers: Mapping[str, int]) -> float | None:
    """Return the time of all the layers with their tasks' leaders."""
    by_task = defaultdict(list)
    for trial in trials:
        if trial.latency_s:
            by_task[trial.task].append(trial.latency_s)
    if not layers.keys() <= by_task.keys():
        return None
    return float(sum(n * np.sort(by_task[task])[:_LEADERS].mean() for task, n in layers.items()))
