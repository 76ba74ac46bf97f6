"""Coverage: which steps of a tuned function run in our kernels, which in PyTorch, and why."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

WHOLE = "(all)"  # the layer of a row that stands for a whole function
_MAX_REASONS = 256  # that are counted apart; each shape that is out of range is one


class CoverageRow(NamedTuple):
    """Where one step runs. `reason` says why that is PyTorch, and is empty for a kernel."""

    layer: str
    runs_in: Literal["tvm", "pytorch"]
    reason: str
    latency_s: float = math.nan


def table(steps: Iterable[CoverageRow]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(steps), columns=list(CoverageRow._fields)).astype({"latency_s": float})


class _Recording(threading.local):
    steps: list[CoverageRow] | None = None  # those run so far, while this thread is in `coverage`


recording = _Recording()


def record(steps: Iterable[CoverageRow]) -> None:
    """Note that these steps have run, if this thread is inside a call of `coverage`."""
    if recording.steps is not None:
        recording.steps += steps


class Fallbacks:
    """Counts the calls that a kernel could not take, and that PyTorch took in its place."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def note(self, layer: str, reason: str) -> None:
        is_listed = (layer, reason) in self._counts or len(self._counts) < _MAX_REASONS
        self._counts[layer, reason if is_listed else "for further reasons"] += 1
        record([CoverageRow(layer, "pytorch", reason)])

    @property
    def counts(self) -> Counter[tuple[str, str]]:
        return self._counts.copy()

    @property
    def steps(self) -> list[CoverageRow]:
        """A row for each layer and reason that has been noted."""
        return [
            CoverageRow(layer, "pytorch", f"in {count} call(s) so far: {reason}")
            for (layer, reason), count in self.counts.items()
        ]


def by_reason(fallbacks: Iterable[Fallbacks]) -> Counter[str]:
    """Return how many calls went to PyTorch for each reason, over all layers."""
    total: Counter[str] = Counter()
    for one in fallbacks:
        for (_, reason), count in one.counts.items():
            total[reason] += count
    return total


def coverage(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> pd.DataFrame:
    """Call `function` once, and return the coverage of all that was tuned and ran in that call.

    It serves `torch.compile(..., backend="tunerlab")`, and a model that holds tuned layers.
    """
    steps: list[CoverageRow] = []
    outer, recording.steps = recording.steps, steps
    try:
        function(*args, **keywords)
    finally:
        recording.steps = outer
    return table(steps or [CoverageRow(WHOLE, "pytorch", "the call reached nothing that is tuned")])
