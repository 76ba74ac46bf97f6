"""Pause, resume, step and stop a session, and see how far it has come."""

import math
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any

from tunerlab.core.budget import Budget, Clock
from tunerlab.history.journal import Journal
from tunerlab.tuning.driver import CONVERGED, SPENT, Driver, State


class RunControl:
    """The state and the budget of a whole session. Any thread may call its methods."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def journal(self) -> Journal:
        return self._driver.journal

    @property
    def clock(self) -> Clock:
        return self._driver.clock

    @property
    def state(self) -> State:
        """One of "running", "paused", "finished", "stopped" and "failed"."""
        return self._driver.state

    @property
    def reason(self) -> str | None:
        """Why the session ended."""
        return self._driver.reason

    @property
    def active(self) -> bool:
        """Whether it is running or paused."""
        return self._driver.active

    @property
    def is_stopping(self) -> bool:
        """Whether it is ending, and has only to name the winner."""
        return self._driver.is_stopping

    @property
    def budget(self) -> Budget:
        return self._driver.budget

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        if self.reason in (SPENT, CONVERGED):
            return 1.0
        gain = self.expected_gain if self.budget.min_gain else None
        return min(1.0, self.budget.progress(self.clock.elapsed_s, self._trial_count, gain))

    @property
    def expected_gain(self) -> float | None:
        """The share by which as many trials again should raise the speed; None at first.

        It is an estimate from how the results have improved so far.
        """
        return self._driver.expected_gain

    @property
    def _trial_count(self) -> int:
        contents = self.journal.contents
        return len(contents.trials_on(contents.device))

    def start(
        self, budget: Budget, since: float | None = None, paused: bool = False, **details: Any
    ) -> None:
        """Run until `budget`, a total for the whole session, is spent."""
        self._driver.run("pause" if paused else "run", budget, since, **details)
        if paused:
            self.wait()

    def pause(self, *, wait: bool = True) -> None:
        """Stop the clock and leave the CPU alone, until `resume` or `step`."""
        self._driver.interrupt("pause", wait)

    def stop(self, *, wait: bool = True) -> None:
        """End the session and name the winner. It keeps its results, and can be resumed."""
        self._driver.interrupt("stop", wait)

    def step(self, *, until: int | None = None, wait: bool = True) -> None:
        """Whatever the budget, measure one batch, or `until` there are so many trials; pause."""
        if until is not None and not (isinstance(until, Integral) and until >= 0):
            raise ValueError(f"until={until!r}: expected a number of trials")
        if until is None or until > self._trial_count:
            self._driver.step(until)
        if wait:
            self.wait()

    def resume(self, *, seconds: float | None = None, trials: int | None = None) -> None:
        """Go on, with so many more `seconds` or `trials` if they are given."""
        more = Budget.of(seconds, trials)
        if not more and not self.active and self.progress >= 1:
            raise ValueError("the budget is spent; give more, as in resume(seconds=10)")
        elapsed_s, count = self.clock.elapsed_s, self._trial_count
        if self.reason == SPENT and count < (self.budget.trials or math.inf):
            elapsed_s = max(elapsed_s, self.budget.seconds or 0)  # it ended a little early
        budget = Budget() if self.budget.min_gain and self.progress >= 1 else self.budget
        self._driver.run("run", budget.extended(more, elapsed_s, count) if more else None)

    def wait(self, timeout: float | None = None) -> bool:
        """Return True once the session has ended or paused, or False after `timeout` seconds.

        Raises what a plug-in raised. An interrupt stops the session and keeps its results.
        """
        try:
            is_idle = self._driver.wait(timeout)
        except KeyboardInterrupt:
            self.stop()
            raise
        if is_idle and self._driver.error:
            raise self._driver.error
        return is_idle

    def between_rounds(self) -> AbstractContextManager[None]:
        """Wait for the round in progress, and hold the next one back. The clock runs on."""
        return self._driver.locked()
