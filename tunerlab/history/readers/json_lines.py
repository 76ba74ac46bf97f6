"""Files with one JSON record on each line. Logs of several such formats may be joined into one."""

from tunerlab.history.readers.interface import MALFORMED, RecordReader, RejectedFileError
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile
from tunerlab.history.readers.text import parse_json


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
        readers = [reader_class(log) for reader_class in self._reader_classes]
        for number, line in enumerate(file.lines(), 1):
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
