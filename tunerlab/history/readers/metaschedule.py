"""MetaSchedule's JSON databases, old and current. A trace's decisions become the knobs.

A database is two files: the tuning records, and the workloads that they refer to by index.
"""

import json
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunerlab.history.readers.interface import CompanionFileError
from tunerlab.history.readers.log import Log, add_trial
from tunerlab.history.readers.log_file import LogFile, Stamp
from tunerlab.history.readers.text import parse_json
from tunerlab.history.readers.values import format_argument, knob_value, split_knobs, static_shape
from tunerlab.history.task import Task
from tunerlab.operators.recorded import RecordedComputation
from tunerlab.spaces.space import Config

_TARGET_KEYS = ("tag", "mtriple", "mcpu", "mattr", "arch", "model", "device", "num-cores")


class MetaScheduleReader:
    """Reads the file of tuning records."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._tasks: dict[str, Task] = {}
        self._workload_hashes = _WorkloadHashes(log.path)
        log.is_outdated = self._workload_hashes.have_changed

    @staticmethod
    def claims(record: Any) -> bool:
        is_pair = isinstance(record, list) and [type(part) for part in record] == [int, list]
        return is_pair and len(record[1]) == 4 and isinstance(record[1][0], list)

    def add(self, record: list[Any]) -> None:
        workload_index, ((instructions, decisions), times_s, target, tensors) = record
        knobs = config(instructions, decisions)
        if (key := json.dumps([workload_index, target, tensors])) not in self._tasks:
            computation = self._computation(workload_index, instructions, tensors or [])
            origin = self._log.origin_of_target(_format_target(target or {}))
            self._tasks[key] = self._log.task(computation, origin)
        add_trial(self._tasks[key], knobs, times_s, failure=None, cost_s=None)

    def _computation(
        self, workload_index: int, instructions: list[Any], tensors: list[Any]
    ) -> RecordedComputation:
        # An instruction is its kind, its inputs, its attributes and its outputs.
        blocks = [step[2][0] for step in instructions if step[0] in ("GetBlock", "GetSBlock")]
        block = next((str(name) for name in blocks if name != "root"), "main")
        shapes = tuple(static_shape(tensor[2]) for tensor in tensors)
        digest = self._workload_hashes.get(workload_index)
        label = digest or str(workload_index)
        words = [block, *(format_argument(list(shape)) for shape in shapes), f"#{label[-6:]}"]
        key = digest or json.dumps([workload_index, tensors])
        return RecordedComputation(key, " ".join(words), block, shapes)


class _WorkloadHashes:
    """The workloads' hashes by index, from the file of workloads if it is beside the records.

    That file grows during a run, so it is read again when it has changed.
    """

    def __init__(self, records_path: Path) -> None:
        self._records_path = records_path
        self._stamps: dict[Path, Stamp] = {}
        self._hashes: dict[int, str] = {}
        self._answers: dict[int, str | None] = {}

    def get(self, index: int) -> str | None:
        self._refresh()
        return self._answers.setdefault(index, self._hashes.get(index))

    def have_changed(self) -> bool:
        """Return whether the file now contradicts an answer of `get`."""
        if self._answers:
            self._refresh()
        return any(self._hashes.get(index) != digest for index, digest in self._answers.items())

    def _refresh(self) -> None:
        path = self._records_path
        stem = path.name.lower().partition(".")[0].replace("tuning_record", "workload")
        stamps = {}
        for sibling in sorted(path.parent.iterdir()):
            if sibling != path and sibling.name.lower().startswith(f"{stem}."):
                with suppress(OSError):
                    stamps[sibling] = Stamp.of(sibling)
        if stamps != self._stamps:
            self._stamps, self._hashes = stamps, {}
            for sibling in stamps:
                with suppress(OSError):
                    self._hashes |= _read_workload_hashes(LogFile(sibling))


class WorkloadFileReader:
    """Recognises the file of workloads, which has no trials."""

    def claims(self, file: LogFile) -> bool:
        return any(map(_is_workload, file.opening_records))

    def read(self, file: LogFile, log: Log) -> None:
        raise CompanionFileError(f"{file.path} has only MetaSchedule's workloads; pass its folder")


def _is_workload(record: Any) -> bool:
    """A workload is stored as its structural hash and its module in base64."""
    return isinstance(record, list) and [type(part) for part in record] == [str, str]


def _read_workload_hashes(file: LogFile) -> dict[int, str]:
    records = map(parse_json, filter(str.strip, file.lines()))
    return {i: record[0] for i, record in enumerate(records) if _is_workload(record) and record[0]}


def _format_target(target: dict[str, Any]) -> str:
    options = (f"-{key}={knob_value(target[key])}" for key in _TARGET_KEYS if target.get(key))
    return " ".join([target.get("kind", "unknown target"), *options])


def config(instructions: list[Any], decisions: list[Any]) -> Config:
    """Return a trace as a config, with knobs for each sampling decision.

    The knob `sketch` tells traces of different structure apart. It is a checksum of the kinds of
    the instructions before post-processing, since those after it depend on the decisions, and of
    the loops that blocks are moved under.
    """
    kinds = [instruction[0] for instruction in instructions]
    end = kinds.index("EnterPostproc") if "EnterPostproc" in kinds else len(kinds)
    places = [str(step[1][1]) for step in instructions[:end] if step[0].endswith("ComputeAt")]
    knobs: Config = {"sketch": f"s{zlib.crc32(' '.join(kinds[:end] + places).encode()):08x}"}
    occurrences: Counter[str] = Counter()
    for index, decision in decisions:
        kind, _, attributes, _ = instructions[index]
        occurrences[kind] += 1
        number = occurrences[kind]
        if isinstance(decision, list):
            name = "tile" if kind == "SamplePerfectTile" else "partition"
            knobs |= split_knobs(f"{name}{number}", decision[1:])
        elif kind == "SampleCategorical":
            candidates = attributes[0]
            knobs[f"choice{number}"] = knob_value(candidates[decision])
        else:
            knobs[f"location{number}"] = knob_value(decision)
    return knobs
