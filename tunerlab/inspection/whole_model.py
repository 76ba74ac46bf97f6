"""A session that tunes a whole model: its tasks, their share of the budget, and its profile."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from tunerlab.inspection.errors import EmptyError
from tunerlab.inspection.run import runs

if TYPE_CHECKING:
    from tunerlab.frontend.workloads import ModelWorkload
    from tunerlab.tuning.session import Session


class TrialCosts(NamedTuple):
    """When each trial ended, and its seconds in its task's row of a table of tasks by trials."""

    elapsed_s: np.ndarray
    cost_s: np.ndarray


@dataclass(frozen=True)
class WholeModel:
    """Reads a model's session as it is at the moment of each call."""

    session: Session

    @classmethod
    def of(cls, source: Any) -> WholeModel:
        """Find the first session of a whole model in a source."""
        for run in runs(source):
            if run.session and run.is_of_model:
                return cls(run.session.root)
        raise EmptyError("This view is for a session that tunes a whole model.")

    @property
    def version(self) -> tuple[int, int]:
        """A key that changes with each trial and each re-measurement."""
        contents = self.session.journal.contents
        return len(contents.trials), len(contents.rankings)

    @property
    def can_compile(self) -> bool:
        """False for a stored session that was opened without its module."""
        return cast("ModelWorkload", self.session.workload).example is not None

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.session.workload.tasks]

    def layer_title(self, name: str) -> str:
        """Return a layer's name, with its class or its operator if the name is only a number."""
        if not name.replace(".", "").isdecimal():
            return name
        workload = self.session.workload
        if workload.module is not None:
            with suppress(AttributeError):
                return f"{type(workload.module.get_submodule(name)).__name__} {name}"
        kinds = (task.family for task, layers in workload.tasks.items() if name in layers)
        return f"{next(kinds, 'layer')} {name}"

    @property
    def task_weights(self) -> dict[str, float]:
        """The weights that the user has set, by task."""
        return self.session.journal.contents.weights

    def task_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `session.tasks`, without waiting for pandas to be imported."""
        from tunerlab.tuning import summary  # imports PyTorch

        return summary.task_rows(self.session, self.session.workload)

    @property
    def profile(self) -> dict[str, Any]:
        """The journal's latest "profile" event; empty until the model has been compiled."""
        return dict(self.session.journal.contents.latest("profile"))

    @property
    def untraced_reason(self) -> str:
        """Why only its submodules are tuned; empty if the whole is."""
        return cast("ModelWorkload", self.session.workload).reason

    def trial_costs(self) -> TrialCosts:
        contents = self.session.journal.contents
        if not (trials := contents.trials_on(contents.device)):
            raise EmptyError("No trials yet.")
        rows = {name: row for row, name in enumerate(self.task_names)}
        cost_s = np.zeros((len(rows), len(trials)))
        for column, trial in enumerate(trials):
            cost_s[rows[trial.task], column] = trial.cost_s or 0
        return TrialCosts(np.array([trial.elapsed_s for trial in trials]), cost_s)
