"""Decide whether a result equals PyTorch's, but for rounding.

An element's tolerance follows its own size, so that no huge or masked element can excuse another.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from tunerlab.core import arrays

# An element has two tolerances, of which the smaller applies.
_ELEMENT_TOLERANCE = 1e-3  # a share of its own magnitude, or of the typical one if that is larger
_TENSOR_TOLERANCE = 1e-4  # a share of the tensor's largest finite magnitude
_TIMES_PYTORCH = 8  # our rounding may be this many times PyTorch's own
_JUMP = 10  # tolerances: a larger response to nudged weights marks a discontinuity
_FAR = 100  # tolerances: a float64 result that is further off took another path
_SHARE_OF_NUDGE = 1 / 16  # of what nudged weights do; a long sum in float32 does 1 / 50
_SAMPLE_LENGTH = 1 << 16

Witnesses = Callable[[], Sequence[torch.Tensor]]
"""Returns the output as computed in float64, then as computed from nudged weights; or nothing."""


def _flattened(tensor: torch.Tensor) -> np.ndarray:
    """Return the elements of any kind of tensor as a flat array of real numbers."""
    x = tensor.detach().cpu()
    if x.is_quantized:
        x = x.dequantize()
    elif x.is_nested:
        x = x.to_padded_tensor(0)
    else:
        x = x.to_dense()
    x = x.resolve_conj().resolve_neg()
    if x.is_complex():
        x = torch.view_as_real(x)
    if x.is_floating_point() and x.element_size() < 4:
        x = x.float()
    return x.reshape(-1).numpy()


def is_identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Return whether two tensors are exactly equal, counting NaN as equal to NaN."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.layout == torch.strided and torch.equal(a, b):
        return True
    return np.array_equal(_flattened(a), _flattened(b), equal_nan=True)


def _typical(magnitudes: np.ndarray) -> float:
    """Return the median magnitude, or less where the small ones are far below it.

    A fill value counts once and zero not at all, so a mask moves it neither up nor down.
    """
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    odd_stride = max(len(magnitudes) // _SAMPLE_LENGTH, 1) | 1
    distinct = np.unique(magnitudes[::odd_stride])
    if not len(distinct):
        return 0.0
    tenth, median = np.quantile(distinct, (0.1, 0.5), method="lower")
    return float(min(median, 30 * tenth))


def difference(ours: torch.Tensor, theirs: torch.Tensor, witnesses: Witnesses = list) -> str | None:
    """Describe how two outputs differ, or return None if they differ only by rounding.

    `witnesses` is called only if some element is beyond its tolerance.
    """
    if (ours.dtype, ours.layout) != (theirs.dtype, theirs.layout):
        return f"an output is {ours.dtype} ({ours.layout}), not {theirs.dtype} ({theirs.layout})"
    if not theirs.is_nested and ours.shape != theirs.shape:
        return f"an output has shape {tuple(ours.shape)}, not {tuple(theirs.shape)}"
    result, expected = _flattened(ours), _flattened(theirs)
    if np.array_equal(result, expected):
        return None
    is_float = expected.dtype.kind == "f"
    with np.errstate(all="ignore"):
        allowed = _tolerance(expected, theirs.dtype) if is_float else np.zeros(expected.shape)
        wrong = _beyond(result, expected, allowed)
        if wrong.any() and (others := [_flattened(x) for x in witnesses()]):
            wrong &= ~_is_rounding(result, expected, allowed, *others)
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    return (
        f"{wrong.sum()} of {wrong.size} numbers in an output are off by more than rounding; the "
        f"first is {result[first]:.7g}, expected {expected[first]:.7g}"
    )


def _tolerance(expected: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """Return the absolute error that each element may have."""
    magnitudes, precision = np.abs(expected), 4 * torch.finfo(dtype).eps
    by_element = max(_ELEMENT_TOLERANCE, precision) * np.maximum(magnitudes, _typical(magnitudes))
    return np.minimum(by_element, max(_TENSOR_TOLERANCE, precision) * arrays.largest(expected))


def _beyond(result: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Mark the elements that are off by more than `allowed`. NaN and infinity must match."""
    if expected.dtype.kind != "f":
        return result != expected
    is_same = (result == expected) | (np.isnan(result) & np.isnan(expected))
    return ~(is_same | (np.abs(result - expected) <= allowed))


def _is_rounding(
    result: np.ndarray,
    expected: np.ndarray,
    allowed: np.ndarray,
    exact: np.ndarray,
    *nudged: np.ndarray,
) -> np.ndarray:
    """Mark the elements that are about as near the `exact` answer as PyTorch's, or on a tie."""
    # Where float64 is far off, it may have taken another path, and excuses nothing.
    is_near, tolerance = ~_beyond(expected, exact, _FAR * allowed), allowed
    if expected.dtype.kind == "f":
        errors = np.where(is_near, np.nan_to_num(np.abs(expected - exact)), 0)
        allowed = allowed + _TIMES_PYTORCH * _worst_among_peers(errors, np.abs(expected))
    is_exact = ~_beyond(result, exact, allowed)
    excused = is_near & is_exact
    for other in nudged:  # at a tie, as of `argmax` or `floor`, either side is right
        has_jumped = _beyond(other, exact, _JUMP * allowed)
        excused |= has_jumped & (is_exact | ~_beyond(result, other, allowed))
    if nudged and expected.dtype.kind == "f":
        # A sensitive model amplifies rounding as it does a nudge. In a chaotic one, where every
        # nudge moves most elements far, rounding moves them just as far.
        shifts = np.nan_to_num(np.abs(np.subtract(nudged, exact)).min(axis=0), posinf=0)
        share = 1 if np.mean(shifts > _JUMP * tolerance) > 0.5 else _SHARE_OF_NUDGE
        amplified = share * _worst_among_peers(shifts, np.abs(expected))
        excused |= (is_near | (share == 1)) & ~_beyond(result, exact, amplified)
    return excused


def _worst_among_peers(errors: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Return, for each element, the worst error among the elements that are not much larger."""
    order = np.argsort(magnitudes)
    worst = np.maximum.accumulate(errors[order])
    largest_peer = 4 * np.maximum(magnitudes, _typical(magnitudes))
    peer_count = np.searchsorted(magnitudes[order], largest_peer, "right")
    return worst[np.maximum(peer_count, 1) - 1]
