"""Time functions on a machine whose speed drifts."""

import ctypes
import os
import statistics
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

_LONG_S = 0.05  # a call this long needs no warming up
_SETTLE_S = 0.015  # PyTorch's and ONNX Runtime's threads spin for a while after their work
_MAX_CALLS = 500  # in one measurement
# A candidate this many times slower than the best is timed only briefly, or only once.
_SLOW_RATIO, _HOPELESS_RATIO = 1.3, 4
_BRIEF_S, _CAREFUL_S = 0.001, 0.008  # the lengths of the two kinds of measurement
_affinity_lock = threading.RLock()


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def time_call(function: Callable[[], object]) -> float:
    """Time one call. If the function has a `prepare` method, that runs first, untimed."""
    if prepare := getattr(function, "prepare", None):
        prepare()
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


@contextmanager
def pinned_threads() -> Iterator[None]:
    """Keep this thread on its core, and the libraries' threads off it.

    In a virtual machine Linux often wakes a pool's thread on its caller's core and leaves it there.
    A kernel then takes twice as long, and a PyTorch operator a whole time slice.
    """
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    with _affinity_lock, ExitStack() as restore:
        this_core, caller = {_libc().sched_getcpu()}, threading.get_native_id()
        other_python_threads = {thread.native_id for thread in threading.enumerate()} - {caller}
        for thread in set(map(int, os.listdir("/proc/self/task"))) - other_python_threads:
            with suppress(OSError):  # it has ended, or has no other core
                allowed = os.sched_getaffinity(thread)
                restore.callback(_restore_affinity, thread, allowed)
                os.sched_setaffinity(thread, this_core if thread == caller else allowed - this_core)
        yield


def _restore_affinity(thread: int, cores: set[int]) -> None:
    with suppress(OSError):
        os.sched_setaffinity(thread, cores)


def latency(function: Callable[[], object], seconds: float, first_s: float | None = None) -> float:
    """Return the median time of the calls that fit in `seconds`, after one to warm the caches.

    `first_s` is the time of that first call, if the caller has already made it.
    """
    times = [time_call(function) if first_s is None else first_s]
    if times[0] > max(_LONG_S, seconds):
        return times[0]
    with pinned_threads():
        end = time.perf_counter() + seconds
        while len(times) < 2 or (time.perf_counter() < end and len(times) < _MAX_CALLS):
            times.append(time_call(function))
    return statistics.median_low(times[1:])


def is_hopeless(first_s: float, best_s: float) -> bool:
    """Return whether a first call was too slow for its page faults to be the explanation."""
    return first_s >= _HOPELESS_RATIO * best_s + 0.01


def adaptive_latency(
    timer: Callable[[float, float], float], first_s: float, best_s: float, shapes: int
) -> float:
    """Measure with `timer(seconds, first_s)`, for longer the nearer the result is to `best_s`.

    `shapes` is the number of sampled shapes that share the candidate's time.
    """
    latency_s = first_s if is_hopeless(first_s, best_s) else min(first_s, timer(_BRIEF_S, 0))
    if latency_s >= _SLOW_RATIO * best_s:
        return latency_s
    three_calls_s = min(3 * latency_s, 0.05 / shapes)
    return timer(max(_CAREFUL_S / shapes**0.5, three_calls_s), latency_s)


def settled_latency(function: Callable[[], object], seconds: float) -> float:
    """Return the function's `latency`, once its threads have gone back to sleep."""
    result = latency(function, seconds)
    time.sleep(_SETTLE_S)
    return result


def interleaved[Key: Hashable](
    timers: Mapping[Key, Callable[[], float]], seconds: float, least: int = 1
) -> dict[Key, float]:
    """Return each timer's latency, from rounds that call every timer once.

    It runs as many rounds as fit in `seconds`, and no fewer than `least`.

    Each time is divided by its round's geometric mean before the median is taken, so that a slow
    spell of the machine counts against nobody.
    """
    rounds: list[dict[Key, float]] = []
    order, began = list(timers), time.perf_counter()

    def another_round_fits() -> bool:
        return (time.perf_counter() - began) * (1 + 1 / len(rounds)) < seconds

    while len(rounds) < least or another_round_fits():
        rounds.append({key: timers[key]() for key in order})
        order.reverse()
    paces = [statistics.geometric_mean(times.values()) for times in rounds]
    usual = statistics.median(paces)
    return {
        key: usual * statistics.median(t[key] / pace for t, pace in zip(rounds, paces, strict=True))
        for key in timers
    }
