"""Where a session stands, in numbers and in a few lines of text."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import Any

from tunerlab.frontend.workloads import Workload
from tunerlab.tuning.control import RunControl

TASK_COLUMNS = ("task", "layers", "count", "weight", "trials", "cost_s", "latency_s", "baseline_s")


@dataclass(frozen=True)
class Summary:
    """The results on the device that measured last.

    `raced` says that the best was timed again, interleaved with the baseline. Until then, the two
    latencies were taken at different moments.
    """

    task: str
    device: str
    state: str
    reason: str | None
    statuses: dict[str, int]
    phases_s: dict[str, float]
    flops: float
    config: dict[str, Any] | None
    latency_s: float | None
    raced: bool
    baseline: str
    baseline_s: float | None
    peak_gflops: float | None
    recorded_s: float | None  # of a replay: what its trials took when they were recorded
    shapes: int = 1  # that were sampled from a range
    # Of a model: the number of its tuned tasks, of all its tasks, and the tuned layers' latency.
    # Its own `latency_s` is known once it has been compiled.
    tasks: tuple[int, int, float] | None = None
    notice: str | None = None  # on another process that the session waits for, or went ahead of
    sampling: str = ""  # of a replay: what its recording holds

    @property
    def speedup(self) -> float | None:
        """How many times as fast as the baseline the best is."""
        return self.baseline_s / self.latency_s if self.baseline_s and self.latency_s else None

    def __str__(self) -> str:
        return "\n".join([*self._status(), *self._model(), *self._best(), *self._time()])

    def _status(self) -> Iterator[str]:
        place = f" on {self.device}" if self.device else ""
        yield self.task + place + ("" if self.recorded_s is None else ", replayed")
        counts = ", ".join(f"{count} {status}" for status, count in self.statuses.items())
        yield (
            f"{self.state.capitalize()} after {sum(self.phases_s.values()):.1f} s and "
            f"{sum(self.statuses.values())} trials"
            + (f" ({counts})" if counts else "")
            + (f": {self.reason}." if self.reason else ".")
        )
        yield from textwrap.wrap(self.notice or "", 88)
        if self.sampling:
            yield from textwrap.wrap(f"The replay holds {self.sampling}.", 88)

    def _model(self) -> Iterator[str]:
        if not self.tasks:
            return
        tuned, count, total_s = self.tasks
        if count:
            yield f"{tuned} of {count} tasks are tuned; their layers take {total_s * 1e3:.3g} ms."
        if self.speedup and self.latency_s:
            yield (
                f"Compiled: {self.latency_s * 1e3:.3g} ms, {self.speedup:.2f} times as fast as "
                f"{self.baseline}."
            )
        elif self.latency_s:
            yield "Compiled, while the machine was too busy to compare it with PyTorch."

    def _best(self) -> Iterator[str]:
        if not (self.config and self.latency_s):
            return
        rate = f", {self.flops / self.latency_s / 1e9:.3g} GFLOP/s" if self.flops else ""
        if self.recorded_s is not None:
            how = "as recorded"
        else:
            how = "measured again in turns" if self.raced else "as first measured"
        if self.shapes > 1:
            how += f"; a geometric mean over {self.shapes} shapes"
        yield f"Best: {self.latency_s * 1e3:.3g} ms{rate}, {how}."
        if self.speedup and self.baseline_s:
            theirs = f"{self.baseline} ({self.baseline_s * 1e3:.3g} ms)"
            faster = f"{self.speedup:.2f} times as fast as {theirs}."
            yield faster if self.speedup > 1 else f"Nothing was faster than {theirs}."
        knobs = " ".join(f"{name}={value}" for name, value in self.config.items())
        yield from textwrap.wrap(f"Config: {knobs}", 88, subsequent_indent="        ")

    def _time(self) -> Iterator[str]:
        if spent := [f"{name} {s:.1f} s" for name, s in self.phases_s.items() if s >= 0.05]:
            yield "Time: " + ", ".join(spent) + "."
        if self.recorded_s:
            yield f"When they were recorded, these trials took {self.recorded_s:,.1f} s."


def of(run: RunControl, workload: Workload, task: str | None) -> Summary:
    """Summarise a whole session, or the `task` of a model that the workload stands for."""
    whole = of_task(run, workload, task)
    if not workload.is_model:
        return whole
    rows, profile = task_rows(run, workload), run.journal.contents.latest("profile")
    tuned = [row for row in rows if row["latency_s"]]
    is_timed = profile.get("trials") == sum(whole.statuses.values())
    is_steady = is_timed and profile.get("is_steady", True)
    return replace(
        whole,
        config=None,
        latency_s=profile["latency_s"] if is_timed else None,
        baseline_s=profile["baseline_s"] if is_steady else None,
        raced=is_steady,
        tasks=(len(tuned), len(rows), sum(row["count"] * row["latency_s"] for row in tuned)),
    )


def task_rows(run: RunControl, workload: Workload) -> list[dict[str, Any]]:
    """Return the `TASK_COLUMNS` of each task."""
    contents, rows = run.journal.contents, []
    for task, layers in workload.tasks.items():
        name = task.name if workload.is_model else None
        result, trials = of_task(run, workload, name), contents.trials_on(contents.device, name)
        weight, cost_s = contents.weights.get(task.name, 1.0), sum(t.cost_s or 0 for t in trials)
        spent = task.name, list(layers), len(layers), weight, len(trials), cost_s
        values = *spent, result.latency_s, result.baseline_s
        rows.append(dict(zip(TASK_COLUMNS, values, strict=True)))
    return rows


def of_task(run: RunControl, workload: Workload, task: str | None) -> Summary:
    """Summarise the trials of one `task` of a model, or all the trials."""
    contents = run.journal.contents
    operator = None if workload.is_model else next(iter(workload.tasks), None)
    trials = contents.trials_on(contents.device, task)
    rankings = contents.rankings_on(contents.device, task)
    best = min((t for t in trials if t.latency_s), key=lambda t: t.latency_s or 0, default=None)
    config, latency_s = (best.config, best.latency_s) if best else (None, None)
    # Until the two are timed together, our best timing is set against the baseline's best.
    baseline_s = min((r.baseline_s for r in rankings if r.baseline_s), default=None)
    raced = bool(rankings and rankings[-1].decides(len(trials)))
    if raced:
        last = rankings[-1]
        config, baseline_s = last.configs[0], last.baseline_s
        latency_s = geometric_mean(last.chosen_s) if last.samples_s else last.latencies_s[0]
    return Summary(
        task=workload.name,
        device=contents.device,
        state=run.state,
        reason=run.reason,
        statuses=dict(Counter(trial.status for trial in trials)),
        phases_s=run.clock.phases,
        flops=workload.flops,
        config=config and dict(config),
        latency_s=latency_s,
        raced=raced,
        baseline=operator.baseline_name if operator else "PyTorch",
        baseline_s=baseline_s,
        peak_gflops=max((r.peak_gflops for r in rankings if r.peak_gflops), default=None),
        recorded_s=sum(t.cost_s or 0 for t in trials) if contents.is_replay else None,
        shapes=len(operator.samples) if operator else 1,
        notice=run.clock.notice,
        sampling=contents.sampling,
    )
