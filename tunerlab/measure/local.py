"""Measure on this machine's CPU: each kernel is timed in the worker that built it."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tunerlab.core import timing
from tunerlab.measure.interface import Cancelled
from tunerlab.measure.messages import Load, Pickled
from tunerlab.measure.pooled import PEAK, PooledRunner, PyTorchTimer, SequenceTimer
from tunerlab.measure.process import Worker, WorkerError
from tunerlab.operators import cases
from tunerlab.operators.base import Operator
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch.threads import pytorch_threads
from tunerlab.spaces.space import Config, key_of

_EVALUATOR = "tunerlab.measure.evaluator:Evaluator"
_WARMING_CALLS, _WARMING_S = 6, 0.12


class LocalRunner(PooledRunner):
    """Each worker has an `Evaluator` for the task, which keeps the kernels that it builds."""

    _peak_flops = 0.0

    def _load_request(self) -> tuple[Load, int]:
        sample_cases = cases.for_each_sample(self._operator)
        request = Load(self._task, _EVALUATOR, (Pickled.of(self._space), sample_cases))
        return request, sum(case.nbytes for case in sample_cases)

    def _build_one(self, worker: Worker, config: Config, cancelled: Cancelled) -> None:
        kernels = worker.tasks[self._task]
        kernels.intersection_update(self._keep)
        self._call(worker, cancelled, "build", key_of(config), config, tuple(self._keep))
        kernels.add(key_of(config))

    def _build_peak(self, cancelled: Cancelled) -> float:
        if not self._is_built(PEAK) and (worker := self.pool.workers[0]).alive:
            with suppress(WorkerError):
                self._peak_flops = self._call(worker, cancelled, "build_peak", PEAK)
                worker.tasks[self._task].add(PEAK)
        return self._peak_flops

    def _worker_with(self, key: Hashable) -> Worker | None:
        for worker in self.pool.workers:
            if key in worker.tasks.get(self._task, ()) and worker.alive:
                return worker
        return None

    def _is_built(self, key: Hashable) -> bool:
        return self._worker_with(key) is not None

    def _call_evaluator(
        self,
        key: Hashable,
        cancelled: Cancelled,
        method: str,
        *arguments: object,
        timeout_s: float | None = None,
    ) -> Any:
        if (worker := self._worker_with(key)) is None:
            raise WorkerError("the worker died before the kernel could run")
        return self._call(worker, cancelled, method, key, *arguments, timeout_s=timeout_s)

    def sequence_timers(
        self, configs: Sequence[Config], references: Sequence[Config], cancelled: Cancelled
    ) -> Iterator[tuple[list[int], SequenceTimer]]:
        """Each worker gets its own references, and times a sequence with no pause in it.

        A virtual core that has gone idle may share a real one with its sibling for a while.
        """

        def time_each(worker: Worker, sequence: Sequence[Config], seconds: float) -> list[float]:
            for config in references:
                if key_of(config) not in worker.tasks[self._task]:
                    self._build_one(worker, config, cancelled)
            return self._call(worker, cancelled, "time_each", list(map(key_of, sequence)), seconds)

        self._keep |= set(map(key_of, references))
        holders = [self._worker_with(key_of(config)) for config in configs]
        for worker in dict.fromkeys(filter(None, holders)):
            positions = [i for i, holder in enumerate(holders) if holder is worker]
            yield positions, partial(time_each, worker)

    def _make_pytorch_timers(self, operator: Operator) -> list[PyTorchTimer]:
        def latency(call: Callable[[], object], seconds: float) -> float:
            with pytorch_threads(self._space.cpu.threads):
                if not isinstance(operator, Builtin):
                    _warm_allocator(call)
                return timing.settled_latency(call, seconds)

        return [partial(latency, call) for call in cases.references(operator, "cpu")]


def _warm_allocator(call: Callable[[], object]) -> None:
    """A reference may make large temporaries, whose pages malloc keeps only after some calls."""
    deadline = time.monotonic() + _WARMING_S
    for _ in range(_WARMING_CALLS):
        if time.monotonic() < deadline:
            call()
