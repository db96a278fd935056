"""Texts with labels, for training and for checking a model."""

from pathlib import Path
from typing import Any

from affectscope.errors import InputError
from affectscope.files import open_text
from affectscope.inputs.containers import records_of
from affectscope.inputs.layout import USUAL_NAMES, Layout, find_key, lookup
from affectscope.inputs.records import Problems
from affectscope.transcript import LabelledText

_LABEL_NAMES = ("label", "emotion", "class", "category", "target", "labels", "sentiment")


def read_labelled(
    path: Path, problems: Problems, text_column: str | None = None, label_column: str | None = None
) -> list[LabelledText]:
    """Labels are put in lower case. A row that lacks its text or its label is skipped."""
    with open_text(path) as file:
        # The label's column is passed as the role's, so that it helps to find the header.
        layout = Layout(text=text_column, role=label_column or "label")
        records = list(records_of(path, file, layout, problems))
    objects = [record.value for record in records if isinstance(record.value, dict)]
    if not objects:
        raise InputError(f"{file.name} holds no rows with a text and a label.")
    keys = list(dict.fromkeys(key for value in objects for key in value))
    columns = {
        "text": text_column or find_key(keys, USUAL_NAMES["text"].split()),
        "label": label_column or find_key(keys, _LABEL_NAMES),
    }
    for purpose, column in columns.items():
        if all(lookup(value, column) is None for value in objects):
            missing = f"'{column}'" if column else f"{purpose} column"
            found = ", ".join(key[:40] for key in keys[:20])
            raise InputError(
                f"{file.name}: no {missing} among {found}. Name it with --{purpose}-column."
            )
    rows = []
    for line, value in records:
        text, label = (_cell(lookup(value, column)) for column in columns.values())
        if text and label:
            rows.append(LabelledText(text, label.lower(), f"{file.name}, line {line}", value))
        else:
            problems.skip(file.name, line, "no single label" if text else "no text")
    if not rows:
        raise InputError(f"{file.name}: no row has both a text and a single label.")
    return rows


def column_values(rows: list[LabelledText], column: str) -> list[str] | None:
    """Each row's value, with spellings that differ in case made one. None if no row has any."""
    names: dict[str, str] = {}
    cells = [_cell(lookup(row.record, column)) for row in rows]
    values = [names.setdefault(cell.casefold(), cell) or "(none)" for cell in cells]
    return values if any(cells) else None


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None or isinstance(value, list | dict) else str(value).strip()
