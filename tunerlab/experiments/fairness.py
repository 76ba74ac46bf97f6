"""The strategy wrapper that gives every method of a comparison the same start and end."""

from collections.abc import Iterable, Mapping
from typing import Any

from tunerlab.features.candidates import Candidates
from tunerlab.search.interface import Batched, Explaining, Exploring, Measuring
from tunerlab.search.state import Search, Strategy


class Fair:
    """Proposes `first_batch` random configs, then what `strategy` does until the goal is reached.

    The random configs depend on the seed alone. `goals_s` has the latency to reach, by task, for
    those tasks that have one.
    """

    def __init__(self, strategy: Strategy, first_batch: int, goals_s: Mapping[str, float]) -> None:
        self._strategy, self._first_count, self._goals_s = strategy, first_batch, goals_s
        self._first_batch: Candidates | None = None
        self._copy_optional_members()

    def ask(self, search: Search, count: int) -> Iterable[Mapping[str, Any]]:
        if (search.trials.latency_s <= self._goals_s.get(search.space.operator.name, 0)).any():
            return []
        if self._first_batch is None:
            size = self._first_count
            self._first_batch = search.sample(size) if size else search.trials[:0]
        if len(unmeasured := search.fresh(self._first_batch)):
            return unmeasured
        proposed = self._strategy.ask(search, count)
        self._copy_optional_members()  # which a strategy may change as it goes
        return proposed

    def _copy_optional_members(self) -> None:
        # Forwarding with `__getattr__` would hide them from `isinstance`.
        strategy = self._strategy
        if isinstance(strategy, Batched):
            self.batch = strategy.batch
        if isinstance(strategy, Explaining):
            self.reason = strategy.reason
        if isinstance(strategy, Exploring):
            self.exploration = strategy.exploration
        if isinstance(strategy, Measuring):
            self.measure = strategy.measure
