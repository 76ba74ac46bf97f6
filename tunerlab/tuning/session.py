"""A tuning session, and one task of a model's session."""

from __future__ import annotations

import copy
import fnmatch
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from tunerlab.core.budget import Clock
from tunerlab.core.call_site import CallSite
from tunerlab.core.user_warnings import warn
from tunerlab.frontend.stored_tensors import WEIGHTS_NAME
from tunerlab.frontend.workloads import Workload, of_computation
from tunerlab.history.journal import Journal
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import Device
from tunerlab.runtime.applied import Applied
from tunerlab.runtime.archive import write_tensors
from tunerlab.runtime.compiled import Compiled
from tunerlab.tuning import applying, scripting, summary
from tunerlab.tuning.driver import Driver
from tunerlab.tuning.options import SearchOptions
from tunerlab.tuning.scheduler import TaskScheduler
from tunerlab.tuning.steering import Steerable
from tunerlab.tuning.task_tuner import TaskTuner

if TYPE_CHECKING:
    import pandas as pd


class Session(Steerable):
    """Made by `tl.start`, `tl.tune` and `tl.open`. Any thread may call its methods.

    `state` is "running", "paused", "finished", "stopped" or "failed", and `reason` says why a
    session ended.
    """

    label = ""  # of an entrant in a race
    call_site: CallSite | None = None  # where the user started it, if that is known

    def __init__(
        self,
        workload: Workload,
        device: Device,
        options: SearchOptions,
        journal: Journal,
        seed: int,
    ) -> None:
        self.workload, self.device = workload, device
        clock = Clock()
        clock.restore(journal.contents.phases)
        context, tuners = MeasureContext(clock), {}
        for task in workload.tasks:
            space = device.space(task)
            search = options.search_for(space, workload.is_model, seed)
            name = task.name if workload.is_model else None
            tuners[task.name] = TaskTuner(search, device, context, journal, name)
        counts = {task.name: len(layers) for task, layers in workload.tasks.items()}
        scheduler = TaskScheduler(tuners, counts) if tuners else None
        super().__init__(Driver(scheduler, journal, clock, device))

    @property
    def root(self) -> Session:
        """The whole session, as for a `SessionTask`."""
        return self

    @property
    def _tuners(self) -> Mapping[str, TaskTuner]:
        if self._driver.scheduler is None:
            raise ValueError(f"{self.workload.name} has nothing to tune")
        return self._driver.scheduler.tuners

    @property
    def _tuner(self) -> TaskTuner:
        first, *others = self._tuners.values()
        if others:
            raise ValueError(
                f"{self.workload.name} has {len(self._tuners)} tasks; choose one, as "
                "in session.task(0). They are listed in session.tasks"
            )
        return first

    @property
    def plug_ins(self) -> dict[str, Any]:
        """The names of the `strategy` and the `cost_model`, and the strategy's `exploration`."""
        return next(iter(self._tuners.values())).plug_ins

    def restore_plug_ins(self) -> None:
        """Go on with the built-in strategies and cost models that the journal last had."""
        for tuner in self._driver.scheduler.tuners.values() if self._driver.scheduler else ():
            tuner.restore_plug_ins()

    def script(self) -> str:
        """Return Python that repeats the session, with each act after as many trials as it came."""
        return "\n".join(scripting.statements(self.journal, self.call_site, "session"))

    @property
    def tasks(self) -> pd.DataFrame:
        """A row for each distinct task: its layers, its weight, and what tuning has made of it."""
        import pandas as pd

        rows = summary.task_rows(self, self.workload)
        return pd.DataFrame(rows, columns=list(summary.TASK_COLUMNS))

    def task(self, which: int | str) -> SessionTask:
        """Return one task of a model: by its row in `tasks`, its name, or a layer's name."""
        name, *others = self._task_names(which)
        if others:
            raise ValueError(f"{which!r} matches {1 + len(others)} tasks; see session.tasks")
        return SessionTask(self, self._tuners[name])

    def _task_names(self, which: int | str) -> list[str]:
        """Return the tasks at a position, of a name, or with a layer that matches a pattern."""
        names = list(self._tuners)
        if isinstance(which, Integral) and -len(names) <= which < len(names):
            return [names[int(which)]]
        if which in names:
            return [str(which)]
        found = [
            task.name
            for task, layers in self.workload.tasks.items()
            if fnmatch.filter((task.name, *layers), str(which))
        ]
        if not found:
            raise ValueError(
                f"no task or layer matches {which!r}; they are listed in session.tasks"
            )
        return found

    def weigh(self, weights: Mapping[int | str, float]) -> None:
        """Scale tasks' claims on the budget, from the next batch on. 0 leaves a task alone.

        A key is a row of `tasks`, or a task's or a layer's name in which `*` matches anything.
        """
        apply = self.prepare_steering(weights, None)
        with self._driver.writing(waits=False):
            apply()

    def prepare_steering(
        self, weights: Mapping[int | str, float] | None, restriction: Mapping[str, Any] | None
    ) -> Callable[[], None]:
        """Check tasks' weights and a restriction, and return the function that applies them."""
        by_task = None if weights is None else self._weights_by_task(weights)
        restrictions = {} if restriction is None else self._restrictions_by_task(restriction)

        def apply() -> None:
            if by_task is not None:
                self._driver.record("weigh", weights=self.journal.contents.weights | by_task)
            for name, knobs in restrictions.items():
                self._restrict(self._tuners[name], knobs)

        return apply

    def _weights_by_task(self, weights: Mapping[int | str, float]) -> dict[str, float]:
        for weight in weights.values():
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise ValueError(f"a weight of {weight!r}: expected a number of 0 or more")
        return {
            name: float(weight)
            for which, weight in weights.items()
            for name in self._task_names(which)
        }

    def _restrictions_by_task(self, knobs: Mapping[str, Any]) -> dict[str, dict[str, list[Any]]]:
        """A model's tasks differ, so each takes the knobs that it has, where it can."""
        tuners = self._tuners if knobs or self._driver.scheduler else {}
        found: dict[str, dict[str, list[Any]]] = {name: {} for name in tuners}
        for knob, wanted in knobs.items():
            errors = {}
            for name, tuner in tuners.items():
                try:
                    found[name] |= tuner.allowed_values({knob: wanted})
                except ValueError as error:
                    errors[name] = error
            unable = [name for name in errors if knob in tuners[name].space.knobs]
            if len(errors) == len(tuners):
                raise errors[(unable or list(errors))[0]]
            if unable:
                warn(f"{knob}={wanted!r} cannot hold for {'; '.join(unable)}")
        if len(tuners) == 1:  # knobs that each leave some programs may leave none together
            self._tuner.allowed_values(knobs)
        return found

    def configure(
        self, *, strategy: Any = None, cost_model: Any = None, exploration: float | None = None
    ) -> None:
        """Change how the search goes on. `exploration` is its share of random picks.

        Each task of a model gets its own copies of the plug-ins.
        """
        plug_ins = {"strategy": strategy, "cost_model": cost_model}
        for name in self._tuners:
            chosen = copy.deepcopy(plug_ins) if self.workload.is_model else plug_ins
            self.task(name).configure(**chosen, exploration=exploration)

    def compile(self, *, fallback: bool = True, **weights: Any) -> Compiled:
        fast = super().compile(fallback=fallback, **weights)
        if weights and not self._has_layer_weights:
            self.keep_weights(weights)
        return fast

    def apply(self, *, fallback: bool = True) -> Applied:
        """Put the best so far into the user's own module, and return a handle that can undo that.

        A call that the kernels do not cover goes to the module's own `forward`, and is counted in
        the handle's `report`. `fallback=False` uses the kernels even if they are slower.
        """
        self._require_live()
        return applying.apply_workload(self._driver, self.workload, fallback)

    @property
    def _has_layer_weights(self) -> bool:
        """Whether the session's weights came with a module, so that no others may replace them."""
        return self.workload.module is not None or bool(self.journal.contents.header.get("weights"))

    def keep_weights(self, weights: Mapping[str, Any]) -> None:
        """Make these the weights that `compile()` uses when it is given none.

        An operator's are stored with the session; a layer's stored weights stay as they are.
        """
        may_store = not self._has_layer_weights
        self.workload = workload = self._with_weights(weights)
        with self._driver.writing(waits=False):
            if may_store and self.journal.is_writing and workload.weights:
                write_tensors(self.journal.path.with_name(WEIGHTS_NAME), workload.weights)


class SessionTask(Steerable):
    """One task of a session, to look at and steer. Its budget and its state are those of `root`."""

    def __init__(self, root: Session, tuner: TaskTuner) -> None:
        super().__init__(root._driver)
        self.root, self.task_name, self._task_tuner = root, tuner.task, tuner
        self.workload = of_computation(tuner.space.operator) if tuner.task else root.workload

    @property
    def _tuner(self) -> TaskTuner:
        return self._task_tuner

    def compile(self, *, fallback: bool = True, **weights: Any) -> Compiled:
        compile_ = super().compile if self.task_name else self.root.compile
        return compile_(fallback=fallback, **weights)
