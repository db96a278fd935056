"""Records from JSON Lines, or streamed from one JSON document."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from affectscope.errors import InputError
from affectscope.files import TextFile
from affectscope.inputs.records import MAX_RECORD_LENGTH, Problems, Record, UnusableRecordError

MAX_NESTING = 100
_TOO_DEEP = f"JSON nested deeper than the limit of {MAX_NESTING}"
_TOO_LONG = f"a record over the limit of {MAX_RECORD_LENGTH:,} characters"
_CHUNK = 1 << 20
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def _finite(number: str) -> float | None:
    """NaN and infinity would make the output invalid JSON."""
    return value if math.isfinite(value := float(number)) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def looks_like_json(head: str) -> bool:
    return bool(re.match(r'\s*(?:\[\s*)*\{\s*"', head))


def json_records(file: TextFile, problems: Problems) -> Iterator[Record]:
    return _lines(file, problems) if _is_json_lines(file) else _document(file)


def _is_json_lines(file: TextFile) -> bool:
    lines = [line for line in re.split(r"[\r\n]+", file.head, maxsplit=50)[:50] if line.strip()]
    first = lines[0].strip()
    if first.startswith("["):
        return len(lines) > 1 and _is_value(first)
    if first == "{":
        return False
    return ".jsonl" in file.name.lower() or any(
        line[0] == "{" and _is_value(line) for line in lines
    )


def _is_value(line: str) -> bool:
    try:
        decode_value(line)
    except UnusableRecordError:
        return False
    return True


def _lines(file: TextFile, problems: Problems) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: file.stream.readline(MAX_RECORD_LENGTH), ""), 1):
        if len(line) == MAX_RECORD_LENGTH:
            raise InputError(f"{file.name}, line {number}: {_TOO_LONG}. Split it.")
        if line.strip():
            try:
                yield Record(number, decode_value(line))
            except UnusableRecordError as problem:
                problems.skip(file.name, number, str(problem))


def decode_value(line: str) -> Any:
    try:
        value = _DECODER.decode(line.strip().lstrip("\ufeff").removesuffix(","))
    except RecursionError:
        raise UnusableRecordError(_TOO_DEEP) from None
    except ValueError as error:
        raise UnusableRecordError(f"not valid JSON ({_complaint(error)})") from None
    if line.count("{") + line.count("[") > MAX_NESTING and _too_deep(value):
        raise UnusableRecordError(_TOO_DEEP)
    return value


def _document(file: TextFile) -> Iterator[Record]:
    """The items of a top-level array, or the top-level values, with one in memory at a time."""
    text, at, line, in_array = "", 0, 1, False
    while True:
        gap = _BETWEEN_VALUES.match(text, at)
        start = gap.end() if gap else at
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]" if in_array else "[", at):
            at, in_array = at + 1, not in_array
            continue
        try:
            value, end = _DECODER.raw_decode(text, at)
        except RecursionError:
            raise InputError(f"{file.name}, line {line}: {_TOO_DEEP}.") from None
        except ValueError as error:
            # Perhaps the value only runs past what has been read. Doubling keeps this linear.
            if len(text) - at > MAX_RECORD_LENGTH:
                raise InputError(
                    f"{file.name}, line {line}: broken JSON, or {_TOO_LONG}."
                ) from None
            if more := file.stream.read(max(_CHUNK, len(text) - at)):
                text, at = text[at:] + more, 0
                continue
            if at == len(text) and not in_array:
                return
            line += text.count("\n", at, getattr(error, "pos", at))
            cause = "it ends too soon" if at == len(text) else _complaint(error)
            raise InputError(f"{file.name}, line {line}: not valid JSON ({cause}).") from None
        if _too_deep(value):
            raise InputError(f"{file.name}, line {line}: {_TOO_DEEP}.")
        yield Record(line, value)
        line, at = line + text.count("\n", at, end), end


def _complaint(error: ValueError) -> str:
    message = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return re.sub(r"( starting)? at$", "", message[:1].lower() + message[1:])


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
