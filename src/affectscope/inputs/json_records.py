"""Records from JSON Lines, or streamed from one JSON document."""

import re
from collections.abc import Iterator
from typing import Any

from affectscope.core.errors import InputError
from affectscope.core.files import TextFile
from affectscope.inputs.json_text import TOO_LONG, Scanner, decode_value
from affectscope.inputs.layout import plain
from affectscope.inputs.records import MAX_RECORD_LENGTH, Problems, Record, UnusableRecordError

# Keys under which an API or an export wraps its list of records.
WRAPPERS = ("data", "results", "records", "rows", "items", "conversations", "traces", "spans")
# OTLP's lists, from the outside in. Log records stay together, since their order may pair them.
_OTLP = ("resourcespans", "resourcelogs", "scopespans", "scopelogs")
_PAGE = 100_000  # characters
_LOGGERS_PREFIX = re.compile(r'(?=[^{"]*\w)[^{"]{1,200}(?=\{\s*")')  # 10:31:05 INFO {"…


def looks_like_json(head: str) -> bool:
    return bool(re.match(r'\s*(?:\[\s*)*\{\s*"', head))


def is_mostly_json(head: str) -> bool:
    """As where a logger has put a banner above the lines, or a time before each."""
    lines = _first_lines(head)
    return sum(map(_is_object, lines)) > 0.6 * len(lines)


def json_records(file: TextFile, problems: Problems) -> Iterator[Record]:
    return _lines(file, problems) if _is_json_lines(file) else _document(Scanner(file))


def _is_json_lines(file: TextFile) -> bool:
    lines = _first_lines(file.head)
    first = lines[0].strip()
    if first.startswith("[") and not _LOGGERS_PREFIX.match(first):
        return len(lines) > 1 and _value_if_any(first) is not None
    if first == "{":
        return False
    return ".jsonl" in file.name.lower() or (first[-1] != "[" and any(map(_is_object, lines)))


def _first_lines(head: str) -> list[str]:
    return [line for line in re.split(r"[\r\n]+", head, maxsplit=50)[:50] if line.strip()]


def _is_object(line: str) -> bool:
    return not line[0].isspace() and isinstance(_value_if_any(line), dict)


def _value_if_any(line: str) -> Any:
    try:
        return _line_value(line)
    except UnusableRecordError:
        return None


def _line_value(line: str) -> Any:
    prefix = _LOGGERS_PREFIX.match(line)
    return decode_value(line[prefix.end() :] if prefix else line)


def _lines(file: TextFile, problems: Problems) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: file.stream.readline(MAX_RECORD_LENGTH), ""), 1):
        if len(line) == MAX_RECORD_LENGTH:
            raise InputError(f"{file.name}, line {number}: {TOO_LONG}. Split it.")
        if line.strip():
            try:
                yield Record(number, _line_value(line))
            except UnusableRecordError as problem:
                problems.skip(file.name, number, str(problem))


def _document(scanner: Scanner) -> Iterator[Record]:
    """The items of a top-level array, or the top-level values."""
    while scanner.peek():
        if scanner.take("["):
            while not scanner.take("]"):
                yield Record(scanner.line, scanner.value())
        else:
            yield from _pages(scanner, _OTLP)


def _pages(scanner: Scanner, nested: tuple[str, ...]) -> Iterator[Record]:
    """The next value. A large object comes as several, each with a part of its long list."""
    line = scanner.line
    whole = scanner.value_at_hand() if scanner.peek() == "{" else scanner.value()
    if whole is not None or not scanner.take("{"):
        yield Record(line, whole)
        return
    shell: dict[str, Any] = {}
    was_cut = False
    while not scanner.take("}"):
        key = str(scanner.value())
        name = plain(key)
        if name not in (*WRAPPERS, *nested) or not scanner.take("["):
            shell[key] = scanner.value()
            continue
        shell[key], began = [], scanner.offset
        while not scanner.take("]"):
            for item in _items(scanner, name, nested):
                shell[key].append(item)
                if scanner.offset - began > _PAGE:
                    yield Record(line, dict(shell))
                    shell[key], began, line, was_cut = [], scanner.offset, scanner.line, True
    if not was_cut or any(isinstance(value, list) and value for value in shell.values()):
        yield Record(line, shell)


def _items(scanner: Scanner, name: str, nested: tuple[str, ...]) -> Iterator[Any]:
    if name not in nested:
        return iter([scanner.value()])
    return (page.value for page in _pages(scanner, nested[nested.index(name) + 1 :]))
