"""The trials that the user has picked out, which every view highlights."""

import math
from typing import Any

import numpy as np

from tunerlab.inspection import Run


class Selection:
    """A brush on some knobs, and a box around some trials."""

    def __init__(self) -> None:
        self.brush: dict[str, tuple[int, int]] = {}  # by knob, its first and last value's index
        self.boxed: list[int] | None = None  # the positions of the trials within a drawn box

    def mask(self, run: Run) -> np.ndarray | None:
        """Return which trials are within both the brush and the box; None if there is neither."""
        if not self.brush and not self.boxed:
            return None
        mask = np.isin(np.arange(len(run)), self.boxed) if self.boxed else np.ones(len(run), bool)
        for knob, (first, last) in self.brush.items():
            indices = run.trials.rows[:, list(run.space.knobs).index(knob)]
            mask &= (first <= indices) & (indices <= last)
        return mask

    def brush_values(self, knob: str, first: int, last: int) -> None:
        # A new dict, as a panel in another thread may be reading the old one.
        self.brush = self.brush | {knob: (first, last)}

    def brush_axis(self, run: Run, knob: str, low: float, high: float) -> None:
        """Brush the values between two heights, from 0 to 1, of a knob's axis, if there are any."""
        steps = len(run.space.knobs[knob]) - 1
        first, last = max(math.ceil(low * steps), 0), min(math.floor(high * steps), steps)
        if first <= last:
            self.brush_values(knob, first, last)

    def values(self, run: Run) -> dict[str, list[Any]]:
        """Return each brushed knob's values or, for a box, the ranges that its trials span."""
        ranges, mask = self.brush, self.mask(run)
        if self.boxed and mask is not None and mask.any():
            rows = run.trials.rows[mask]
            ranges = dict(
                zip(run.space.knobs, zip(rows.min(0), rows.max(0), strict=True), strict=True)
            )
        knobs = run.space.knobs
        kept = {knob: list(knobs[knob][first : last + 1]) for knob, (first, last) in ranges.items()}
        return {knob: values for knob, values in kept.items() if len(values) < len(knobs[knob])}

    def carry_over(self, earlier: Run, later: Run) -> None:
        """Keep the same values brushed, although a log's new trials may add values between them."""
        if self.boxed and not later.continues(earlier):
            self.boxed = None
        brush = {}
        for knob, ends in self.brush.items():
            values = later.space.knobs.get(knob, ())
            first, last = (earlier.space.knobs[knob][end] for end in ends)
            if first in values and last in values:
                brush[knob] = values.index(first), values.index(last)
        self.brush = brush

    def clear(self) -> None:
        self.brush, self.boxed = {}, None
