"""One thing that a report tells a person, and how pressing it is."""

from typing import Literal, NamedTuple

Level = Literal["alert", "notice", "good", "info"]
_LEVELS: tuple[Level, ...] = ("alert", "notice", "good", "info")


class Finding(NamedTuple):
    level: Level
    headline: str
    detail: str


def most_pressing_first(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: _LEVELS.index(finding.level))
