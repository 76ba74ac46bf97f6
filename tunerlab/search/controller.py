"""Moses's measurement controller: stop measuring once the cost model has settled."""

from collections import deque

import numpy as np

from tunerlab.features.candidates import Candidates
from tunerlab.search.guided import Guided
from tunerlab.search.state import Search

_PROBE_COUNT = 128
_WINDOW = 2  # in batches
_LAST_BATCH = 4


class Controlled(Guided):
    """Searches as `Guided` does, and scores a fixed set of probes before and after each refit.

    Once two batches in a row have moved them by a mean coefficient of variation under `variation`,
    the model is trusted: its best few are measured, and the search ends.
    """

    cost_model = "moses"
    batch = 8
    reason = "the cost model's predictions have settled, and its best picks are measured"

    def __init__(self, variation: float = 0.04, exploration: float = 0.03) -> None:
        super().__init__(exploration)
        self.variation = variation
        self._probes: Candidates | None = None
        self._variations: deque[float] = deque(maxlen=_WINDOW)
        self._trials_when_scored = 0
        self._last_batch: Candidates | None = None

    def ask(self, search: Search, count: int) -> Candidates:
        if self._last_batch is None and self._has_settled(search):
            fastest = search.trials.fastest(4)
            pool = self._promising(search, self.batch, fastest, search.neighbours(fastest))
            self._last_batch = search.best(pool, _LAST_BATCH)
        if self._last_batch is None:
            return super().ask(search, count)
        if not len(unmeasured := search.fresh(self._last_batch)):
            self._last_batch = None  # a session that is resumed has to settle anew
            self._variations.clear()
        return unmeasured

    def _has_settled(self, search: Search) -> bool:
        """Score the probes if more has been measured, and return whether they hold steady."""
        is_due = len(search.trials) >= self._trials_when_scored + self.batch // 2
        if not (is_due and search.trials.ok.any()):
            return False
        self._trials_when_scored = len(search.trials)
        if self._probes is None:
            self._probes = Candidates.spread_over(search.space)[:_PROBE_COUNT]
        # Other tasks may have trained the same model since, so the scores before are taken now.
        scores = np.array([search.predict_unrefitted(self._probes), search.predict(self._probes)])
        # A rank loss fixes neither the scores' origin nor their unit, so they are standardised.
        centred = scores - scores.mean(axis=1, keepdims=True)
        shares = 1 / (1 + np.exp(-centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-12)))
        self._variations.append(float(np.mean(shares.std(axis=0) / shares.mean(axis=0))))
        is_steady = all(variation < self.variation for variation in self._variations)
        return len(self._variations) == _WINDOW and is_steady
