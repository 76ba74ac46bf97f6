"""The columns and rows of TunerLab's exports, which its CSV and Parquet files have in common."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, cast

from tunerlab.core.trial import COLUMNS, SAMPLES, STATUSES, Status, Trial
from tunerlab.history.readers import names
from tunerlab.history.readers.interface import MALFORMED
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.values import knob_value
from tunerlab.history.task import Origin, Task
from tunerlab.operators.base import Computation
from tunerlab.operators.products import BatchMatmul, Conv2d, Dense
from tunerlab.operators.recorded import RecordedComputation
from tunerlab.operators.registry import from_description
from tunerlab.spaces.space import Config
from tunerlab.targets.gpus import stored_hardware

Row = dict[str, Any]
Columns = list[str | None]  # the name of each column, or None for one that is not read

REQUIRED_COLUMNS = ("task", "device", "config", "status", "latency_s")
_KNOWN_COLUMNS = (*COLUMNS, "operator", "hardware")
# An export describes only these. Any other kind in its `operator` column is ignored.
_EXPORTED_KINDS = (Dense, BatchMatmul, Conv2d, RecordedComputation)


def match_columns(header: Iterable[str]) -> Columns:
    """Match a header's cells with the known columns, whatever their case and spacing."""
    return [word if word in _KNOWN_COLUMNS else None for word in map(_normalise, header)]


def check_columns(columns: Columns) -> None:
    if missing := [name for name in REQUIRED_COLUMNS if name not in columns]:
        raise ValueError(
            f"it has no column {', '.join(missing)}; an export needs {', '.join(REQUIRED_COLUMNS)}"
        )
    if repeated := [name for name in _KNOWN_COLUMNS if columns.count(name) > 1]:
        raise ValueError(f"it has the column {', '.join(repeated)} more than once; keep one")


def parse_status(cell: str) -> Status:
    if (status := _normalise(cell)) not in STATUSES:
        raise ValueError(f"status={cell[:80]!r}: expected one of {', '.join(STATUSES)}")
    return cast(Status, status)


class RowReader:
    """Adds an export's rows to a log. Their numeric cells have been parsed already."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._tasks: dict[tuple[str | None, ...], Task] = {}
        log.is_export = True

    def add(self, row: Row) -> None:
        status, latency_s = parse_status(row["status"]), _finite_or_none(row["latency_s"])
        if (status == "ok") != bool(latency_s and latency_s > 0):
            raise ValueError(
                f"status={status!r} with latency_s={latency_s}: a trial has a positive latency "
                "exactly when it is ok. Did a spreadsheet round the column?"
            )
        if (origin := _normalise(row.get("origin") or "measured")) not in ("measured", "replayed"):
            raise ValueError(f"origin={origin!r}: expected measured or replayed")
        if (sample := _normalise(row.get("sample") or "")) not in ("", *SAMPLES):
            raise ValueError(f"sample={sample[:80]!r}: expected one of {', '.join(SAMPLES)}")
        samples_s, elapsed_s = row.get("samples_s"), _finite_or_none(row.get("elapsed_s"))
        if isinstance(samples_s, str):
            samples_s = json.loads(samples_s)
        task = self._task(row["task"], row["device"], row.get("operator"), row.get("hardware"))
        trial = Trial(
            task=task.name,
            device=task.device,
            config=_parse_config(row["config"]),
            status=status,
            latency_s=latency_s if status == "ok" else None,
            predicted=_finite_or_none(row.get("predicted")),
            origin=origin,
            elapsed_s=math.nan if elapsed_s is None else elapsed_s,
            round=int(row.get("round") or 0),
            error=row.get("error") or None,
            cost_s=_finite_or_none(row.get("cost_s")),
            samples_s=list(map(float, samples_s)) if samples_s else None,
            sample=sample or None,
        )
        task.records.append(trial)

    def check_not_empty(self) -> None:
        if not self._tasks and not self._log.bad_lines:
            raise ValueError("it has a header and no trials")

    def _task(
        self, name: str, device: str, operator_json: str | None, hardware_json: str | None
    ) -> Task:
        if (key := (name, device, operator_json, hardware_json)) not in self._tasks:
            if not (name.strip() and device.strip()):
                raise ValueError("it names no task or no device")
            computation = _computation(name, operator_json)
            self._tasks[key] = self._log.task(computation, self._origin(device, hardware_json))
        return self._tasks[key]

    def _origin(self, device: str, hardware_json: str | None) -> Origin:
        fields = json.loads(hardware_json) if hardware_json else {}
        if "model" in fields:
            hardware = stored_hardware(fields)
            if not all(map(math.isfinite, hardware.specs.sizes)):
                raise ValueError(f"hardware={hardware_json!r} describes no device")
            return Origin(device, hardware=hardware)
        folder = self._log.path.parent if names.is_target(device) else None
        if fields:
            return Origin(device, folder, str(fields["target"]))
        return Origin(device, folder, device, names.parse_hardware(device))


def _computation(name: str, operator_json: str | None) -> Computation:
    """A user may have edited the name, so a description counts only if it has the same name."""
    described = from_description(json.loads(operator_json)) if operator_json else None
    if isinstance(described, _EXPORTED_KINDS) and described.name == name:
        return described
    return names.parse_operator(name)


def _normalise(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip("\ufeff \t\xa0").casefold())


def _parse_config(cell: str) -> Config:
    try:
        return {name: knob_value(value) for name, value in json.loads(cell).items()}
    except MALFORMED:
        raise ValueError(f"config={str(cell)[:80]!r}: expected a JSON object") from None


def _finite_or_none(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
