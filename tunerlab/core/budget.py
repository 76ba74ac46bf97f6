"""A session's clock, and what it may spend."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any


class Clock:
    """A stopwatch that accounts its time to named phases. Any thread may use it."""

    def __init__(self) -> None:
        # A message about the latest wait for the CPU: whom it waited for, or did not wait for.
        self.notice: str | None = None
        self.counts_waiting = True  # for its turn on the CPU
        self._lock = threading.Lock()
        self._spent: dict[str, float] = defaultdict(float)
        self._phase = "start"
        self._since = math.inf  # when time was last charged; infinite while it is stopped

    def _charge(self, now: float) -> None:
        """Add the time up to `now` to the current phase, if the clock is running."""
        if self._since <= now:
            if self.counts_waiting or self._phase != "wait":
                self._spent[self._phase] += now - self._since
            self._since = now

    def start(self, since: float | None = None) -> None:
        """Run from now, or from an earlier reading of `time.monotonic`."""
        with self._lock:
            self._since = min(self._since, since or time.monotonic())

    def stop(self) -> None:
        with self._lock:
            self._charge(time.monotonic())
            self._since = math.inf

    def restore(self, phases: dict[str, float]) -> None:
        """Replace the seconds of each phase, as when a session is resumed."""
        with self._lock:
            self._spent.clear()
            self._spent.update(phases)

    @property
    def phases(self) -> dict[str, float]:
        """The seconds spent in each phase so far."""
        with self._lock:
            self._charge(time.monotonic())
            return dict(self._spent)

    @property
    def elapsed_s(self) -> float:
        return sum(self.phases.values())

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Account the time inside the block to this phase, and not to the enclosing one."""
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def _switch(self, name: str) -> str:
        with self._lock:
            self._charge(time.monotonic())
            outer, self._phase = self._phase, name
        return outer


@dataclass(frozen=True)
class Budget:
    """Limits on a whole session, which ends when it reaches either. None is no limit.

    With `min_gain`, it also ends once more trials are expected to gain less than that share.
    """

    seconds: float | None = None
    trials: int | None = None
    min_gain: float | None = field(default=None, kw_only=True, repr=False)

    @classmethod
    def of(cls, seconds: Any, trials: Any) -> "Budget":
        """Return the budget for a user's arguments, having checked them."""
        if seconds is not None and not _is_positive(seconds, Real):
            raise ValueError(f"seconds={seconds!r}: expected a positive number")
        if trials is not None and not _is_positive(trials, Integral):
            raise ValueError(f"trials={trials!r}: expected a positive whole number")
        return cls(seconds and float(seconds), trials and int(trials))

    def __bool__(self) -> bool:
        return bool(self.seconds or self.trials)

    def progress(self, elapsed_s: float, trials: int, gain: float | None = None) -> float:
        """Return the share that is spent, which is 1 or more when the session is over."""
        shares = elapsed_s / (self.seconds or math.inf), trials / (self.trials or math.inf)
        return max(*shares, self.min_gain / gain if self.min_gain and gain else 0)

    def trials_left(self, elapsed_s: float, trials: int) -> int | None:
        """Return the most trials that the next batch may have, or None if only time limits it."""
        return self.trials and self.trials - trials

    def with_minimums(self, seconds: float, trials: int) -> "Budget":
        """Return the same limits, set to end the session only once it has spent this much too."""
        if seconds or trials:
            return ExtendedBudget(
                self.seconds, self.trials, seconds, trials, min_gain=self.min_gain
            )
        return Budget(self.seconds, self.trials, min_gain=self.min_gain)

    @property
    def minimums(self) -> tuple[float, int]:
        """The seconds and the trials that the session spends whatever its limits."""
        return 0, 0

    def extended(self, more: "Budget", elapsed_s: float, trials: int) -> "Budget":
        """Return this budget with `more` added, for a session that has spent so much.

        The session then ends no sooner than it would have, and not before it has had `more`.
        Nothing is carried over from a budget that is spent.
        """
        if not self or self.progress(elapsed_s, trials) >= 1:
            return Budget(
                more.seconds and elapsed_s + more.seconds, more.trials and trials + more.trials
            )
        # A limit is raised, but none is made where there was none, as it might be reached first.
        max_seconds, max_trials = self.seconds, self.trials
        if max_seconds and more.seconds:
            max_seconds = max(max_seconds, elapsed_s) + more.seconds
        if max_trials and more.trials:
            max_trials = max(max_trials, trials) + more.trials
        # A limit in the other unit must not cut short what is added.
        min_seconds, min_trials = self.minimums
        if (max_trials or self.min_gain) and more.seconds and not more.trials:
            min_seconds = max(min_seconds, elapsed_s) + more.seconds
        if max_seconds and more.trials and (self.min_gain or not more.seconds):
            min_trials = max(min_trials, trials) + more.trials
        raised = replace(self, seconds=max_seconds, trials=max_trials)
        return raised.with_minimums(min_seconds, min_trials)


UNTIL_CONVERGED = Budget(120.0, min_gain=0.01)  # of a session that is given none


def _is_positive(value: Any, kind: type) -> bool:
    """Return whether `value` is a finite number of this kind, and above zero."""
    if isinstance(value, bool) or not isinstance(value, kind):
        return False
    return 0 < float(value) < math.inf  # type: ignore[arg-type]


@dataclass(frozen=True)
class ExtendedBudget(Budget):
    """A budget whose limits end the session only once it has also spent its minimums.

    Adding trials to a limit in seconds gives one, as does the reverse. The minimums are totals for
    the whole session, like the limits.
    """

    min_seconds: float = 0
    min_trials: int = 0

    @property
    def minimums(self) -> tuple[float, int]:
        return self.min_seconds, self.min_trials

    def progress(self, elapsed_s: float, trials: int, gain: float | None = None) -> float:
        pairs = zip((elapsed_s, trials), self.minimums, strict=True)
        shares = [spent / minimum for spent, minimum in pairs if minimum]
        return min([super().progress(elapsed_s, trials, gain), *shares])

    def trials_left(self, elapsed_s: float, trials: int) -> int | None:
        if super().progress(elapsed_s, trials) < 1:
            return super().trials_left(elapsed_s, trials)
        return self.min_trials - trials if trials < self.min_trials else None
