"""Score many configs with a cost model whose features take a run of TVM for each."""

from collections.abc import Callable

import numpy as np

from tunerlab.cost_models.columns import Columns
from tunerlab.cost_models.forest import Forest
from tunerlab.features.candidates import Candidates
from tunerlab.spaces.space import hashes

_ALWAYS_EXACT = 32  # a batch no larger is scored by the model itself
_FIRST_SAMPLE = 48
_NEW_A_ROUND, _NEW_A_CALL = 64, 16  # configs whose features are read
_MAX_KNOWN = 512


class Screen:
    """Trees on the knobs imitate the model, and only their favourites are shown to it.

    The other configs keep the imitation's scores.
    """

    def __init__(self, trials: Candidates) -> None:
        self._known = trials + Candidates.spread_over(trials.space)[:_FIRST_SAMPLE]
        self._columns = Columns.of([trials.space], ["knobs"])
        self._imitations: dict[str, tuple[Forest, float]] = {}
        self._allowance = _NEW_A_ROUND

    def begin_round(self, trials: Candidates) -> None:
        """Forget the imitations, as the model has been fitted again."""
        self._remember(trials)
        self._imitations, self._allowance = {}, _NEW_A_ROUND

    def _remember(self, batch: Candidates) -> None:
        known = batch + self._known
        first = np.unique(hashes(known.rows), return_index=True)[1]
        self._known = known[np.sort(first)[:_MAX_KNOWN]]

    def scores(
        self, name: str, score: Callable[[Candidates], np.ndarray], batch: Candidates
    ) -> np.ndarray:
        """`name` tells one way to `score` from another."""
        if len(batch) <= _ALWAYS_EXACT:
            return score(batch)
        if name not in self._imitations:
            labels = np.nan_to_num(score(self._known))
            table, params = self._columns(self._known), {"max_depth": 5, "eta": 0.25}
            forest = Forest.train(table, 30, params, label=labels - labels.mean())
            self._imitations[name] = forest, labels.mean()
        forest, mean = self._imitations[name]
        scores = np.asarray(forest(self._columns(batch)) + mean, float)
        keys, order = hashes(batch.rows), np.argsort(-scores, kind="stable")
        is_new = ~np.isin(keys[order], hashes(self._known.rows))
        favourites = order[is_new][: min(self._allowance, _NEW_A_CALL)]
        self._allowance -= len(favourites)
        self._remember(batch[favourites])
        if (is_known := np.isin(keys, hashes(self._known.rows))).any():
            scores[is_known] = score(batch[is_known])
        return scores
