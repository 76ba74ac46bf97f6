"""What one recorded task's trials are worth to another. These fit models, which takes seconds.

A `history` is a `tl.History`, a recorded task, a session, the path of logs, or a list of these.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tunerlab.cost_models import sources
from tunerlab.experiments import metrics, pruning
from tunerlab.experiments.methods import Method
from tunerlab.features.candidates import Trials
from tunerlab.history.reading import as_history
from tunerlab.history.task import Task
from tunerlab.inspection.errors import EmptyError
from tunerlab.inspection.run import Run
from tunerlab.search.state import Search

_MAX_TASKS = 6
_MAX_SCORED = 4000  # trials of a target; more are thinned
_MOSES_TRIALS = 32


class AccuracyMatrix(NamedTuple):
    """`accuracy` has a row for each task as the source, and a column for each as the target."""

    tasks: list[Task]
    accuracy: np.ndarray
    left_out: int  # the further tasks that could have been among them
    unlike: int  # the devices on which the operator has quite other knobs


class Slowdowns(NamedTuple):
    """Tables with a row for each run's best config, and a column for each run."""

    ratios: np.ndarray  # its latency there, over that of the best there; NaN if it has none
    failed: np.ndarray  # whether it was tried there, and never succeeded


def slowdowns(runs: Sequence[Run]) -> Slowdowns:
    """Look up each run's best config in every run. Each must have a trial that succeeded.

    Both latencies of a ratio are medians of trials, as only the finalists are timed again.
    """
    latencies_s = np.full((len(runs), len(runs)), np.nan)
    failed = np.zeros(latencies_s.shape, bool)
    for i, j in np.ndindex(latencies_s.shape):
        config = runs[i].records[runs[i].best or 0].config
        trials = [trial for trial in runs[j].records if trial.config == config]
        if succeeded_s := [trial.latency_s for trial in trials if trial.latency_s]:
            latencies_s[i, j] = np.median(succeeded_s)
        failed[i, j] = bool(trials) and not succeeded_s
    return Slowdowns(latencies_s / latencies_s.diagonal(), failed)


def require_sources(tasks: Iterable[Task], target: Task) -> tuple[Trials, ...]:
    """Return the trials of those tasks that a model of `target` can learn from, at least one."""
    if not (relevant := sources.relevant(tasks, target.space)):
        raise EmptyError("No source has plans or knobs in common with the target.")
    return relevant


def _sources_besides(history: Any, target: Task) -> tuple[Trials, ...]:
    identity = target.operator, target.origin
    tasks = as_history(history).tasks
    return require_sources((t for t in tasks if (t.operator, t.origin) != identity), target)


def _accuracy(history: Iterable[Trials], target: Task) -> float:
    """Return the pairwise accuracy on `target` of a model that has learned only the history."""
    trials = target.replayed.measured
    trials = trials[:: len(trials) // _MAX_SCORED + 1]
    relevant = tuple(source for source in history if sources.applies(source.space, trials.space))
    search = Search(trials.space, *Method().new_plug_ins(), np.random.default_rng(0), relevant)
    return metrics.pairwise_accuracy(search.predict(trials), trials.latency_s)


def accuracy_matrix(history: Any, target: Task | None = None) -> AccuracyMatrix:
    """Score a model on each task after it has learned one other task, and nothing else.

    The tasks are the target's operator on each device or, if there is one device, the tasks that
    can teach it. Left out, the target is the history's first task.
    """
    usable = [task for task in as_history(history).tasks if task.best_s]
    if target is None and usable:
        target = usable[0]
    tasks = [task for task in usable if target is not None and task.operator == target.operator]
    of_operator = len(tasks)
    if target is not None:
        tasks = [task for task in tasks if sources.applies(task.space, target.space)]
    unlike = of_operator - len(tasks)
    if len(tasks) == 1:
        (only,) = tasks
        tasks += [t for t in usable if t is not only and sources.applies(t.space, only.space)]
    tasks, others = tasks[:_MAX_TASKS], tasks[_MAX_TASKS:]
    if len(tasks) < 2:
        raise EmptyError("This needs two tasks with plans or knobs in common.")
    accuracy = [
        [np.nan if source is task else _accuracy([source.measured], task) for task in tasks]
        for source in tasks
    ]
    return AccuracyMatrix(tasks, np.array(accuracy), len(others), unlike)


def pruned_accuracy(history: Any, target: Task, shares: Sequence[float]) -> dict[str, list[float]]:
    """Return the accuracy on `target` by pruning method: unpruned, then without each share."""
    relevant = _sources_besides(history, target)
    unpruned, curves = _accuracy(relevant, target), {}
    for name, prune in pruning.METHODS.items():
        remainders = (prune(relevant, share, np.random.default_rng(0)) for share in shares)
        curves[name] = [unpruned, *(_accuracy(remainder, target) for remainder in remainders)]
    return curves


def moses_masks(history: Any, target: Task) -> list[np.ndarray]:
    """Return, for each layer, which weights Moses keeps after 32 random trials of the target."""
    from tunerlab.cost_models.moses import Moses  # imports PyTorch

    model, trials = Moses(), target.measured
    model.learn(_sources_besides(history, target), target.space)
    model.fit(trials[np.random.default_rng(0).permutation(len(trials))[:_MOSES_TRIALS]])
    return [mask for mask in model.transferable.values() if mask.ndim == 2]
