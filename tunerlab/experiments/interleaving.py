"""Time a data set's trials between reference kernels, on a machine whose speed comes and goes.

Other tenants slow a shared machine for seconds at a time, and not every kernel alike. So a kernel
is kept while later batches are built, and is timed after each, until two of its timings have
fallen in calm moments.
"""

import time
from contextlib import suppress
from itertools import islice

import numpy as np

from tunerlab.core.trial import Sample
from tunerlab.history.drift import USUAL_QUANTILE
from tunerlab.history.recording import Batch, TaskRecording
from tunerlab.measure.interface import never_cancelled
from tunerlab.measure.pooled import PooledRunner, SequenceTimer
from tunerlab.measure.process import WorkerError
from tunerlab.spaces.space import Config

_TIMING_S = 0.001
_WARM_UP_TIMINGS = 2
_GROUP = 4  # timings between two of the references
_CALM = 1.1  # times the first reference's usual latency
_CALM_TIMINGS, _MAX_TIMINGS = 2, 4
_SLOW_S = 0.004  # a kernel this slow is timed only once more


class InterleavedTimer:
    """`open` has the batches that are still being timed."""

    def __init__(self, runner: PooledRunner, task: TaskRecording) -> None:
        self._runner, self._task = runner, task
        self._references = list(map(task.config, task.references))
        self._reference_s = [t[1] for b in task.batches for each in b.timings_s for t in each]
        self.open: list[Batch] = []

    def measure(self, sample: Sample, configs: list[Config]) -> list[Batch]:
        """Build, check and time a batch. Return the batches that are complete."""
        # A runner keeps the kernels of its leaders, and compares with the first one's latency.
        kept = [*self._references, *(config for config, _ in self._due())]
        usual_s = self._usual_s
        leaders = [(config, usual_s) for config in kept] if usual_s else []
        with self._runner.lock(never_cancelled):
            self._runner.prepare()
            by_position = dict(self._runner.measure(configs, leaders, never_cancelled))
            results = [by_position[position] for position in range(len(configs))]
            batch = Batch(
                sample,
                round(time.time(), 1),
                [list(config.values()) for config in configs],
                [result.status for result in results],
                [result.latency_s and _rounded(result.latency_s) for result in results],
                [result.cost_s for result in results],
                [result.error for result in results],
                [[] for _ in results],
            )
            self.open.append(batch)
            self._time_all()
        complete = [batch for batch in self.open if not self._due(batch)]
        self.open = [batch for batch in self.open if self._due(batch)]
        return complete

    def finish(self) -> list[Batch]:
        """Time the open batches to the end, and return them."""
        with self._runner.lock(never_cancelled):
            for _ in range(_MAX_TIMINGS):
                self._time_all()
        complete, self.open = self.open, []
        return complete

    @property
    def _usual_s(self) -> float:
        """The first reference's latency when the machine is calm; 0 until it has been timed."""
        return float(np.quantile(self._reference_s, USUAL_QUANTILE)) if self._reference_s else 0

    def _due(self, *batches: Batch) -> list[tuple[Config, list[list[float]]]]:
        """Return each config that needs another timing, and its timings so far."""
        calm_s = _CALM * self._usual_s
        return [
            (self._task.config(values), timings)
            for batch in batches or self.open
            for values, latency_s, timings in zip(
                batch.configs, batch.latencies_s, batch.timings_s, strict=True
            )
            if latency_s
            and len(timings) < (1 if latency_s > _SLOW_S else _MAX_TIMINGS)
            and sum(timing[1] < calm_s for timing in timings) < _CALM_TIMINGS
        ]

    def _time_all(self) -> None:
        due = self._due()
        configs = [config for config, _ in due]
        for positions, timer in self._runner.sequence_timers(
            configs, self._references, never_cancelled
        ):
            with suppress(WorkerError):
                timings = self._time_between_references([configs[i] for i in positions], timer)
                for position, timing in zip(positions, timings, strict=True):
                    due[position][1].append(timing)
                    self._reference_s.append(timing[1])

    def _time_between_references(
        self, configs: list[Config], timer: SequenceTimer
    ) -> list[list[float]]:
        references = self._references
        groups = [configs[start : start + _GROUP] for start in range(0, len(configs), _GROUP)]
        warm_up = references[:1] * _WARM_UP_TIMINGS
        sequence = [config for group in ([], *groups) for config in (*group, *references)]
        latencies_s = iter(timer(warm_up + sequence, _TIMING_S)[len(warm_up) :])
        before_s, timings = list(islice(latencies_s, len(references))), []
        for group in groups:
            group_s = list(islice(latencies_s, len(group)))
            after_s = list(islice(latencies_s, len(references)))
            around_s = np.mean([before_s, after_s], axis=0)
            timings += [list(map(_rounded, (latency_s, *around_s))) for latency_s in group_s]
            before_s = after_s
        return timings


def _rounded(latency_s: float) -> float:
    return float(f"{latency_s:.4g}")
