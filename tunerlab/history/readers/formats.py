"""The list of formats, and the reading of one file in whichever of them it is."""

from pathlib import Path

from tunerlab.history.readers import csv_export, kernel_tuner, parquet_export, recordings, t4
from tunerlab.history.readers.auto_scheduler import AutoSchedulerReader
from tunerlab.history.readers.autotvm import AutoTVMReader
from tunerlab.history.readers.interface import MALFORMED, Reader, RejectedFileError
from tunerlab.history.readers.journals import JournalReader
from tunerlab.history.readers.json_lines import JsonLinesReader
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile
from tunerlab.history.readers.metaschedule import MetaScheduleReader, WorkloadFileReader

# The first that claims a file reads it.
READERS: tuple[Reader, ...] = (
    recordings,
    JsonLinesReader(AutoTVMReader, AutoSchedulerReader, MetaScheduleReader, JournalReader),
    WorkloadFileReader(),
    t4,
    kernel_tuner,
    parquet_export,
    csv_export,
)
_EXPECTED = (
    "a TunerLab journal, recording or export, an AutoTVM or auto_scheduler log, "
    "a MetaSchedule database, a Kernel Tuner cache or T4 results"
)


def read_file(path: Path) -> Log:
    """Read one log. Raise `ValueError` if it is in no known format or has only bad lines."""
    file, log = LogFile(path), Log(path)
    if not file.opening:
        raise ValueError(f"{path} is empty")
    reader = next((reader for reader in READERS if reader.claims(file)), None)
    if reader is None:
        raise ValueError(f"{path} is not {_EXPECTED}, in UTF-8")
    try:
        reader.read(file, log)
    except RejectedFileError:
        raise
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read {path}: {cause}") from None
    if log.bad_lines and not log.trial_count:
        raise ValueError(
            f"{path} has no readable trial, from line {log.bad_lines[0]} on: {log.last_error}"
        )
    return log
