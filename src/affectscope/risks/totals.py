"""The conversation is the unit: its turns are too alike to count as separate evidence."""

from collections.abc import Mapping
from typing import Any

from affectscope.inputs.layout import lookup
from affectscope.risks.rubric import Judged

NO_VALUE, OTHER_VALUES = "(none)", "(all others)"
MOST_GROUPS = 50  # for one key; later values share a row


class Unit:
    """One conversation's replies, by risk."""

    __slots__ = ("counts", "flags", "metadata", "totals")

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        self.totals: dict[str, float] = {}
        self.counts: dict[str, int] = {}  # of the replies that the risk applies to
        self.flags: dict[str, int] = {}

    def add(self, judged: Judged) -> None:
        self.metadata |= judged.scored.metadata
        totals, counts = self.totals, self.counts
        for risk, score in judged.scores.items():
            totals[risk] = totals.get(risk, 0.0) + score
            counts[risk] = counts.get(risk, 0) + 1
        for risk in judged.flagged:
            self.flags[risk] = self.flags.get(risk, 0) + 1

    def value(self, key: str) -> str | None:
        found = value_under(self.metadata, key)
        return None if found is None else str(found).strip()


def value_under(metadata: Mapping[str, Any], key: str) -> Any:
    """The key may be in any case, or a dotted path."""
    return metadata[key] if key in metadata else lookup(metadata, key) if metadata else None


class Names(dict[str, str]):
    """Spellings that differ only in case or spacing take the first one's name."""

    def __init__(self, most: int = MOST_GROUPS, overflow: str = OTHER_VALUES) -> None:
        self._most, self._overflow = most, overflow

    def of(self, value: object) -> str:
        if value is None:
            return NO_VALUE
        name = " ".join(str(value).split())
        if name.casefold() not in self and len(self) >= self._most:
            return self._overflow
        return self.setdefault(name.casefold(), name)


def group_order(name: str) -> tuple[bool, str]:
    return name in (NO_VALUE, OTHER_VALUES), name.casefold()
