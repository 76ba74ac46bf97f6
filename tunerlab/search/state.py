"""The ask/tell core of a search, and the moves that strategies make with it."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tunerlab.core.protocols import DuckTyped
from tunerlab.cost_models.interface import (
    CostModel,
    Optimistic,
    Randomised,
    features_needed,
    features_read,
)
from tunerlab.cost_models.priming import prime
from tunerlab.cost_models.prior import Prior
from tunerlab.features.candidates import Candidates, Trials, require
from tunerlab.search.screening import Screen
from tunerlab.spaces.space import Space, hashes

_MAX_ASKS = 20  # of a strategy that proposes only repeats, before the search gives up
_MAX_REJECTIONS = 2000  # of configs that turn out not to exist, likewise
_SCAN_ROWS = 1 << 16  # looked through at a time, in a space that has nearly run out
_MAX_SCAN_ROWS = 1 << 21


class Strategy(Protocol):
    """Proposes configs. Its optional members are in interface.py."""

    def ask(self, search: "Search", count: int) -> Iterable[Mapping[str, Any]]:
        """Return the configs to measure next, as `Candidates` or as dicts; none to stop.

        The first `count` that are new and within the restriction are measured.
        """


@runtime_checkable
class FallsBack(Protocol, metaclass=DuckTyped):
    """A strategy that suits only some spaces."""

    def fallback_for(self, space: Space, model: CostModel) -> tuple[Strategy, CostModel] | None:
        """Return the plug-ins to search this space with instead, or None if it suits."""


class Search:
    """One task's search. A strategy reads `space`, `trials`, `rng` and `progress` (0 to 1).

    `history` is what the cost model learns from first. None stands for `prior`, or without one for
    the bundled prior. `choices` is the restriction: the indices that each knob may take. It is
    replaced and never changed in place, so a strategy can notice a new one with `is`.
    """

    def __init__(
        self,
        space: Space,
        strategy: Strategy,
        model: CostModel,
        rng: np.random.Generator,
        history: Sequence[Trials] | None = (),
        prior: Prior | None = None,
    ) -> None:
        if isinstance(strategy, FallsBack):
            strategy, model = strategy.fallback_for(space, model) or (strategy, model)
        self.space, self.strategy, self.rng = space, strategy, rng
        self.history, self.prior = history, prior
        self.trials = Trials(space, np.empty(0), np.empty(0))
        self.progress = 0.0
        self.choices = [np.arange(length) for length in space.lengths]
        self.use(model)
        if history is None and prior is not None:
            prior.require_features_of(space)

    def use(self, model: CostModel) -> None:
        """Go on with another cost model, which learns the history and the trials afresh."""
        require(self.space, features_needed(model))
        if isinstance(model, Randomised):
            model.use_generator(self.rng.spawn(1)[0])  # which leaves the strategy's draws alone
        self.model = model
        self._promise_method = "promise" if isinstance(model, Optimistic) else "predict"
        self._fitted_count = 0
        is_slow = self.space.has_slow_plans and "plan" in features_read(model, self.space)
        self._screen = Screen(self.trials) if is_slow else None
        self._predicts_unfitted: bool | None = None  # not known until the model is primed

    def ask(self, count: int) -> Candidates:
        """Return the strategy's next batch, without repeats or configs outside the restriction."""
        repeats = rejections = 0
        while repeats < _MAX_ASKS and rejections < _MAX_REJECTIONS:
            proposed = self.strategy.ask(self, count)
            if not isinstance(proposed, Candidates):
                proposed = Candidates(self.space, self.space.rows(proposed))
            batch: Candidates = self.fresh(proposed)[:count]
            repeats += not len(batch)
            if self.space.verify(batch.rows):
                rejections += len(batch)
                batch = self.fresh(batch)
            if len(batch) or not len(proposed):
                break
        return batch

    def tell(self, trials: Trials) -> None:
        rows = np.concatenate([self.trials.rows, trials.rows])
        self.trials = Trials(self.space, rows, np.r_[self.trials.latency_s, trials.latency_s])

    @property
    def can_predict(self) -> bool:
        """Whether the cost model has anything to go on yet."""
        if self._predicts_unfitted is None:  # priming may take seconds, so it waits until now
            self._predicts_unfitted = prime(self.model, self.space, self.history, self.prior)
        return self._predicts_unfitted or bool(self.trials.ok.any())

    def predict(self, candidates: Candidates) -> np.ndarray:
        """Return the cost model's scores, after a refit on any new trials; NaN if it cannot say."""
        return self._scores("predict", candidates)

    def promise(self, candidates: Candidates) -> np.ndarray:
        """Return upper confidence bounds on the scores, or the scores if the model has none."""
        return self._scores(self._promise_method, candidates)

    def predict_unrefitted(self, candidates: Candidates) -> np.ndarray:
        """Return the scores of the model as it stands, before it has seen the latest trials."""
        if not (self.can_predict and (self._fitted_count or self._predicts_unfitted)):
            return np.full(len(candidates), np.nan)
        return self._screened("predict", candidates)

    def _scores(self, method: str, candidates: Candidates) -> np.ndarray:
        if not len(candidates) or not self.can_predict:
            return np.full(len(candidates), np.nan)
        if self._fitted_count < len(self.trials) and self.trials.ok.any():
            self.model.fit(self.trials)
            self._fitted_count = len(self.trials)
            if self._screen:
                self._screen.begin_round(self.trials)
        return self._screened(method, candidates)

    def _screened(self, method: str, candidates: Candidates) -> np.ndarray:
        score = partial(self._checked, method)
        return self._screen.scores(method, score, candidates) if self._screen else score(candidates)

    def _checked(self, method: str, candidates: Candidates) -> np.ndarray:
        scores = np.asarray(getattr(self.model, method)(candidates), float).ravel()
        if len(scores) != len(candidates):
            raise ValueError(
                f"{type(self.model).__name__}.{method} gave {len(scores)} scores for "
                f"{len(candidates)} candidates; expected one each"
            )
        return scores

    def best(self, candidates: Candidates, count: int) -> Candidates:
        """Return the `count` candidates with the highest scores, the highest first."""
        best: Candidates = candidates[np.argsort(-self.predict(candidates), kind="stable")[:count]]
        return best

    def resolve(self, rows: np.ndarray) -> tuple[Candidates, np.ndarray]:
        """Return each row's canonical config, and whether that exists within the restriction."""
        rows, exists = self.space.resolve(rows)
        return Candidates(self.space, rows), exists & self.space.within(rows, self.choices)

    def fresh(self, candidates: Candidates) -> Candidates:
        """Return the candidates that are allowed and not yet measured, each once and in order."""
        resolved, is_allowed = self.resolve(candidates.rows)
        resolved = resolved[is_allowed]
        measured = hashes(self.trials.rows)
        _, first = np.unique(np.r_[measured, hashes(resolved.rows)], return_index=True)
        positions = first - len(measured)  # negative for a config that has been measured
        fresh: Candidates = resolved[np.sort(positions[positions >= 0])]
        return fresh

    def sample(self, count: int) -> Candidates:
        """Return random fresh configs; fewer than `count` only when the space is running out."""
        found = Candidates(self.space, np.empty(0))
        for oversampling in (3, 20):
            if len(found) < count:
                found = self.fresh(found + self._draw(oversampling * count + 16))
        if not len(found):
            found = self.fresh(self._draw(_SCAN_ROWS))
        if not len(found):
            found = self._scan()
        sample: Candidates = found[:count]
        return sample

    def has_config_within(self, choices: list[np.ndarray]) -> bool:
        """Return whether a restriction leaves any config, measured or not. Any thread may ask."""
        probe = copy.copy(self)
        probe.choices, probe.trials, probe.rng = choices, self.trials[:0], np.random.default_rng(0)
        return bool(len(probe.sample(1)))

    def _draw(self, count: int) -> Candidates:
        return Candidates(self.space, self.space.draw(self.rng, count, self.choices))

    def _scan(self) -> Candidates:
        """Return the fresh configs of the first stretch of the grid that has any, shuffled."""
        for start in range(0, _MAX_SCAN_ROWS, _SCAN_ROWS):
            if not len(rows := self.space.grid(self.choices, start, _SCAN_ROWS)):
                break
            if len(found := self.fresh(Candidates(self.space, self.rng.permutation(rows)))):
                return found
        return Candidates(self.space, np.empty(0))

    def mutate(self, candidates: Candidates) -> Candidates:
        """Return each with one knob drawn again. Pass the result through `fresh` or `resolve`."""
        return Candidates(self.space, self.space.mutate(self.rng, candidates.rows, self.choices))

    def neighbours(self, candidates: Candidates) -> Candidates:
        """Return the fresh configs that differ from one of `candidates` in a single knob."""
        rows = self.space.neighbours(candidates.rows, self.choices)
        return self.fresh(Candidates(self.space, rows))


def choices(space: Space, restriction: Mapping[str, Any]) -> list[np.ndarray]:
    """Return the indices that each knob may take. See `Session.restrict` for the forms."""
    allowed = {name: np.arange(len(values)) for name, values in space.knobs.items()}
    for name, constraint in restriction.items():
        values = space.knobs.get(name, ())
        indices = [space.index(name, value) for value in _wanted_values(name, constraint, values)]
        if not indices:
            raise ValueError(f"{name}={constraint} leaves none of {list(values)}")
        allowed[name] = np.unique(indices).astype(int)
    return list(allowed.values())


def _wanted_values(name: str, constraint: Any, values: Sequence[Any]) -> Iterable[Any]:
    """Expand a range, a `(low, high)` pair, a collection or a single value, for one knob."""
    if values and isinstance(constraint, range):
        return [value for value in values if value in constraint]
    if values and isinstance(constraint, tuple) and not isinstance(values[-1], str):
        if len(constraint) != 2:
            raise ValueError(f"{name}={constraint}: expected (low, high), or a list of values")
        low, high = constraint
        return [value for value in values if isinstance(value, Real) and low <= value <= high]
    return constraint if isinstance(constraint, list | tuple | set | np.ndarray) else [constraint]
