"""Records from tables: CSV and TSV as people save them, Excel workbooks, and Parquet."""

import contextlib
import csv
import io
import re
import warnings
from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, Any

from affectscope.core.errors import InputError
from affectscope.core.files import TextFile
from affectscope.inputs.layout import plain
from affectscope.inputs.records import MAX_RECORD_LENGTH, Problems, Record, json_value

_DELIMITERS = ",;\t|"
TITLE_LINES = 30  # how far down the header may be
_RULE = re.compile(r"[-=_:\s]*")


def looks_like_table(head: str, names: Collection[str]) -> bool:
    """Whether a header is near the top of a text whose name does not say what it is."""
    top = [line for line in head[:10_000].splitlines() if line.strip()][:5]
    return any(
        header_rank(line, names)[0] > (at > 0 or "\t" not in line) and ": " not in line
        for at, line in enumerate(top)
    )


def table_records(file: TextFile, names: Collection[str], problems: Problems) -> Iterator[Record]:
    """The header is the line near the top with the most of `names` in it."""
    csv.field_size_limit(MAX_RECORD_LENGTH)
    top = list(islice(io.StringIO(file.head, newline=""), TITLE_LINES))
    header_at = max(range(len(top)), key=lambda at: header_rank(top[at], names))
    delimiter = _delimiter(top[header_at][:5000], names)
    rows = _text_rows(islice(file.stream, header_at, None), delimiter, header_at + 1)
    header = [cell.strip() for cell in next(rows)[1]]
    columns = column_names(header)
    for line, cells in rows:
        if cells == header or _is_blank_or_rule(cells):
            continue
        if len(columns) == 1:
            cells = [delimiter.join(cells)]  # nobody quotes the commas in a plain list
        if any(cell.strip() for cell in cells[len(columns) :]):
            problems.skip(file.name, line, f"{len(cells)} cells under {len(columns)} column names")
        else:
            padded = [*cells, *[None] * (len(columns) - len(cells))]
            yield Record(line, dict(zip(columns, padded, strict=False)))


def _delimiter(header: str, names: Collection[str]) -> str:
    """The one that leaves most names whole. A sniffer is misled by `text;Price, EUR`."""

    def rank(delimiter: str) -> tuple[int, int]:
        cells = next(csv.reader([header], delimiter=delimiter))
        return sum(plain(cell) in names for cell in cells), len(cells)

    return max(_DELIMITERS, key=rank)


def column_names(header: list[str]) -> list[str]:
    """A blank or repeated name gets its column's number."""
    first_at = {name: at for at, name in reversed(list(enumerate(header)))}
    return [
        name if name and first_at[name] == at else f"{name or 'column'} {at + 1}"
        for at, name in enumerate(header)
    ]


def header_rank(line: str, names: Collection[str]) -> tuple[int, bool]:
    cells = [cell for cell in re.split(f"[{_DELIMITERS}]", line[:5000]) if cell.strip()]
    known = sum(plain(cell) in names for cell in cells)
    return known, len(cells) > 1 and (known > 0 or not line.startswith(("#", "sep=")))


def _is_blank_or_rule(cells: list[str]) -> bool:
    joined = "".join(cells)
    return not joined.strip() or (len(joined) > 2 and bool(_RULE.fullmatch(joined)))


def _text_rows(source: Iterator[str], delimiter: str, line: int) -> Iterator[tuple[int, list[str]]]:
    """Rows with their line numbers. A stray quote is plain text, and swallows no later row."""
    unread: deque[str] = deque()
    taken: list[str] = []
    unclosed_before = 0  # a quote that is open on a line before this is known to end badly

    def lines() -> Iterator[str]:
        while text := unread.popleft() if unread else next(source, ""):
            taken.append(text)
            if len(taken) > 1 and line + len(taken) <= unclosed_before:
                raise csv.Error
            yield text

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=True)

    reader = new_reader()
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Space after a closing quote is the one slip that leaves the quoting clear.
            whole = re.sub(rf'"[ ]+(?={re.escape(delimiter)}|\s*$)', '"', "".join(taken))
            if whole != "".join(taken):
                unread.extendleft(reversed(list(io.StringIO(whole, newline=""))))
                taken.clear()
                reader = new_reader()
                continue
            unclosed_before = max(unclosed_before, line + len(taken))
            unread.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, reader = taken[0].rstrip("\r\n").split(delimiter), new_reader()
        yield line, cells
        line += len(taken)
        taken.clear()


@contextlib.contextmanager
def open_sheets(
    name: str, file: IO[bytes], names: Collection[str]
) -> Iterator[dict[str, Iterator[Record]]]:
    """The records of each visible sheet, by its title. A formula gives its saved value."""
    import openpyxl

    with _reading(name), warnings.catch_warnings(action="ignore"):  # about styles
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    with contextlib.closing(workbook):
        yield {
            sheet.title: _sheet_records(_sheet_rows(name, sheet), names)
            for sheet in workbook.worksheets
            if sheet.sheet_state == "visible"
        }


def _sheet_rows(name: str, sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    from openpyxl.utils.escape import unescape

    with _reading(name):
        sheet.reset_dimensions()  # some writers state a size that leaves rows out
        for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(cell is not None and str(cell).strip() for cell in row):
                yield line, [unescape(c) if isinstance(c, str) else json_value(c) for c in row]


def _sheet_records(
    rows: Iterator[tuple[int, list[Any]]], names: Collection[str]
) -> Iterator[Record]:
    top = list(islice(rows, TITLE_LINES))
    if not top:
        return
    texts = [["" if cell is None else str(cell).strip() for cell in row] for _, row in top]
    header_at = max(range(len(top)), key=lambda at: header_rank("\t".join(texts[at]), names))
    columns = column_names(texts[header_at])
    for line, cells in chain(top[header_at + 1 :], rows):
        if cells != top[header_at][1]:
            yield Record(line, dict.fromkeys(columns) | dict(zip(columns, cells, strict=False)))


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise InputError(f"{name} is a damaged workbook. Save it again, or as CSV.") from error


_BATCH_ROWS = 512
_BUFFER_BYTES = 1 << 20


def parquet_records(name: str, file: IO[bytes]) -> Iterator[Record]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
        rows = (row for batch in batches for row in _batch_rows(batch))
        for line, row in enumerate(rows, 1):
            yield Record(line, json_value(row))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is damaged, or is not Parquet. Export it again.") from error


def _batch_rows(batch: Any) -> Iterator[dict[str, Any]]:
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
