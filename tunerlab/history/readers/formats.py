"""The list of formats, and the reading of one file in whichever of them it is."""

from collections.abc import Iterator
from contextlib import contextmanager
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
    with explaining_errors(path):
        reader_of(file).read(file, log)
    require_readable_trial(log)
    return log


def reader_of(file: LogFile) -> Reader:
    """Return the reader of a file's format. Raise `RejectedFileError` if there is none."""
    if not file.opening:
        raise RejectedFileError(f"{file.path} is empty")
    reader = next((reader for reader in READERS if reader.claims(file)), None)
    if reader is None:
        raise RejectedFileError(f"{file.path} is not {_EXPECTED}, in UTF-8")
    return reader


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turn whatever a reader raises for a malformed file into a `ValueError` that names it."""
    try:
        yield
    except RejectedFileError:
        raise
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read {path}: {cause}") from None


def require_readable_trial(log: Log) -> None:
    """Raise `ValueError` if a log has only bad lines."""
    if log.bad_lines and not log.trial_count:
        raise ValueError(
            f"{log.path} has no readable trial, from line {log.bad_lines[0]} on: {log.last_error}"
        )
