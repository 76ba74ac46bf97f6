"""The journal's format: append-only JSON lines, and the state that they add up to.

docs/journal.md describes the format. Bundles carry this module, so it imports only the standard
library, `tunerlab.core` and `tunerlab.targets`.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from tunerlab.core import dispatch
from tunerlab.core.budget import Budget
from tunerlab.core.trial import COLUMNS, Trial
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget, stored_hardware

FORMAT = 1
FILE_NAME = "journal.jsonl"
MAX_BYTES = 1 << 30

Record = dict[str, Any]


class NewerFormatError(ValueError):
    """A journal was written by a later release. The message continues the file's name."""


@dataclass(frozen=True)
class Ranking:
    """The result of a re-measurement: configs timed alternately with the baseline, fastest first.

    `trials` is the number of trials that the task had at the time.
    """

    device: str
    trials: int
    configs: list[dict[str, Any]]
    latencies_s: list[float]
    baseline_s: float | None
    peak_gflops: float | None
    samples_s: list[list[float]] | None = None  # of each config, on each sampled shape of a range
    baselines_s: list[float] | None = None  # on each sampled shape of a range
    task: str | None = None  # set only in a model's session

    @cached_property
    def choices(self) -> list[dispatch.Choice]:
        """The sets of configs that could be deployed, the best first."""
        return dispatch.ranked(self.configs, self.samples_s or self.latencies_s, bool(self.task))

    @property
    def chosen_s(self) -> list[float]:
        """The best choice's latency on each sampled shape."""
        best = self.choices[0]
        table = self.samples_s or [[latency_s] for latency_s in self.latencies_s]
        rows = [self.configs.index(best.configs[position]) for position in best.by_sample]
        return [table[row][sample] for sample, row in enumerate(rows)]

    def decides(self, trials: int) -> bool:
        """Return whether this ranking names the winner of a task with that many trials."""
        return bool(self.configs) and self.trials == trials


_RANKING_FIELDS = frozenset(column.name for column in fields(Ranking))
_OPTIONAL_COLUMNS = {"cost_s": None, "samples_s": None, "sample": None}
_trial_columns = itemgetter(*COLUMNS)


@dataclass
class Contents:
    """The state that a journal's records add up to.

    Another TVM generates other code for the same config, so results from any version but
    `tvm_version` are filed under a device name of their own. None accepts every version.
    """

    tvm_version: str | None = None
    header: Record = field(default_factory=dict)
    device: str = ""  # of the latest run, as `trials` names it
    devices: dict[str, CpuTarget | GpuTarget] = field(default_factory=dict)
    is_replay: bool = False
    sampling: str = ""  # of a replay: what its recording holds
    plug_ins: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    rankings: list[Ranking] = field(default_factory=list)
    events: list[Record] = field(default_factory=list)
    budget: Budget = field(default_factory=Budget)
    phases: dict[str, float] = field(default_factory=dict)
    bad_lines: list[int] = field(default_factory=list)
    _device_suffix: str = ""
    _trial_counts: Counter[str] = field(default_factory=Counter)  # by device

    def add(self, record: Record) -> None:
        """Apply one record. A malformed one raises `ValueError`, `KeyError` or `TypeError`."""
        kind = record["type"]
        if "strategy" in record:
            self.plug_ins = {name: str(record[name]) for name in ("strategy", "cost_model")}
        if kind == "trial":
            trial = Trial(*_trial_columns(_OPTIONAL_COLUMNS | record))
            self._advance_clock(trial.elapsed_s)
            self.trials.append(trial := self._with_device_suffix(trial))
            self._trial_counts[trial.device] += 1
        elif kind == "ranking":
            known = {key: value for key, value in record.items() if key in _RANKING_FIELDS}
            self.rankings.append(self._with_device_suffix(Ranking(**known)))
        elif kind == "clock":
            self.phases = {name: float(seconds) for name, seconds in record["phases"].items()}
        elif kind == "budget":
            self.budget = _budget(record)
        elif kind == "event":
            required = {"name": record["name"], "elapsed_s": record["elapsed_s"]}
            after = self.device, self._trial_counts[self.device]  # which the order implies
            self.events.append(required | record | {"after": after})
        elif kind == "run":
            self._begin_run(record)
        elif kind == "header" and record["format"] > FORMAT:
            raise NewerFormatError(
                f"is in journal format {record['format']}, and this TunerLab reads "
                f"up to format {FORMAT}; upgrade TunerLab"
            )
        elif kind == "header" and not self.header:
            required = {"workload": record["workload"]}
            self.header = required | record
        else:
            raise ValueError(f"unknown record {kind!r}")

    def trials_on(self, device: str, task: str | None = None) -> list[Trial]:
        """Return the trials on a device. `task` narrows them to one task of a model."""
        return [t for t in self.trials if t.device == device and task in (None, t.task)]

    def rankings_on(self, device: str, task: str | None = None) -> list[Ranking]:
        return [r for r in self.rankings if r.device == device and task in (None, r.task)]

    def latest(self, name: str, task: str | None = None) -> Record:
        """Return the last event with this name and task, or an empty record."""
        found = (e for e in self.events[::-1] if e["name"] == name and e.get("task") == task)
        return next(found, {})

    @property
    def asked(self) -> Record:
        """The budget and the plug-ins of the latest call of `tl.start`."""
        return next((event["asked"] for event in self.events[::-1] if "asked" in event), {})

    @property
    def weights(self) -> dict[str, float]:
        """The weights that the user has set, by task name."""
        return dict(self.latest("weigh").get("weights", {}))

    def _begin_run(self, record: Record) -> None:
        if "replays" in record:
            self.device, self.is_replay = str(record["replays"]), True
            self.sampling = str(record.get("sampling", ""))
            return
        tvm_version = record["versions"]["apache-tvm"]
        is_current = self.tvm_version in (None, tvm_version)
        self._device_suffix = "" if is_current else f" with TVM {tvm_version}"
        hardware = stored_hardware(record["hardware"])
        self.device = hardware.name + self._device_suffix
        self.devices[self.device] = hardware

    def _with_device_suffix[Result: (Trial, Ranking)](self, result: Result) -> Result:
        if not self._device_suffix:
            return result
        return replace(result, device=result.device + self._device_suffix)

    def _advance_clock(self, elapsed_s: float) -> None:
        """Account for a round that was cut off before it could record its phases."""
        missing_s = elapsed_s - sum(self.phases.values())
        if missing_s > 0:
            self.phases["measure"] = self.phases.get("measure", 0) + missing_s


def _budget(record: Record) -> Budget:
    minimums = Budget.of(record.get("min_seconds") or None, record.get("min_trials") or None)
    limits = Budget.of(record["seconds"], record["trials"])
    limits = replace(limits, min_gain=float(record.get("min_gain") or 0) or None)
    return limits.with_minimums(minimums.seconds or 0, minimums.trials or 0)


def append_line(path: Path, record: Record) -> int:
    """Append a record as one JSON line, and return the file's new size in bytes.

    A last line that a killed process left unfinished is ended first, so that only it is lost.
    """
    line = json.dumps(record, allow_nan=False).encode() + b"\n"
    try:
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                line = b"\n" + line
            file.write(line)
            return file.tell()
    except OSError as error:
        raise OSError(
            error.errno, f"cannot write to {path}: {error.strerror}. Earlier records are safe"
        ) from None


def read_contents(
    path: Path, loads: Callable[[str], Any] = json.loads, tvm_version: str | None = None
) -> Contents:
    """Read a journal. A missing file is an empty journal.

    Lines that cannot be read are skipped, and their numbers are listed in `bad_lines`.
    """
    contents = Contents(tvm_version)
    if not path.exists():
        return contents
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    lines = path.read_text("utf-8-sig", errors="replace").split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            contents.add(loads(line))
        except NewerFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            contents.bad_lines.append(number)
    if not contents.header and any(map(str.strip, lines)):
        raise ValueError(
            f"{path} has no readable header: it is damaged, or it is not a TunerLab "
            "journal in plain UTF-8. Restore it, or choose another path"
        )
    return contents
