"""Gaussian-process regression that tunes its hyperparameters as samples come in."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_ROOT3 = 3**0.5
_RPROP_STEPS = 4  # in each fit
# Standard deviations. The constant's is fixed, and the others are the medians of their priors.
_CONSTANT_STD, _SLOPE_STD, _NOISE_STD = 10.0, 0.4, 0.04
_blas_lock = threading.Lock()  # the limit on BLAS's threads is one setting for the whole process


@cache
def _thread_pools() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to one thread. The matrices are small, and its idle threads would spin."""
    with _blas_lock, _thread_pools().limit(limits=1, user_api="blas"):
        yield


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from each row of `a` to each row of `b`."""
    squares = a @ (-2 * b.T)
    squares += (a * a).sum(axis=1)[:, None]
    squares += (b * b).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


class _Hyperparameters(NamedTuple):
    input_scales: np.ndarray  # the root of 3 over each length scale
    slope_stds: np.ndarray
    signal_variance: float
    noise_variance: float


class _Posterior(NamedTuple):
    inputs: np.ndarray  # the samples' kernel inputs, scaled
    basis: np.ndarray  # their linear features, scaled, and the constant
    precision: np.ndarray  # the inverse of their covariance matrix
    alpha: np.ndarray  # the precision times the targets


class GaussianProcess:
    """Models y as a constant + a linear function + a Matern 3/2 function + noise.

    The Matern kernel has a length scale for each of its inputs. The hyperparameters have
    log-normal priors. Each fit moves them towards their maximum a posteriori values by a few steps
    of Rprop, from where the last fit ended.
    """

    def __init__(self, input_count: int, linear_count: int, signal_std: float) -> None:
        self._input_count = input_count
        inverse_length_scales = [0.7 / np.sqrt(max(input_count, 1))] * input_count
        slope_stds = [_SLOPE_STD] * linear_count
        # `_theta` holds the logarithms of the hyperparameters, in this order.
        self._theta_mean = np.log([*inverse_length_scales, *slope_stds, signal_std, _NOISE_STD])
        self._theta_std = np.array([1.0] * input_count + [0.7] * (linear_count + 2))
        self._theta = self._theta_mean.copy()
        self._step_sizes = np.full(len(self._theta), 0.2)
        self._last_signs = np.zeros(len(self._theta))

    def _hyperparameters(self) -> _Hyperparameters:
        values = np.exp(self._theta)
        inverse_length_scales, slope_stds = np.split(values[:-2], [self._input_count])
        signal_variance, noise_variance = float(values[-2] ** 2), float(values[-1] ** 2)
        return _Hyperparameters(
            inverse_length_scales * _ROOT3, slope_stds, signal_variance, noise_variance
        )

    def _basis(self, linear_features: np.ndarray, slope_stds: np.ndarray) -> np.ndarray:
        """Return the features whose dot products are the linear and the constant kernel."""
        scaled = (linear_features - self._linear_mean) * slope_stds
        return np.c_[scaled, np.full(len(scaled), _CONSTANT_STD)]

    def fit(
        self,
        kernel_inputs: np.ndarray,
        linear_features: np.ndarray,
        targets: np.ndarray,
        noise_std: np.ndarray,
    ) -> None:
        """Fit a row for each sample. `noise_std` adds to the noise that all the samples share."""
        self._linear_mean = linear_features.mean(axis=0)
        with single_threaded_blas():
            for _ in range(_RPROP_STEPS):
                gradient = self._condition(kernel_inputs, linear_features, targets, noise_std)
                self._rprop_step(gradient - (self._theta - self._theta_mean) / self._theta_std**2)
            self._condition(kernel_inputs, linear_features, targets, noise_std)

    def _rprop_step(self, gradient: np.ndarray) -> None:
        signs = np.sign(gradient)
        growth = np.where(signs * self._last_signs < 0, 0.5, 1.2)
        self._step_sizes, self._last_signs = np.clip(growth * self._step_sizes, 0.03, 0.4), signs
        self._theta += signs * self._step_sizes

    def _condition(
        self,
        kernel_inputs: np.ndarray,
        linear_features: np.ndarray,
        targets: np.ndarray,
        noise_std: np.ndarray,
    ) -> np.ndarray:
        """Condition on the samples, and return the gradient of the log marginal likelihood."""
        input_scales, slope_stds, signal_variance, noise_variance = self._hyperparameters()
        inputs, basis = kernel_inputs * input_scales, self._basis(linear_features, slope_stds)
        distances = _distances(inputs, inputs)
        decay = signal_variance * np.exp(-distances)
        matern = (1 + distances) * decay
        precision = np.linalg.inv(matern + basis @ basis.T + np.diag(noise_variance + noise_std**2))
        alpha = precision @ targets
        self._posterior = _Posterior(inputs, basis, precision, alpha)

        # For the covariance matrix K, each derivative is trace(w @ dK/dtheta) / 2.
        w = np.outer(alpha, alpha) - precision
        w_decay = w * decay
        by_input = ((w_decay @ inputs) * inputs).sum(axis=0) - w_decay.sum(axis=1) @ inputs**2
        by_slope = ((w @ basis) * basis).sum(axis=0)[:-1]
        return np.r_[by_input, by_slope, (w * matern).sum(), np.trace(w) * noise_variance]

    def predict(
        self, kernel_inputs: np.ndarray, linear_features: np.ndarray, with_std: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean, and its standard deviation or else zeros."""
        input_scales, slope_stds, signal_variance, _ = self._hyperparameters()
        known_inputs, known_basis, precision, alpha = self._posterior
        basis = self._basis(linear_features, slope_stds)
        with single_threaded_blas():
            inputs = (kernel_inputs * input_scales).astype(np.float32)
            distances = _distances(inputs, known_inputs.astype(np.float32))
            matern = np.exp(-distances)
            matern *= distances + 1
            matern *= np.float32(signal_variance)
            mean = matern @ alpha.astype(np.float32) + basis @ (known_basis.T @ alpha)
            if not with_std:
                return mean, np.zeros(len(mean))
            explained = np.einsum("ij,ij->i", matern @ precision.astype(np.float32), matern)
            # The linear kernel's large terms cancel, so they are kept apart, in double precision.
            projection = precision @ known_basis
            slope_covariance = np.eye(basis.shape[1]) - known_basis.T @ projection
            cross_terms = 2 * (matern @ projection.astype(np.float32))
            linear_variance = ((basis @ slope_covariance - cross_terms) * basis).sum(axis=1)
        return mean, np.sqrt(np.maximum(signal_variance - explained + linear_variance, 0))
