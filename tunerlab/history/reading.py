"""Making a `History` from files, folders and sessions."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from tunerlab.core.files import visible_under
from tunerlab.history.bad_lines import first_few, warn_of_bad_lines
from tunerlab.history.duplicates import drop_duplicates
from tunerlab.history.history import History
from tunerlab.history.journal import Journal
from tunerlab.history.networks import Network
from tunerlab.history.readers import formats, journals
from tunerlab.history.readers.interface import CompanionFileError
from tunerlab.history.readers.log import Log
from tunerlab.history.records import FILE_NAME
from tunerlab.history.task import Origin, Task

PathLike = str | os.PathLike[str]
_SESSION_FILES = ("journal.lock", "weights.safetensors", "examples.safetensors")


@runtime_checkable
class HasJournal(Protocol):
    """A session, or one task of a session. Either stands for all the trials in its journal."""

    @property
    def journal(self) -> Journal: ...


def as_history(source: object) -> History:
    """Convert a history, a recorded task or network, a session, a path, or a list of these."""
    if isinstance(source, History):
        return source
    if isinstance(source, Task):
        return History([source])
    if isinstance(source, Network):
        return History(source.tasks)
    if isinstance(source, str | os.PathLike):
        return read_logs(source)
    if isinstance(source, HasJournal):
        return History(task for task in journals.tasks(source.journal.contents) if task.records)
    if isinstance(source, list | tuple):
        return History(task for part in source for task in as_history(part).tasks)
    raise ValueError(
        f"history={source!r}: expected the result of tl.read_logs, a session, a path, "
        "or a list of these"
    )


def read_logs(path_or_paths: PathLike | Iterable[PathLike], device: str | None = None) -> History:
    """Read a file, several files, or the files under a folder. Each may be plain or gzipped.

    `device` names the device that they were measured on. Bad lines, and the files in a folder
    that are not logs, are left out with a warning that names them. A trial that is read both
    from a log and from its exports counts once.
    """
    check_device_name(device)
    if isinstance(path_or_paths, str | os.PathLike):
        path_or_paths = [path_or_paths]
    paths = list(map(absolute, path_or_paths))
    if not paths:
        raise ValueError("read_logs was given no paths")
    logs, skipped = _read_files(paths)
    for log in logs:
        warn_of_bad_lines(log.path, log.bad_lines)
    if skipped:
        names = first_few(list(skipped))
        warnings.warn(f"skipped {len(skipped)} file(s) that are no logs: {names}", stacklevel=2)
    return history_of(logs, skipped, device)


def read_any_logs(files: list[Path]) -> History:
    """Read those of some files that are logs. There may be none."""
    logs = []
    for file in files:
        with suppress(ValueError, OSError):
            logs.append(log := formats.read_file(file))
            warn_of_bad_lines(log.path, log.bad_lines)
    return history_of(logs, {}, None)


def check_device_name(device: object) -> None:
    if device is not None and not (isinstance(device, str) and device.strip()):
        raise ValueError(f"device={device!r}: expected a name, such as 'RTX 3080'")


def absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))


def history_of(logs: list[Log], skipped: dict[Path, str], device: str | None) -> History:
    """Join logs into a history. Exports among them lose the trials that another has too."""
    drop_duplicates(logs)
    tasks: list[Task] = []
    for log in logs:
        tasks += _with_device_name(log, device) if device else log.tasks.values()
    bad_lines = {log.path: log.bad_lines for log in logs if log.bad_lines}
    return History((task for task in tasks if task.records), bad_lines, skipped)


def _read_files(paths: list[Path]) -> tuple[list[Log], dict[Path, str]]:
    """Return the logs under some paths, and the reason why each other file was skipped."""
    logs, skipped, companion_error = [], {}, None
    for file in dict.fromkeys(find_files(paths)):
        try:
            logs.append(formats.read_file(file))
        except CompanionFileError as error:
            companion_error = error
        except (ValueError, OSError) as error:
            if file in paths:  # it was asked for by name
                raise
            skipped[file] = str(error)
    if logs:
        return logs, skipped
    if companion_error:
        raise companion_error
    reasons = "".join(f"\n  {reason}" for reason in list(skipped.values())[:10])
    raise ValueError(f"there is no log under {', '.join(map(str, paths))}{reasons}")


def find_files(paths: list[Path]) -> Iterator[Path]:
    """Yield each path that is a file, and the files that may be logs under each folder."""
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
        if not path.is_dir():
            yield path
            continue
        for file in visible_under(path):
            is_session_file = file.name in _SESSION_FILES and file.with_name(FILE_NAME).exists()
            if file.is_file() and not is_session_file:
                yield file


def _with_device_name(log: Log, device: str) -> Iterator[Task]:
    """Rename a log's device. If it has several, each keeps its logged name in brackets."""
    has_several = len({task.origin for task in log.tasks.values()}) > 1
    for task in log.tasks.values():
        name = f"{device} ({task.device})" if has_several else device
        origin = Origin(name, target=task.origin.name, hardware=task.origin.hardware)
        yield replace(task, origin=origin, device=name)
