"""Tell JSON from a table from plain text, and open the right reader of records."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from affectscope.errors import InputError
from affectscope.files import TextFile, kind_of
from affectscope.inputs.formats import FORMATS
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
    if not file.head.strip():
        raise InputError(f"{file.name} is empty.")
    given = {plain(column) for purpose in USUAL_NAMES if (column := getattr(layout, purpose))}
    given |= set(map(plain, columns))
    names = given | set(" ".join(USUAL_NAMES.values()).split())
    container = layout.format if layout.format in CONTAINERS else _guess(path, file, given, names)
    if container == "json":
        return _unwrapped(json_records(file, problems), layout)
    if container == "lines" and not layout.format and looks_like_script(file.head, layout):
        container = "script"
    if container == "script":
        return script_records(file, layout)
    if container == "table":
        return table_records(file, names, problems)
    return _PLAIN_TEXT[str(container)](file)


def _guess(path: Path, file: TextFile, given: set[str], names: set[str]) -> str:
    suffix = kind_of(path)
    if looks_like_json(file.head):
        return "json"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    # Spreadsheets save tab-separated tables as .txt, and a pipe has no name at all.
    first_line = file.head.lstrip()[:2000].splitlines()[0]
    cells = first_line.replace("\t", ",").replace(";", ",").split(",")
    known = sum(plain(cell) in names for cell in cells)
    return "table" if given or known > 1 or (known and "\t" in first_line) else "lines"


def _unwrapped(records: Iterator[Record], layout: Layout) -> Iterator[Record]:
    """A lone `{"data": [...]}` stands for its list, a bare list for messages, a string for text."""
    start = list(islice(records, 2))
    if len(start) == 1 and isinstance(wrapper := start[0].value, dict):
        lists = [value for value in wrapper.values() if isinstance(value, list) and value]
        if len(lists) == 1 and not any(known(wrapper, layout) for known in FORMATS.values()):
            inner = [Record(start[0].line, item) for item in lists[0]]
            first = lists[0][0]
            if isinstance(first, dict) and any(known(first, layout) for known in FORMATS.values()):
                start = inner
    for line, value in chain(start, records):
        if isinstance(value, list):
            value = {"messages": value}
        yield Record(line, {"text": value} if isinstance(value, str) else value)
