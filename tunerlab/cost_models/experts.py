"""Turn history into experts: predictors of a config's speed, each with an initial weight."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tunerlab.cost_models import analytic, prior
from tunerlab.cost_models.constants import Constants
from tunerlab.cost_models.prior import Prior
from tunerlab.cost_models.sources import likeness, translated
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.spaces.space import Space, hashes

_MAX_DEVICES = 4

_cached_train = lru_cache(16)(Prior.train)


class Expert(NamedTuple):
    log_speed: Callable[[Candidates], np.ndarray]  # up to a constant
    weight: float


def from_history(
    history: Sequence[Trials], space: Space, on_analytic: bool, constants: Constants
) -> list[Expert]:
    """Return an expert for each of the devices that are most like the space's.

    All the devices are pooled into one expert where that can tell how this hardware behaves: from
    plans, or from other tasks on this very device. With `on_analytic`, the experts learn the
    analytic model's error.
    """

    def is_same_device(trials: Trials) -> bool:
        return trials.space.hardware.name == space.hardware.name

    def weight(trials: Trials) -> float:
        return likeness(trials.space, space) ** constants.likeness_power

    is_pooled = "cost" in space.offers or any(map(is_same_device, history))
    by_device: dict[str, list[Trials]] = {}
    for trials in sorted(history, key=weight, reverse=True):
        device = "" if is_pooled else trials.space.hardware.name
        by_device.setdefault(device, []).append(trials)
    return [
        Expert(_predictor(tuple(tasks), space, on_analytic, constants), weight(tasks[0]))
        for tasks in list(by_device.values())[:_MAX_DEVICES]
    ]


def _predictor(
    history: tuple[Trials, ...], space: Space, on_analytic: bool, constants: Constants
) -> Callable[[Candidates], np.ndarray]:
    """Return trees trained on all the tasks, blended with any record of this very operator."""
    recorded_hashes, recorded_targets = np.empty(0, np.int64), np.empty(0)
    if same_task := next((t for t in history if t.space.operator == space.operator), None):
        rows, is_exact = translated(same_task, space)
        recorded_hashes, first = np.unique(hashes(rows[is_exact]), return_index=True)
        recorded_targets = prior.targets(same_task, on_analytic)[is_exact][first]

    def log_speed(batch: Candidates) -> np.ndarray:
        batch_hashes = hashes(batch.rows)
        is_recorded = np.isin(batch_hashes, recorded_hashes)
        recorded = recorded_targets[np.searchsorted(recorded_hashes, batch_hashes[is_recorded])]
        if len(history) == 1 and is_recorded.all():
            learned = recorded
        else:
            learned = _cached_train(_in_canonical_order(history), on_analytic).learned(batch)
            learned[is_recorded] += constants.record_weight * (recorded - learned[is_recorded])
        return learned + analytic.log_speed(batch) if on_analytic else learned

    return log_speed


def _in_canonical_order(history: tuple[Trials, ...]) -> tuple[Trials, ...]:
    """Sort the tasks, so that spaces with the same history share its trees in the cache."""
    return tuple(sorted(history, key=lambda t: (t.space.hardware.name, t.space.operator.name)))
