"""A run: one task's trials on one device, as columns, whether from a session or from a log."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np

from tunerlab.core.trial import Trial
from tunerlab.features.candidates import Trials
from tunerlab.history import reading
from tunerlab.history.readers import journals
from tunerlab.history.records import Ranking
from tunerlab.history.task import Task
from tunerlab.inspection.stored import StoredSessions
from tunerlab.inspection.table import GrowingTable, column, recorded_rows
from tunerlab.spaces.recorded import RecordedSpace
from tunerlab.spaces.space import Space

if TYPE_CHECKING:
    from tunerlab.tuning.race import Race
    from tunerlab.tuning.session import Session, SessionTask

    AnySession = Session | SessionTask


@dataclass(frozen=True, eq=False)
class Run:
    """A snapshot of a task's trials. A trial's position is its index in `records`.

    `session` is set if the trials are of the device that a session tunes for. For a model, it is
    the `SessionTask`. `events` are the journal's records of how that session was steered.
    `title` tells it from other runs of the same task and device, as in a race.
    """

    task: Task
    session: AnySession | None = None
    events: list[dict[str, Any]] = field(default_factory=list)
    prefix_of: Run | None = None  # the full run, if this has only its first trials
    table: GrowingTable | None = None  # shared with earlier snapshots of a followed log
    title: str = ""

    def __len__(self) -> int:
        return len(self.task)

    def first(self, count: int) -> Run:
        """Return the run as it was after `count` trials, with no session."""
        rankings = [r for r in self.task.rankings if r.trials <= count or not r.configs]
        task = replace(self.task, records=self.records[:count], rankings=rankings)
        until_s = self.records[count - 1].elapsed_s if count else 0
        events = [event for event in self.events if event["elapsed_s"] <= until_s]
        return Run(task, None, events, prefix_of=self, title=self.title)

    def continues(self, earlier: Run) -> bool:
        """Return whether this run starts with all the trials of another."""
        return self.records[: len(earlier)] == earlier.records

    @property
    def key(self) -> Hashable:
        """What identifies its task and device, even if a later log changes their names."""
        return self.task.operator, self.task.origin

    @property
    def records(self) -> list[Trial]:
        return self.task.records

    @property
    def label(self) -> str:
        place = f"{self.task.name} on {self.task.device}"
        return f"{self.title}: {place}" if self.title else place

    @property
    def version(self) -> tuple[Any, ...]:
        """A key that differs between two snapshots if anything was recorded between them."""
        session = self.session and (id(self.session.root), self.session.state)
        return self.label, session, len(self), len(self.events), len(self.task.rankings)

    @property
    def is_ranged(self) -> bool:
        """Whether the task is tuned for a range of shapes."""
        return bool(self.task.operator.ranges)

    @property
    def is_of_model(self) -> bool:
        """Whether its session tunes a whole model."""
        return self.session is not None and self.session.root.workload.is_model

    @property
    def is_steerable(self) -> bool:
        """Whether it has a session with something to tune."""
        return self.session is not None and bool(self.task.device)

    @property
    def is_live(self) -> bool:
        """Whether it has a session that measures on a real device."""
        return self.session is not None and not self.session.journal.contents.is_replay

    @cached_property
    def is_replay(self) -> bool:
        """Whether its trials were looked up in a recording."""
        return bool(self.records) and self.records[0].origin == "replayed"

    @property
    def plug_in_names(self) -> list[str]:
        """The names of its session's strategy and cost model. A log has none."""
        plug_ins = self.session.plug_ins if self.session and self.is_steerable else {}
        return [plug_ins[kind] for kind in ("strategy", "cost_model") if kind in plug_ins]

    @cached_property
    def space(self) -> Space:
        """Its session's whole space if it has one, or else the configs that were recorded."""
        if self.prefix_of is not None:
            return self.prefix_of.space
        if self.table is not None:
            return self.table.space(self.task)
        session = self.session
        if session and session.workload.tasks and session.space.hardware.name == self.task.device:
            return session.space
        return self.task.space

    @cached_property
    def trials(self) -> Trials:
        """The trials as cost models take them. For a long log, the first use is slow."""
        if self.prefix_of is not None:
            return self.prefix_of.trials[: len(self)]
        if self.table is not None:
            rows = recorded_rows(cast(RecordedSpace, self.space))[: len(self)]
        else:
            rows = self.space.rows(record.config for record in self.records)
        return Trials(self.space, rows, self.latency_s)

    @property
    def has_cached_trials(self) -> bool:
        return "trials" in vars(self)

    def _column(self, name: str) -> np.ndarray:
        return self.table.column(self.records, name) if self.table else column(self.records, name)

    @cached_property
    def latency_s(self) -> np.ndarray:
        """Each trial's latency; NaN for a failure."""
        return self._column("latency_s")

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each trial's score from before it was measured; NaN if it had none."""
        return self._column("predicted")

    @cached_property
    def rounds(self) -> np.ndarray:
        """Each trial's round, counted from 0. In a journal, tasks and devices share one count."""
        return np.unique(self._column("round"), return_inverse=True)[1]

    @cached_property
    def elapsed_s(self) -> np.ndarray:
        """When each trial ended; NaN if the log does not say. A replay adds the recorded time."""
        recorded_s = np.nancumsum(self._column("cost_s")) if self.is_replay else 0
        return self._column("elapsed_s") + recorded_s

    @property
    def has_times(self) -> bool:
        """Whether `elapsed_s` is known for every trial."""
        return bool(np.isfinite(self.elapsed_s).all())

    @property
    def decider(self) -> Ranking | None:
        """The re-measurement that has named the winner of all the trials, if one has."""
        last = next(reversed(self.task.rankings), None)
        return last if last and last.decides(len(self)) else None

    @cached_property
    def best(self) -> int | None:
        """The position of the winner, or else of the fastest trial; None if none has succeeded."""
        if self.decider:
            winner = self.decider.configs[0]
            for position, trial in enumerate(self.records):
                if trial.latency_s and trial.config == winner:
                    return position
        return int(np.nanargmin(self.latency_s)) if np.isfinite(self.latency_s).any() else None

    @property
    def best_s(self) -> float:
        """The latency of the best, as timed again if it has been; NaN if no trial has succeeded."""
        if ranking := self.decider:
            return geometric_mean(ranking.chosen_s) if ranking.samples_s else ranking.latencies_s[0]
        return np.nan if self.best is None else float(self.latency_s[self.best])

    @property
    def failure_count(self) -> int:
        return int(np.isnan(self.latency_s).sum())

    @property
    def baseline_s(self) -> float | None:
        """The baseline's latency beside the winner, or else its lowest, if it has been timed."""
        if self.decider:
            return self.decider.baseline_s
        rankings = self.task.rankings
        return min((ranking.baseline_s for ranking in rankings if ranking.baseline_s), default=None)

    @property
    def by_hand(self) -> list[int]:
        """The positions of the trials whose configs the user chose."""
        device = self.task.device
        positions = (event["trial"] for event in self.events if event.get("device") == device)
        return [position for position in positions if position < len(self)]

    def speed(self, latency_s: Any) -> Any:
        """Convert a latency, or an array of them, to `speed_unit`."""
        return (self.task.operator.flops / 1e9 or 1.0) / latency_s

    @property
    def speed_unit(self) -> str:
        return "GFLOP/s" if self.task.operator.flops else "calls/s"

    @property
    def arithmetic_intensity(self) -> float | None:
        """The task's FLOPs for each byte of its tensors; None if the log does not give both."""
        operator = self.task.operator
        if not operator.flops or len(operator.shapes) < 2:
            return None
        elements: Any = sum(map(prod, operator.shapes))
        return operator.flops / (np.dtype(operator.dtype).itemsize * elements)


def is_session(source: object) -> TypeGuard[AnySession]:
    """Return whether this is a session or one task of a session."""
    return hasattr(source, "journal")  # importing their classes would import PyTorch


def is_race(source: object) -> TypeGuard[Race]:
    return isinstance(source, Mapping) and hasattr(source, "winner")


def revision(session: AnySession) -> tuple[int, int, int, str]:
    """Return a cheap key that changes whenever `runs(session)` would."""
    contents = session.journal.contents
    return len(contents.trials), len(contents.events), len(contents.rankings), contents.device


def runs(source: Any) -> list[Run]:
    """Read a session, a race, a history, a recorded task, a path, a run, or a list of these.

    The sessions that are stored at a path are opened, and its other files are read as logs.
    """
    if isinstance(source, Run):
        return [source]
    if is_race(source):
        source = list(source.values())
    if isinstance(source, list | tuple):
        return _told_apart([run for part in source for run in runs(part)])
    if is_session(source):
        return _runs_of_session(source)
    if isinstance(source, str | os.PathLike):
        stored = StoredSessions(path := reading.absolute(source))
        others = stored.take(list(reading.find_files([path])))
        if stored.sessions:
            return runs([*stored.sessions, reading.read_any_logs(others)])
    return [Run(task) for task in reading.as_history(source).tasks]


def _told_apart(found: list[Run]) -> list[Run]:
    """Give a title to each session's run that has the label of another run."""
    counts, numbers = Counter(run.label for run in found), Counter[str]()
    for position, run in enumerate(found):
        if run.session and counts[run.label] > 1:
            numbers[run.label] += 1
            title = f"{numbers[run.label]}. {run.title or ' with '.join(run.plug_in_names)}"
            found[position] = replace(run, title=title)
    return found


def _runs_of_session(session: AnySession) -> list[Run]:
    contents, workload = session.journal.contents, session.workload
    all_events = contents.events[:]  # the session's thread may be adding to them
    # A model with nothing to tune has one placeholder task, which stands for the whole session.
    has_named_tasks = workload.is_model and bool(workload.tasks)
    found = []
    for task in journals.tasks(contents):
        if task.device != contents.device:
            found.append(Run(task, title=session.root.label))
        elif session.task_name in (None, task.name):
            events = [event for event in all_events if event.get("task") in (None, task.name)]
            steered = session.root.task(task.name) if has_named_tasks else session
            found.append(Run(task, steered, events, title=session.root.label))
    return found
