"""Look at and steer one task: what a session of one task and a task of a model both offer."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tunerlab.core.trial import Trial, table
from tunerlab.deploy import sweep
from tunerlab.features.candidates import Candidates
from tunerlab.frontend.workloads import LayerWorkload, Workload
from tunerlab.history import export
from tunerlab.history.readers import journals
from tunerlab.measure import cpu_lock
from tunerlab.runtime.compiled import Compiled
from tunerlab.search import registry
from tunerlab.search.interface import Exploring
from tunerlab.spaces.space import Config, Space
from tunerlab.tuning import finalize, summary
from tunerlab.tuning.control import RunControl
from tunerlab.tuning.task_tuner import TaskTuner

if TYPE_CHECKING:
    import pandas as pd
    from tvm.s_tir import Schedule

_UNMET = "with the other knobs as in the best trial, it breaks a requirement. Choose those too"


class Steerable(RunControl, ABC):
    """The base of `Session` and `SessionTask`. `task_name` is set only for one task of a model."""

    workload: Workload
    task_name: str | None = None

    @property
    @abstractmethod
    def _tuner(self) -> TaskTuner:
        """Raises `ValueError` unless there is just one task."""

    @property
    def space(self) -> Space:
        """The knobs and their values."""
        return self._tuner.space

    @property
    def plug_ins(self) -> dict[str, Any]:
        """The names of the `strategy` and the `cost_model`, and the strategy's `exploration`."""
        return self._tuner.plug_ins

    @property
    def restriction(self) -> dict[str, list[Any]]:
        """The values that the search is confined to, by knob."""
        task = self._tuner.task if self._driver.scheduler else None
        return dict(self.journal.contents.latest("restrict", task).get("knobs", {}))

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, in order."""
        trials = self.journal.contents.trials[:]
        return table(t for t in trials if self.task_name in (None, t.task))

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:  # noqa: A002
        """Write the trials to a .csv or a .parquet file.

        With `format="metaschedule"`, add those of a `PrimFunc` or a template to the database in a
        folder, from which stock TVM applies the winner.
        """
        if format is None:
            return export.write(self.trials, path, journals.tasks(self.journal.contents))
        if str(format).lower() != "metaschedule":
            raise ValueError(
                f"format={format!r}: expected 'metaschedule', or none for a .csv or a .parquet file"
            )
        from tunerlab.tuning import databases  # which imports TVM

        self._winner()
        ranking = self._tuner.ranking()
        assert ranking is not None
        databases.write(Path(path).expanduser(), self.space, self._tuner.trials, ranking)

    def _winner(self) -> Config:
        """Return the best config, once the finalists have been measured again."""
        self._require_live()
        with self._driver.writing():
            _, ranking = finalize.winners_of(self._driver, self._tuner)
        if not (ranking and ranking.configs):
            raise RuntimeError(f"there is no winner: {self._tuner.why_no_winner()}")
        return ranking.configs[0]

    def schedule(self, trial: int | Trial | None = None) -> Schedule:
        """Return the TVM schedule of the winner, of a row of `trials`, or of what `measure` gave.

        Its `mod` is the scheduled module, and `print(sch.trace)` gives its steps as Python.
        """
        from tunerlab.compiler import programs  # which imports TVM

        self._require_live()
        if trial is None:
            return programs.schedule(self.space, self._winner())
        if isinstance(trial, Trial):
            return programs.schedule(self.space, trial.config)
        configs = self.trials["config"]
        if not (isinstance(trial, Integral) and -len(configs) <= trial < len(configs)):
            raise ValueError(
                f"trial={trial!r}: expected a row of session.trials, which has {len(configs)}"
            )
        return programs.schedule(self.space, configs.iloc[int(trial)])

    def summary(self) -> summary.Summary:
        """Return the best result so far, beside PyTorch's and the peak, and where the time went."""
        return summary.of(self, self.workload, self.task_name)

    def __repr__(self) -> str:
        return str(self.summary())

    def restrict(self, **knobs: Any) -> None:
        """Confine the search from the next trial on; with no arguments, free it again.

        A knob is held to a value, a list of values, or a `(low, high)` range with both ends.
        """
        allowed = self._tuner.allowed_values(knobs)
        # A round in progress is not waited for: it notices, and drops the rest of its batch.
        with self._driver.writing(waits=False):
            self._restrict(self._tuner, allowed)

    def _restrict(self, tuner: TaskTuner, knobs: dict[str, list[Any]]) -> None:
        tuner.restrict(knobs)
        self._driver.record("restrict", knobs=knobs, task=tuner.task)

    def configure(
        self, *, strategy: Any = None, cost_model: Any = None, exploration: float | None = None
    ) -> None:
        """Change how the search goes on. `exploration` is its share of random picks."""
        search = self._tuner.search
        arguments = {"strategy": strategy, "cost_model": cost_model, "exploration": exploration}
        changed = [name for name, value in arguments.items() if value is not None]
        strategy = search.strategy if strategy is None else registry.strategy_for(strategy)
        model = None if cost_model is None else registry.cost_model_for(cost_model)
        if exploration is not None:
            if not (isinstance(exploration, Real) and 0 <= exploration <= 1):
                raise ValueError(f"exploration={exploration!r}: expected a share from 0 to 1")
            if not isinstance(strategy, Exploring):
                raise ValueError(f"{type(strategy).__name__} has no exploration to set")
        with self._driver.writing():
            if model is not None:
                search.use(model)
            search.strategy = strategy
            if exploration is not None:
                strategy.exploration = exploration
            tuner = self._tuner
            self._driver.record("configure", **tuner.plug_ins, changed=changed, task=tuner.task)

    def nearest(self, config: Mapping[str, Any]) -> Config:
        """Return the config that some knobs stand for. Those left out are as in the best trial."""
        space = self.space
        best = summary.of_task(self, self.workload, self._tuner.task).config
        defaults = best if best and space.has(best) else Candidates.spread_over(space)[0]
        space.verify(wanted := space.rows([defaults | dict(config)]))
        rows, exists = space.resolve(wanted)
        if not exists[0]:
            cause = "it unrolls too much. Choose less" if "cost" in space.offers else _UNMET
            raise ValueError(f"no program has {dict(config)}: {cause}")
        return space.config(rows[0])

    def predict(self, configs: Iterable[Mapping[str, Any]]) -> np.ndarray:
        """Return the cost model's score for each config; NaN if it has nothing to go on yet."""
        if not isinstance(batch := configs, Candidates):
            batch = Candidates(self.space, self.space.rows(map(self.nearest, configs)))
        with self._driver.locked():
            self._tuner.restore()
            return self._tuner.search.predict(batch)

    def measure(self, config: Mapping[str, Any]) -> Trial:
        """Try a config of your own, whatever the budget. One that was tried is not tried again."""
        config, tuner = self.nearest(config), self._tuner
        with self._driver.writing():
            self._driver.begin_outside_run()
            before = tuner.trials
            if known := next((t for t in before if t.config == config), None):
                return known
            while len(tuner.trials) == len(before):  # a restriction made meanwhile drops the batch
                tuner.measure_one(config)
            self._driver.record(
                "hand", device=tuner.device_name, trial=len(before), task=tuner.task
            )
            return self.journal.contents.trials[-1]

    def compile(self, *, fallback: bool = True, **weights: Any) -> Compiled:
        """Return the best so far, as a function with a snapshot of the weights.

        If no kernel beats PyTorch, the function runs PyTorch and its `report` says so;
        `fallback=False` gives the kernel regardless. `weight=` and `bias=` supply the weights
        of an operator from `tl.ops`, and stay with the session; a model's task keeps none.
        """
        self._require_live()
        workload = self._with_weights(weights) if weights else self.workload
        return finalize.compile_workload(self._driver, workload, self.task_name, fallback)

    def _require_live(self) -> None:
        if self.journal.contents.is_replay:
            raise ValueError(
                "a replay builds nothing, so it has no kernel. To run its configs on this CPU, "
                "tune the operator with history=session"
            )

    def _with_weights(self, weights: Mapping[str, Any]) -> LayerWorkload:
        if not isinstance(self.workload, LayerWorkload):
            raise ValueError(f"got {sorted(weights)}, and {self.workload.name} takes no weights")
        return self.workload.with_weights(weights)

    def sweep(self) -> pd.DataFrame:
        """Time the kernels for a range of shapes beside PyTorch: a row for each of its lengths."""
        import pandas as pd

        workload = self.workload
        if not (isinstance(workload, LayerWorkload) and workload.operator.ranges):
            raise ValueError(f"{workload.name} has one shape; tune it with dynamic_shapes=")
        if (tuner := self._tuner).device.is_remote:
            raise ValueError(f"sweep() times on this machine, not on {tuner.device_name}")
        self._require_live()
        fast = finalize.compile_layer(self._driver, tuner, workload, fallback=False)
        with self._driver.writing(), cpu_lock.locked():
            rows = sweep.beside_pytorch(fast, workload.layer, self.space)
            self._driver.record("sweep", trials=len(tuner.trials), rows=rows, task=tuner.task)
        return pd.DataFrame(rows)
