"""A device that answers from a recording."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tunerlab.core.trial import Measurement, Trial
from tunerlab.devices.idle import IdleDevice
from tunerlab.history.networks import Network
from tunerlab.history.reading import as_history
from tunerlab.history.task import Task
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import Cancelled, Leaders
from tunerlab.measure.remeasurement import Remeasurement
from tunerlab.operators.base import Computation
from tunerlab.spaces.space import Config, Space


class Replay:
    """Its space is the recorded configs, and each answer is the recorded one.

    Of a data set it replays only what is a fair sample: see `Task.replayed`.
    Where a history has one operator on several devices, pass a recorded task, or name `device`.
    """

    def __init__(self, history: Any, device: str | None = None) -> None:
        self.history = as_history(history).select(device=device)

    def __repr__(self) -> str:
        return f"Replay({self.history!r})"

    def of(self, operator: Computation, device: Task | Network | str | None = None) -> "TaskReplay":
        """Return the replay of one operator, on the device of that task or name if it has one."""
        tasks = self.history.select(task=operator).tasks
        if isinstance(device, Task | Network):
            tasks = [task for task in tasks if task.origin == device.origin] or tasks
        else:
            tasks = [task for task in tasks if task.device == device] or tasks
        if len(tasks) > 1:
            raise ValueError(
                f"{operator.name} was recorded on {'; '.join(task.device for task in tasks)}. "
                "Choose one: tl.Replay(history, device=...)"
            )
        return TaskReplay(tasks[0].replayed)


class TaskReplay(IdleDevice):
    """The device that replays one recorded task.

    A stored session has only the trials that it asked for. A replay of those is not `whole`: it
    can be looked at, but cannot go on.
    """

    is_remote = False
    is_replay = True

    def __init__(self, task: Task, whole: bool = True) -> None:
        self.task, self.hardware, self._is_whole = task, task.space.hardware, whole

    def space(self, operator: Computation) -> Space:
        return self.task.space

    def prepare(self) -> None:
        if not self._is_whole:
            raise ValueError(
                "the recording is not stored with a replay; pass it again: "
                "tl.open(path, device=tl.Replay(history))"
            )

    def measure(
        self, configs: Sequence[Config], leaders: Leaders, cancelled: Cancelled
    ) -> Iterator[tuple[int, Measurement]]:
        return enumerate(map(_replayed, self._recorded_trials(configs)))

    def remeasure(
        self, configs: Sequence[Config], seconds: float, cancelled: Cancelled
    ) -> Remeasurement:
        trials = self._recorded_trials(configs)
        return Remeasurement([trial.latency_s or math.inf for trial in trials])

    def _recorded_trials(self, configs: Sequence[Config]) -> list[Trial]:
        space = self.task.space
        return [self.task.median_trials[i] for i in space.find(space.rows(configs))]


class NetworkReplay:
    """The device that replays all the tasks of a network."""

    is_remote = False
    is_replay = True
    index = 0

    def __init__(self, replays: Iterable[TaskReplay]) -> None:
        self.replays = {replay.task.operator: replay for replay in replays}
        self.hardware, *others = (replay.hardware for replay in self.replays.values())
        if any(other.name != self.hardware.name for other in others):
            raise ValueError("no one device has all the tasks: tl.Replay(history, device=...)")

    def space(self, operator: Computation) -> Space:
        return self.replays[operator].task.space

    def runner(self, space: Space, context: MeasureContext) -> TaskReplay:
        return self.replays[space.operator]


def _replayed(trial: Trial) -> Measurement:
    return Measurement(
        trial.status, trial.latency_s, trial.error, "replayed", trial.cost_s, trial.samples_s
    )
