"""Kernel Tuner's caches.

An interrupted run leaves its cache unclosed or with a torn entry, which no JSON parser accepts.
The entries are therefore found and decoded one at a time.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from tunerlab.history.readers.interface import MALFORMED
from tunerlab.history.readers.log import MARKED_AS_FAILED, Failure, Log, add_trial
from tunerlab.history.readers.log_file import LogFile
from tunerlab.history.readers.text import as_text, line_numbers, parse_json
from tunerlab.history.readers.values import (
    flops_from_rate,
    format_argument,
    is_number,
    knob_value,
    static_shape,
)
from tunerlab.history.task import Origin, Task
from tunerlab.operators.recorded import RecordedComputation

Entry = dict[str, Any]

_CACHE_START = re.compile(r'"cache"\s*:\s*\{')
_KEY_OF_OBJECT = re.compile(r'(?<!\\)"(?:[^"\\\n]|\\.)*+"\s*:\s*(?=\{)')
_SEPARATORS = re.compile(r"[\s,]*")
_NAMING_FIELDS = ("device_name", "kernel_name", "tune_params_keys")
_COST_FIELDS = ("compile_time", "verification_time", "benchmark_time")
_ERROR_NAMES = ("ErrorConfig", "InvalidConfig", "CompilationFailedConfig", "RuntimeFailedConfig")
_MAX_NESTED_OBJECTS = 32  # within one entry
_decode = json.JSONDecoder().raw_decode


class _Located(NamedTuple):
    """An entry, with the positions of its key and of its end."""

    fields: Entry
    start: int
    end: int


def claims(file: LogFile) -> bool:
    document = file.json_document
    return bool('"tune_params_keys"' in document or _CACHE_START.search(document))


def read(file: LogFile, log: Log) -> None:
    document = file.json_document
    cache = _Cache(document, log)
    entries, bad_positions = _entries(document, cache.start, cache.knobs)
    log.bad_lines += line_numbers(document, bad_positions + cache.add(entries))


def parser(file: LogFile, log: Log) -> "CacheParser | None":
    """Return a parser if the header comes before the entries, as Kernel Tuner writes it."""
    cache_start = _CACHE_START.search(file.json_document)
    header = file.json_document[: cache_start.start()] if cache_start else ""
    return CacheParser(log) if all(f'"{name}"' in header for name in _NAMING_FIELDS) else None


class CacheParser:
    """Reads a cache as it is written."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._cache: _Cache | None = None
        self._line_breaks = 0  # in the text that has been taken

    def feed(self, data: bytes) -> int:
        """Stop at the end of the last whole entry.

        What follows it is half written, or is the comma or the braces that Kernel Tuner exchanges
        when it closes and reopens the cache.
        """
        text = as_text(data).read()
        cache = self._cache or _Cache(text, self._log)
        entries, bad_positions = _entries(text, 0 if self._cache else cache.start, cache.knobs)
        # An object within a half-written entry looks like an entry, but lacks the knobs.
        with_knobs = (entry for entry in entries[::-1] if entry.fields.keys() >= set(cache.knobs))
        whole_until = next((entry.end for entry in with_knobs), 0)
        unfinished_at = next((at for at in bad_positions if at >= whole_until), len(text))
        entries = [entry for entry in entries if entry.start < unfinished_at]
        if not entries:
            return 0
        end = entries[-1].end
        bad_positions = [at for at in bad_positions if at < end] + cache.add(entries)
        self._log.bad_lines += (self._line_breaks + n for n in line_numbers(text, bad_positions))
        self._cache = cache
        self._line_breaks += text.count("\n", 0, end)
        # Characters are not bytes, so the entry's closing brace is found by counting from the end.
        return len(data.rsplit(b"}", text.count("}", end) + 1)[0]) + 1


class _Cache:
    """A cache's header, and the task that its entries are added to."""

    def __init__(self, document: str, log: Log) -> None:
        cache_start = _CACHE_START.search(document)
        knobs, objective = _field(document, "tune_params_keys"), _field(document, "objective")
        if not cache_start or not isinstance(knobs, list):
            raise ValueError("it lacks the header of a Kernel Tuner cache")
        self.start, self.knobs = cache_start.end(), knobs
        # Since Kernel Tuner 1.4 the objective is a list.
        self._objectives = objective if isinstance(objective, list) else [objective]
        # Some backends name no device, and then the file's name is the only clue.
        device = _field(document, "device_name") or log.path.name.partition(".")[0]
        self._log, self._computation = log, _computation(document)
        self._task = log.task(self._computation, Origin(device))

    def add(self, entries: list[_Located]) -> list[int]:
        """Add entries to the log, and return the positions of those that are no trials."""
        task, bad_positions = self._task, []
        if not task.operator.flops and (flops := _flops(entry.fields for entry in entries)):
            task = replace(task, operator=replace(self._computation, flops=flops))
            self._task = self._log.tasks[task.operator, task.origin] = task
        for entry in entries:
            try:
                _add_entry(task, entry.fields, self.knobs, self._objectives)
            except MALFORMED as error:
                self._log.note_error(error)
                bad_positions.append(entry.start)
        return bad_positions


def failure_from(error_text: str) -> Failure:
    """Return the failure for the text that Kernel Tuner writes in place of a result."""
    if not error_text:
        return MARKED_AS_FAILED
    is_build_error = error_text.startswith(("Comp", "Invalid"))
    return Failure("build_error" if is_build_error else "run_error", error_text)


def _field(document: str, name: str) -> Any:
    """Return the value of a field of the header, or None if there is none."""
    key = re.search(rf'"{name}"\s*:\s*', document)
    return _decode(document, key.end())[0] if key else None


def _computation(document: str) -> RecordedComputation:
    kernel, size = str(_field(document, "kernel_name")), _field(document, "problem_size")
    name = f"{kernel} {format_argument(size)}"
    shape = static_shape(size if isinstance(size, list) else [size])
    return RecordedComputation(name, name, kernel, (shape,))


def _entries(document: str, position: int, knobs: list[str]) -> tuple[list[_Located], list[int]]:
    """Return the entries from a position on, and the positions of text that is no entry."""
    entries: list[_Located] = []
    bad_positions: list[int] = []
    while True:
        if separators := _SEPARATORS.match(document, position):
            position = separators.end()
        if document[position : position + 1] in ("", "}"):
            return entries, bad_positions
        key = _KEY_OF_OBJECT.match(document, position)
        if key and (decoded := _decode_entry(document, key.end(), knobs)):
            entry, end = decoded
            entries.append(_Located(entry, position, end))
            position = end
        else:
            bad_positions.append(position)
            next_key = _KEY_OF_OBJECT.search(document, key.end() if key else position)
            position = next_key.start() if next_key else len(document)


def _decode_entry(document: str, start: int, knobs: list[str]) -> tuple[Entry, int] | None:
    """Return the entry at `start` and the position of its end, or None if it is torn."""
    # The next key of an object starts the next entry, or an observer's results within this one.
    next_keys = (key.start() for key in _KEY_OF_OBJECT.finditer(document, start))
    for end in islice(chain(next_keys, [len(document)]), _MAX_NESTED_OBJECTS + 1):
        try:
            entry, length = _decode(document[start:end])
        except MALFORMED:
            continue
        # A torn entry runs on into the next ones, which then seem to be within it.
        nested = (value for value in entry.values() if isinstance(value, dict))
        is_torn = any(value.keys() >= set(knobs) for value in nested)
        return None if is_torn else (entry, start + length)
    return None


def _add_entry(task: Task, entry: Entry, knobs: list[str], objectives: list[Any]) -> None:
    config = {name: knob_value(entry[name]) for name in knobs}
    costs_ms = [entry[name] for name in _COST_FIELDS if is_number(entry.get(name))]
    cost_s = sum(costs_ms) / 1e3 if costs_ms else None
    error_text = _error_text(entry, knobs, objectives)
    if error_text is None:
        add_trial(task, config, [float(ms) / 1e3 for ms in _times_ms(entry)], None, cost_s)
    else:
        add_trial(task, config, [], failure_from(error_text), cost_s)


def _error_text(entry: Entry, knobs: list[str], objectives: list[Any]) -> str | None:
    """Return why an entry failed: its `__error__`, or in older caches text in place of a result."""
    if entry.get("__error__") is not None:
        return str(entry["__error__"])
    for name, value in entry.items():
        if isinstance(value, str) and name not in knobs:
            is_result = name == "time" or name in objectives
            if value in _ERROR_NAMES or (is_result and not is_number(parse_json(value))):
                return value
    return None


def _times_ms(entry: Entry) -> list[Any]:
    time = entry.get("time")
    if time is None and not entry.get("times"):
        raise ValueError("the entry has neither `time` nor `times`, so it gives no latency")
    times = entry["times"] if time is None else time
    return times if isinstance(times, list) else [times]


def _flops(entries: Iterable[Entry]) -> float:
    """Return the kernel's FLOPs from the customary metric "GFLOP/s"; 0 if no entry has it."""
    timed = (entry for entry in entries if type(entry.get("time")) is float)
    counts = (flops_from_rate(entry.get("GFLOP/s"), entry["time"] / 1e3) for entry in timed)
    return next(filter(None, counts), 0.0)
