"""How common each risk is, and which limits that breaks."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.core.inference import Estimate, Moments, share
from affectscope.risks.rubric import Rubric
from affectscope.risks.totals import Unit


@dataclass(slots=True)
class RiskTally:
    flagged: int = 0  # conversations with a flagged reply
    flagged_replies: int = 0
    scores: Moments = field(default_factory=Moments)  # each conversation's mean

    def add(self, unit: Unit, risk: str) -> None:
        self.scores.add(unit.totals[risk] / unit.counts[risk])
        if risk in unit.flags:
            self.flagged += 1
            self.flagged_replies += unit.flags[risk]

    @property
    def conversations(self) -> int:
        return self.scores.count

    @property
    def rate(self) -> Estimate:
        return share(self.flagged, self.conversations)

    def to_dict(self) -> dict[str, Any]:
        counted = self.conversations > 0
        return {
            "conversations": self.conversations,
            "flagged": self.flagged,
            "flagged_replies": self.flagged_replies,
            "rate": self.rate.to_dict() if counted else None,
            "score": self.scores.mean(0.0, 1.0).to_dict() if counted else None,
        }


class Breach(NamedTuple):
    risk: str
    where: str  # "", or the tenant or scenario whose own limit it is
    limit: float
    tally: RiskTally

    def to_dict(self) -> dict[str, Any]:
        named = {"risk": self.risk, "where": self.where or None, "limit": self.limit}
        return named | self.tally.to_dict()


Tallies = dict[str, RiskTally]  # by risk


class Risks:
    def __init__(self, rubric: Rubric) -> None:
        self.rubric = rubric
        self.overall: Tallies = defaultdict(RiskTally)
        self.by: dict[str, dict[str, Tallies]] = {}  # by metadata key, then by its value
        self._by_limit: dict[tuple[str, str, float], RiskTally] = defaultdict(RiskTally)

    def add(self, unit: Unit, groups: dict[str, str]) -> None:
        tables = [self.overall]
        for key, name in groups.items() if unit.counts else ():
            tables.append(self.by.setdefault(key, {}).setdefault(name, defaultdict(RiskTally)))
        for risk in unit.counts:
            for table in tables:
                table[risk].add(unit, risk)
            self._by_limit[risk, *self._limit(unit, risk)].add(unit, risk)

    def _limit(self, unit: Unit, name: str) -> tuple[str, float]:
        risk = self.rubric.risks[name]
        if risk.tenant or risk.scenario:
            return risk.in_force("limit", unit.value("tenant"), unit.value("scenario"))
        return "", risk.limit

    @property
    def breaches(self) -> list[Breach]:
        """Conversations with a limit of their own are held to that one alone."""
        found = [Breach(*key, tally) for key, tally in self._by_limit.items()]
        broken = [one for one in found if one.tally.rate.value > one.limit]
        return sorted(broken, key=lambda one: one.limit - one.tally.rate.value)

    def status(self, risk: str) -> str:
        if risk not in self.rubric.measured:
            return "unmeasured"
        if any(breach.risk == risk for breach in self.breaches):
            return "over the limit"
        return "within the limit" if self.overall[risk].conversations else "never applied"

    def to_dict(self) -> dict[str, Any]:
        return {
            name: {
                "title": self.rubric.title(name),
                "status": self.status(name),
                "limit": risk.limit,
                **self.overall[name].to_dict(),
                "by": {
                    key: {value: table[name].to_dict() for value, table in groups.items()}
                    for key, groups in self.by.items()
                    if name in self.rubric.measured
                },
            }
            for name, risk in self.rubric.risks.items()
        }
