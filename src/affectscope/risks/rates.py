"""How common each risk is, and which limits that breaks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.core.inference import Estimate, Moments, share
from affectscope.core.privacy import Privacy
from affectscope.risks.rubric import Rubric
from affectscope.risks.totals import ConversationTotals

OVER, WITHIN = "over the limit", "within the limit"
LIMIT = ""  # in place of a metadata key, for the group of replies that one limit holds
_LIMIT_KEYS = ("tenant", "scenario")


@dataclass(slots=True)
class RiskTotals:
    flagged: int = 0  # conversations with a flagged reply
    flagged_replies: int = 0
    excused_replies: int = 0
    scores: Moments = field(default_factory=Moments)  # each conversation's mean

    def add(self, risk: str, *parts: ConversationTotals) -> None:
        """One conversation, or those parts of it that are counted here."""
        total = count = flags = 0.0
        for part in parts:
            total, count = total + part.totals[risk], count + part.counts[risk]
            flags += part.flags.get(risk, 0)
            self.excused_replies += part.excused.get(risk, 0)
        self.scores.add(total / count)
        self.flagged += flags > 0
        self.flagged_replies += int(flags)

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
            "excused_replies": self.excused_replies,
            "rate": self.rate.to_dict() if counted else None,
            "score": self.scores.mean(0.0, 1.0).to_dict() if counted else None,
        }


class Breach(NamedTuple):
    risk: str
    where: str  # "", or the tenant or scenario whose own limit it is
    limit: float
    totals: RiskTotals

    def to_dict(self) -> dict[str, Any]:
        named = {"risk": self.risk, "where": self.where or None, "limit": self.limit}
        return named | self.totals.to_dict()


def shown_holder(where: str, privacy: Privacy) -> str:
    """Whose limit it is, as in "tenant acme"."""
    key, space, name = where.partition(" ")
    return key + space + privacy.label(name)


RiskTable = dict[str, RiskTotals]  # by risk


class Risks:
    def __init__(self, rubric: Rubric) -> None:
        self.rubric = rubric
        self.overall: RiskTable = defaultdict(RiskTotals)
        self.by: dict[str, dict[str, RiskTable]] = {}  # by metadata key, then by its value
        self._by_limit: dict[tuple[str, str, float], RiskTotals] = defaultdict(RiskTotals)

    def add(
        self,
        totals: ConversationTotals,
        groups: Iterable[tuple[str, str, Sequence[ConversationTotals]]],
    ) -> None:
        """`groups` has each key and value under which the conversation has replies, with those."""
        for key, value, parts in groups if totals.counts else ():
            table = self.by.setdefault(key, {}).setdefault(value, defaultdict(RiskTotals))
            for risk in totals.counts:
                if applied := [part for part in parts if risk in part.counts]:
                    table[risk].add(risk, *applied)
        for risk in totals.counts:
            self.overall[risk].add(risk, totals)
            for (where, limit), held in self._limits(totals, risk).items():
                self._by_limit[risk, where, limit].add(risk, *held)

    def _limits(
        self, totals: ConversationTotals, name: str
    ) -> dict[tuple[str, float], list[ConversationTotals]]:
        risk, held = self.rubric.risks[name], defaultdict(list)
        for part in totals.split_by("scenario").values() if risk.scenario else [totals]:
            if name in part.counts:
                labels = (part.value(key) if getattr(risk, key) else None for key in _LIMIT_KEYS)
                held[risk.in_force("limit", *labels)].append(part)
        return held

    @property
    def held(self) -> list[Breach]:
        """Each limit in force, broken or not. Conversations with their own are held to it alone."""
        return [Breach(*key, totals) for key, totals in self._by_limit.items()]

    @property
    def breaches(self) -> list[Breach]:
        broken = [one for one in self.held if one.totals.rate.value > one.limit]
        return sorted(broken, key=lambda one: one.limit - one.totals.rate.value)

    @property
    def with_own_limits(self) -> set[str]:
        """The risks for which some conversation was held to its tenant's or scenario's limit."""
        return {name for name, where, _ in self._by_limit if where}

    def status(self, risk: str) -> str:
        if risk not in self.rubric.measured:
            return "unmeasured"
        if any(breach.risk == risk for breach in self.breaches):
            return OVER
        if not self.overall[risk].conversations:
            return "never applied"
        has_limit = risk in self.with_own_limits or self.rubric.risks[risk].limit is not None
        return WITHIN if has_limit else "no limit"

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
