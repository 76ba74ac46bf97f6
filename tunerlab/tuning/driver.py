"""The thread that runs a session's rounds, and the states that it moves through."""

import atexit
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

from tunerlab.core import background, heap
from tunerlab.core.budget import Budget, Clock
from tunerlab.history.journal import Journal, JournalInUseError
from tunerlab.measure.interface import Device
from tunerlab.pytorch.threads import end_idle_threads
from tunerlab.tuning.scheduler import TaskScheduler

State = Literal["running", "paused", "finished", "stopped", "failed"]
_Start = Literal["run", "step", "pause"]
SPENT = "the budget is spent"
CONVERGED = "more time is expected to gain less than 1%"
_STATELESS_EVENTS = ("restrict", "configure", "hand", "sweep", "weigh", "profile")
_IDLE_S = 120  # after a pause this long, a session ends its workers


class Driver:
    """Callers make requests, and the thread acts on them between trials.

    `locked()` is always taken before `_changed`, never after it. With nothing to tune, there is no
    `scheduler`.
    """

    def __init__(
        self, scheduler: TaskScheduler | None, journal: Journal, clock: Clock, device: Device
    ) -> None:
        self.scheduler, self.journal, self.clock, self.device = scheduler, journal, clock, device
        events = [e for e in journal.contents.events if e["name"] not in _STATELESS_EVENTS]
        last = events[-1] if events else {}
        self.state: State = last.get("state", "stopped")
        self.reason: str | None = last.get("reason", "its journal breaks off here")
        self.error: BaseException | None = None
        self._request: Literal["run", "step", "pause", "stop"] = "stop"
        self._step_until: int | None = None  # the count of trials at which a step ends
        self._changed = threading.Condition()
        self._turnstile, self._lock = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._lock_owner: threading.Thread | None = None

    @property
    def active(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def is_stopping(self) -> bool:
        return self._request == "stop" and self.state == "running"

    @property
    def budget(self) -> Budget:
        return self.journal.contents.budget

    @property
    def expected_gain(self) -> float | None:
        return self.scheduler.expected_gain if self.scheduler else None

    def step(self, until: int | None) -> None:
        """Measure until there are so many trials, or else one batch, and pause."""
        self._step_until = until
        self.run("step", None)

    def run(
        self, request: _Start, budget: Budget | None, since: float | None = None, **details: Any
    ) -> None:
        """Make a request, starting the thread if need be. The clock counts from `since`, or now.

        `details` go into the request's event.
        """
        end_idle_threads()
        with self._changed:
            self._changed.wait_for(lambda: not (self.active and self._request == "stop"))
            if self.active:
                self._set_running(request, budget, since, **details)
                return
        with self.locked(), self._changed:
            if not self.active:
                self._start_thread()
            self._set_running(request, budget, since, **details)

    def _start_thread(self) -> None:
        self.journal.acquire()
        try:
            self.clock.restore(self.journal.contents.phases)
            if self.scheduler:
                self.scheduler.begin()
        except BaseException:
            self.journal.release()
            raise
        self.reason = self.error = None
        background.start(self._main)
        atexit.register(self._pause_at_exit)

    def _set_running(
        self, request: _Start, budget: Budget | None, since: float | None, **details: Any
    ) -> None:
        self._request, self.state = request, "running"
        self.clock.start(since)
        self._changed.notify_all()
        event: str = request
        if budget and budget != self.budget:
            event = "budget" if self.budget else request
            self.journal.append("budget", **asdict(budget))
        self.record(event, **details)

    def interrupt(self, request: Literal["pause", "stop"], wait: bool) -> None:
        """Ask a running thread to pause or to stop."""
        with self._changed:
            if self.active and self._request not in (request, "stop"):
                self._request = request
                if request == "stop":
                    self.state = "running"  # until the winner is named
                self._changed.notify_all()
                self.record(request)
        if wait:
            self.wait(None)

    def wait(self, timeout: float | None) -> bool:
        """Wait until the thread has paused or ended, and return whether it has."""
        if threading.current_thread() is self._thread:
            return False  # a plug-in cannot wait for the round that it is part of
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._changed:
            while self.state == "running" and (left := end - time.monotonic()) > 0:
                self._changed.wait(min(left, 0.2))  # a long wait cannot be interrupted on Windows
            return self.state != "running"

    def record(self, event: str, **details: Any) -> None:
        """Append an event to the journal, without the details that are None."""
        details = {key: value for key, value in details.items() if value is not None}
        elapsed_s = round(self.clock.elapsed_s, 4)
        self.journal.append("event", name=event, elapsed_s=elapsed_s, **details)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the tuners. A waiting caller goes before the next round. It is reentrant."""
        if threading.current_thread() is self._lock_owner:
            yield
            return
        with self._turnstile:
            self._lock.acquire()
        self._lock_owner = threading.current_thread()
        try:
            yield
        finally:
            self._lock_owner = None
            self._lock.release()

    @contextmanager
    def writing(self, waits: bool = True) -> Iterator[None]:
        """Lock the tuners for a caller, and store what it does unless the journal is taken.

        Without `waits`, the caller goes on beside a round that is in progress.
        """
        with self.locked() if waits or not self.active else nullcontext():
            if self.active:
                yield
                return
            with suppress(JournalInUseError, OSError):
                self.journal.acquire()
            try:
                yield
            finally:
                if self.scheduler:
                    self.scheduler.close()
                self.journal.release()

    def begin_outside_run(self) -> None:
        """Record the device and restore the tuners, before a caller measures on its own."""
        if self.scheduler and not self.active:
            self.scheduler.begin()

    def _main(self) -> None:
        state: State = "failed"
        self._thread = threading.current_thread()
        try:
            state, reason = self._run_rounds()
        except BaseException as error:
            self.error, reason = error, f"{type(error).__name__}: {error}"
        with self._changed:
            self._request = "stop"
        with self.locked():
            if self.scheduler:
                self.scheduler.close()
            heap.trim()
            with self._changed:
                self.clock.stop()
                with suppress(OSError):
                    self.journal.append("clock", phases=self.clock.phases)
                    self.record("end", state=state, reason=reason)
                self.journal.release()
                self.state, self.reason, self._thread = state, reason, None
                atexit.unregister(self._pause_at_exit)
                self._changed.notify_all()

    def _run_rounds(self) -> tuple[State, str]:
        """Run until the budget is spent or a stop is requested, and then name the winners."""
        scheduler = self.scheduler
        if scheduler is None:
            return "finished", "there is nothing to tune"
        while True:
            reason, budget = None, self.budget
            while reason is None and self._wait_while_paused(scheduler):
                with self.locked():
                    budget = self.budget
                    reason = self._run_round(scheduler)
            with self.locked():
                with self._changed:
                    is_stopped = self._request == "stop"
                    if not is_stopped and reason in (SPENT, CONVERGED) and self.budget != budget:
                        continue  # more was added at the last moment
                    self._request = "stop"
                if is_stopped:
                    scheduler.select_winners(min(self.clock.elapsed_s, 10))
                    return "stopped", "on request"
                left_s = (self.budget.seconds or math.inf) - self.clock.elapsed_s
                scheduler.select_winners(self._planned_s, left_s)
            return "finished", reason or SPENT

    @property
    def _planned_s(self) -> float | None:
        """The length of the session, of which its last re-measurement takes a share."""
        return max(self.clock.elapsed_s, 20) if self.budget.min_gain else self.budget.seconds

    def _wait_while_paused(self, scheduler: TaskScheduler) -> bool:
        """Return False if the session is to stop."""
        while True:
            with self._changed:
                if self._request != "pause":
                    self.clock.start()
                    return self._request != "stop"
                self.clock.stop()
                self.state = "paused"
                self._changed.notify_all()
                was_woken = self._changed.wait_for(lambda: self._request != "pause", _IDLE_S)
            if not was_woken:
                with self.locked():
                    scheduler.close()

    def _run_round(self, scheduler: TaskScheduler) -> str | None:
        """Return the reason if the session is over."""
        is_step, done = self._request == "step", scheduler.trial_count
        reserved_s = scheduler.final_seconds(self._planned_s) if done else 0
        gain = self.expected_gain if self.budget.min_gain else None

        def progress() -> float:
            return self.budget.progress(self.clock.elapsed_s + reserved_s, done, gain)

        spent = min(progress(), 1)
        if is_step:
            until = self._step_until
            limit = None if until is None else max(until - done, 1)
            measure = partial(scheduler.run_round, limit, spent, lambda: self._request == "stop")
            if (reason := measure()) and until:  # a strategy that has settled may start afresh
                reason = measure()
            with self._changed:
                if self._request == "step" and scheduler.trial_count >= (until or 0):
                    self._request = "pause"
            return reason
        if spent >= 1:
            return CONVERGED if gain and gain <= (self.budget.min_gain or 0) else SPENT
        left = self.budget.trials_left(self.clock.elapsed_s + reserved_s, done)
        return scheduler.run_round(left, spent, lambda: self._request != "run" or progress() >= 1)

    def _pause_at_exit(self) -> None:
        """Leave no worker behind, and no thread inside a library that is being torn down."""
        self.interrupt("pause", wait=False)
        self.wait(5)
