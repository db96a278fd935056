"""One pass over scored turns, to everything that a report shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from affectscope.audit.findings import Finding, findings
from affectscope.audit.notable import NotableGroup, Shortlist
from affectscope.audit.reasons import reasons_for
from affectscope.audit.sides import NO_ROLE, OTHER_SPEAKERS, Breakdown, Sides
from affectscope.audit.tally import Tally
from affectscope.scored import ScoredTurn
from affectscope.transcript import ASSISTANT, USER

BREAKDOWN_KEYS = ("scenario", "model")
MOST_GROUPS = 50  # for one key; later values share a row
MOST_SPEAKERS = 8
NO_VALUE, OTHER_VALUES = "(none)", "(all others)"


@dataclass
class Audit:
    reader: str = ""
    fingerprint: str = ""
    conversations: int = 0
    unscored: Counter[str] = field(default_factory=Counter)
    sides: Sides = field(default_factory=dict)
    breakdown: Breakdown = field(default_factory=dict)
    notable: list[NotableGroup] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def turns(self) -> int:
        return sum(tally.turns for tally in self.sides.values())

    def to_dict(self) -> dict[str, Any]:
        def sides(tallies: Sides) -> dict[str, Any]:
            return {side: tally.to_dict() for side, tally in tallies.items()}

        return {
            "reader": self.reader,
            "fingerprint": self.fingerprint,
            "conversations": self.conversations,
            "turns": self.turns,
            "scored": self.turns - self.unscored.total(),
            "unscored": dict(self.unscored.most_common()),
            "findings": [finding._asdict() for finding in self.findings],
            "roles": sides(self.sides),
            "by": {
                key: {value: sides(tallies) for value, tallies in groups.items()}
                for key, groups in self.breakdown.items()
            },
            "notable": [group.to_dict() for group in self.notable],
        }


class _Names(dict[str, str]):
    """Spellings that differ only in case or spacing take the first one's name."""

    def __init__(self, most: int, overflow: str) -> None:
        self._most, self._overflow = most, overflow

    def of(self, value: object) -> str:
        name = " ".join(str(value).split())
        if name.casefold() not in self and len(self) >= self._most:
            return self._overflow
        return self.setdefault(name.casefold(), name)


def summarise(turns: Iterable[ScoredTurn]) -> Audit:
    """Memory does not grow with the number of turns."""
    audit, shortlist = Audit(), Shortlist()
    sides: Sides = defaultdict(Tally)
    groups: Breakdown = {key: defaultdict(lambda: defaultdict(Tally)) for key in BREAKDOWN_KEYS}
    speakers = _Names(MOST_SPEAKERS, OTHER_SPEAKERS)
    values = {key: _Names(MOST_GROUPS, OTHER_VALUES) for key in BREAKDOWN_KEYS}
    for scored in turns:
        reading, role, metadata = scored.reading, scored.turn.role, scored.metadata
        audit.reader, audit.fingerprint = reading.reader, reading.fingerprint
        audit.conversations += scored.number == 0
        if reading.unscored:
            audit.unscored[reading.unscored] += 1
        side = NO_ROLE if role is None else role if role in (USER, ASSISTANT) else speakers.of(role)
        reasons = reasons_for(reading, role)
        sides[side].add(reading, reasons)
        shortlist.offer(side, scored, reasons)
        for key, names in values.items():
            group = names.of(metadata[key]) if key in metadata else NO_VALUE
            groups[key][group][side].add(reading, reasons)

    audit.sides = _in_order(sides)
    audit.breakdown = {
        key: {name: _in_order(found[name]) for name in sorted(found, key=_group_order)}
        for key, found in groups.items()
        if values[key]
    }
    audit.notable = shortlist.groups()
    audit.findings = findings(audit.sides, audit.breakdown, audit.unscored)
    return audit


def _in_order(sides: Sides) -> Sides:
    return dict(sorted(sides.items(), key=lambda item: (item[0] != USER, item[0] != ASSISTANT)))


def _group_order(name: str) -> tuple[bool, str]:
    return name in (NO_VALUE, OTHER_VALUES), name.casefold()
