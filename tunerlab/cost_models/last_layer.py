"""A Bayesian last layer: how sure a network can be of a config, given the task's own trials."""

from typing import NamedTuple

import numpy as np

_RANDOM_FEATURES = 128
_MAX_SLOWDOWN = 4  # in doublings of latency; beyond it, all that matters is that a config is slow
_NOISE_STD, _NOISE_PER_DOUBLING = 0.05, 0.15
_CONSTANT_STD, _SLOPE_STD, _FEATURES_STD = 10.0, 0.3, 0.7  # of the prior


class Activations(NamedTuple):
    """What went into a network and came out of it, with a row for each config."""

    inputs: np.ndarray
    hidden: np.ndarray
    scores: np.ndarray


class BayesianLastLayer:
    """The posterior variance of a linear regression of log2 speed on a network's features.

    Pretraining leaves the hidden features blind to whatever made no difference on the source. So
    the regression also reads random Fourier features of the inputs, which miss nothing. Each of the
    two kinds is scaled on `probes`, from all over the space, to add the same variance to the prior.
    """

    def __init__(
        self, probes: Activations, measured: Activations, log_speed: np.ndarray, seed: int
    ) -> None:
        rng, spread = np.random.default_rng(seed), np.sqrt(probes.inputs.var(axis=0).sum()) or 1
        shape = probes.inputs.shape[1], _RANDOM_FEATURES
        self._frequencies = (rng.standard_normal(shape) / spread).astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, _RANDOM_FEATURES).astype(np.float32)
        self.score_std = float(probes.scores.std()) or 1.0
        blocks = self._blocks(probes)
        self._centres = [block.mean(axis=0) for block in blocks]
        spreads = [np.sqrt(block.var(axis=0).sum()) or 1 for block in blocks]
        self._scales = np.array([_SLOPE_STD, _FEATURES_STD, _FEATURES_STD]) / spreads

        slowdown = np.minimum(log_speed.max() - log_speed, _MAX_SLOWDOWN)
        noise_variance = (_NOISE_STD + _NOISE_PER_DOUBLING * slowdown) ** 2
        self._measured = basis = self._basis(measured)
        self._precision = np.linalg.inv(basis @ basis.T + np.diag(noise_variance))

    def _blocks(self, batch: Activations) -> list[np.ndarray]:
        random = np.cos(batch.inputs @ self._frequencies + self._phases)
        return [batch.scores[:, None], batch.hidden, random]

    def _basis(self, batch: Activations) -> np.ndarray:
        """Return features whose weights have a standard normal prior."""
        parts = zip(self._blocks(batch), self._centres, self._scales, strict=True)
        scaled = [(block - centre) * scale for block, centre, scale in parts]
        return np.column_stack([np.full(len(batch.scores), _CONSTANT_STD), *scaled])

    def std(self, batch: Activations) -> np.ndarray:
        """Return the standard deviation of each score, in the scores' own unit."""
        basis = self._basis(batch)
        covariances = basis @ self._measured.T
        explained = np.einsum("ij,ij->i", covariances @ self._precision, covariances)
        variance = np.einsum("ij,ij->i", basis, basis) - explained
        return self.score_std * np.sqrt(np.maximum(variance, 0))
