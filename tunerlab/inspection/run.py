"""A run: one task's trials on one device, as columns, whether from a session or from a log."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np

from tunerlab.core.trial import Trial
from tunerlab.features.candidates import Trials
from tunerlab.history.readers import journals
from tunerlab.history.reading import as_history
from tunerlab.history.task import Task
from tunerlab.inspection.table import GrowingTable, column, recorded_rows
from tunerlab.spaces.recorded import RecordedSpace
from tunerlab.spaces.space import Space

if TYPE_CHECKING:
    from tunerlab.tuning.session import Session, SessionTask

    AnySession = Session | SessionTask


@dataclass(frozen=True, eq=False)
class Run:
    """A snapshot of a task's trials. A trial's position is its index in `records`.

    `session` is set if the trials are of the device that a session tunes for. For a model, it is
    the `SessionTask`. `events` are the journal's records of how that session was steered.
    """

    task: Task
    session: AnySession | None = None
    events: list[dict[str, Any]] = field(default_factory=list)
    prefix_of: Run | None = None  # the full run, if this has only its first trials
    table: GrowingTable | None = None  # shared with earlier snapshots of a followed log

    def __len__(self) -> int:
        return len(self.task)

    def first(self, count: int) -> Run:
        """Return the run as it was after `count` trials, with no session."""
        task = replace(self.task, records=self.records[:count])
        until_s = self.records[count - 1].elapsed_s if count else 0
        events = [event for event in self.events if event["elapsed_s"] <= until_s]
        return Run(task, None, events, prefix_of=self)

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
        return f"{self.task.name} on {self.task.device}"

    @property
    def version(self) -> tuple[str, int, int, int]:
        """A key that differs between two snapshots if anything was recorded between them."""
        return self.label, len(self), len(self.events), len(self.task.rankings)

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
        return list(self.session.journal.contents.plug_ins.values()) if self.session else []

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

    @cached_property
    def best(self) -> int | None:
        """The position of the fastest trial; None if none has succeeded."""
        return int(np.nanargmin(self.latency_s)) if np.isfinite(self.latency_s).any() else None

    @property
    def best_s(self) -> float:
        """The lowest latency; NaN if no trial has succeeded."""
        return np.nan if self.best is None else float(self.latency_s[self.best])

    @property
    def failure_count(self) -> int:
        return int(np.isnan(self.latency_s).sum())

    @property
    def baseline_s(self) -> float | None:
        """The baseline's lowest latency, if it has been timed."""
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


def revision(session: AnySession) -> tuple[int, int, int, str]:
    """Return a cheap key that changes whenever `runs(session)` would."""
    contents = session.journal.contents
    return len(contents.trials), len(contents.events), len(contents.rankings), contents.device


def runs(source: Any) -> list[Run]:
    """Read a session, a history, a recorded task, the path of logs, a run, or a list of these."""
    if isinstance(source, Run):
        return [source]
    if isinstance(source, list | tuple):
        return [run for part in source for run in runs(part)]
    if is_session(source):
        return _runs_of_session(source)
    return [Run(task) for task in as_history(source).tasks]


def _runs_of_session(session: AnySession) -> list[Run]:
    contents, workload = session.journal.contents, session.workload
    all_events = contents.events[:]  # the session's thread may be adding to them
    # A model with nothing to tune has one placeholder task, which stands for the whole session.
    has_named_tasks = workload.is_model and bool(workload.tasks)
    found = []
    for task in journals.tasks(contents):
        if task.device != contents.device:
            found.append(Run(task))
        elif session.task_name in (None, task.name):
            events = [event for event in all_events if event.get("task") in (None, task.name)]
            steered = session.root.task(task.name) if has_named_tasks else session
            found.append(Run(task, steered, events))
    return found
