"""Small spaces that have no analytic model, and start from a few configs chosen by rule."""

from abc import ABC
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tunerlab.operators.builtin import Builtin
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config
from tunerlab.targets.cpus import CpuTarget


class GuessedSpace(PlannedSpace, ABC):
    """Its `guesses` are measured first, and the first of them runs if nothing has been measured."""

    guesses: np.ndarray

    def __init__(
        self,
        operator: Builtin,
        cpu: CpuTarget,
        knobs: Mapping[str, Sequence[Any]],
        guesses: Sequence[Config],
    ) -> None:
        """A guessed number that its knob lacks becomes the next lower one, or the lowest."""
        super().__init__(operator, cpu, knobs)

        def position(values: Sequence[Any], wanted: Any) -> int:
            if wanted in values:
                return values.index(wanted)
            return max(int(np.searchsorted(values, wanted)) - 1, 0)

        rows = [[position(knobs[name], guess[name]) for name in knobs] for guess in guesses]
        resolved, exists = self.resolve(np.array(rows))
        self.guesses = np.array(list(dict.fromkeys(map(tuple, resolved[exists]))))


def up_to(values: Sequence[int], limit: int) -> list[int]:
    """Return the values below a limit, and the limit itself unless all are below it."""
    return sorted({min(value, limit) for value in values})


def rows_that_fit(cpu: CpuTarget, vectors: int) -> int:
    """Return the most rows of a product's tile that leave registers for its operands."""
    return max((cpu.registers - vectors - 2) // vectors, 1)
