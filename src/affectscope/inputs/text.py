"""Bytes to text, and records from plain text."""

from collections.abc import Iterator
from itertools import groupby

from affectscope.core.files import TextFile
from affectscope.inputs.records import MAX_RECORD_LENGTH, Record


def line_records(file: TextFile) -> Iterator[Record]:
    return (Record(number, {"text": line}) for number, line in numbered_lines(file) if line.strip())


def paragraph_records(file: TextFile) -> Iterator[Record]:
    for has_text, group in groupby(numbered_lines(file), key=lambda pair: bool(pair[1].strip())):
        if has_text:
            numbers, lines = zip(*group, strict=True)
            yield Record(numbers[0], {"text": "\n".join(lines)})


def whole_record(file: TextFile) -> Iterator[Record]:
    yield Record(1, {"text": file.stream.read(MAX_RECORD_LENGTH)})


def numbered_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    lines = iter(lambda: file.stream.readline(MAX_RECORD_LENGTH), "")
    return enumerate((line.rstrip() for line in lines), 1)
