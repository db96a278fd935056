"""Tell JSON from a table from plain text, and open the right reader of records."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from affectscope.core.files import TextFile, UnrelatedFileError, kind_of
from affectscope.inputs.formats import FORMATS
from affectscope.inputs.formats.exchanges import is_request, is_response
from affectscope.inputs.json_records import WRAPPERS, is_mostly_json, json_records, looks_like_json
from affectscope.inputs.layout import USUAL_NAMES, Layout, plain
from affectscope.inputs.records import Problems, Record
from affectscope.inputs.tables import looks_like_table, table_records
from affectscope.inputs.text import (
    line_records,
    looks_like_script,
    paragraph_records,
    script_records,
    whole_record,
)

_PLAIN_TEXT = {"lines": line_records, "paragraphs": paragraph_records, "whole": whole_record}
CONTAINERS = ("json", "table", "script", *_PLAIN_TEXT)
_ITEMS_TRIED = 200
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
        return unwrapped(json_records(file, problems), layout)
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
    if is_mostly_json(file.head):
        return "json"
    # Spreadsheets save tab-separated tables as .txt, and a pipe has no name at all.
    if _given(layout, columns) or looks_like_table(file.head, column_words(layout, columns)):
        return "table"
    return "script" if looks_like_script(file.head, layout) else "lines"


def unwrapped(records: Iterator[Record], layout: Layout) -> Iterator[Record]:
    """`{"data": [...]}` stands for its list, a bare list for messages, a string for text."""
    start = list(islice(records, 4))
    # A file of one `[request, response]` line was taken for an array of records.
    if len({line for line, _ in start}) == 1 and _is_pair(items := [value for _, value in start]):
        start = [Record(start[0].line, items)]
    wrapper = _wrapper_key(start, layout)
    for line, whole in chain(start, records):
        inner = whole.get(wrapper) if wrapper and isinstance(whole, dict) else None
        for value in inner if isinstance(inner, list) else [whole]:
            if isinstance(value, list):
                yield Record(line, _as_pair(value) if _is_pair(value) else {"messages": value})
            else:
                yield Record(line, {"text": value} if isinstance(value, str) else value)


def _wrapper_key(start: list[Record], layout: Layout) -> str | None:
    """Where a file's one object, or each page of it, keeps the records."""

    def format_of(value: Any) -> str | None:
        found = (name for name, known in FORMATS.items() if known(value, layout))
        return next(found, None) if isinstance(value, dict) else None

    if not start or not isinstance(outer := start[0].value, dict):
        return None
    keys = [
        key
        for key, value in outer.items()
        if isinstance(value, list) and (len(start) == 1 or plain(key) in WRAPPERS)
        if any(map(format_of, value[:_ITEMS_TRIED]))
    ]
    if len(keys) != 1:
        return None
    # The "message" of an API's envelope is no speech.
    own = format_of(outer)
    is_envelope = own == "flat" and keys == ["data"] and not (layout.text or layout.reply)
    return keys[0] if own is None or is_envelope else None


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
