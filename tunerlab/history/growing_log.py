"""One log that another process may still be writing, of which only what is new is read."""

import os
from pathlib import Path
from typing import BinaryIO

from tunerlab.history.readers import formats
from tunerlab.history.readers.interface import GrowingReader, Parser, RewrittenError
from tunerlab.history.readers.json_lines import is_blank_or_comment
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile, Stamp, check_size
from tunerlab.history.readers.text import parse_json

# A file counts as appended to if so much is unchanged at either end of what has been read.
_COMPARED_BYTES = 1 << 16


class GrowingLog:
    """After `update`, `log` has the file's whole records, or else `error` says why it has none.

    `is_unfinished` is set if the error may be only that the file's first record is yet to come.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp: Stamp | None = None
        self._start_again()

    def _start_again(self) -> None:
        self.log = Log(self.path)
        self.error: ValueError | OSError | None = None
        self.is_unfinished = False
        self._parser: Parser | None = None
        self._offset = 0  # the number of bytes that the parser has taken
        self._head = self._tail = b""  # the first and the last of those bytes

    def update(self) -> bool:
        """Read what has been written since the last call, and return whether anything was."""
        try:
            stamp, is_outdated = Stamp.of(self.path), self.log.is_outdated()
            if stamp == self.stamp and not is_outdated:
                return False
            earlier, self.stamp = self.stamp, stamp
            # If it was written to and has kept its size, it has changed somewhere within.
            may_have_grown = earlier and earlier.inode == stamp.inode and earlier.size != stamp.size
            with formats.explaining_errors(self.path):
                if is_outdated or not (may_have_grown and self._read_on()):
                    self._read_from_start()
        except (ValueError, OSError) as error:
            is_unfinished = self.is_unfinished
            self._start_again()
            self.error, self.is_unfinished = error, is_unfinished
            if isinstance(error, OSError) and error.errno:
                self.stamp = None  # the system's error, such as a lock, may pass by itself
        return True

    def _read_on(self) -> bool:
        """Read the rest of the file, or return False if it must be read from its start."""
        if not self._offset:
            return False
        with self.path.open("rb") as stream:
            head = stream.read(len(self._head))
            stream.seek(self._offset - len(self._tail))
            if (head, stream.read(len(self._tail))) != (self._head, self._tail):
                return False
            try:
                self._feed(stream)
            except RewrittenError:
                return False
        return True

    def _read_from_start(self) -> None:
        self._start_again()
        file = LogFile(self.path)
        self.is_unfinished = _may_be_unfinished(file)
        reader = formats.reader_of(file)
        if isinstance(reader, GrowingReader) and not file.is_gzipped:
            self._parser = reader.parser(file, self.log)
        if self._parser:
            with self.path.open("rb") as stream:
                self._feed(stream)
        else:
            reader.read(file, self.log)
            _excuse_unfinished_line(file, self.log)
        self.is_unfinished = False

    def _feed(self, stream: BinaryIO) -> None:
        assert self._parser is not None
        size = os.fstat(stream.fileno()).st_size
        check_size(self.path, size)
        data = stream.read(max(size - self._offset, 0))
        taken = memoryview(data)[: self._parser.feed(data)]
        self._offset += len(taken)
        self._head += taken[: _COMPARED_BYTES - len(self._head)]
        self._tail = (self._tail + taken[-_COMPARED_BYTES:])[-_COMPARED_BYTES:]


def _may_be_unfinished(file: LogFile) -> bool:
    """Return whether a file has nothing yet, or only the start of a JSON value."""
    lines = [line for line in file.opening if not is_blank_or_comment(line)]
    if not lines or lines == ["\0"]:  # the second is the start of an archive
        return True
    is_json = file.opening_is_whole and lines[0].lstrip().startswith(("{", "["))
    return is_json and parse_json(lines[0]) is None and parse_json("".join(lines)) is None


def _excuse_unfinished_line(file: LogFile, log: Log) -> None:
    """Take a last line that has no line break off the list of bad ones."""
    if log.bad_lines:
        ended_lines = sum(line.endswith("\n") for line in file.lines())
        log.bad_lines = [number for number in log.bad_lines if number <= ended_lines]
