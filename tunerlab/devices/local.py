"""Measure on this machine: warm workers build side by side, then time one at a time."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tunerlab import timing
from tunerlab.budget import Clock
from tunerlab.devices import quiet, turns
from tunerlab.devices.crew import Crew
from tunerlab.devices.interface import Cancelled, Race
from tunerlab.devices.process import CancelledError, Worker, WorkerError, WorkerTimeoutError
from tunerlab.spaces.space import Config, Space
from tunerlab.trial import Measurement, Status
from tunerlab.workloads import cases
from tunerlab.workloads.base import Builtin
from tunerlab.workloads.operators import Function

_BUILDING_S = 1.0  # then what has been built is timed, so that results keep coming
_TURN_S = 0.004  # for one contestant in one round of a race
_SLOW, _RETRIES, _CALM_S = 1.25, 2, 0.03
_PEAK = "peak"


def _key(config: Config) -> Hashable:
    return frozenset(config.items())


class LocalRunner:
    build_timeout_s = 30.0
    run_timeout_s = 2.0  # at least; it grows with the best latency

    def __init__(self, space: Space, clock: Clock) -> None:
        self._space, self._clock, self._task = space, clock, space.operator.name
        self.crew = Crew.of(clock)
        self.batch = max(8, 2 * self.crew.size)
        self._bests_s = np.full(len(space.parts), math.inf)  # on each sampled shape
        self._samples_s: dict[Hashable, list[float] | None] = {}
        self._keep: set[Hashable] = set()
        self._build_s: dict[Hashable, float] = {}
        self._unscheduled_s: float | None = None
        self._peak_flops = 0.0
        self._paces = deque([1.0], maxlen=12)  # the leader's latest timings, over its first

    @contextmanager
    def turn(self, cancelled: Cancelled) -> Iterator[None]:
        with self._clock.phase("wait"), turns.turn(cancelled):
            yield

    def prepare(self) -> None:
        self.crew.spawn()

    def measure(
        self,
        configs: Sequence[Config],
        leaders: Sequence[tuple[Config, float]],
        cancelled: Cancelled,
    ) -> Iterator[Measurement]:
        self._keep = {_PEAK, *map(_key, configs), *(_key(config) for config, _ in leaders)}
        if is_one_shape := len(self._bests_s) == 1:
            self._bests_s[0] = leaders[0][1] if leaders else math.inf
        failed: dict[Hashable, Measurement] = {}
        for i, config in enumerate(configs):
            key = _key(config)
            # A crash takes its worker's other kernels with it, so those may be built twice.
            while key not in failed and not self._holder(key):
                self.crew.spawn()
                failed |= self._build(configs[i:], failed, cancelled, _BUILDING_S)
            if cancelled():
                raise CancelledError
            began = time.monotonic()
            result = failed.get(key) or self._time(key, cancelled)
            for _ in range(_RETRIES * is_one_shape):
                if not (leaders and self._was_disturbed(result, *leaders[0], cancelled)):
                    break
                time.sleep(_CALM_S)
                result = self._time(key, cancelled)
            cost_s = self._build_s.pop(key, 0) / self.crew.size + time.monotonic() - began
            yield replace(result, cost_s=round(cost_s, 4))

    def _was_disturbed(
        self, result: Measurement, leader: Config, leader_s: float, cancelled: Cancelled
    ) -> bool:
        """Whether a slow result may be another program's doing: the leader is slow now too."""
        worker, latency_s = self._holder(_key(leader)), result.latency_s or 0
        if not worker or not _SLOW * leader_s < latency_s < min(4 * leader_s, _CALM_S):
            return False
        try:
            pace = self._call(worker, cancelled, "time", _key(leader), _TURN_S / 4) / leader_s
        except WorkerError:
            return False
        # A slowness that lasts is how the machine is now, and not worth waiting out.
        self._paces.append(pace)
        return pace > _SLOW * min(self._paces)

    def race(self, configs: Sequence[Config], seconds: float, cancelled: Cancelled) -> Race:
        keys = list(map(_key, configs))
        self._keep |= {_PEAK, *keys}
        if not any(worker.alive for worker in self.crew.workers):
            self.crew.spawn()
        self._build(configs, {}, cancelled, math.inf)
        if not self._holder(_PEAK) and (first := self.crew.workers[0]).alive:
            with suppress(WorkerError):
                self._peak_flops = self._call(first, cancelled, "build_peak", _PEAK)
                first.held[self._task].add(_PEAK)
        failed = set()

        def timer(key: Hashable, sample: int) -> float:
            if worker := self._holder(key):
                with suppress(WorkerError):
                    return float(self._call(worker, cancelled, "time", key, _TURN_S, sample))
            failed.add(key)
            return 1.0

        def steady(key: Hashable, sample: int) -> float:
            """A range's races are too brief to outvote a disturbed timing, so it is taken again."""
            latency_s, before_s = timer(key, sample), self._samples_s.get(key)
            if before_s and latency_s > 1.1 * before_s[sample]:
                return min(latency_s, timer(key, sample))
            return latency_s

        def heat(sample: int) -> dict[Hashable, float]:
            timers: dict[Hashable, Any] = {key: partial(steady, key, sample) for key in keys}
            timers |= {} if sample else {_PEAK: partial(timer, _PEAK, 0)}
            if self._references:  # PyTorch is slower to warm
                timers[None] = partial(timing.settled, self._references[sample], 3 * _TURN_S)
            timers = {key: partial(quiet.undisturbed, own) for key, own in timers.items()}
            return timing.race(timers, seconds / len(self._space.parts))

        heats = list(map(heat, range(len(self._space.parts))))
        table = [[math.inf if key in failed else own[key] for own in heats] for key in keys]
        baselines_s = [own[None] for own in heats if None in own]
        peak = 0 if _PEAK in failed else self._peak_flops / heats[0][_PEAK] / 1e9
        baseline_s = _mean(baselines_s) if baselines_s else self._unscheduled_s
        if getattr(self._space.operator, "chained", False):
            del self._references  # a model's task races once, and there are many
        by_sample = (table, baselines_s) if len(heats) > 1 else ()
        return Race(list(map(_mean, table)), baseline_s, peak or None, *by_sample)

    def close(self) -> None:
        self.crew.close()
        vars(self).pop("_references", None)

    def _cases(self) -> list[cases.Case]:
        operator = self._space.operator
        if isinstance(operator, Builtin):
            return cases.for_each_sample(operator)
        assert isinstance(operator, Function)
        return [cases.function_case(operator)]

    @cached_property
    def _references(self) -> list[Callable[[], Any]]:
        operator = self._space.operator
        if not isinstance(operator, Builtin):
            return []
        import torch

        rng = np.random.default_rng(0)
        weights = {name: torch.tensor(own) for name, own in cases.random_weights(operator).items()}
        return [
            partial(
                operator.reference,
                *(torch.tensor(cases.noise(rng, own, operator.dtype)) for own in shapes),
                **weights,
            )
            for shapes in (operator.at(sizes).input_shapes for sizes in operator.samples)
        ]

    def _holder(self, key: Hashable) -> Worker | None:
        holders = (w for w in self.crew.workers if key in w.held.get(self._task, ()) and w.alive)
        return next(holders, None)

    def _call(
        self, worker: Worker, cancelled: Cancelled, *request: Any, timeout_s: float | None = None
    ) -> Any:
        timeout_s = timeout_s or self.build_timeout_s
        return worker.call(self._task, *request, timeout_s=timeout_s, cancelled=cancelled)

    def _load(self, cancelled: Cancelled) -> None:
        if all(self._task in worker.held for worker in self.crew.workers):
            return
        request = ("load", self._space, given := self._cases())
        for task in self.crew.make_room(self._task, sum(case.nbytes for case in given)):
            for worker in self.crew.workers:
                if worker.held.pop(task, None) is not None:
                    with suppress(WorkerError):
                        worker.call(
                            task, "drop", timeout_s=self.build_timeout_s, cancelled=cancelled
                        )

        def load(worker: Worker) -> None:
            if self._task not in worker.held:
                try:
                    self._unscheduled_s = self._call(worker, cancelled, *request, timeout_s=600)
                except WorkerError as error:
                    raise RuntimeError(f"a worker could not take on the task: {error}") from None
                worker.held[self._task] = set()

        self.crew.each(load)

    def _build(
        self,
        configs: Sequence[Config],
        skip: dict[Hashable, Measurement],
        cancelled: Cancelled,
        seconds: float,
    ) -> dict[Hashable, Measurement]:
        """Build those that no worker holds, starting none after `seconds`. Return the failures."""
        self.crew.bury()
        with self._clock.phase("start"):
            self._load(cancelled)
        todo = deque(c for c in configs if _key(c) not in skip and not self._holder(_key(c)))
        failed, keep, end = {}, tuple(self._keep), time.monotonic() + seconds

        def build(worker: Worker) -> None:
            while worker.alive and time.monotonic() < end:
                if cancelled():
                    raise CancelledError
                try:
                    config = todo.popleft()
                except IndexError:
                    return
                worker.held[self._task] &= self._keep
                began = time.monotonic()
                try:
                    self._call(worker, cancelled, "build", _key(config), config, keep)
                    worker.held[self._task].add(_key(config))
                except WorkerError as error:
                    failed[_key(config)] = _failure("build_error", error)
                self._build_s[_key(config)] = time.monotonic() - began

        with self._clock.phase("build"):
            self.crew.each(build)
        return failed

    def _time(self, key: Hashable, cancelled: Cancelled) -> Measurement:
        worker = self._holder(key)
        if worker is None:
            return Measurement("run_error", error="the worker died before the kernel could run")
        # Until something has been timed, allow for a kernel as slow as 0.2 GFLOP/s.
        flops = sum(part.operator.flops for part in self._space.parts)
        patience_s = min(30 * self._bests_s.sum(), flops / 2e8 + 3 * (self._unscheduled_s or 0))
        request = partial(self._call, worker, cancelled, "measure", key, self._bests_s)
        try:
            with self._clock.phase("measure"):
                timed = partial(request, timeout_s=self.run_timeout_s + patience_s)
                latencies_s, wrong = quiet.undisturbed(timed)
        except WorkerError as error:
            return _failure("run_error", error)
        if wrong:
            return Measurement("wrong_result", error=wrong)
        self._bests_s = np.minimum(self._bests_s, latencies_s)
        samples_s = self._samples_s[key] = latencies_s if len(latencies_s) > 1 else None
        return Measurement("ok", _mean(latencies_s), samples_s=samples_s)


def _mean(latencies_s: list[float]) -> float:
    return latencies_s[0] if len(latencies_s) == 1 else float(np.exp(np.log(latencies_s).mean()))


def _failure(status: Status, error: WorkerError) -> Measurement:
    timed_out = isinstance(error, WorkerTimeoutError)
    return Measurement("timeout" if timed_out else status, error=str(error))
