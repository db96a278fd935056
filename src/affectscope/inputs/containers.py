"""Tell JSON from a table from plain text, and open the right reader of records."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from affectscope.files import TextFile, UnrelatedFileError, kind_of
from affectscope.inputs.formats import FORMATS
from affectscope.inputs.formats.exchanges import is_request, is_response
from affectscope.inputs.json_records import json_records, looks_like_json
from affectscope.inputs.layout import USUAL_NAMES, Layout, plain
from affectscope.inputs.records import Problems, Record
from affectscope.inputs.script_records import looks_like_script, script_records
from affectscope.inputs.table_records import table_records
from affectscope.inputs.text_records import line_records, paragraph_records, whole_record

_PLAIN_TEXT = {"lines": line_records, "paragraphs": paragraph_records, "whole": whole_record}
CONTAINERS = ("json", "table", "script", *_PLAIN_TEXT)
_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "table"),
}


def records_of(
    path: Path, file: TextFile, layout: Layout, problems: Problems, columns: Sequence[str] = ()
) -> Iterator[Record]:
    """`columns` are any that are expected beyond the layout's."""
    container = container_of(path, file, layout, columns)
    if container == "json":
        return _unwrapped(json_records(file, problems), layout)
    if container == "script":
        return script_records(file, layout)
    if container == "table":
        return table_records(file, column_words(layout, columns), problems)
    return _PLAIN_TEXT[container](file)


def column_words(layout: Layout, columns: Sequence[str] = ()) -> set[str]:
    """The names by which a header is known."""
    return _given(layout, columns) | set(" ".join(USUAL_NAMES.values()).split())


def _given(layout: Layout, columns: Sequence[str]) -> set[str]:
    flagged = (getattr(layout, purpose) for purpose in USUAL_NAMES)
    return {plain(column) for column in (*flagged, *columns) if column}


def container_of(path: Path, file: TextFile, layout: Layout, columns: Sequence[str] = ()) -> str:
    if not file.head.strip():
        raise UnrelatedFileError(f"{file.name} is empty.")
    if layout.format in CONTAINERS:
        return layout.format
    suffix = kind_of(path)
    if looks_like_json(file.head):
        return "json"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    # Spreadsheets save tab-separated tables as .txt, and a pipe has no name at all.
    first_line = file.head.lstrip()[:2000].splitlines()[0]
    cells = first_line.replace("\t", ",").replace(";", ",").split(",")
    names = column_words(layout, columns)
    known = sum(plain(cell) in names for cell in cells)
    if _given(layout, columns) or known > 1 or (known and "\t" in first_line):
        return "table"
    return "script" if looks_like_script(file.head, layout) else "lines"


def _unwrapped(records: Iterator[Record], layout: Layout) -> Iterator[Record]:
    """A lone `{"data": [...]}` stands for its list, a bare list for messages, a string for text."""
    start = list(islice(records, 4))
    # A file of one `[request, response]` line was taken for an array of records.
    if len({line for line, _ in start}) == 1 and _is_pair(items := [value for _, value in start]):
        start = [Record(start[0].line, items)]
    if len(start) == 1 and isinstance(wrapper := start[0].value, dict):
        lists = [value for value in wrapper.values() if isinstance(value, list) and value]
        if len(lists) == 1 and not any(known(wrapper, layout) for known in FORMATS.values()):
            inner = [Record(start[0].line, item) for item in lists[0]]
            first = lists[0][0]
            if isinstance(first, dict) and any(known(first, layout) for known in FORMATS.values()):
                start = inner
    for line, value in chain(start, records):
        if isinstance(value, list):
            value = _as_pair(value) if _is_pair(value) else {"messages": value}
        yield Record(line, {"text": value} if isinstance(value, str) else value)


def _is_pair(items: list[Any]) -> bool:
    """OpenAI's cookbook writes `[request, response or errors, metadata]`, the last if any."""
    if len(items) not in (2, 3) or not (isinstance(items[0], dict) and is_request(items[0])):
        return False
    return isinstance(items[1], list) or (isinstance(items[1], dict) and is_response(items[1]))


def _as_pair(items: list[Any]) -> dict[str, Any]:
    request, outcome, *metadata = items
    pair = {"request": request, "metadata": metadata[0] if metadata else None}
    if isinstance(outcome, list):
        return pair | {"error": str(outcome[-1]) if outcome else "error"}
    return pair | {"response": outcome}
