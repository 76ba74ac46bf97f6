"""Aligned arrays for compiled kernels, and the check of a kernel's result."""

import math

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # in bytes: a cache line


def allocate(length: int, dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line."""
    size = length * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % ALIGNMENT
    return raw[skip : skip + size].view(dtype)


def aligned(array: np.ndarray) -> np.ndarray:
    """Return a contiguous copy that starts on a cache line."""
    copy = allocate(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_aligned(array: np.ndarray) -> np.ndarray:
    """Return the array itself if it starts on a cache line, and else a copy that does."""
    return aligned(array) if array.ctypes.data % ALIGNMENT else array


def tolerance(dtype: str, terms: int) -> float:
    """Return the rounding allowed in a sum of so many terms, as a share of the largest output.

    Rounding grows with the square root of the length. Leaving out a single term costs about
    `1 / sqrt(terms)`, which stays above this up to half a million float32 terms.
    """
    if np.dtype(dtype).kind != "f":
        return 0.0
    return min(16 * float(np.finfo(dtype).eps) * (1 + math.sqrt(terms)), 0.02)


def largest(array: np.ndarray) -> float:
    """Return the largest finite magnitude."""
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))


def mismatch(result: np.ndarray, expected: np.ndarray, allowed: float) -> str | None:
    """Describe how `result` is off by more than `allowed`, or return None if it is not."""
    if result.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            error = np.atleast_1d(result - expected)
        if np.abs(error, out=error).max(initial=0) <= allowed:
            return None
        wrong = ~np.isclose(result, expected, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = result != expected
    if not wrong.any():
        return None
    first = tuple(int(i) for i in np.argwhere(wrong)[0])
    return (
        f"{wrong.sum()} of {wrong.size} outputs are off by more than {allowed:.2g}; "
        f"at {first} the result is {result[first]:.7g}, expected {expected[first]:.7g}"
    )
