"""The record of one candidate's measurement."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["ok", "build_error", "run_error", "timeout", "wrong_result"]
STATUSES: tuple[str, ...] = get_args(Status)
# How a recorded config was chosen: at random, by a search, as one of a subspace that was measured
# whole, or in order to measure it again.
Sample = Literal["uniform", "searched", "whole", "repeat"]
SAMPLES: tuple[str, ...] = get_args(Sample)


@dataclass(frozen=True)
class Measurement:
    """The result of building and running one config on a device."""

    status: Status
    latency_s: float | None = None
    error: str | None = None
    origin: Literal["measured", "replayed"] = "measured"
    cost_s: float | None = None
    samples_s: list[float] | None = None

    @classmethod
    def of(cls, latencies_s: list[float], mismatch: str | None, bests_s: Any) -> Measurement:
        """Summarise the latency on each sampled shape, or the way in which the result was wrong.

        `bests_s`, the best latency so far on each shape, is updated in place.
        """
        if mismatch:
            return cls("wrong_result", error=mismatch)
        bests_s[:] = list(map(min, bests_s, latencies_s))
        samples_s = latencies_s if len(latencies_s) > 1 else None
        return cls("ok", mean_latency(latencies_s), samples_s=samples_s)


def mean_latency(latencies_s: list[float]) -> float:
    """Return the geometric mean, which may be infinite."""
    if len(latencies_s) == 1:
        return latencies_s[0]
    return math.exp(sum(map(math.log, latencies_s)) / len(latencies_s))


@dataclass(frozen=True, slots=True)
class Trial:
    """A config, its measurement, and when in the session that was made."""

    task: str
    device: str
    config: dict[str, Any]
    status: Status
    latency_s: float | None
    predicted: float | None  # the cost model's score before the measurement
    origin: str
    elapsed_s: float
    round: int
    error: str | None
    cost_s: float | None = None  # what building and timing it took; in a replay, as recorded
    samples_s: list[float] | None = None  # on each sampled shape of a range
    sample: str | None = None  # one of `SAMPLES`, in a data set

    def __post_init__(self) -> None:
        if self.status not in STATUSES or not isinstance(self.config, dict):
            raise ValueError("a trial needs a known status and a config")
        if (self.status == "ok") != (self.latency_s is not None and self.latency_s > 0):
            raise ValueError("a trial has a positive latency exactly when it is ok")


COLUMNS = tuple(field.name for field in fields(Trial))


def table(trials: Iterable[Trial]) -> pd.DataFrame:
    """Return a DataFrame with a row for each trial, and copies of the configs.

    It has the column `sample` only if a trial is from a data set.
    """
    import pandas as pd

    numbers = dict.fromkeys(("latency_s", "predicted", "elapsed_s", "cost_s"), float)
    frame = pd.DataFrame(list(map(attrgetter(*COLUMNS), trials)), columns=list(COLUMNS))
    frame = frame.astype(numbers | {"round": int})
    if frame["sample"].isna().all():
        del frame["sample"]
    return frame.assign(config=frame["config"].map(dict))
