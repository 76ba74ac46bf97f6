"""What `device=`, `strategy=`, `cost_model=` and `history=` come to for a workload."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tunerlab.core.user_warnings import warn
from tunerlab.cost_models import sources
from tunerlab.cost_models.interface import AdoptsPrior, CostModel, LearnsFromHistory, SharesLearning
from tunerlab.cost_models.prior import Prior, is_prior_file
from tunerlab.devices import naming
from tunerlab.devices.cluster import Cluster
from tunerlab.devices.replay import NetworkReplay, Replay
from tunerlab.features.candidates import Trials
from tunerlab.frontend.workloads import Workload
from tunerlab.history.networks import Network
from tunerlab.history.reading import as_history
from tunerlab.history.task import Task
from tunerlab.measure.interface import Device, as_device
from tunerlab.operators.primfunc import PrimFuncOperator
from tunerlab.search.ftuner import FTuner
from tunerlab.search.guided import Guided
from tunerlab.search.registry import plug_ins
from tunerlab.search.state import Search, Strategy
from tunerlab.spaces.space import Space
from tunerlab.targets.cpus import CpuTarget, runs_here


class SearchOptions:
    """The user's choice of plug-ins and history. Making one checks them, and reads any logs."""

    def __init__(self, strategy: Any, cost_model: Any, history: Any) -> None:
        self._chosen, self._has_prior = (strategy, cost_model), history is not False
        self._shared: dict[Any, Any] = {}  # between the cost models of a model's tasks
        model = plug_ins(strategy, cost_model)[1]
        self._prior = Prior.load(Path(history).expanduser()) if is_prior_file(history) else None
        if self._prior and not isinstance(model, AdoptsPrior):
            raise ValueError(
                f"{type(model).__name__} cannot start from a trained prior; pass its logs as "
                "history, or choose the default cost model"
            )
        is_given = not (history is None or isinstance(history, bool) or self._prior)
        self._is_default = strategy is None and cost_model is None and not is_given
        self.recorded_tasks: Sequence[Task] | None = as_history(history).tasks if is_given else None
        if is_given and not isinstance(model, LearnsFromHistory):
            raise ValueError(
                f"{type(model).__name__} cannot use a history, as it has no learn(history, space); "
                "choose another cost model, or leave history out"
            )

    def search_for(self, space: Space, is_of_model: bool, seed: int | None) -> Search:
        strategy, model = self._plug_ins_for(space, is_of_model)
        if is_of_model and isinstance(model, SharesLearning):
            model.share_through(self._shared)
        rng, history = np.random.default_rng(seed), self.history_for(space)
        return Search(space, strategy, model, rng, history, self._prior)

    def _plug_ins_for(self, space: Space, is_of_model: bool) -> tuple[Strategy, CostModel]:
        """Return a task's strategy and cost model. Each task of a model has its own copies."""
        # By default FTuner goes first where trials are few: in a model, and on a range of shapes.
        if self._is_default and is_of_model and not space.is_recorded:
            return plug_ins(FTuner(8, then=Guided()), "corrected")
        if self._is_default and space.operator.ranges and not space.is_recorded:
            return plug_ins("ftuner", None)
        return plug_ins(*(copy.deepcopy(self._chosen) if is_of_model else self._chosen))

    def history_for(self, space: Space) -> Sequence[Trials] | None:
        """Return what a task's cost model learns from first. None stands for a prior."""
        if self.recorded_tasks is None:
            return None if self._has_prior else ()
        logged: Sequence[Trials] = ()
        if isinstance(space.operator, PrimFuncOperator):
            from tunerlab.tuning import databases  # which imports TVM

            logged = databases.translated(self.recorded_tasks, space)
        if not (found := (*logged, *sources.relevant(self.recorded_tasks, space))):
            warn(
                f"none of the history's {len(self.recorded_tasks)} tasks has plans or knobs in "
                f"common with {space.operator.name}, so it starts from nothing"
            )
        return found


def device_for(
    device: Any, workload: Workload, recorded_on: Task | Network | str | None = None
) -> Device:
    """Resolve `device=`. `recorded_on` picks among the devices of a replay."""
    if isinstance(device, Replay):
        if not workload.tasks:
            raise ValueError(f"{workload.name} has no task to replay; tune one of history.tasks")
        replays = [device.of(task, recorded_on) for task in workload.tasks]
        return NetworkReplay(replays) if workload.is_model else replays[0]
    if isinstance(device, NetworkReplay):
        return device
    if isinstance(recorded_on, Network):
        raise ValueError(
            f"{workload.name} is a recording, with no layers to build; pass device=tl.Replay(...)"
        )
    if device is None or isinstance(device, str | torch.device):
        device = naming.named(str(device or "cpu"))
    elif isinstance(device, Cluster):
        device = device.only()
    if (found := as_device(device)) is None:
        raise ValueError(f"device={device!r}: {naming.EXPECTED}, or one such as tl.CPU(...)")
    target = found.hardware
    if workload.is_model and not (isinstance(target, CpuTarget) and runs_here(target)):
        raise ValueError(
            f"a whole model is assembled and checked on this CPU, which cannot run the code of "
            f"{target.name}. Tune its layers one by one, or on a CPU tune it on that machine"
        )
    return found
