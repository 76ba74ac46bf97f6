"""`evaluate`: score a cost model on trials that it has not seen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from tunerlab.core.progress import progress_bar
from tunerlab.cost_models import sources
from tunerlab.experiments import metrics, pruning
from tunerlab.experiments.methods import Method
from tunerlab.experiments.splits import SPLITS, Case
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.history.reading import as_history
from tunerlab.search.state import Search

if TYPE_CHECKING:
    import pandas as pd

    from tunerlab.history.task import Task


def evaluate(
    cost_model: Any,
    history: Any,
    split: str = "by_task",
    *,
    test: Any = None,
    shots: int = 0,
    prune: float = 0.0,
    pruning_method: str = "stratified",
    seed: int = 0,
) -> pd.DataFrame:
    """Return a row for each tested task, with its pairwise accuracy, top-k scores, RMSE and R^2.

    `split` is "within_task", "by_task", "by_network" or "by_device". `test` is the part of the
    history to test on. Each task gets a fresh model, which learns from the rest less the share to
    `prune`, and then fits `shots` random trials of the task itself. The bundled prior is never
    used. Where the history has repeats, `ceiling` is the accuracy that their noise allows.
    """
    import pandas as pd

    make_folds = _look_up("split", split, SPLITS)
    pruned = _look_up("pruning_method", pruning_method, pruning.METHODS)
    if not 0 <= prune < 1:
        raise ValueError(f"prune={prune!r}: expected a share from 0 to less than 1")
    if not (isinstance(shots, Integral) and shots >= 0):
        raise ValueError(f"shots={shots!r}: expected a whole number of 0 or more")
    tasks = [task for task in as_history(history).tasks if task.measured.ok.any()]
    test_tasks = None
    if test is not None:
        wanted = {(task.operator, task.origin) for task in as_history(test).tasks}
        test_tasks = [task for task in tasks if (task.operator, task.origin) in wanted]
    if not tasks or test_tasks == []:
        raise ValueError("there is nothing to test: the history has no such task with a success")
    method, rng = Method(cost_model=cost_model), np.random.default_rng(seed)
    folds = list(make_folds(tasks, test_tasks, shots, rng))
    rows, errors = [], _repeat_errors(tasks)
    total = sum(len(fold.cases) for fold in folds)
    with progress_bar(None, split, total=total, leave=False) as bar:
        for fold in folds:
            training = pruned(fold.history, prune, rng) if prune and fold.history else fold.history
            for case in fold.cases:
                if len(case.unseen) > 1 and (row := _score(method, training, case, seed)):
                    ceiling = metrics.noise_ceiling(case.unseen.latency_s, errors[case.task.device])
                    rows.append({"split": split} | row | {"ceiling": ceiling})
                bar.update()
    if not rows:
        raise ValueError(
            f"under split={split!r} and shots={shots} the model had nothing to learn from, or no "
            "trials were left to test. It needs related tasks and a learn(history, space), or shots"
        )
    return pd.DataFrame(rows)


def _look_up[T](argument: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise ValueError(f"{argument}={name!r}: expected one of {', '.join(known)}")
    return known[name]


def _repeat_errors(tasks: Sequence[Task]) -> dict[str, np.ndarray]:
    """Pool them by device, as a task has too few."""
    devices = {task.device for task in tasks}
    return {d: np.concatenate([t.repeat_errors for t in tasks if t.device == d]) for d in devices}


def _score(
    method: Method, training: Sequence[Trials], case: Case, seed: int
) -> dict[str, Any] | None:
    """Return one task's metrics, or None if the model has nothing to predict from."""
    space = case.unseen.space
    history = tuple(trials for trials in training if sources.applies(trials.space, space))
    search = Search(space, *method.new_plug_ins(), np.random.default_rng(seed), history)
    search.tell(case.seen)
    if not search.can_predict:
        return None
    # The model must not see the latencies, nor their order, which the split has shuffled.
    scores = search.predict(Candidates(space, case.unseen.rows))
    latency_s = case.unseen.latency_s
    rmse, r2 = metrics.line_errors(scores, latency_s)
    return {
        "task": case.task.name,
        "device": case.task.device,
        "sample": case.task.replayed.sample,
        "history": sum(map(len, history)),
        "shots": len(case.seen),
        "tested": len(case.unseen),
        "pairwise_accuracy": metrics.pairwise_accuracy(scores, latency_s),
        **{f"top_{k}": metrics.top_k(scores, latency_s, k) for k in (1, 5)},
        "rmse": rmse,
        "r2": r2,
    }
