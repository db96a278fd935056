"""Texts with labels, for training and for checking a model."""

import contextlib
import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from affectscope.core.errors import InputError
from affectscope.core.files import UnrelatedFileError, atomic_output, kind_of
from affectscope.core.safe import spreadsheet_text
from affectscope.core.transcript import LabelledText
from affectscope.inputs.containers import column_words
from affectscope.inputs.layout import USUAL_NAMES, Layout, find_key, lookup, plain
from affectscope.inputs.records import Problems, Record
from affectscope.inputs.sources import Rows, Source, Sources

NO_VALUE = "(none)"
_LABEL_NAMES = ("label", "emotion", "class", "category", "target", "labels", "sentiment", "score")


class Table(NamedTuple):
    name: str
    records: list[Record]
    keys: list[str]

    def missing(self, column: str | None, purpose: str) -> InputError:
        if column in self.keys:
            return InputError(
                f"{self.name}: '{column}' is empty. Name another with --{purpose}-column."
            )
        wanted = f"'{column}'" if column else f"{purpose} column"
        found = ", ".join(key[:40] for key in self.keys[:20])
        return InputError(
            f"{self.name}: no {wanted} among {found}. Name it with --{purpose}-column."
        )


def read_records(path: Path, problems: Problems, columns: Sequence[str | None]) -> Table:
    """`columns` are those expected, which help to find the header, and the sheet of a workbook."""
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise InputError(f"Cannot read {path}: it is a directory. Name one file of rows.")
    expected = list(filter(None, columns))
    (source,) = Sources([path], Layout(), problems, expected).named
    if not (tables := list(_tables(source))):
        raise InputError(f"{source.name} holds no rows with a text and a label.")
    known = column_words(Layout(), [*expected, *_LABEL_NAMES])
    best = max(tables, key=lambda t: (sum(plain(key) in known for key in t.keys), len(t.records)))
    if others := [table.name for table in tables if table is not best]:
        problems.warnings.append(f"Read {best.name}, and left out {', '.join(others[:10])}.")
    return best


def _tables(source: Source) -> Iterator[Table]:
    with source.open() as content:
        if not isinstance(content, Rows):
            for inner in content:
                with contextlib.suppress(UnrelatedFileError):
                    yield from _tables(inner)
            return
        records = list(content.records)
    objects = [record.value for record in records if isinstance(record.value, dict)]
    if objects:
        yield Table(source.name, records, list(dict.fromkeys(k for row in objects for k in row)))


def read_labelled(
    path: Path, problems: Problems, text_column: str | None = None, label_column: str | None = None
) -> list[LabelledText]:
    table = read_records(path, problems, [text_column, label_column or "label"])
    return labelled_rows(table, problems, text_column, label_column)


def write_labelled(path: Path, rows: Sequence[dict[str, Any]], inputs: Iterable[Path] = ()) -> None:
    """As JSON Lines, or as CSV if the name says so."""

    def cell(value: object) -> object:
        if isinstance(value, list):
            return json.dumps(value, ensure_ascii=False)
        return spreadsheet_text(value) if isinstance(value, str) else value

    with atomic_output(path, inputs) as file:
        if kind_of(path) == ".csv":
            csv.writer(file).writerows([rows[0], *(map(cell, row.values()) for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def labelled_rows(
    table: Table, problems: Problems, text_column: str | None, label_column: str | None
) -> list[LabelledText]:
    """Labels are put in lower case."""
    columns = {
        "text": text_column or find_key(table.keys, USUAL_NAMES["text"].split()),
        "label": label_column or find_key(table.keys, _LABEL_NAMES),
    }
    for purpose, column in columns.items():
        if all(lookup(record.value, column) is None for record in table.records):
            raise table.missing(column, purpose)
    rows = [
        LabelledText(text, label.lower(), f"{table.name}, line {record.line}", record.value)
        for record, (text, label) in texts_in_columns(
            table, list(map(str, columns.values())), problems
        )
    ]
    if not rows:
        raise InputError(f"{table.name}: no row has both a text and a single label.")
    return rows


def texts_in_columns(
    table: Table, columns: Sequence[str], problems: Problems
) -> Iterator[tuple[Record, list[str]]]:
    """A row that lacks any of them is skipped and counted."""
    for record in table.records:
        cells = [_cell(lookup(record.value, column)) for column in columns]
        if all(cells):
            yield record, cells
        else:
            problems.skip(table.name, record.line, f"no single {columns[cells.index('')].lower()}")


def column_values(rows: list[LabelledText], column: str) -> list[str] | None:
    """Each row's value, with spellings that differ in case made one. None if no row has any."""
    names: dict[str, str] = {}
    cells = [_cell(lookup(row.record, column)) for row in rows]
    values = [names.setdefault(cell.casefold(), cell) or NO_VALUE for cell in cells]
    return values if any(cells) else None


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None or isinstance(value, list | dict) else str(value).strip()
