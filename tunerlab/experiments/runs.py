"""One run of a comparison: a method on a target with a seed. It may happen on another node."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tunerlab.core import trial
from tunerlab.core.budget import Budget
from tunerlab.core.files import replacing
from tunerlab.core.trial import Trial
from tunerlab.experiments import stock
from tunerlab.experiments.fairness import Fair
from tunerlab.experiments.methods import Method
from tunerlab.experiments.results import RUN
from tunerlab.experiments.targets import Target
from tunerlab.tuning import api


@dataclass(frozen=True)
class Rules:
    """What all the runs of a comparison share."""

    budget: Budget
    first_batch: int
    until: float | None

    def fingerprint(self) -> str:
        # This exact text is hashed into the names of stored runs.
        fields = f"budget={self.budget!r}, first_batch={self.first_batch!r}, until={self.until!r}"
        return f"_Rules({fields})"


@dataclass(frozen=True)
class Run:
    label: str
    method: Method
    target: Target
    seed: int
    rules: Rules

    def execute(self) -> list[Trial]:
        target, rules = self.target, self.rules
        if self.method.is_stock:
            return stock.tune(target.spaces[0], rules.budget, self.seed)
        strategy, model = self.method.new_plug_ins()
        reachable = [task for task in target.recordings if task.best_s] if rules.until else []
        goals_s = {task.name: (task.best_s or 0) / (rules.until or 1) for task in reachable}
        history = target.history_for(self.method)
        session = api.start(
            target.workload,
            seconds=rules.budget.seconds,
            trials=rules.budget.trials,
            device=target.device,
            strategy=Fair(strategy, rules.first_batch, goals_s),
            cost_model=model,
            history=False if history is None else history,
            seed=self.seed,
        )
        session.wait()
        return session.journal.contents.trials

    def file_name(self, method_fingerprint: str) -> str:
        """Return a name that changes with anything that would change the run's result."""
        parts = repr(method_fingerprint), repr(self.target.fingerprint()), repr(int(self.seed))
        identity = f"({', '.join(parts)}, {self.rules.fingerprint()})"
        return f"run-{hashlib.sha256(identity.encode()).hexdigest()[:20]}.json"

    def table(self, trials: list[Trial]) -> pd.DataFrame:
        """Return the run's rows of a `Comparison`, with `goal_s` in place of `quality`."""
        table = trial.table(trials)
        recorded_s = table["cost_s"].fillna(0).cumsum() if self.target.recordings else 0
        table = table.assign(
            method=self.label,
            seed=self.seed,
            trial=np.arange(1, len(table) + 1),
            seconds=table["elapsed_s"] + recorded_s,
            best_s=self._best_so_far(table),
            goal_s=self.target.best_s,
            sample=self.target.sample,
        )
        if self.target.workload.is_model:
            table = table.assign(layer=table["task"], task=self.target.workload.name)
        return table[list(dict.fromkeys([*RUN, "trial", *table]))]

    def _best_so_far(self, table: pd.DataFrame) -> pd.Series:
        """A network has a latency once each of its tasks has: the sum over its layers."""
        workload = self.target.workload
        if not workload.is_model:
            return table["latency_s"].cummin().ffill()
        by_task = (
            len(layers) * table["latency_s"].where(table["task"] == task.name).cummin().ffill()
            for task, layers in workload.tasks.items()
        )
        return sum(by_task)


def read_trials(file: Path) -> list[Trial]:
    """Return a stored run's trials; none if it is missing or damaged, so that it is run again."""
    try:
        return [Trial(**row) for row in json.loads(file.read_bytes())]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def write_trials(file: Path, trials: list[Trial]) -> None:
    with replacing(file) as partial:
        partial.write_text(json.dumps(list(map(asdict, trials))))
