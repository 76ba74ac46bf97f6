"""A task's trials as arrays, which are extended and not made again when its log grows."""

import threading
from dataclasses import replace

import numpy as np

from tunerlab.core.trial import Trial
from tunerlab.history.task import Task
from tunerlab.spaces.recorded import RecordedSpace


def column(records: list[Trial], name: str) -> np.ndarray:
    """Return a numeric field of each trial; NaN where it is None."""
    return np.array([getattr(record, name) for record in records], float)


def recorded_rows(space: RecordedSpace) -> np.ndarray:
    """Return the row of each trial that a space was made from."""
    return space.listed[space.positions]


class GrowingTable:
    """Shared by the snapshots of one task, each of which starts with the trials of the last."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}
        self._space: RecordedSpace | None = None
        self._examples: list[Trial] = []  # between them, they have each value of each knob
        self._space_lock = threading.Lock()

    def column(self, records: list[Trial], name: str) -> np.ndarray:
        known = self._columns.get(name, np.empty(0))
        if len(known) < len(records):
            known = self._columns[name] = np.r_[known, column(records[len(known) :], name)]
        return known[: len(records)]

    def space(self, task: Task) -> RecordedSpace:
        """Return the space of a snapshot's configs, or of a later snapshot's if that is known."""
        with self._space_lock:
            earlier = self._space
            count = len(earlier.positions) if earlier else 0
            if earlier and count >= len(task):
                return earlier
            examples, records = self._examples, self._examples + task.records[count:]
            space = replace(task, records=records).space
            rows = recorded_rows(space)
            firsts = {i for indices in rows.T for i in np.unique(indices, return_index=True)[1]}
            if earlier:
                space.list_rows(np.r_[_translated_rows(earlier, space), rows[len(examples) :]])
                space.sampling = task.sampling
            self._space, self._examples = space, [records[i] for i in sorted(firsts)]
            return space


def _translated_rows(earlier: RecordedSpace, later: RecordedSpace) -> np.ndarray:
    """Return the earlier space's recorded rows, as rows of one with more knobs or values."""
    rows = recorded_rows(earlier)
    if earlier.knobs == later.knobs:
        return rows
    earlier_columns = dict(zip(earlier.knobs, rows.T, strict=True))
    translated = np.zeros((len(rows), len(later.knobs)), rows.dtype)  # a missing value comes first
    for j, (name, values) in enumerate(later.knobs.items()):
        if name in earlier_columns:
            indices = {value: i for i, value in enumerate(values)}
            moved = np.array([indices.get(value, 0) for value in earlier.knobs[name]])
            translated[:, j] = moved[earlier_columns[name]]
    return translated
