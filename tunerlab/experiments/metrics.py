"""How good a cost model's scores are, and what a search has gained."""

import math

import numpy as np
from numpy.typing import ArrayLike

_MAX_CEILING_TRIALS = 500


def pairwise_accuracy(scores: np.ndarray, latency_s: np.ndarray) -> float:
    """Return the share of pairs that the scores order correctly. Equal scores count as half.

    Failures and pairs of equal latency are left out; with no pair left it is NaN.
    """
    from scipy.stats import kendalltau

    scores, latency_s = _finite(scores, latency_s)
    latency_pairs, score_pairs = _untied_pairs(latency_s), _untied_pairs(scores)
    if not latency_pairs:
        return math.nan
    if not score_pairs:
        return 0.5
    # Kendall's tau counts the same pairs, in n log n.
    tau = kendalltau(scores, -latency_s).statistic
    return 0.5 + tau * math.sqrt(score_pairs / latency_pairs) / 2


def top_k(scores: np.ndarray, latency_s: np.ndarray, k: int) -> float:
    """Return the best true speed among the `k` highest scores, as a share of the true best.

    A failure has a speed of 0.
    """
    speed = np.nan_to_num(1 / np.asarray(latency_s, float))
    if not speed.any():
        return math.nan
    return float(speed[np.argsort(-np.asarray(scores), kind="stable")[:k]].max() / speed.max())


def line_errors(scores: np.ndarray, latency_s: np.ndarray) -> tuple[float, float]:
    """Return the RMSE and R^2 of a least-squares line from the scores to the relative speed.

    The line is needed because a ranking model's scores have no unit.
    """
    scores, latency_s = _finite(scores, latency_s)
    if len(scores) < 2 or not np.ptp(latency_s):
        return math.nan, math.nan
    speed = latency_s.min() / latency_s
    r2 = float(np.corrcoef(scores, speed)[0, 1] ** 2) if np.ptp(scores) else 0.0
    return float(speed.std() * math.sqrt(max(1 - r2, 0))), r2


def noise_ceiling(latency_s: np.ndarray, repeat_errors: np.ndarray) -> float:
    """Return the pairwise accuracy that the true latencies would have against measured ones.

    `repeat_errors` are log2 ratios of two measurements of one config, so each has the noise of two.
    With none it is NaN.
    """
    if not len(repeat_errors):
        return math.nan
    errors = np.sort(np.r_[repeat_errors, -np.asarray(repeat_errors)])
    log_latency = np.log2(latency_s[np.isfinite(latency_s)][:_MAX_CEILING_TRIALS])
    gaps = np.abs(log_latency[:, None] - log_latency).ravel()
    # A pair changes its order if the difference of its two errors is more than its gap.
    kept = np.searchsorted(errors, gaps[gaps > 0]) / len(errors)
    return float(kept.mean()) if len(kept) else math.nan


def mean_interval(values: ArrayLike) -> tuple[float, float, float]:
    """Return a mean, and the ends of its 95% confidence interval. One value has NaN for those."""
    from scipy.stats import t

    values = np.asarray(values, float)
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return mean, math.nan, math.nan
    margin = float(t.ppf(0.975, count - 1) * values.std(ddof=1) / math.sqrt(count))
    return mean, mean - margin, mean + margin


def cmat(search_gain: float, latency_gain: float) -> float:
    """Return Moses's figure of merit, in percent.

    Each gain is a baseline's figure over the method's.
    """
    return (search_gain * latency_gain - 1) * 100


def _untied_pairs(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return (len(values) ** 2 - (counts**2).sum()) / 2


def _finite(scores: np.ndarray, latency_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores, latency_s = np.asarray(scores, float), np.asarray(latency_s, float)
    are_finite = np.isfinite(scores) & np.isfinite(latency_s)
    return scores[are_finite], latency_s[are_finite]
