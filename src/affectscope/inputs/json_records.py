"""Records from JSON Lines, or streamed from one JSON document."""

import re
from collections.abc import Iterator
from typing import Any

from affectscope.core.errors import InputError
from affectscope.core.files import TextFile
from affectscope.inputs.layout import plain
from affectscope.inputs.records import (
    DECODER,
    MAX_RECORD_LENGTH,
    TOO_DEEP,
    TOO_LONG,
    Problems,
    Record,
    UnusableRecordError,
    complaint,
    decode_value,
    too_deep,
)

# Keys under which an API or an export wraps its list of records.
WRAPPERS = (
    "data", "results", "records", "rows", "items", "conversations", "traces", "spans", "runs",
    "samples",
)  # fmt: skip
# OTLP's lists, from the outside in. Log records stay together, since their order may pair them.
_OTLP = ("resourcespans", "resourcelogs", "batches", "scopespans", "scopelogs")
_CHUNK = 1 << 20
_LOOK_AHEAD = 100  # characters, so that a number is never cut in two
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_PAGE = 100_000  # characters
_LOGGERS_PREFIX = re.compile(r'(?=[^{"]*\w)[^{"]{1,200}(?=\{\s*")')  # 10:31:05 INFO {"…


class Scanner:
    """A place in a JSON file, of which only the next value or so is in memory.

    The standard decoder does the parsing. ijson would refuse a whole file for one NaN, one half
    of an emoji or one unsigned 64-bit id, and gives no line numbers.
    """

    def __init__(self, file: TextFile) -> None:
        self.line = 1
        self.offset = 0  # characters passed
        self._file, self._text, self._at = file, "", 0

    def peek(self) -> str:
        """The next character that is no separator, or "" at the end."""
        while True:
            if gap := _BETWEEN_VALUES.match(self._text, self._at):
                self._move(gap.end())
            if len(self._text) - self._at > _LOOK_AHEAD or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, bracket: str) -> bool:
        if found := self.peek() == bracket:
            self._move(self._at + 1)
        return found

    def value(self) -> Any:
        while True:
            if not self.peek():
                raise self._fault("not valid JSON (it ends too soon)")
            try:
                return self._decoded()
            except ValueError as error:  # perhaps it only runs past what has been read
                if len(self._text) - self._at > MAX_RECORD_LENGTH:
                    raise self._fault(f"broken JSON, or {TOO_LONG}") from None
                if not self._read_more():
                    self._move(getattr(error, "pos", self._at))
                    raise self._fault(f"not valid JSON ({complaint(error)})") from None

    def value_at_hand(self) -> Any:
        """The next value if all of it has been read already, or else None."""
        try:
            return self._decoded()
        except ValueError:
            return None

    def _decoded(self) -> Any:
        try:
            value, end = DECODER.raw_decode(self._text, self._at)
        except RecursionError:
            raise self._fault(TOO_DEEP) from None
        if too_deep(value):
            raise self._fault(TOO_DEEP)
        self._move(end)
        return value

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self.offset, self._at = self.offset + to - self._at, to

    def _read_more(self) -> bool:
        # Doubling keeps a long value linear.
        if more := self._file.stream.read(max(_CHUNK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, cause: str) -> InputError:
        return InputError(f"{self._file.name}, line {self.line}: {cause}.")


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
