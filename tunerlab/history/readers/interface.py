"""What the reader of a format implements, and the errors that it may raise."""

from typing import Any, Protocol, runtime_checkable

from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile

# What picking apart JSON of an unexpected shape may raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class RejectedFileError(ValueError):
    """The whole file is rejected. The message names the file, and is shown as it is."""


class CompanionFileError(RejectedFileError):
    """The file has no trials, but belongs with a log. In a folder it is skipped silently."""


class RewrittenError(Exception):
    """What was read of a growing file no longer holds, so it must be read from its start."""


class Reader(Protocol):
    """The reader of one format. A module with these two functions is one."""

    def claims(self, file: LogFile) -> bool:
        """Return whether the file is in this format, judged by its content and not its name."""

    def read(self, file: LogFile, log: Log) -> None:
        """Add the file's trials to `log`, and list there the lines that cannot be read.

        Raise one of `MALFORMED` if the file as a whole cannot be read.
        """


class Parser(Protocol):
    """Reads one growing file, a piece at a time."""

    def feed(self, data: bytes) -> int:
        """Add the whole records in `data` to the log, and return how many bytes they took.

        The next call's `data` starts after those bytes. It may raise `RewrittenError`.
        """


@runtime_checkable
class GrowingReader(Protocol):
    """A `Reader` whose files can also be read as they grow. Others are read again whole."""

    def parser(self, file: LogFile, log: Log) -> Parser | None:
        """Return a parser for a claimed file, or None if this one can only be read whole."""


class RecordReader(Protocol):
    """The reader of a format with one JSON record on each line.

    `JsonLinesReader` makes a `Reader` of such classes, and creates one instance for each file.
    """

    def __init__(self, log: Log) -> None: ...

    @staticmethod
    def claims(record: Any) -> bool:
        """Return whether a line's JSON value is a record of this format."""

    def add(self, record: Any) -> None:
        """Add a claimed record to the log. Raise one of `MALFORMED` if it is a bad line."""
