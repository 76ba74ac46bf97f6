"""TunerLab's Parquet exports."""

from collections.abc import Iterator

from tunerlab.history.readers import export_rows
from tunerlab.history.readers.interface import MALFORMED
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile, TooLargeError, check_size

MAX_ROWS = 5_000_000
_MAGIC = "PAR1\x15"  # with the first byte of a page header, so that no text starts like it
_BATCH_ROWS = 256


def claims(file: LogFile) -> bool:
    return file.opening[0].startswith(_MAGIC)


def read(file: LogFile, log: Log) -> None:
    """A bad row is listed as a bad line, counted from 1."""
    import pyarrow as pa

    content, reader = file.read_bytes(), export_rows.RowReader(log)
    try:
        for number, row in enumerate(_rows(content, file), 1):
            try:
                reader.add(row)
            except MALFORMED as error:
                log.skip_line(number, error)
    except TooLargeError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is a damaged Parquet file: {error}") from None
    reader.check_not_empty()


def _rows(content: bytes, file: LogFile) -> Iterator[export_rows.Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(pa.BufferReader(content))
    header = parquet.schema_arrow.names
    columns = export_rows.match_columns(header)
    export_rows.check_columns(columns)
    if parquet.metadata.num_rows > MAX_ROWS:
        raise TooLargeError(f"{file.path} is over the limit of {MAX_ROWS:,} rows; split it")
    row_groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    check_size(file.path, sum(group.total_byte_size for group in row_groups))
    renamed = {stored: column for stored, column in zip(header, columns, strict=True) if column}
    size = 0
    for batch in parquet.iter_batches(_BATCH_ROWS, columns=list(renamed)):
        size += batch.nbytes  # a repeated cell is stored once, so the metadata understates this
        check_size(file.path, size)
        yield from batch.rename_columns([renamed[name] for name in batch.schema.names]).to_pylist()
