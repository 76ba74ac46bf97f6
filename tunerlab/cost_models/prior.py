"""The prior: a model of many tasks, which predicts a config's speed before any measurement."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import orjson

from tunerlab.core.files import replacing
from tunerlab.cost_models import analytic
from tunerlab.cost_models.columns import Columns
from tunerlab.cost_models.forest import Forest
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.spaces.space import Space
from tunerlab.targets.cpus import CpuTarget

BUNDLED = Path(__file__).with_name("prior.json.gz")
SAVED_ROUNDS = 200  # of a prior that is trained once, for many sessions
_MAX_ROWS = 40_000
_MOST_WEIGHT = 200  # a larger task counts for no more than one of this many trials
_SIGNATURE = re.compile(rb'\{"names":\[.*?\],"groups":\[')  # how `Prior.save` begins its JSON
_SIGNATURE_BYTES = 1 << 15  # enough for the longest list of names


def thinned(history: Sequence[Trials]) -> list[Trials]:
    """Return few enough trials to train on in seconds. The largest tasks give theirs up first."""
    sizes = np.sort([len(trials) for trials in history])
    # What each task would get, if all from it on were cut to one size.
    shares = (_MAX_ROWS - (np.cumsum(sizes) - sizes)) // np.arange(len(sizes), 0, -1)
    most = max(16, int(shares.max(initial=0)))
    return [trials.thinned(most) for trials in history]


def targets(trials: Trials, on_analytic: bool) -> np.ndarray:
    """Return the regression targets, which are free of the task's scale.

    Each is a trial's log2 speed relative to the best, or with `on_analytic` the analytic model's
    error in that speed, centred.
    """
    if not on_analytic:
        return np.maximum(trials.log_speed - trials.log_speed.max(), -5)
    error = trials.log_speed - analytic.log_speed(trials)
    return error - np.average(error, weights=_sample_weights(trials))


def _sample_weights(trials: Trials) -> np.ndarray:
    # Only errors among the fast configs cost a search anything. A failure is often a time-out on
    # a busy machine, and says little about the configs around it.
    weights = np.where(trials.ok, 0.15 + trials.speed**2, 0.005)
    return weights * min(1, _MOST_WEIGHT / len(trials))


def has_cpu_plans(space: Space) -> bool:
    """Return whether a space is of the kind that a saved prior can predict."""
    return "cost" in space.offers and isinstance(space.target, CpuTarget)


def teachers(history: Iterable[Trials]) -> list[Trials]:
    """Return the tasks that a saved prior can learn from."""
    return [trials for trials in history if has_cpu_plans(trials.space) and trials.ok.any()]


@dataclass(frozen=True)
class Prior:
    """Predicts log2 of the speed, up to a constant.

    With "cost" among its groups of columns, its trees correct the analytic model.
    """

    columns: Columns
    forest: Forest

    @classmethod
    def train(cls, history: Sequence[Trials], on_analytic: bool, rounds: int = 100) -> "Prior":
        tasks = thinned(history)
        groups = ["knobs", "workload", "hardware"]
        if on_analytic:
            groups.append("cost")
        columns = Columns.of((trials.space for trials in tasks), groups)
        forest = Forest.train(
            np.vstack([columns(trials) for trials in tasks]),
            rounds,
            {"max_depth": 7, "eta": 0.12, "colsample_bytree": 0.7, "min_child_weight": 2},
            label=np.concatenate([targets(trials, on_analytic) for trials in tasks]),
            weight=np.concatenate([_sample_weights(trials) for trials in tasks]),
        )
        return cls(columns, forest)

    def learned(self, batch: Candidates) -> np.ndarray:
        """Return the trees' part of the prediction, without the analytic model's."""
        return self.forest(self.columns(batch))

    def __call__(self, batch: Candidates) -> np.ndarray:
        base = analytic.log_speed(batch) if "cost" in self.columns.groups else 0
        return base + self.learned(batch)

    def require_features_of(self, space: Space) -> None:
        """Raise `ValueError` unless the space has the features that this was trained on."""
        if not has_cpu_plans(space):
            raise ValueError(
                f"a prior is for TunerLab's templates on a CPU, and {space.operator.name} on "
                f"{space.hardware.name} lacks their features; pass logs as history, or leave it out"
            )
        if (
            not space.offers.issuperset(self.columns.groups)
            or self.columns(Candidates.spread_over(space)[:1]).shape[1] < self.forest.min_width
        ):
            raise ValueError(
                f"the prior was trained on features that {space.operator.name} lacks; "
                "train it again with `tunerlab prior`"
            )

    def save(self, path: Path) -> None:
        header = {"names": self.columns.names, "groups": self.columns.groups}
        with replacing(path) as partial:
            text = json.dumps(header | self.forest.describe(), separators=(",", ":"))
            partial.write_bytes(gzip.compress(text.encode(), mtime=0))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Prior":
        """Read what `save` wrote. Raise `ValueError` if the file is damaged."""
        content = Path(path).read_bytes()
        try:
            stored = orjson.loads(gzip.decompress(content))
            columns = Columns(tuple(stored["names"]), tuple(stored["groups"]))
            return cls(columns, Forest.from_description(stored))
        except (gzip.BadGzipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged, or is not a prior; train it again with `tunerlab prior`"
            ) from error


def is_prior_file(history: object) -> bool:
    """Return whether `history` is the path of a saved prior, judging by how the file begins."""
    if not isinstance(history, str | os.PathLike):
        return False
    path = os.path.expanduser(history)
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            # Unlike `gzip.open`, this reads the start of a truncated file, for `load` to report.
            gunzip = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
            opening = gunzip.decompress(file.read(_SIGNATURE_BYTES), _SIGNATURE_BYTES)
    except (OSError, zlib.error):
        return False
    return _SIGNATURE.match(opening) is not None


@cache
def bundled() -> Prior:
    """Return the prior that was trained on the bundled recordings.

    After a change to the features or the templates, train it again with
    `python -m benchmarks.pretrain`.
    """
    return Prior.load(BUNDLED)
