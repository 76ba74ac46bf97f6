"""The files that `tunerlab record` writes."""

from itertools import islice

from tunerlab.core.trial import Trial
from tunerlab.history import drift
from tunerlab.history.readers.interface import MALFORMED, RejectedFileError
from tunerlab.history.readers.json_lines import is_blank_or_comment
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile
from tunerlab.history.readers.text import parse_json
from tunerlab.history.recording import FORMAT, Recording, TaskRecording
from tunerlab.history.records import Ranking
from tunerlab.history.task import Origin, Task
from tunerlab.operators.registry import from_description
from tunerlab.targets.gpus import stored_hardware


def claims(file: LogFile) -> bool:
    return any(isinstance(r, dict) and r.get("type") == "recording" for r in file.opening_records)


def read(file: LogFile, log: Log) -> None:
    for recording in parse(file, log):
        hardware = stored_hardware(recording.header["hardware"])
        origin = Origin(hardware.name, hardware=hardware)
        for recorded in recording.tasks.values():
            task = log.task(from_description(recorded.operator), origin)
            _add_trials(task, recorded)
            if recording.peak_gflops:
                task.rankings.append(Ranking(task.device, 0, [], [], None, recording.peak_gflops))


def parse(file: LogFile, log: Log) -> list[Recording]:
    """Return the file's recording, or several if they were joined into one file."""
    recordings: list[Recording] = []
    for number, line in enumerate(file.lines(), 1):
        if is_blank_or_comment(line):
            continue
        try:
            record = parse_json(line)
            if record["type"] == "recording":
                _require_known_format(record["format"], log)
                recordings.append(Recording())
            recordings[-1].add(record)
        except RejectedFileError:
            raise
        except MALFORMED as error:
            log.skip_line(number, error)
    return recordings


def _require_known_format(number: int, log: Log) -> None:
    if number > FORMAT:
        raise RejectedFileError(
            f"{log.path} is in recording format {number}, and this TunerLab reads up to format "
            f"{FORMAT}; upgrade TunerLab"
        )


def _add_trials(task: Task, recorded: TaskRecording) -> None:
    elapsed_s, name, corrected = 0.0, task.name, drift.corrected_trials(recorded)
    for number, batch in enumerate(recorded.batches):
        for i, (config, latency_s) in enumerate(islice(corrected, len(batch.configs))):
            elapsed_s += batch.costs_s[i] or 0
            trial = Trial(
                task=name,
                device=task.device,
                config=config,
                status=batch.statuses[i],
                latency_s=latency_s,
                predicted=None,
                origin="measured",
                elapsed_s=elapsed_s,
                round=number,
                error=batch.errors[i],
                cost_s=batch.costs_s[i],
                sample=batch.sample,
            )
            task.records.append(trial)
