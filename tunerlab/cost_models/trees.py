"""AutoTVM's cost model: boosted trees, with a global model from history under the local one."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from tunerlab.cost_models.columns import Columns, default_groups
from tunerlab.cost_models.forest import Forest
from tunerlab.cost_models.prior import Prior
from tunerlab.cost_models.sources import likeness
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.spaces.space import Space

_MAX_TRIALS = 512  # so that a refit never grows slow
_GLOBAL_HALF_LIFE = 64  # of the global model's weight, in trials of the task itself
_GROUP_SIZE = 64
_LIKENESS_POWER = 4  # of the weight of a source in the global model
_RANK_PARAMS = {
    "objective": "rank:pairwise",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 8,
}
_Scorer = Callable[[Candidates], np.ndarray]


class BoostedTrees:
    """Trees of depth 3 that learn each trial's share of the best throughput.

    They read the knobs and, where the task has plans, the loop and context-relation features.
    The global model also reads the workload and the hardware, unless `needs` names the groups.
    """

    def __init__(
        self, loss: Literal["rank", "regression"] = "rank", needs: tuple[str, ...] = ()
    ) -> None:
        if loss not in ("rank", "regression"):
            raise ValueError(f"loss={loss!r}: expected 'rank' or 'regression'")
        self.loss, self.needs = loss, needs
        self._global_model: _Scorer | None = None
        self._local_model: Forest | None = None
        self._global_weight = 1.0
        self._seed = 0

    def use_generator(self, rng: np.random.Generator) -> None:
        self._seed = int(rng.integers(1 << 31))

    def learn(self, history: Sequence[Trials], space: Space) -> None:
        weights = tuple(likeness(trials.space, space) ** _LIKENESS_POWER for trials in history)
        groups = self.needs or default_groups(space, history)
        self._global_model = _train_global(tuple(history), weights, groups, self.loss)

    def adopt(self, prior: Prior) -> None:
        self._global_model = prior

    def fit(self, trials: Trials) -> None:
        self._global_weight = 2 ** (-len(trials) / _GLOBAL_HALF_LIFE)
        trials = trials.thinned(_MAX_TRIALS)
        params = {"max_depth": 3, "eta": 0.3, "colsample_bytree": 0.5, "seed": self._seed}
        features, base_margin = self._features(trials), self._base_margin(trials)
        self._local_model = _train(
            [trials.speed], features, 40, params, self.loss, base_margin=base_margin
        )

    def predict(self, candidates: Candidates) -> np.ndarray:
        scores = self._base_margin(candidates)
        if self._local_model:
            scores = scores + self._local_model(self._features(candidates))
        return scores

    def reads(self, space: Space) -> tuple[str, ...]:
        return self.needs or default_groups(space)

    def _features(self, batch: Candidates) -> np.ndarray:
        return batch.features(*self.reads(batch.space))

    def _base_margin(self, batch: Candidates) -> np.ndarray:
        """Return the global model's weighted scores, which the local trees add to."""
        if self._global_model is None:
            return np.zeros(len(batch))
        return self._global_weight * self._global_model(batch)


def _train(
    groups: Sequence[np.ndarray],
    features: np.ndarray,
    rounds: int,
    params: dict[str, Any],
    loss: str,
    **data: np.ndarray,
) -> Forest:
    """`groups` are the labels, of trials that can be compared. A `weight` is one for each group."""
    sizes = list(map(len, groups))
    if loss == "rank":
        params = params | _RANK_PARAMS
        data["qid"] = np.repeat(range(len(groups)), sizes)
    elif "weight" in data:
        data["weight"] = np.repeat(data["weight"], sizes)
    return Forest.train(features, rounds, params, label=np.concatenate(groups), **data)


def _nested_groups(trials: Trials) -> list[np.ndarray]:
    """Return positions spread over the fastest 32 trials, then over the fastest 128, and so on.

    A search lives on the order of the fastest few, which pairs from all over would hardly hold.
    """
    order, count = np.argsort(trials.latency_s), _GROUP_SIZE // 2
    groups: list[np.ndarray] = []
    while count < 4 * len(order) or not groups:
        ranks = np.linspace(0, min(count, len(order)) - 1, _GROUP_SIZE).astype(int)
        groups.append(order[np.unique(ranks)])
        count *= 4
    return groups


@lru_cache(8)
def _train_global(
    history: tuple[Trials, ...], weights: tuple[float, ...], groups: tuple[str, ...], loss: str
) -> _Scorer:
    columns = Columns.of((trials.space for trials in history), groups)
    tables, labels, group_weights = [], [], []
    for trials, weight in zip(history, weights, strict=True):
        nested = _nested_groups(trials)
        tables.append(columns(trials[np.concatenate(nested)]))
        labels += [trials.speed[positions] for positions in nested]
        group_weights += [weight] * len(nested)
    params = {"max_depth": 6, "eta": 0.3, "colsample_bytree": 0.5}
    forest = _train(labels, np.vstack(tables), 80, params, loss, weight=np.array(group_weights))
    return lambda batch: forest(columns(batch))
