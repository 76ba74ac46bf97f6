"""Record trials for a data set. What a folder already holds is not measured again."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunerlab.compiler.programs import fingerprint
from tunerlab.core.budget import Clock
from tunerlab.core.trial import Sample
from tunerlab.cost_models.corrected import Corrected
from tunerlab.experiments import subspace
from tunerlab.experiments.interleaving import InterleavedTimer
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.history import drift, recording
from tunerlab.history.journal import installed_tvm_version
from tunerlab.history.readers import recordings
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile
from tunerlab.history.recording import Batch, Recording
from tunerlab.history.records import append_line
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import Device, never_cancelled
from tunerlab.measure.pooled import PooledRunner
from tunerlab.operators.base import Computation
from tunerlab.search.guided import Guided
from tunerlab.search.state import Search
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import hashes

_BATCH = 8
_PEAK_S = 0.5


@dataclass(frozen=True)
class Job:
    """Bring one task on one device up to `count` trials of one kind of sample.

    For "whole", `count` is the least size of the subspace. A job that `borrows` measures that many
    winners of each other device instead, those that can run here.
    """

    device: Device
    operator: Computation
    sample: Sample
    count: int
    borrows: bool = False


def record(folder: Path, jobs: Iterable[Job]) -> Iterator[tuple[Job, int]]:
    """Do the jobs in order, and yield each with the number of trials that it added.

    Each device has a file in `folder`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, _File] = {}
    context = MeasureContext(Clock())
    with closing(context.pool):
        previous = None
        for job in jobs:
            name = job.device.hardware.name
            if name != previous:
                context.pool.close()  # a worker knows its tasks by their operators alone
            if name not in files:
                files[name] = _File(folder, job.device)
            previous = name
            yield job, _TaskRecorder(job, files[name], context).run(files.values())


class _File:
    """One device's recording, which grows a line at a time."""

    def __init__(self, folder: Path, device: Device) -> None:
        stem = re.sub(r"\W+", "-", device.hardware.name).strip("-").lower()
        self._path = path = folder / f"{stem}.jsonl"
        earlier = recordings.parse(LogFile(path), Log(path)) if path.exists() else []
        self.contents = earlier[-1] if earlier else Recording()  # a new line belongs to the last
        header = {
            "format": recording.FORMAT,
            "hardware": asdict(device.hardware),
            "versions": {"apache-tvm": installed_tvm_version()},
        }
        if not self.contents.header:
            self.append("recording", **header)
        elif self.contents.header != header:
            raise ValueError(
                f"{self._path} was recorded on other hardware or with another TVM; "
                "choose another folder"
            )

    def append(self, kind: str, **fields: Any) -> None:
        line = {"type": kind} | fields
        append_line(self._path, line)
        self.contents.add(line)


class _TaskRecorder:
    """Does one job."""

    def __init__(self, job: Job, file: _File, context: MeasureContext) -> None:
        space = job.device.space(job.operator)
        assert isinstance(space, PlannedSpace)
        self._job, self._file, self._space, self._name = job, file, space, job.operator.name
        runner = job.device.runner(space, context)
        assert isinstance(runner, PooledRunner)
        self._seed = zlib.crc32(f"{self._name} {space.hardware.name}".encode())
        if self._name not in file.contents.tasks:
            self._begin()
        self._task = file.contents.tasks[self._name]
        if file.contents.peak_gflops is None:
            with runner.lock(never_cancelled):
                peak_gflops = runner.remeasure([], _PEAK_S, never_cancelled).peak_gflops
            file.append("peak", gflops=peak_gflops or 0)
        self._timer = InterleavedTimer(runner, self._task)
        # The search has no history, so no task's trials depend on another's.
        rng = np.random.default_rng([self._seed, len(self._task.batches)])
        self._search = Search(space, Guided(), Corrected(), rng)

    def _begin(self) -> None:
        """Choose the reference kernels: the analytic model's favourite, and it on one thread."""
        space = self._space
        search = Search(space, Guided(), Corrected(), np.random.default_rng(self._seed))
        references, probe = [search.ask(1)[0]], search.sample(1)[0]
        if references[0].get("threads", 1) > 1:
            references.append(references[0] | {"threads": 1})
        self._file.append(
            "task",
            task=self._name,
            operator=self._job.operator.describe(),
            knobs=list(space.knobs),
            references=[list(config.values()) for config in references],
            probe=list(probe.values()),
            fingerprint=fingerprint(space, probe),
        )

    def run(self, files: Iterable[_File]) -> int:
        before = len(self._trials(self._job.sample))
        batches = self._in_batches(self._winners(files)) if self._job.borrows else self._batches()
        for configs in batches:
            self._store(self._timer.measure(self._job.sample, list(configs)))
        self._store(self._timer.finish())
        return len(self._trials(self._job.sample)) - before

    def _store(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._file.append("batch", task=self._name, **asdict(batch))

    def _trials(self, *samples: Sample) -> Trials:
        batches = [b for b in (*self._task.batches, *self._timer.open) if b.sample in samples]
        configs = (self._task.config(values) for batch in batches for values in batch.configs)
        latencies_s = [latency_s for batch in batches for latency_s in batch.latencies_s]
        return Trials(self._space, self._space.rows(configs), np.array(latencies_s, float))

    def _batches(self) -> Iterator[Candidates]:
        sample, count = self._job.sample, self._job.count
        if sample in ("whole", "repeat"):
            wanted = self._subspace() if sample == "whole" else self._worth_repeating()
            left = wanted[~np.isin(hashes(wanted.rows), hashes(self._trials(sample).rows))]
            if sample == "repeat":
                left = left[: max(count - len(self._trials(sample)), 0)]
            yield from self._in_batches(left)
            return
        # A uniform draw avoids only its own kind. Otherwise it would avoid the best configs.
        known: tuple[Sample, ...] = ("uniform",) if sample == "uniform" else ("uniform", sample)
        while (missing := count - len(self._trials(sample))) > 0:
            trials = self._trials(*known)
            self._search.trials, self._search.progress = trials, 1 - missing / count
            choose = self._search.sample if sample == "uniform" else self._search.ask
            if not len(batch := choose(min(missing, _BATCH))):
                return
            yield batch

    def _in_batches(self, configs: Candidates) -> Iterator[Candidates]:
        """In a random order, so that no slow spell falls on one region of the space."""
        shuffled = configs[self._search.rng.permutation(len(configs))]
        return (shuffled[start : start + _BATCH] for start in range(0, len(shuffled), _BATCH))

    def _winners(self, files: Iterable[_File]) -> Candidates:
        """Return the other devices' fastest configs that exist here, and have not been measured."""
        winners = []
        for other in (file.contents.tasks.get(self._name) for file in files):
            if other is not None and other is not self._task:
                ranked = drift.corrected_trials(other)
                fastest = sorted(ranked, key=lambda trial: trial[1] or math.inf)[: self._job.count]
                winners += [config for config, _ in fastest if self._space.has(config)]
        self._search.trials = self._trials("uniform", "searched", "whole")
        return self._search.fresh(Candidates(self._space, self._space.rows(winners)))

    def _subspace(self) -> Candidates:
        if not self._task.subspace:
            kept = subspace.restriction(self._space, self._job.count)
            self._file.append("subspace", task=self._name, knobs=kept)
        return subspace.configs(self._space, self._task.subspace)

    def _worth_repeating(self) -> Candidates:
        """Return the fastest of a whole subspace, and then uniform trials, whatever their speed."""
        fastest = self._trials("whole").fastest(self._job.count * 3 // 4)
        return fastest + self._trials("uniform")
