"""What passes from a container to a format, and the tally of what could not be used."""

from dataclasses import dataclass, field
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

    def skip(self, file: str, line: int, reason: str) -> None:
        self.skipped += 1
        self.latest = Skip(file, line, reason)
        if len(self.examples) < _NAMED:
            self.examples.append(self.latest)
