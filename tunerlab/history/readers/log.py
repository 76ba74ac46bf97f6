"""The output of every reader: one file's tasks and trials."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tunerlab.core.trial import Status, Trial
from tunerlab.history.task import Origin, Task
from tunerlab.operators.base import Computation
from tunerlab.spaces.space import Config

FAILED_S = 1e9  # tuners write this, or more, as the time of a config that failed


class Failure(NamedTuple):
    status: Status
    message: str


MARKED_AS_FAILED = Failure("run_error", "the log marks it as failed")
# By TVM's `MeasureErrorNo`.
_TVM_FAILURES = {
    1: Failure("build_error", "the config could not be applied"),
    2: Failure("build_error", "compiling on the host failed"),
    3: Failure("build_error", "compiling on the device failed"),
    4: Failure("run_error", "it failed on the device"),
    5: Failure("wrong_result", "its answer was wrong"),
    6: Failure("timeout", "building timed out"),
    7: Failure("timeout", "running timed out"),
}


class Log:
    """The tasks that have been read from a file, and the lines that could not be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tasks: dict[tuple[Computation, Origin], Task] = {}
        self.bad_lines: list[int] = []
        self.last_error = "it is no record"  # shown if the file has only bad lines
        self.is_export = False  # an export's trials may be copies of another file's
        # Returns whether another file, from which its tasks were named, now says otherwise.
        self.is_outdated: Callable[[], bool] = lambda: False

    @property
    def trial_count(self) -> int:
        return sum(map(len, self.tasks.values()))

    def snapshot(self) -> "Log":
        """Return a copy that stays as it is when more is added to this log."""
        frozen = copy.copy(self)
        frozen.bad_lines = self.bad_lines[:]
        frozen.tasks = {
            key: replace(task, records=task.records[:], rankings=task.rankings[:])
            for key, task in self.tasks.items()
        }
        return frozen

    def task(self, operator: Computation, origin: Origin) -> Task:
        """Return the task of an operator on a device, which is created if it is new."""
        if (key := (operator, origin)) not in self.tasks:
            self.tasks[key] = Task(operator, origin, origin.name, [])
        return self.tasks[key]

    def origin_of_target(self, target: str) -> Origin:
        """Return the origin of a device that is known only by its compiler target."""
        target = " ".join(target.split())
        return Origin(target, self.path.parent, target)

    def skip_line(self, number: int, error: Exception) -> None:
        self.note_error(error)
        self.bad_lines.append(number)

    def note_error(self, error: Exception) -> None:
        """Keep the reason for a bad line whose number is not known yet."""
        self.last_error = f"{type(error).__name__}: {error}"


def add_trial(
    task: Task, config: Config, times_s: list[float], failure: Failure | None, cost_s: float | None
) -> None:
    """Append a trial whose latency is the mean of `times_s`, unless it failed."""
    latency_s = None
    if failure is None:
        latency_s = sum(times_s) / len(times_s) if times_s else math.inf
        if latency_s >= FAILED_S:
            latency_s, failure = None, MARKED_AS_FAILED
    records = task.records
    spent_s = records[-1].elapsed_s if records else 0.0
    trial = Trial(
        task=task.operator.name,
        device=task.device,
        config=config,
        status=failure.status if failure else "ok",
        latency_s=latency_s,
        predicted=None,
        origin="measured",
        elapsed_s=math.nan if cost_s is None else spent_s + cost_s,
        round=0,
        error=failure.message if failure else None,
        cost_s=cost_s,
    )
    records.append(trial)


def add_tvm_result(task: Task, config: Config, result: list[Any]) -> None:
    """Append a trial from a `MeasureResult`, as AutoTVM and auto_scheduler both store it."""
    error_number, failure = result[1], None
    if error_number:
        failure = _TVM_FAILURES.get(error_number, Failure("run_error", f"error {error_number:d}"))
    add_trial(task, config, times_s=result[0], failure=failure, cost_s=float(result[2]))
