"""What passes from a container to a format, and the tally of what could not be used."""

import math
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple

MAX_RECORD_LENGTH = 100_000_000  # characters in one line, row or JSON value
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
    latest: Skip | None = None
    _warned_of: set[str] = field(default_factory=set, repr=False)

    def warn_once(self, kind: str, warning: str) -> None:
        if kind not in self._warned_of:
            self._warned_of.add(kind)
            self.warnings.append(warning)

    def skip(self, file: str, line: int, reason: str) -> None:
        self.skipped += 1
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
