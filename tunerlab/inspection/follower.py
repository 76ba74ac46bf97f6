"""The runs of logs that another process is still writing."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunerlab.history import reading
from tunerlab.history.bad_lines import first_few
from tunerlab.history.following import FollowedLogs
from tunerlab.history.history import History
from tunerlab.inspection.run import Run, revision, runs
from tunerlab.inspection.stored import StoredSessions
from tunerlab.inspection.table import GrowingTable

_POLL_S = 0.25


class Follower:
    """Follow a log, or the logs under a folder. `device` is as for `tl.read_logs`.

    `runs` and `history` are snapshots, which `update` replaces and never changes. A file that is
    no log is an error at first, unless it is empty or its first record is half written.

    A stored session is opened, unless another process is writing it or `device` is given.
    """

    def __init__(self, path: str | os.PathLike[str], device: str | None = None) -> None:
        self._stored = StoredSessions(reading.absolute(path))
        self._logs = FollowedLogs(path, device, list if device else self._stored.take)
        self._revisions: list[Any] = []  # of the sessions
        self._session_runs: list[Run] = []
        self.log_runs: list[Run] = []
        self._lock = threading.Lock()
        self._take_runs()
        self._take_sessions()

    def __repr__(self) -> str:
        return f"Follower({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._logs.path

    @property
    def sessions(self) -> list[Any]:
        return self._stored.sessions

    @property
    def runs(self) -> list[Run]:
        return self._session_runs + self.log_runs

    @property
    def history(self) -> History:
        """The trials that `tl.read_logs` would have given at the last `update`."""
        stored = History(run.task for run in self._session_runs if len(run))
        return stored + self._logs.history if self._session_runs else self._logs.history

    @property
    def written_at(self) -> float | None:
        """When a log was last written to, as `time.time()` counts; None if there is no log."""
        return self._logs.written_at

    @property
    def status(self) -> str:
        """A sentence that says what is being followed."""
        if self.path.exists():
            return f"Following {self.path}."
        return f"{self.path} has been deleted, and will be followed again if it comes back."

    @property
    def problems(self) -> list[str]:
        """Sentences on what could not be read.

        A tuner's folder has other files too, which are mentioned only while there is no trial.
        """
        history = self._logs.history
        problems = [
            f"Skipped {len(numbers):,} bad line(s) of {path.name}: {first_few(numbers)}."
            for path, numbers in history.bad_lines.items()
        ]
        if self.path in history.skipped:
            problems.append(f"{history.skipped[self.path]}.")
        elif history.skipped and not self.runs:
            names = first_few([path.name for path in history.skipped])
            problems.append(f"These files are no logs: {names}.")
        return problems

    def update(self) -> bool:
        """Read what has been written since the last call, and return whether `runs` has changed."""
        with self._lock:
            earlier_runs = self.runs
            if self._logs.update():
                self._take_runs()
            self._take_sessions()
            return self.runs != earlier_runs

    def watch(self, idle_s: float | None = None) -> Iterator[list[Run]]:
        """Update a few times a second, and each time yield the runs that have a new best.

        The first list has every run with a success, and most others are empty. This ends when no
        trial has come for `idle_s` seconds, or else never.
        """
        if idle_s is not None and not idle_s >= 0:
            raise ValueError(f"idle_s={idle_s!r}: expected seconds, or None to wait for ever")
        bests_s: dict[str, float] = {}
        shown, changed_at = self.runs, time.monotonic()
        while True:
            began = time.monotonic()
            self.update()
            now = time.monotonic()
            if self.runs != shown:
                shown, changed_at = self.runs, now
            improved = [r for r in shown if r.best is not None and bests_s.get(r.label) != r.best_s]
            bests_s |= {run.label: run.best_s for run in improved}
            yield improved
            if idle_s is not None and now - changed_at >= idle_s:
                return
            time.sleep(max(_POLL_S, now - began))

    def _take_sessions(self) -> None:
        revisions = [(id(session), revision(session)) for session in self.sessions]
        if revisions != self._revisions:
            self._revisions, self._session_runs = revisions, runs(self.sessions)

    def _take_runs(self) -> None:
        earlier_runs = {run.key: run for run in self.log_runs}
        found = []
        for run in map(Run, self._logs.history.tasks):
            earlier = earlier_runs.get(run.key)
            if earlier is None or run.label != earlier.label or not run.continues(earlier):
                found.append(replace(run, table=GrowingTable()))
            elif len(run) == len(earlier) and run.task.rankings == earlier.task.rankings:
                found.append(earlier)
            else:
                found.append(replace(run, table=earlier.table))
        self.log_runs = found
