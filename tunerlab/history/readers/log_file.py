"""The input of every reader: a file, plain or gzipped, with a limit on its size."""

import gzip
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tunerlab.history.readers.text import parse_json

MAX_BYTES = 1 << 30
_OPENING_CHARACTERS = 1 << 18  # a log shows its first record within this many
_BLOCK_BYTES = 1 << 24
_GZIP_MAGIC = b"\x1f\x8b"
_DAMAGED_ARCHIVE = (EOFError, zlib.error, gzip.BadGzipFile)


class TooLargeError(OSError):
    """A file, or what it unpacks to, is over a limit."""


def check_size(path: Path, size: int) -> None:
    """Raise `TooLargeError` if `size`, of a file or of its unpacked data, is too large."""
    if size > MAX_BYTES:
        raise TooLargeError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; split it")


class Stamp(NamedTuple):
    """What changes when a file is written to or replaced."""

    inode: int
    size: int
    written_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class LogFile:
    """A file in the forms that readers want.

    `opening` is its first lines, by which most formats are recognised. The rest is read only
    when it is asked for.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.opening: list[str] = []
        self.opening_is_whole = True
        size = 0
        with closing(self._read_lines()) as lines:
            for line in lines:
                if size >= _OPENING_CHARACTERS:
                    self.opening_is_whole = False
                    break
                self.opening.append(line)
                size += len(line)

    @cached_property
    def opening_records(self) -> list[Any]:
        """The JSON value of each line of the opening that starts like an object or an array."""
        lines = (line for line in self.opening if line.lstrip("\ufeff \t").startswith(("{", "[")))
        return list(map(parse_json, lines))

    @cached_property
    def json_document(self) -> str:
        """The whole text if it starts like a JSON object, and otherwise an empty string.

        An object's keys may come in any order, so its opening may not reveal its format.
        """
        is_object = "".join(self.opening).lstrip().startswith("{")
        return "".join(self.lines()) if is_object else ""

    def lines(self) -> Iterator[str]:
        """Iterate over every line. A damaged archive ends in a line that no format can read."""
        return iter(self.opening) if self.opening_is_whole else self._read_lines()

    def _read_lines(self) -> Generator[str, None, None]:
        size = 0
        with self._opener()(self.path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            try:
                while line := stream.readline(MAX_BYTES - size + 1):
                    size += len(line)
                    check_size(self.path, size)
                    yield line
            except _DAMAGED_ARCHIVE:
                yield "\0"

    def read_bytes(self) -> bytes:
        data = bytearray()
        with self._opener()(self.path, "rb") as stream:
            try:
                while block := stream.read(_BLOCK_BYTES):
                    data += block
                    check_size(self.path, len(data))
            except _DAMAGED_ARCHIVE as error:
                raise ValueError(f"its archive is damaged: {error}") from None
        return bytes(data)

    @property
    def is_gzipped(self) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(2) == _GZIP_MAGIC

    def _opener(self) -> Callable[..., Any]:
        check_size(self.path, self.path.stat().st_size)
        return gzip.open if self.is_gzipped else open
