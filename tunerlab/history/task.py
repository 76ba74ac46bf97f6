"""A recorded task: one operator's trials on one device."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tunerlab.core import trial
from tunerlab.core.trial import Trial
from tunerlab.features.candidates import Trials
from tunerlab.history.records import Ranking
from tunerlab.operators.base import Computation, Operator
from tunerlab.spaces.recorded import RecordedSpace
from tunerlab.spaces.registry import space_for
from tunerlab.spaces.space import key_of
from tunerlab.targets import specs
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget
from tunerlab.targets.specs import Specs

if TYPE_CHECKING:
    import pandas as pd

_SAMPLINGS = {
    "whole": "every config of a subspace",
    "uniform": "configs drawn at random from the space",
    "searched": "configs that a search chose, which are no fair sample of the space",
    "logged": "the configs in a log, however they were chosen",
}


@dataclass(frozen=True)
class Origin:
    """A device as a log identifies it.

    Some logs name only a compiler target, which many machines share. The log's `folder` then
    tells the machines apart.
    """

    name: str
    folder: Path | None = None
    target: str = field(default="", compare=False)
    hardware: CpuTarget | GpuTarget | None = field(default=None, compare=False)

    @property
    def hint(self) -> str:
        """Text besides the name that may identify the device."""
        return f"{self.target}\n{self.folder.name}" if self.folder else self.target


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """One operator's recorded trials. Pass it to `tl.tune` with `device=tl.Replay(history)`."""

    operator: Computation
    origin: Origin
    device: str
    records: list[Trial]
    rankings: list[Ranking] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.operator.name

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return f"<{self.name} on {self.device}: {len(self):,} trials>"

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, in the order in which they were recorded."""
        return trial.table(self.records).assign(task=self.name, device=self.device)

    @cached_property
    def space(self) -> RecordedSpace:
        """The space of the recorded configs."""
        hardware, template = self.origin.hardware, None
        if hardware and isinstance(self.operator, Operator):
            with suppress(ValueError, RuntimeError):  # its trials can still be shown by their knobs
                template = space_for(self.operator, hardware)
        configs = [record.config for record in self.records]
        return RecordedSpace(self.operator, self.specs, configs, template, self.sampling)

    @property
    def sample(self) -> str:
        """How the configs were chosen: "whole", "uniform", "searched", or else "logged"."""
        labels = {record.sample for record in self.records} - {"repeat"}
        if labels == {None} and self.origin.hardware is None:
            return "logged"
        return next((kind for kind in ("whole", "uniform") if labels == {kind}), "searched")

    @property
    def sampling(self) -> str:
        """`sample`, in words."""
        return _SAMPLINGS[self.sample]

    def only(self, sample: str) -> Task:
        """Return the trials of one kind of sample, and their repeats. There may be none."""
        if sample not in (kinds := ("uniform", "searched", "whole")):
            raise ValueError(f"sample={sample!r}: expected one of {', '.join(kinds)}")
        configs = {key_of(record.config) for record in self.records if record.sample == sample}
        records = [
            r
            for r in self.records
            if r.sample in (sample, "repeat") and key_of(r.config) in configs
        ]
        return self if len(records) == len(self) else replace(self, records=records)

    @cached_property
    def replayed(self) -> Task:
        """The part that a replay answers from: a whole subspace, or else the uniform sample.

        A task that has neither is replayed as it is.
        """
        labels = {record.sample for record in self.records}
        return next((self.only(kind) for kind in ("whole", "uniform") if kind in labels), self)

    @cached_property
    def repeat_errors(self) -> np.ndarray:
        """For each uniform trial that was repeated, log2 of its second latency over its first."""
        first_s = {key_of(r.config): r.latency_s for r in self.records if r.sample == "uniform"}
        pairs = [
            (r.latency_s, first_s.get(key_of(r.config)))
            for r in self.records
            if r.sample == "repeat"
        ]
        return np.log2([again_s / once_s for again_s, once_s in pairs if again_s and once_s])

    @property
    def specs(self) -> Specs:
        origin = self.origin
        if origin.hardware:
            return replace(origin.hardware.specs, name=self.device)
        return specs.of(self.device, origin.hint)

    @property
    def peak_gflops(self) -> float | None:
        """The device's peak as it was measured beside the trials, or else as published."""
        measured = (ranking.peak_gflops for ranking in self.rankings if ranking.peak_gflops)
        return max(measured, default=self.specs.peak_gflops or None)

    @cached_property
    def median_trials(self) -> list[Trial]:
        """The median trial of each config in `space.listed`, or its last trial if all failed."""
        repeats: list[list[Trial]] = [[] for _ in self.space.listed]
        for position, record in zip(self.space.positions, self.records, strict=True):
            repeats[position].append(record)
        medians = []
        for trials in repeats:
            ok = sorted((t for t in trials if t.latency_s), key=lambda t: t.latency_s or 0)
            medians.append(_middle(ok) if ok else trials[-1])
        return medians

    @cached_property
    def measured(self) -> Trials:
        """Each config once with its median latency, in the form that cost models learn from."""
        latency_s = np.array([median.latency_s for median in self.median_trials], float)
        return Trials(self.space, self.space.listed, latency_s)

    @property
    def best_s(self) -> float | None:
        """The lowest latency of all. That of `replayed` is the lowest that a replay can find."""
        return next(iter(self.measured.fastest(1).latency_s.tolist()), None)


def _middle(in_order: list[Trial]) -> Trial:
    """Return the median trial. Taking the lower of two would favour repeated configs."""
    low, high = in_order[(len(in_order) - 1) // 2], in_order[len(in_order) // 2]
    if low is high:
        return low
    return replace(low, latency_s=((low.latency_s or 0) + (high.latency_s or 0)) / 2)
