"""The sessions that are stored under a path, opened as `tl.open` does."""

from __future__ import annotations

import os
import re
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tunerlab.history.records import FILE_NAME

if TYPE_CHECKING:
    from tunerlab.tuning.session import Session

_AT_REST_S = 30  # without a record, after which a journal that has no end is opened all the same
_TAIL_BYTES = 1 << 18
_START_OR_END = re.compile(rb'"type": "event", "name": "(run|step|pause|budget|end)"')


class StoredSessions:
    """A journal that another process is writing is left to be read as a log, until it ends."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._opened: dict[Path, Session] = {}
        self._refused: dict[Path, int] = {}  # the size at which a journal would not open

    @property
    def sessions(self) -> list[Session]:
        return list(self._opened.values())

    def take(self, files: list[Path]) -> list[Path]:
        """Open the sessions among some files, or open them again if need be. Return the rest."""
        journals = (file for file in files if file.name == FILE_NAME)
        self._opened = {file: session for file in journals if (session := self._session_of(file))}
        return [file for file in files if file not in self._opened]

    def _session_of(self, file: Path) -> Session | None:
        from tunerlab.tuning import api  # which imports PyTorch

        known = self._opened.get(file)
        with suppress(OSError):  # it has just been deleted
            if known and not known.journal.is_behind:
                return known
            if running := api.active_session(file.parent.resolve()):
                return running
            if self._refused.get(file) == (size := file.stat().st_size) or not _is_at_rest(file):
                return None
            self._refused[file] = size
            with suppress(ValueError, RuntimeError), warnings.catch_warnings(action="ignore"):
                if not (session := api.open(file)).journal.contents.bad_lines:
                    del self._refused[file]
                    if file.parent != self._root != file:
                        session.label = file.parent.relative_to(self._root).as_posix()
                    return session
        return None


def _is_at_rest(file: Path) -> bool:
    """Return whether a journal's last run has ended, or has long been silent."""
    with file.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        has_ended = _START_OR_END.findall(stream.read())[-1:] == [b"end"]
    return has_ended or time.time() > file.stat().st_mtime + _AT_REST_S
