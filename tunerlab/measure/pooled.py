"""What the runners that build in a pool of workers share: a batch is built, and then timed."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tunerlab.core.trial import Measurement, Status
from tunerlab.measure import building, cpu_lock, quiet, remeasurement
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import Cancelled, Leaders
from tunerlab.measure.messages import CallMethod, Load
from tunerlab.measure.process import CancelledError, Worker, WorkerError, WorkerTimeoutError
from tunerlab.measure.remeasurement import (
    KERNEL_TIMING_S,
    PYTORCH_TIMING_S,
    Remeasurement,
    ShapeTimers,
    Timer,
)
from tunerlab.operators.base import Operator
from tunerlab.spaces.space import Config, Space, key_of

PyTorchTimer = Callable[[float], float]  # from the seconds to spend, to PyTorch's latency
SequenceTimer = Callable[[Sequence[Config], float], list[float]]  # with the seconds for each

# A kernel's key is `key_of` its config, or one of these.
PEAK = "peak"
BASELINE = None  # the unscheduled function, or PyTorch

_BUILDING_S = 1.0  # after which what has been built is timed, so that results keep coming
_SLOW = 1.25  # times the leader's latency, beyond which a timing may have been disturbed
_RETRIES, _RETRY_AFTER_S = 2, 0.03
_RETAKE = 1.1  # times a finalist's earlier latency, beyond which a timing is taken again
_COLD_IS_FAIR_S = 1.0  # a call this long gains nothing to speak of from warm caches
_QUICK_S = 0.025  # a call this short fits in any re-measurement
_SLOWEST_FLOPS = 2e8  # a second, for a kernel that is timed before any other


class PooledRunner(ABC):
    """Warm workers build side by side, and then kernels are timed one at a time.

    A subclass says where kernels are kept and how they are reached.
    """

    build_timeout_s = 30.0
    run_timeout_s = 2.0  # at least; it grows with the best latency

    def __init__(self, space: Space, context: MeasureContext) -> None:
        assert isinstance(space.operator, Operator)
        self._space, self._operator, self._task = space, space.operator, space.operator.name
        self._context, self.pool = context, context.pool
        self.batch = max(8, 2 * self.pool.size)
        self._bests_s = np.full(len(space.parts), math.inf)  # on each sampled shape
        self._samples_s: dict[Hashable, list[float] | None] = {}  # of each kernel's first timing
        self._keep: set[Hashable] = set()  # the kernels that may be timed again
        self._build_s: dict[Hashable, float] = {}
        self._unscheduled_s: float | None = None  # of its first call, which is cold
        self._warm_unscheduled_s: float | None = None
        self._slowdowns = deque([1.0], maxlen=12)  # the leader's latest timings, over its first

    @abstractmethod
    def _load_request(self) -> tuple[Load, int]:
        """Return the request that readies a worker to build, and the bytes of data in it."""

    @abstractmethod
    def _build_one(self, worker: Worker, config: Config, cancelled: Cancelled) -> None:
        """Build a config on a worker, and keep the kernel. Raises `WorkerError` on failure."""

    @abstractmethod
    def _is_built(self, key: Hashable) -> bool: ...

    @abstractmethod
    def _call_evaluator(
        self,
        key: Hashable,
        cancelled: Cancelled,
        method: str,
        *arguments: object,
        timeout_s: float | None = None,
    ) -> Any:
        """Call `method(key, *arguments)` of the evaluator that has that kernel."""

    @abstractmethod
    def _make_pytorch_timers(self, operator: Operator) -> list[PyTorchTimer]:
        """Return a timer for each sampled shape; none if PyTorch cannot run on the device."""

    def _keep_only(self, keys: set[Hashable]) -> None:
        """Let the other kernels go. A worker frees them when it next gets a new one."""
        self._keep = keys

    def _build_peak(self, cancelled: Cancelled) -> float:
        """Build the kernel `PEAK`, and return its floating-point operations; 0 if there is none."""
        return 0.0

    @contextmanager
    def lock(self, cancelled: Cancelled) -> Iterator[None]:
        def notify(notice: str | None) -> None:
            self._context.clock.notice = notice

        with self._context.phase("wait"), cpu_lock.locked(cancelled, notify):
            yield

    def prepare(self) -> None:
        self.pool.spawn()

    def close(self) -> None:
        self.pool.close()
        self._drop_pytorch_timers()

    def _call(
        self,
        worker: Worker,
        cancelled: Cancelled,
        method: str,
        *arguments: object,
        timeout_s: float | None = None,
    ) -> Any:
        """Call a method of this task's handler in a worker."""
        request = CallMethod(self._task, method, arguments)
        return worker.call(request, timeout_s or self.build_timeout_s, cancelled)

    # Building

    def _load(self, cancelled: Cancelled) -> None:
        def on_loaded(worker: Worker, unscheduled_s: float | None) -> None:
            self._unscheduled_s = unscheduled_s
            if unscheduled_s is not None:
                worker.tasks[self._task].add(BASELINE)

        if any(self._task not in worker.tasks for worker in self.pool.workers):
            request, nbytes = self._load_request()
            building.load_task(self.pool, request, nbytes, on_loaded, cancelled)

    def _build(
        self,
        configs: Sequence[Config],
        skip: Collection[Hashable],
        cancelled: Cancelled,
        seconds: float,
    ) -> dict[Hashable, Measurement]:
        """Build the configs that are not built, starting none after `seconds`. Return failures."""
        self.pool.remove_dead()
        with self._context.phase("start"):
            self._load(cancelled)
        missing = [c for c in configs if key_of(c) not in skip and not self._is_built(key_of(c))]
        build_one = partial(self._build_one, cancelled=cancelled)
        with self._context.phase("build"):
            results = building.build_all(self.pool, missing, build_one, seconds, cancelled)
        self._build_s |= {key_of(result.config): result.seconds for result in results}
        return {key_of(r.config): _failure("build_error", r.error) for r in results if r.error}

    # Trials

    def measure(
        self, configs: Sequence[Config], leaders: Leaders, cancelled: Cancelled
    ) -> Iterator[tuple[int, Measurement]]:
        leader_keys = (key_of(config) for config, _ in leaders)
        self._keep_only({PEAK, BASELINE, *map(key_of, configs), *leader_keys})
        is_one_shape = len(self._bests_s) == 1
        if is_one_shape:
            self._bests_s[0] = leaders[0][1] if leaders else math.inf
        retries = _RETRIES if is_one_shape and leaders else 0
        failed: dict[Hashable, Measurement] = {}
        for i, config in enumerate(configs):
            key = key_of(config)
            # A crash takes its worker's other kernels with it, so those may be built twice.
            while key not in failed and not self._is_built(key):
                self.pool.spawn()
                failed |= self._build(configs[i:], failed, cancelled, _BUILDING_S)
            if cancelled():
                raise CancelledError
            began = time.monotonic()
            result = failed.get(key) or self._check_and_time(key, cancelled)
            for _ in range(retries):
                if not self._was_disturbed(result, *leaders[0], cancelled):
                    break
                time.sleep(_RETRY_AFTER_S)
                result = self._check_and_time(key, cancelled)
            cost_s = self._build_s.pop(key, 0) / self.pool.size + time.monotonic() - began
            yield i, replace(result, cost_s=round(cost_s, 4))

    def _check_and_time(self, key: Hashable, cancelled: Cancelled) -> Measurement:
        flops = sum(part.operator.flops for part in self._space.parts)
        slowest_s = flops / _SLOWEST_FLOPS + 3 * (self._unscheduled_s or 0)
        timeout_s = self.run_timeout_s + min(30 * self._bests_s.sum(), slowest_s)
        measure = partial(
            self._call_evaluator, key, cancelled, "measure", self._bests_s, timeout_s=timeout_s
        )
        try:
            with self._context.phase("measure"):
                latencies_s, mismatch = quiet.undisturbed(measure)
        except WorkerError as error:
            return _failure("run_error", error)
        result = Measurement.of(latencies_s, mismatch, self._bests_s)
        self._samples_s[key] = result.samples_s
        return result

    def _was_disturbed(
        self, result: Measurement, leader: Config, leader_s: float, cancelled: Cancelled
    ) -> bool:
        """Return whether another program may have slowed a result: the leader is slow now too."""
        if not _SLOW * leader_s < (result.latency_s or 0) < min(4 * leader_s, _RETRY_AFTER_S):
            return False
        try:
            slowdown = (
                self._call_evaluator(key_of(leader), cancelled, "time", KERNEL_TIMING_S / 4)
                / leader_s
            )
        except WorkerError:
            return False
        # A slowdown that lasts is how the machine is now, and not worth waiting out.
        self._slowdowns.append(slowdown)
        return slowdown > _SLOW * min(self._slowdowns)

    # Re-measurement

    def sequence_timers(
        self, configs: Sequence[Config], references: Sequence[Config], cancelled: Cancelled
    ) -> Iterator[tuple[list[int], SequenceTimer]]:
        """Yield the positions of some configs that are built, and a timer for them.

        It times any of those and of the `references`, one after another. It raises `WorkerError`
        if a kernel is lost.
        """

        def time_each(sequence: Sequence[Config], seconds: float) -> list[float]:
            return [self._call_evaluator(key_of(c), cancelled, "time", seconds) for c in sequence]

        self._keep |= set(map(key_of, references))
        self._build(references, (), cancelled, math.inf)
        yield [i for i, config in enumerate(configs) if self._is_built(key_of(config))], time_each

    def remeasure(
        self, configs: Sequence[Config], seconds: float, cancelled: Cancelled
    ) -> Remeasurement:
        keys = list(map(key_of, configs))
        self._keep |= {PEAK, BASELINE, *keys}
        if not any(worker.alive for worker in self.pool.workers):
            self.pool.spawn()
        self._build(configs, (), cancelled, math.inf)
        peak_flops = self._build_peak(cancelled)
        began = time.monotonic()
        self._warm_baseline(cancelled)
        left_s = max(seconds - (time.monotonic() - began), 0)
        # A slow unscheduled function would leave the finalists few rounds, so it stays out.
        unscheduled_s = self._warm_unscheduled_s or self._unscheduled_s
        is_affordable = unscheduled_s is not None and unscheduled_s < max(seconds / 6, _QUICK_S)
        has_baseline = bool(self._pytorch_timers) or is_affordable
        shapes = [
            ShapeTimers(
                configs=[self._timer(key, sample, cancelled) for key in keys],
                baseline=self._timer(BASELINE, sample, cancelled) if has_baseline else None,
                peak=self._timer(PEAK, sample, cancelled) if sample == 0 else None,
            )
            for sample in range(len(self._space.parts))
        ]
        result = remeasurement.remeasure(
            shapes, left_s, peak_flops=peak_flops, failures=(WorkerError,)
        )
        if self._operator.chained:
            self._drop_pytorch_timers()  # a model has many tasks, and each is re-measured once
        return replace(result, baseline_s=result.baseline_s or unscheduled_s)

    def _timer(self, key: Hashable, sample: int, cancelled: Cancelled) -> Timer:
        def once() -> float:
            if key is BASELINE and self._pytorch_timers:
                return self._pytorch_timers[sample](PYTORCH_TIMING_S)
            return float(self._call_evaluator(key, cancelled, "time", KERNEL_TIMING_S, sample))

        def retaken_if_slow() -> float:
            # A range has too few rounds on each shape to outvote a disturbed timing.
            latency_s, earlier_s = once(), self._samples_s.get(key)
            if earlier_s and latency_s > _RETAKE * earlier_s[sample]:
                return min(latency_s, once())
            return latency_s

        return partial(quiet.undisturbed, retaken_if_slow)

    def _warm_baseline(self, cancelled: Cancelled) -> None:
        """Time the baseline once before it is first compared, as each finalist was in its trial."""
        if self._pytorch_timers and BASELINE not in self._samples_s:
            latencies_s = [timer(KERNEL_TIMING_S / 4) for timer in self._pytorch_timers]
            self._samples_s[BASELINE] = latencies_s if len(latencies_s) > 1 else None
        if not self._warm_unscheduled_s and (self._unscheduled_s or math.inf) < _COLD_IS_FAIR_S:
            with suppress(WorkerError):
                timer = partial(self._call_evaluator, BASELINE, cancelled, "time", KERNEL_TIMING_S)
                self._warm_unscheduled_s = quiet.undisturbed(timer)

    @cached_property
    def _pytorch_timers(self) -> list[PyTorchTimer]:
        return self._make_pytorch_timers(self._operator)

    def _drop_pytorch_timers(self) -> None:
        """Free their tensors."""
        vars(self).pop("_pytorch_timers", None)
        self._samples_s.pop(BASELINE, None)


def _failure(status: Status, error: WorkerError) -> Measurement:
    timed_out = isinstance(error, WorkerTimeoutError)
    return Measurement("timeout" if timed_out else status, error=str(error))
