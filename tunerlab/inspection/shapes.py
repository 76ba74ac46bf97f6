"""A run over a range of shapes: how one shape is covered, and how fast the range runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tunerlab.core import dispatch
from tunerlab.core.sizes import Sizes
from tunerlab.cost_models import analytic
from tunerlab.features.candidates import Candidates
from tunerlab.history.task import Task
from tunerlab.inspection.errors import EmptyError
from tunerlab.inspection.run import Run, runs
from tunerlab.search import ftuner
from tunerlab.spaces import ukernels
from tunerlab.spaces.cover import Cover
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.recorded import RecordedSpace

__all__ = ["ChosenShape", "Cover", "RangeLatencies", "SampleSpeeds"]


class SampleSpeeds(NamedTuple):
    """Each trial's GFLOP/s on one sampled shape. A failed trial's measurement is NaN."""

    sizes: Sizes
    analytic: np.ndarray
    measured: np.ndarray


class RangeLatencies(NamedTuple):
    """Latencies by the size of the first range: at every size after a sweep, else the samples."""

    sizes: Sequence[int]
    latencies_s: Sequence[float]
    baselines_s: Sequence[float]
    is_sweep: bool


@dataclass(frozen=True)
class ChosenShape:
    """One shape within the range that a run was tuned for."""

    run: Run
    space: PlannedSpace
    sizes: Sizes

    @classmethod
    def of(cls, source: Any, sizes: Mapping[str, int]) -> ChosenShape:
        """Choose a shape of the source's first run that has a range, by the ranges' names.

        A size that is left out is a little under the middle sample's, which is too round to show
        much.
        """
        run = next((run for run in runs(source) if run.is_ranged), None)
        space = None if run is None else run.space
        if isinstance(space, RecordedSpace):
            space = space.template
        if run is None or not isinstance(space, PlannedSpace):
            raise EmptyError("This view is for a range of shapes: tune with dynamic_shapes=.")
        return cls(run, space, _chosen_sizes(space, sizes))

    @property
    def sample(self) -> int:
        """The position of the sampled shape whose kernel also runs this one."""
        limits = [part.operator.flops for part in self.space.parts]
        return int(np.searchsorted(limits[:-1], self.space.operator.at(self.sizes).flops))

    def cover(self) -> Cover:
        """Return the tiles with which the best kernel so far computes this shape."""
        choice = self._best_choice()
        return Cover.of(self.space.at(self.sizes), choice.configs[choice.by_sample[self.sample]])

    def _best_choice(self) -> dispatch.Choice:
        rankings = self.run.task.rankings
        if rankings and rankings[-1].decides(len(self.run)):
            return rankings[-1].choices[0]
        if timed := [trial for trial in self.run.records if trial.samples_s]:
            configs = [trial.config for trial in timed]
            return dispatch.Choice.among(configs, [trial.samples_s for trial in timed])
        return _predicted_choice(self.space)

    def sample_speeds(self) -> list[SampleSpeeds]:
        """Return the analytic and the measured speeds of the trials on each sampled shape."""
        run, parts = self.run, self.space.parts
        if run.best is None:
            raise EmptyError("Nothing has been measured.")
        succeeded = np.flatnonzero(np.isfinite(run.latency_s))
        latency_s = np.full((len(run), len(parts)), np.nan)
        latency_s[succeeded] = [run.records[i].samples_s or [run.latency_s[i]] for i in succeeded]
        return [
            SampleSpeeds(
                sizes=self.space.operator.samples[i],
                analytic=np.exp2(analytic.log_speed(Candidates(part, run.trials.rows))),
                measured=part.operator.flops / 1e9 / latency_s[:, i],
            )
            for i, part in enumerate(parts)
        ]

    def range_latencies(self) -> RangeLatencies:
        """Return the winners' and the baseline's latencies, as timed since the last trial."""
        run, operator = self.run, self.space.operator
        first_range = operator.ranges[0]
        for event in reversed(run.events):
            if event["name"] == "sweep" and event["trials"] == len(run):
                sizes, latencies_s, baselines_s = (
                    [row[column] for row in event["rows"]]
                    for column in (first_range.name, "latency_s", "baseline_s")
                )
                return RangeLatencies(sizes, latencies_s, baselines_s, is_sweep=True)
        for ranking in reversed(run.task.rankings):
            if ranking.decides(len(run)) and ranking.baselines_s:
                sizes = [sample[first_range] for sample in operator.samples]
                return RangeLatencies(sizes, ranking.chosen_s, ranking.baselines_s, is_sweep=False)
        raise EmptyError("The kernels are timed beside PyTorch when the session ends.")


def funnel(source: Any, sizes: Mapping[str, int]) -> dict[str, int]:
    """Return how many configs pass each of FTuner's filters on one shape, in order.

    `source` is a run over a range of shapes, whose trials then come last, or only a space.
    """
    space, measured = source, {}
    if not isinstance(source, PlannedSpace):
        shape = ChosenShape.of(source, sizes)
        space, measured = shape.space, {"measured": len(shape.run)}
    reached = ukernels.funnel(space.at(_chosen_sizes(space, sizes)), _listed_ukernels(space))
    passed = {name: int((reached >= stage).sum()) for stage, name in enumerate(ukernels.STAGES)}
    return {"the space": space.size} | passed | measured


def funnel_speeds(task: Task) -> dict[str, np.ndarray]:
    """Return the speeds of a recording's configs that pass each filter, as shares of its best."""
    trials, space = task.replayed.measured, task.space.template
    if not (isinstance(space, PlannedSpace) and space.is_tiled) or space.operator.ranges:
        raise EmptyError("This needs a recording of one shape of one of TunerLab's templates.")
    is_listed = ukernels.are_listed(space, trials.rows)
    if not is_listed.any():
        raise EmptyError("None of the recorded configs is a uKernel.")
    reached, speed = ukernels.funnel(space, trials.rows[is_listed]), trials.speed[is_listed]
    passed = {name: speed[reached >= stage] for stage, name in enumerate(ukernels.STAGES)}
    return {"the recording": trials.speed} | passed


def _chosen_sizes(space: PlannedSpace, sizes: Mapping[str, int]) -> Sizes:
    middle = space.operator.samples[-3:][0]
    if unknown := set(sizes) - {size_range.name for size_range in middle}:
        raise ValueError(f"{space.operator.name} has no range called {unknown.pop()!r}")
    return {
        size_range: sizes.get(size_range.name, max(size_range.low, size * 5 // 6))
        for size_range, size in middle.items()
    }


def _unrestricted(space: PlannedSpace) -> list[np.ndarray]:
    return [np.arange(length) for length in space.lengths]


@lru_cache(4)
def _listed_ukernels(space: PlannedSpace) -> np.ndarray:
    return ukernels.listed(space, _unrestricted(space))


@lru_cache(4)
def _predicted_choice(space: PlannedSpace) -> dispatch.Choice:
    return ftuner.forecast(space, _unrestricted(space))[0]
