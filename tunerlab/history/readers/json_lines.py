"""Files with one JSON record on each line. Logs of several such formats may be joined into one."""

from collections.abc import Iterable

from tunerlab.history.readers.interface import (
    MALFORMED,
    RecordReader,
    RejectedFileError,
    RewrittenError,
)
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile
from tunerlab.history.readers.text import as_text, parse_json


class JsonLinesReader:
    """Passes each line to the first of some record readers that claims it."""

    def __init__(self, *reader_classes: type[RecordReader]) -> None:
        self._reader_classes = reader_classes

    def claims(self, file: LogFile) -> bool:
        return any(
            reader_class.claims(record)
            for record in file.opening_records
            for reader_class in self._reader_classes
        )

    def read(self, file: LogFile, log: Log) -> None:
        self.parser(file, log).add_lines(file.lines())

    def parser(self, file: LogFile, log: Log) -> "LineParser":
        return LineParser([reader_class(log) for reader_class in self._reader_classes], log)


class LineParser:
    """Reads one file's lines, all at once or as they are written."""

    def __init__(self, readers: list[RecordReader], log: Log) -> None:
        self._readers, self._log = readers, log
        self._line_count = 0

    def feed(self, data: bytes) -> int:
        """The last line's break is left for the next call, as it may be missing or half a CRLF."""
        if self._line_count and data.lstrip(b" \t")[:1] not in (b"", b"\r", b"\n"):
            raise RewrittenError  # a line that seemed whole has gone on
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if isinstance(parse_json(as_text(data[end:]).read()), dict | list):
            end = len(data)
        whole_lines = data[:end].rstrip(b"\r\n")
        lines = as_text(whole_lines)
        if self._line_count:
            lines.readline()  # the break that the previous call left
        self.add_lines(lines)
        return len(whole_lines) if self._line_count else 0

    def add_lines(self, lines: Iterable[str]) -> None:
        readers, log = self._readers, self._log
        for number, line in enumerate(lines, self._line_count + 1):
            self._line_count = number
            record = parse_json(line)
            if record is None and is_blank_or_comment(line):
                continue
            try:
                for reader in readers:
                    if reader.claims(record):
                        reader.add(record)
                        break
                else:
                    log.bad_lines.append(number)
            except RejectedFileError:
                raise
            except MALFORMED as error:
                log.skip_line(number, error)


def is_blank_or_comment(line: str) -> bool:
    return line.lstrip("\ufeff").strip()[:1] in ("", "#")
