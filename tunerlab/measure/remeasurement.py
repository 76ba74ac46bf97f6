"""Time the finalists again, interleaved with the baseline, and rank them.

Bundles use this too, so it imports nothing that needs more than NumPy.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tunerlab.core import timing
from tunerlab.core.trial import mean_latency
from tunerlab.history.records import Ranking

Timer = Callable[[], float]  # takes one timing, and returns the latency

KERNEL_TIMING_S = 0.004  # spent on one kernel in one round
PYTORCH_TIMING_S = 3 * KERNEL_TIMING_S  # PyTorch is slower to warm up
_FAILED_S = 1.0  # stands in for a timing that failed, so that the rounds can go on


@dataclass(frozen=True)
class ShapeTimers:
    """The timers of one sampled shape. `peak` times the kernel that finds the CPU's peak."""

    configs: Sequence[Timer]
    baseline: Timer | None = None
    peak: Timer | None = None

    def by_key(self) -> dict[Hashable, Timer]:
        """Return the configs' timers under their positions, and the others under their names."""
        timers: dict[Hashable, Timer] = dict(enumerate(self.configs))
        if self.baseline:
            timers["baseline"] = self.baseline
        if self.peak:
            timers["peak"] = self.peak
        return timers


@dataclass(frozen=True)
class Remeasurement:
    """Latencies that were taken interleaved, and so can be compared with one another."""

    latencies_s: list[float]  # of each config; infinite if it failed
    baseline_s: float | None = None  # PyTorch's, or the unscheduled function's
    peak_gflops: float | None = None
    # For a range of shapes, the above are geometric means of these latencies on each sample.
    samples_s: list[list[float]] | None = None
    baselines_s: list[float] | None = None

    def ranking(
        self, configs: Sequence[dict[str, Any]], device: str, trials: int, task: str | None = None
    ) -> Ranking:
        """Return the journal's record of it: the configs that did not fail, the fastest first."""
        by_speed = np.argsort(self.latencies_s).tolist()
        order = [i for i in by_speed if math.isfinite(self.latencies_s[i])]
        return Ranking(
            device=device,
            trials=trials,
            configs=[configs[i] for i in order],
            latencies_s=[self.latencies_s[i] for i in order],
            baseline_s=self.baseline_s,
            peak_gflops=self.peak_gflops,
            samples_s=self.samples_s and [self.samples_s[i] for i in order],
            baselines_s=self.baselines_s,
            task=task,
        )


def remeasure(
    shapes: Sequence[ShapeTimers],
    seconds: float,
    *,
    min_rounds: int = 1,
    peak_flops: float = 0.0,
    failures: tuple[type[Exception], ...] = (),
) -> Remeasurement:
    """Run each shape's timers in rounds, for an equal share of `seconds`.

    A timer that raises one of `failures` has no result on any shape, and the others go on.
    `peak_flops` is the work of the kernel that the first shape's `peak` times.
    """
    failed: set[Hashable] = set()

    def attempt(key: Hashable, timer: Timer) -> float:
        try:
            return timer()
        except failures:
            failed.add(key)
            return _FAILED_S

    results = []
    for shape in shapes:
        timers = {key: partial(attempt, key, timer) for key, timer in shape.by_key().items()}
        results.append(timing.interleaved(timers, seconds / len(shapes), min_rounds))

    def latencies_s(key: Hashable) -> list[float]:
        """Return a timer's latency on each shape that has it; none if it failed."""
        return [] if key in failed else [result[key] for result in results if key in result]

    samples_s = [latencies_s(i) or [math.inf] * len(shapes) for i in range(len(shapes[0].configs))]
    baselines_s, peaks_s = latencies_s("baseline"), latencies_s("peak")
    is_range = len(shapes) > 1
    return Remeasurement(
        latencies_s=list(map(mean_latency, samples_s)),
        baseline_s=mean_latency(baselines_s) if baselines_s else None,
        peak_gflops=peak_flops / peaks_s[0] / 1e9 if peak_flops and peaks_s else None,
        samples_s=samples_s if is_range else None,
        baselines_s=baselines_s if is_range else None,
    )
