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


def percent(part: float, whole: float = 1.0) -> str:
    """Never 0% for some, nor 100% for not all."""
    share = 100 * part / whole if whole else 0.0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"
