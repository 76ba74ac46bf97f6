"""Ways to keep test data from a cost model: TenSet's three, and by network.

A task is tested on what a replay of it would hold, which of a data set is a fair sample.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tunerlab.features.candidates import Trials
from tunerlab.history import networks
from tunerlab.history.task import Task

_TEST_SHARE = 0.25


class Case(NamedTuple):
    """A task's trials that the model may fit, and those that it is scored on."""

    task: Task
    seen: Trials
    unseen: Trials


class Fold(NamedTuple):
    """What a model may learn from, and the cases that it is then tested on."""

    history: list[Trials]
    cases: list[Case]


def within_task(
    tasks: Sequence[Task], tested: Sequence[Task] | None, shots: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Hold out a quarter of each task's configs; or all but `shots`, unless that is 0."""
    seen_share = 1 - _TEST_SHARE
    cases = [_case(t, shots or round(seen_share * len(t.replayed.measured)), rng) for t in tasks]
    history = [case.seen for case in cases if case.seen.ok.any()]
    yield Fold(history, [case for case in cases if tested is None or case.task in tested])


def by_task(
    tasks: Sequence[Task], tested: Sequence[Task] | None, shots: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Hold out operators on every device: the tested ones, or else a random quarter."""
    if tested is None:
        operators = list(dict.fromkeys(task.operator for task in tasks))
        count = max(1, round(_TEST_SHARE * len(operators)))
        drawn = {operators[i] for i in rng.permutation(len(operators))[:count]}
        tested = [task for task in tasks if task.operator in drawn]
    yield _holding_out(tasks, tested, lambda task: task.operator, shots, rng)


def by_network(
    tasks: Sequence[Task], tested: Sequence[Task] | None, shots: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Hold out a quarter of the bundled networks in each of four folds, on every device."""
    recorded = {task.operator for task in tested or tasks}
    present = [layers for layers in networks.bundled().values() if recorded & layers.keys()]
    if not present:
        raise ValueError("split='by_network' needs tasks of the bundled networks; use 'by_task'")
    for part in np.array_split(rng.permutation(len(present)), round(1 / _TEST_SHARE)):
        operators = {operator for i in part for operator in present[i]}
        history = [task.measured for task in tasks if task.operator not in operators]
        held_out = (task for task in tested or tasks if task.operator in operators)
        yield Fold(history, [_case(task, shots, rng) for task in held_out])


def by_device(
    tasks: Sequence[Task], tested: Sequence[Task] | None, shots: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Hold out one device in each fold: those of the tested tasks, or else all."""
    tested = tested or tasks
    for device in dict.fromkeys(task.device for task in tested):
        on_device = [task for task in tested if task.device == device]
        yield _holding_out(tasks, on_device, lambda task: task.device, shots, rng)


def _holding_out(
    tasks: Sequence[Task],
    tested: Sequence[Task],
    key: Callable[[Task], Hashable],
    shots: int,
    rng: np.random.Generator,
) -> Fold:
    """Return the fold whose history has no task that shares its key with a tested one."""
    held_out = set(map(key, tested))
    history = [task.measured for task in tasks if key(task) not in held_out]
    return Fold(history, [_case(task, shots, rng) for task in tested])


def _case(task: Task, seen_count: int, rng: np.random.Generator) -> Case:
    trials = task.replayed.measured
    order = rng.permutation(len(trials))
    return Case(task, trials[order[:seen_count]], trials[order[seen_count:]])


SPLITS = {split.__name__: split for split in (within_task, by_task, by_network, by_device)}
