"""The default cost model: a prior mean, corrected by a Gaussian process (GP)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tunerlab.cost_models import experts
from tunerlab.cost_models.analytic import log_speed as analytic_log_speed
from tunerlab.cost_models.columns import Columns
from tunerlab.cost_models.constants import Constants
from tunerlab.cost_models.experts import Expert
from tunerlab.cost_models.gaussian import GaussianProcess
from tunerlab.cost_models.prior import Prior
from tunerlab.features.candidates import Candidates, Memo, Trials
from tunerlab.spaces.space import Space

_MAX_TRIALS = 256
_ANALYTIC_WEIGHT = 0.15  # beside history's weight of 1
_PENALTY_HALF_LIFE = 16  # in trials
_MAX_SLOWDOWN = 6  # in doublings of latency; beyond it, all that matters is that a config is slow


class _GPInputs(NamedTuple):
    prior_mean: np.ndarray
    kernel_inputs: np.ndarray
    linear_features: np.ndarray


class Corrected:
    """Predicts GFLOP/s, or calls a second where the FLOPs are not known.

    The prior mean is a weighted mean of experts: the analytic model, and history. The GP's linear
    part learns how to reweight them, and its kernel learns what they all miss. With no analytic
    model, history also fades from the prior mean, and so keeps only the weight that trials confirm.
    """

    def __init__(self, analytic: bool = True, constants: Constants | None = None) -> None:
        self.analytic, self.constants = analytic, constants or Constants()
        self._space: Space | None = None
        self._history_experts: list[Expert] = []
        self._gp: GaussianProcess | None = None

    def knows(self, space: Space) -> bool:
        return self.analytic and "cost" in space.offers

    def learn(self, history: Sequence[Trials], space: Space) -> None:
        self._history_experts = experts.from_history(
            history, space, self.knows(space), self.constants
        )
        self._space = None

    def adopt(self, prior: Prior) -> None:
        self._history_experts = [Expert(prior, 1.0)]
        self._space = None

    def fit(self, trials: Trials) -> None:
        trial_count, trials = len(trials), trials.thinned(_MAX_TRIALS)
        table = self._table(trials)
        self._trial_count = trial_count
        if self._gp is None:
            self._gp = self._new_gp(trials, table)
        prior_mean, kernel_inputs, linear_features = self._gp_inputs(table)
        best = trials.log_speed.max()
        slowdown = np.minimum(best - trials.log_speed, _MAX_SLOWDOWN)
        observed = trials.log_speed if self._has_analytic else best - slowdown
        residuals = observed - prior_mean
        self._offset = residuals.mean()
        noise_std = self.constants.noise_per_doubling * slowdown
        self._gp.fit(kernel_inputs, linear_features, residuals - self._offset, noise_std)

    def predict(self, candidates: Candidates) -> np.ndarray:
        return self._speed(candidates, upper_bound=False)

    def promise(self, candidates: Candidates) -> np.ndarray:
        """Return the upper confidence bound, one standard deviation above the prediction.

        The bound is tighter while history is still trusted.
        """
        return self._speed(candidates, upper_bound=True)

    def _speed(self, batch: Candidates, upper_bound: bool) -> np.ndarray:
        table = self._table(batch)
        if self._gp is None:
            return np.exp2(table[:, : len(self._experts)] @ self._weights)
        prior_mean, kernel_inputs, linear_features = self._gp_inputs(table)
        correction, std = self._gp.predict(kernel_inputs, linear_features, with_std=upper_bound)
        bonus = (1 - (1 - self.constants.trusting_bonus) * self._history_trust) * std
        return np.exp2(prior_mean + self._offset + correction + bonus)

    def _reset(self, space: Space) -> None:
        """Choose the experts and the features for a space, and forget any fit."""
        self._space, self._has_analytic = space, self.knows(space)
        total = sum(expert.weight for expert in self._history_experts)
        self._experts = [Expert(e.log_speed, e.weight / total) for e in self._history_experts]
        groups = ["knobs"]
        if self._has_analytic:
            self._experts.append(Expert(analytic_log_speed, _ANALYTIC_WEIGHT))
            groups.append("cost")
        weights = np.array([expert.weight for expert in self._experts])
        self._weights = weights / (weights.sum() or 1)
        self._columns, self._memo = Columns.of([space], groups), Memo()
        self._gp = None
        self._trial_count = 0

    def _table(self, batch: Candidates) -> np.ndarray:
        """Return a row for each config: the experts' predictions, and then its raw features."""
        if batch.space is not self._space:
            self._reset(batch.space)

        def compute(unseen: Candidates) -> np.ndarray:
            predictions = [expert.log_speed(unseen) for expert in self._experts]
            return np.column_stack([*predictions, self._columns(unseen)])

        return self._memo.get(batch, compute)

    def _new_gp(self, trials: Trials, table: np.ndarray) -> GaussianProcess:
        """Standardise the features on a sample of the space, and return a GP of their size."""
        sample = self._table(Candidates.spread_over(trials.space) + trials)
        span = np.ptp(sample, axis=0)
        self._centre, self._varying = sample.mean(axis=0), np.flatnonzero(span > 1e-6)
        self._scale = np.maximum(sample.std(axis=0), span / 4)[self._varying]
        linear_count = self._gp_inputs(table).linear_features.shape[1]
        signal_std = self.constants.signal_std if self._experts else 0.6
        return GaussianProcess(len(self._varying), linear_count, signal_std)

    @property
    def _history_trust(self) -> float:
        """A share that starts at 1 and decays with the trials; 0 if there is no history."""
        halvings = self._trial_count / self.constants.history_half_life
        return 2**-halvings if self._history_experts else 0

    def _gp_inputs(self, table: np.ndarray) -> _GPInputs:
        """Return the GP's prior mean, kernel inputs and linear features."""
        count = len(self._experts)
        predictions, centred = table[:, :count], table - self._centre
        prior_mean = predictions @ self._weights
        linear_features = [prior_mean, predictions - prior_mean[:, None]] if count else []
        if not self._has_analytic:
            # A knob that spans many doublings is seldom best at either end.
            off_centre = np.abs(centred[:, count : count + len(self._columns.names)])
            penalty = -0.15 * (np.maximum(off_centre - 1, 0) ** 2).sum(axis=1)
            trust = self._history_trust
            penalty_weight = (1 - trust) * 2 ** (-self._trial_count / _PENALTY_HALF_LIFE)
            prior_mean = trust * prior_mean + penalty_weight * penalty
            linear_features.append(0.6 * penalty)
        kernel_inputs = centred[:, self._varying] / self._scale
        return _GPInputs(prior_mean, kernel_inputs, np.column_stack(linear_features))
