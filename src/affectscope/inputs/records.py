"""What passes from a container to a format, and how to take values from JSON of any shape."""

import ast
import json
import math
import re
import sqlite3
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple

MAX_RECORD_LENGTH = 100_000_000  # characters in one line, row or JSON value
MAX_NESTING = 100
TOO_LONG = f"a record over the limit of {MAX_RECORD_LENGTH:,} characters"
TOO_DEEP = f"JSON nested deeper than the limit of {MAX_NESTING}"
NO_CHAT = "a call for embeddings or moderation, which is no chat"
_NAMED = 100


class Record(NamedTuple):
    line: int
    value: Any


class Skip(NamedTuple):
    file: str
    line: int
    reason: str


class UnusableRecordError(ValueError):
    """One record is wrong. It is skipped and counted, and the rest of the file goes on."""


@dataclass
class Problems:
    skipped: int = 0
    examples: list[Skip] = field(default_factory=list)  # the first hundred
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(
        default_factory=list
    )  # signs of a misreading, on which no gate passes
    skipped_by_file: Counter[str] = field(default_factory=Counter)  # less what is no chat at all
    latest: Skip | None = None
    _warned_of: set[str] = field(default_factory=set, repr=False)

    def warn_once(self, kind: str, warning: str) -> None:
        if kind not in self._warned_of:
            self._warned_of.add(kind)
            self.warnings.append(warning)

    def skip(self, file: str, line: int, reason: str) -> None:
        self.skipped += 1
        self.skipped_by_file[file] += reason != NO_CHAT
        self.latest = Skip(file, line, reason)
        if len(self.examples) < _NAMED:
            self.examples.append(self.latest)


def json_value(value: Any) -> Any:
    """A typed cell as JSON would hold it."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if (
        isinstance(value, list)
        and value
        and all(isinstance(v, tuple) and len(v) == 2 for v in value)
    ):
        value = dict(value)  # Arrow's maps
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(json_value, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _finite(number: str) -> float | None:
    """NaN and infinity would make the output invalid JSON."""
    return value if math.isfinite(value := float(number)) else None


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def decode_value(text: str) -> Any:
    try:
        value = DECODER.decode(text.strip().lstrip("\ufeff").removesuffix(","))
    except RecursionError:
        raise UnusableRecordError(TOO_DEEP) from None
    except ValueError as error:
        raise UnusableRecordError(f"not valid JSON ({complaint(error)})") from None
    if text.count("{") + text.count("[") > MAX_NESTING and too_deep(value):
        raise UnusableRecordError(TOO_DEEP)
    return value


def complaint(error: ValueError) -> str:
    message = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return re.sub(r"( starting)? at$", "", message[:1].lower() + message[1:])


def too_deep(value: Any) -> bool:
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


def decoded(value: Any) -> Any:
    """Exports wrap JSON in strings, some twice. A bare `42` is a reply, and stays text."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = decode_value(value)
        except UnusableRecordError:
            return _from_python(value) if value.startswith(("[{'", "{'")) else value
    return value


def _from_python(cell: str) -> Any:
    """A dataframe saved as CSV holds Python's spelling of a list, not JSON's."""
    try:
        return json_value(ast.literal_eval(cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def as_dict(value: Any) -> dict[str, Any]:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def as_dicts(value: Any) -> list[dict[str, Any]]:
    value = decoded(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_of(record: Mapping[str, Any], *keys: str) -> Any:
    """Tables write an absent key as null or as an empty cell, so those do not count."""
    for key in keys:
        if (value := record.get(key)) is not None and value != "":
            return value
    return None


def name_in(record: Mapping[str, Any], *keys: str) -> str:
    """An id or a name, or ""."""
    return as_name(first_of(record, *keys))


def as_name(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | int | float) else ""


def scalars(record: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in record.items() if isinstance(v, str | int | float) and v != ""}


def scratch_database(schema: str) -> sqlite3.Connection:
    """Working memory on disk, so that a long log needs no more RAM than a short one.

    SQLite makes the file only once its cache is full, and deletes it even after a kill.
    """
    # A generator may be advanced from several threads, though never from two at once.
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database
