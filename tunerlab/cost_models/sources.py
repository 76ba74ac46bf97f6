"""Choose the source tasks that a target space can learn from, and carry their configs over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tunerlab.features.candidates import Candidates, Trials
from tunerlab.spaces.space import Space

if TYPE_CHECKING:
    from tunerlab.history.task import Task

_MAX_WINNERS = 512
_MAX_WINNERS_PER_TASK = 8


def relevant(tasks: Iterable[Task], space: Space) -> tuple[Trials, ...]:
    """Return the trials of each task that applies to the space and has a success."""
    return tuple(t.measured for t in tasks if applies(t.space, space) and t.measured.ok.any())


def applies(source: Space, target: Space) -> bool:
    """Return whether trials in `source` say anything about `target`.

    One of TunerLab's tiled products learns from any other on the same kind of device. Any other
    target learns from a source with the same knobs, or of its family with several of them.
    """
    if "cost" in target.offers:
        return "cost" in source.offers and type(source.target) is type(target.target)
    is_same_family = source.operator.family == target.operator.family
    shared_knobs = source.knobs.keys() & target.knobs.keys()
    return source.knobs.keys() == target.knobs.keys() or (is_same_family and len(shared_knobs) > 1)


def likeness(source: Space, target: Space) -> float:
    """Return a weight for a source, which falls with the distance between the two devices."""
    is_same_device = source.hardware.name == target.hardware.name
    distance = source.hardware.specs.distance(target.hardware.specs)
    return float(np.exp((is_same_device - distance) / 2))


def translated(batch: Candidates, space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `space` that are nearest to the batch's, and whether each is exact."""
    rows = np.zeros((len(batch), len(space.knobs)), np.int64)
    source_indices = dict(zip(batch.space.knobs, batch.rows.T, strict=True))
    is_exact = np.full(len(batch), source_indices.keys() == space.knobs.keys())
    for j, (name, values) in enumerate(space.knobs.items()):
        if name in source_indices:
            source_values, indices = batch.space.knobs[name], source_indices[name]
            rows[:, j] = np.array([_nearest(value, values) for value in source_values])[indices]
            is_exact &= np.array([value in values for value in source_values])[indices]
    return rows, is_exact


def _nearest(value: Any, values: tuple[Any, ...]) -> int:
    """Return the index of the value, or of the nearest number, or else 0."""
    if value in values:
        return values.index(value)
    are_numbers = all(isinstance(v, int | float) for v in (value, *values))
    return int(np.abs(np.array(values, float) - value).argmin()) if are_numbers else 0


def winners(history: Sequence[Trials], space: Space) -> Candidates:
    """Return the fastest configs of the tasks in history, translated to `space`."""
    per_task = max(1, min(_MAX_WINNERS_PER_TASK, _MAX_WINNERS // max(len(history), 1)))
    batch = Candidates(space, np.empty(0))
    for trials in history[:_MAX_WINNERS]:
        rows, _ = translated(trials.fastest(per_task), space)
        batch += Candidates(space, rows)
    return batch
