"""Records from Parquet, a few rows at a time."""

from collections.abc import Iterator
from typing import IO, Any

from affectscope.core.errors import InputError
from affectscope.inputs.records import Record, json_value

_BATCH_ROWS = 512
_BUFFER_BYTES = 1 << 20


def parquet_records(name: str, file: IO[bytes]) -> Iterator[Record]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
        rows = (row for batch in batches for row in _rows(batch))
        for line, row in enumerate(rows, 1):
            yield Record(line, json_value(row))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is damaged, or is not Parquet. Export it again.") from error


def _rows(batch: Any) -> Iterator[dict[str, Any]]:
    import pyarrow

    # Python's own times stop at microseconds.
    columns = [
        column.cast(pyarrow.timestamp("us", column.type.tz and "UTC"), safe=False)
        if pyarrow.types.is_timestamp(column.type)
        else column
        for column in batch.columns
    ]
    for cells in zip(*(column.to_pylist() for column in columns), strict=True):
        yield dict(zip(batch.schema.names, cells, strict=True))
