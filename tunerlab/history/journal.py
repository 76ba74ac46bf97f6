"""A session's journal: its records in memory and on disk, with one writer at a time."""

import json
import threading
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import orjson

from tunerlab.history.bad_lines import warn_of_bad_lines
from tunerlab.history.records import FILE_NAME, Contents, append_line, read_contents


class JournalInUseError(RuntimeError):
    """Another session is writing to the folder."""


@cache
def versions() -> dict[str, str]:
    """Return the installed versions of the packages that a measurement depends on."""
    return {name: version(name) for name in ("tunerlab", "apache-tvm", "torch")}


def installed_tvm_version() -> str:
    return versions()["apache-tvm"]


class Journal:
    """A session's records, kept in memory and, if there is a `folder`, in a file there."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.contents = Contents(installed_tvm_version())
        self._file_lock: filelock.BaseFileLock | None = None
        self._append_lock = threading.Lock()
        self._known_bytes = 0  # how much of the file `contents` reflects
        self._read_if_changed()

    @property
    def path(self) -> Path:
        assert self.folder is not None
        return self.folder / FILE_NAME

    @property
    def is_writing(self) -> bool:
        """Whether this object is the folder's writer."""
        return self._file_lock is not None

    @property
    def is_behind(self) -> bool:
        """Whether its file has been changed by another, or deleted."""
        return not self.is_writing and self._size != self._known_bytes

    @property
    def _size(self) -> int:
        return self.path.stat().st_size if self.folder and self.path.exists() else 0

    def acquire(self) -> None:
        """Become the only writer, and catch up with what others have written."""
        if self.folder is None or self._file_lock:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / "journal.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise JournalInUseError(
                f"another session is writing to {self.folder}; stop it or choose another path. "
                "tl.open() can look at it meanwhile"
            ) from None
        self._read_if_changed()
        self._file_lock = lock

    def release(self) -> None:
        if self._file_lock:
            self._file_lock.release()
        self._file_lock = None

    def append(self, kind: str, **fields: Any) -> None:
        """Add a record. It stays in memory even if the disk refuses it."""
        # The round trip through JSON makes `contents` equal to what a later reader will see.
        record = json.loads(json.dumps({"type": kind, **fields}, allow_nan=False))
        with self._append_lock:
            self.contents.add(record)
            if self._file_lock:
                self._known_bytes = append_line(self.path, record)

    def _read_if_changed(self) -> None:
        if (size := self._size) == self._known_bytes:
            return
        contents = read_contents(self.path, orjson.loads, installed_tvm_version())
        warn_of_bad_lines(self.path, contents.bad_lines)
        self.contents, self._known_bytes = contents, size
