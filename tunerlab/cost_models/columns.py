"""Features that line up across tasks, whose spaces have other knobs and other values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tunerlab.features.candidates import Candidates
from tunerlab.spaces.space import Space

_MAX_NAMES = 256


def _knob_columns(batch: Candidates) -> dict[str, np.ndarray]:
    """Return columns by name: log2(1 + x) of numbers, one-hot strings, and the derived sizes.

    The last say which integers are powers of two. Hardware favours those, which size does not show.
    """
    columns, is_round = {}, {}
    for (name, values), indices in zip(batch.space.knobs.items(), batch.rows.T, strict=True):
        numbers = np.array([v if isinstance(v, int | float) else 0 for v in values], float)
        if numbers.any():
            columns[name] = (np.sign(numbers) * np.log2(1 + np.abs(numbers)))[indices]
        if len(values) > 2 and all(type(value) is int for value in values):
            is_round[f"{name}=2^n"] = np.array([v.bit_count() == 1 for v in values])[indices]
        categories = [i for i, value in enumerate(values) if isinstance(value, str)]
        columns |= {f"{name}={values[i]}": indices == i for i in categories[:_MAX_NAMES]}
    return columns | batch.space.derived(batch.rows) | is_round


def _group_columns(batch: Candidates, group: str) -> np.ndarray:
    features = batch.features(group)
    # The cost's first column, the total of cycles, grows with the task. Its others do not.
    return features[:, 1:] if group == "cost" else features


def default_groups(space: Space, history: Iterable[Candidates] = ()) -> tuple[str, ...]:
    """Return the groups that a learned model reads by default: all that the space and its history
    both have, but for the analytic cost."""
    return tuple(sorted(space.offers.intersection(*(t.space.offers for t in history)) - {"cost"}))


@dataclass(frozen=True)
class Columns:
    """Turns a batch into a table: the knob columns called `names`, and then the feature `groups`.

    A knob column that the batch's space lacks is filled with 0.
    """

    names: tuple[str, ...]
    groups: tuple[str, ...]

    @classmethod
    def of(cls, spaces: Iterable[Space], groups: Sequence[str]) -> "Columns":
        """Return the columns of these groups. "knobs" stands for those of all the spaces."""
        names: list[str] = []
        if "knobs" in groups:
            empty_batches = (Candidates(space, np.empty(0)) for space in spaces)
            names = list(dict.fromkeys(n for batch in empty_batches for n in _knob_columns(batch)))
        return cls(tuple(names[:_MAX_NAMES]), tuple(g for g in groups if g != "knobs"))

    def __call__(self, batch: Candidates) -> np.ndarray:
        available = _knob_columns(batch)
        knobs = np.zeros((len(self.names), len(batch)), np.float32)
        for column, name in zip(knobs, self.names, strict=True):
            column[:] = available.get(name, 0)
        return np.hstack([knobs.T, *(_group_columns(batch, group) for group in self.groups)])
