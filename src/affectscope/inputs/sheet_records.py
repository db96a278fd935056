"""Records from the sheets of an Excel workbook."""

import contextlib
import warnings
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, Any

from affectscope.core.errors import InputError
from affectscope.inputs.records import Record, json_value
from affectscope.inputs.table_records import TITLE_LINES, column_names, header_rank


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
            sheet.title: _records(_rows(name, sheet), names)
            for sheet in workbook.worksheets
            if sheet.sheet_state == "visible"
        }


def _rows(name: str, sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    from openpyxl.utils.escape import unescape

    with _reading(name):
        sheet.reset_dimensions()  # some writers state a size that leaves rows out
        for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(cell is not None and str(cell).strip() for cell in row):
                yield line, [unescape(c) if isinstance(c, str) else json_value(c) for c in row]


def _records(rows: Iterator[tuple[int, list[Any]]], names: Collection[str]) -> Iterator[Record]:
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
