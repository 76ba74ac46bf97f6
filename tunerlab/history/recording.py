"""The format of a recording: one target's batches of trials, each beside its reference timings.

docs/journal.md describes it. Latencies are stored as they were measured, and corrected when read.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from tunerlab.core.trial import SAMPLES, Sample, Status
from tunerlab.history.records import Record

FORMAT = 1


@dataclass(frozen=True)
class Batch:
    """Trials that were built together. A config is the list of its knobs' values."""

    sample: Sample
    at_s: float  # since 1970
    configs: list[list[Any]]
    statuses: list[Status]
    latencies_s: list[float | None]  # as a session would have measured them
    costs_s: list[float | None]
    errors: list[str | None]
    # Each config's later timings: its latency, and then that of each reference kernel around it.
    timings_s: list[list[list[float]]]

    def __post_init__(self) -> None:
        columns = self.statuses, self.latencies_s, self.costs_s, self.errors, self.timings_s
        if self.sample not in SAMPLES or any(len(c) != len(self.configs) for c in columns):
            raise ValueError("a batch needs a known sample, and a result for each config")


@dataclass(frozen=True)
class TaskRecording:
    """`fingerprint` identifies the program that `probe` stood for when it was recorded."""

    operator: Record
    knobs: list[str]
    references: list[list[Any]]
    probe: list[Any]
    fingerprint: str
    batches: list[Batch] = field(default_factory=list)
    subspace: dict[str, list[Any]] = field(default_factory=dict)  # that is measured whole

    def config(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self.knobs, values, strict=True))


@dataclass
class Recording:
    """The state that a file's records add up to. Its tasks are by name."""

    header: Record = field(default_factory=dict)
    tasks: dict[str, TaskRecording] = field(default_factory=dict)
    peak_gflops: float | None = None  # 0 on a device that has no kernel to measure it with

    def add(self, record: Record) -> None:
        """Apply one record. A malformed one raises `ValueError`, `KeyError` or `TypeError`."""
        kind = record["type"]
        if kind == "recording":
            self.header = {key: record[key] for key in ("format", "hardware", "versions")}
        elif kind == "peak":
            self.peak_gflops = float(record["gflops"])
        elif kind == "task":
            self.tasks[record["task"]] = TaskRecording(**_fields_of(TaskRecording, record))
        elif kind == "subspace":
            self._task_of(record).subspace.update(record["knobs"])
        elif kind == "batch":
            self._task_of(record).batches.append(Batch(**_fields_of(Batch, record)))
        else:
            raise ValueError(f"unknown record {kind!r}")

    def _task_of(self, record: Record) -> TaskRecording:
        if record["task"] not in self.tasks:
            raise ValueError(f"no earlier line describes the task {record['task']!r}")
        return self.tasks[record["task"]]


def _fields_of(kind: type, record: Record) -> Record:
    return {column.name: record[column.name] for column in fields(kind) if column.name in record}
