"""Why a trial is slow, by the analytic model's account. It is an estimate, and may be wrong."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from tunerlab.features.account import cycles_by_cause
from tunerlab.inspection.errors import EmptyError
from tunerlab.inspection.run import Run
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.recorded import RecordedSpace

_SAME = 1.05  # a ratio of times within which neither is called slower
_CLOSE = 1.15  # a ratio within which the estimate is not said to be off


class Cause(NamedTuple):
    """`name` fits into a sentence."""

    name: str
    meaning: str


_CAUSES = {
    "arithmetic": Cause("arithmetic", "The multiply-adds, on padding and unused lanes too."),
    "copies": Cause("copies and transforms", "Padding, packing, transforming and storing data."),
    "spills": Cause("register spills", "Storing and reloading sums that do not fit in registers."),
    "l1": Cause("L1 misses", "Waiting for data that is not in the smallest, fastest cache."),
    "l2": Cause("L2 misses", "Waiting for data that is not in the second cache either."),
    "l3": Cause("L3 misses", "Waiting for data that is in no cache, and comes from main memory."),
    "idle_threads": Cause("idle threads", "Threads that are unused, or wait for the slowest one."),
    "launches": Cause("starting threads", "Entering each stage; starting and joining its threads."),
    "instructions": Cause("other instructions", "Issuing loads, copies and loop counters."),
    "shared": Cause("shared memory", "Reading and writing the fast memory that a block shares."),
    "global": Cause("loads from L2", "Fetching the operands from the cache that all cores share."),
    "memory": Cause("main memory", "Waiting for tensors that do not fit in the GPU's cache."),
    "idle_cores": Cause("idle cores", "Cores that have no block, or wait for a load or a launch."),
}


@dataclass(frozen=True)
class Account:
    """The estimated time of each cause, in a trial and in the best, whose total is 1.

    `measured` is the trial's latency over the best's.
    """

    causes: list[Cause]
    trial: np.ndarray
    best: np.ndarray
    measured: float
    is_best: bool

    @classmethod
    def of(cls, run: Run, position: int) -> "Account":
        """Account for the trial at a position, or raise `EmptyError` with the reason why not."""
        trial, space = run.records[position], run.space
        if trial.latency_s is None or run.best is None:
            raise EmptyError("This trial failed, so it has no time to account for.")
        if isinstance(space, RecordedSpace):
            if space.template is None:
                raise EmptyError("There is no estimate: this log has only knobs, and no loops.")
            space = space.template
        if "cost" not in space.offers:
            raise EmptyError(
                "There is no estimate: the analytic model knows only TunerLab's own dense layers, "
                "products and convolutions."
            )
        cycles, best_cycles = (
            cycles_by_cause(cast(PlannedSpace, space), config)
            for config in (trial.config, run.records[run.best].config)
        )
        table = np.array([list(cycles.values()), list(best_cycles.values())])
        table /= table[1].sum()
        causes, measured = [_CAUSES[cause] for cause in cycles], trial.latency_s / run.best_s
        return cls(causes, table[0], table[1], measured, position == run.best)

    @property
    def sentence(self) -> str:
        """What the estimate finds, and whether the measurement bears it out."""
        if self.is_best:
            name, share = self.causes[self.best.argmax()].name, self.best.max()
            return f"This is the best, and the estimate gives {share:.0%} of its time to {name}."
        estimated, measured = self.trial.sum(), self.measured
        expects = f"the estimate expects {estimated:.2f} times the best's time"
        took = f"this trial took {measured:.2f} times"
        culprit = f"with the largest loss to {self.causes[(self.trial - self.best).argmax()].name}"
        if estimated < _SAME and measured < _SAME:
            return f"There is little to explain: {expects}, and {took}."
        if estimated < _SAME:
            return f"The cause is not one that the model knows: {expects}, but {took}."
        if measured < _SAME:
            return f"The model is wrong here: {expects}, {culprit}, but {took}."
        if measured > max(2 * estimated - 1, _CLOSE * estimated):  # twice the gap
            return f"The model explains only part of the gap: {expects}, {culprit}, but {took}."
        if estimated > max(2 * measured - 1, _CLOSE * measured):
            return f"The model overstates the gap: {expects}, {culprit}, but {took}."
        return f"{expects[0].upper()}{expects[1:]}, {culprit}, and {took}."
