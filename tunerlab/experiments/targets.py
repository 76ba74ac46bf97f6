"""What the methods of a comparison are run on: a task or a recorded network, and its device."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tunerlab.cost_models.interface import features_needed
from tunerlab.devices.cluster import Cluster
from tunerlab.devices.replay import NetworkReplay, Replay, TaskReplay
from tunerlab.experiments.methods import Method
from tunerlab.features.candidates import require
from tunerlab.frontend.workloads import ComputationWorkload, LayerWorkload, Workload, of_computation
from tunerlab.history.history import History
from tunerlab.history.networks import Network
from tunerlab.history.task import Task
from tunerlab.measure.interface import Device
from tunerlab.spaces.space import Space
from tunerlab.tuning.api import read_workload
from tunerlab.tuning.options import SearchOptions, device_for


@dataclass(frozen=True)
class Target:
    """A workload, and the device that measures or replays it."""

    workload: Workload
    device: Device

    @property
    def spaces(self) -> list[Space]:
        return list(map(self.device.space, self.workload.tasks))

    @property
    def recordings(self) -> list[Task]:
        """The tasks that are replayed; none on a live device."""
        if isinstance(self.device, NetworkReplay):
            return [replay.task for replay in self.device.replays.values()]
        return [self.device.task] if isinstance(self.device, TaskReplay) else []

    @property
    def best_s(self) -> float:
        """The best latency that its recordings allow; NaN on a live device."""
        tasks = self.recordings
        if not tasks or not all(task.best_s for task in tasks):
            return math.nan
        counts = [len(self.workload.tasks[task.operator]) for task in tasks]
        return Network(self.workload.name, tasks, counts).best_s

    @property
    def sample(self) -> str:
        """How the configs that can be found were chosen: see `Task.sample`."""
        return " and ".join(sorted({task.sample for task in self.recordings})) or "live"

    def history_for(self, method: Method) -> History | None:
        device = self.recordings or self.device.hardware.name
        return method.history_for(self.workload.tasks.keys(), device)

    def check(self, method: Method) -> None:
        """Raise now what would otherwise end the comparison halfway."""
        if method.is_stock:
            if self.recordings:
                raise ValueError(
                    "MetaSchedule searches its own space, so it runs on live tasks only"
                )
            return
        strategy, model = method.new_plug_ins()
        for space in self.spaces:
            require(space, features_needed(model))
        SearchOptions(strategy, model, self.history_for(method))

    def fingerprint(self) -> tuple[Any, ...]:
        trial_count = sum(map(len, self.recordings))
        recording = (trial_count, self.best_s) if self.recordings else None
        described = self.workload if self.workload.is_model else next(iter(self.workload.tasks))
        return described.describe(), self.device.hardware.name, recording


def targets_of(tasks: Any, device: Any) -> list[Target]:
    """Return each task or network on each device that it is to run on."""
    if not isinstance(tasks, list | tuple):
        tasks = tasks.tasks if isinstance(tasks, History) else [tasks]
    targets = {
        (target.workload.name, *target.workload.tasks, target.device.hardware.name): target
        for task in tasks
        for target in _on_each_device(task, device)
    }
    if len({(key[0], key[-1]) for key in targets}) < len(targets):
        raise ValueError("two tasks have the same name and device; compare them one at a time")
    return list(targets.values())


def _on_each_device(task: Any, device: Any) -> list[Target]:
    recording = task if isinstance(task, Task | Network) else None
    workload = read_workload(task)
    if isinstance(workload, LayerWorkload | ComputationWorkload):
        workload = of_computation(workload.operator)
    elif recording is None:
        raise ValueError(
            f"compare takes single tasks, and {workload.name} is not one; pass operators from "
            "tl.ops, PrimFuncs, recorded tasks or recorded networks"
        )
    devices: Iterable[Any]
    if recording is not None and (device is None or isinstance(device, Cluster)):
        devices = [Replay(recording)]
    else:
        devices = device.devices if isinstance(device, Cluster) else [device]
    return [Target(workload, device_for(one, workload, recording)) for one in devices]
