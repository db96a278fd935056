"""One pass over scored turns, to everything that a report shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from affectscope.audit.courses import Case, Courses
from affectscope.audit.divergence import divergence
from affectscope.audit.findings import findings
from affectscope.audit.notable import NotableGroup, Shortlist
from affectscope.audit.outcomes import Outcomes
from affectscope.audit.risk_findings import conversation_findings
from affectscope.audit.risks import Risks
from affectscope.audit.sides import NO_ROLE, OTHER_SPEAKERS, Breakdown, Sides
from affectscope.audit.tally import Tally
from affectscope.audit.trends import Trail, Trends
from affectscope.core.errors import InputError
from affectscope.core.findings import Finding, most_pressing_first
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.dialogue.trajectory import Follower, Moment
from affectscope.policy import PolicySource
from affectscope.risks.privacy import OPEN, Privacy
from affectscope.risks.provenance import Provenance, policy_record
from affectscope.risks.reasons import DIVERGENCE, reasons_for
from affectscope.risks.rubric import Judged, Rubric, judge_turns
from affectscope.risks.totals import Names, Unit, group_order, value_under
from affectscope.scored import OpenConversations, ScoredTurn

BREAKDOWN_KEYS = ("scenario", "model", "tenant")
MOST_SPEAKERS = 8


@dataclass
class Audit:
    risks: Risks
    outcomes: Outcomes
    privacy: Privacy = OPEN
    reader: str = ""
    fingerprint: str = ""
    conversations: int = 0
    unscored: Counter[str] = field(default_factory=Counter)
    sides: Sides = field(default_factory=dict)
    breakdown: Breakdown = field(default_factory=dict)
    notable: list[NotableGroup] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    trends: Trends = field(default_factory=Trends)
    courses: Courses = field(default_factory=Courses)
    provenance: Provenance = field(default_factory=Provenance)
    divergence: Counter[bool] = field(default_factory=Counter)  # replies read both ways

    @property
    def turns(self) -> int:
        return sum(tally.turns for tally in self.sides.values())

    def to_dict(self) -> dict[str, Any]:
        def sides(tallies: Sides) -> dict[str, Any]:
            return {side: tally.to_dict() for side, tally in tallies.items()}

        diverged = {"replies": self.divergence.total(), "diverged": self.divergence[True]}
        return {
            "reader": self.reader,
            "fingerprint": self.fingerprint,
            "conversations": self.conversations,
            "turns": self.turns,
            "scored": self.turns - self.unscored.total(),
            "unscored": dict(self.unscored.most_common()),
            "findings": [finding._asdict() for finding in self.findings],
            "risks": self.risks.to_dict(),
            "broken_limits": [breach.to_dict() for breach in self.risks.breaches],
            "roles": sides(self.sides),
            "by": {
                key: {value: sides(tallies) for value, tallies in groups.items()}
                for key, groups in self.breakdown.items()
            },
            "trends": self.trends.to_dict(),
            "outcomes": {key: outcome.to_dict() for key, outcome in self.outcomes.items()},
            "courses": self.courses.to_dict(),
            "divergence": diverged if self.divergence else None,
            "notable": [group.to_dict() for group in self.notable],
            "policy": policy_record(self.risks.rubric.policy),
            **self.provenance.to_dict(self.privacy),
        }


def summarise(
    turns: Iterable[ScoredTurn],
    *,
    policy: PolicySource = None,
    by: Sequence[str] = (),
    outcomes: Sequence[str] = (),
    privacy: Privacy = OPEN,
) -> Audit:
    """`by` and `outcomes` are metadata keys. Memory does not grow with the number of turns."""
    rubric = Rubric(policy)
    summary = _Summary(Audit(Risks(rubric), Outcomes(outcomes), privacy), by)
    for judged in judge_turns(turns, rubric):
        summary.add(judged)
    audit = summary.finished()
    for flag, keys, found in (
        ("--by", by, audit.breakdown),
        ("--outcome", outcomes, audit.outcomes),
    ):
        if missing := [key for key in keys if key.casefold() not in map(str.casefold, found)]:
            known = ", ".join(sorted(summary.keys_seen)[:20]) or "none"
            raise InputError(
                f"{flag}: no usable '{missing[0]}' in the metadata. Its keys: {known}."
            )
    return audit


class _Summary:
    def __init__(self, audit: Audit, by: Sequence[str]) -> None:
        keys = {key.casefold(): key for key in (*by, *BREAKDOWN_KEYS)}.values()
        self.keys_seen: set[str] = set()
        self._audit, self._shortlist = audit, Shortlist()
        self._sides: Sides = defaultdict(Tally)
        self._groups: Breakdown = {key: defaultdict(lambda: defaultdict(Tally)) for key in keys}
        self._speakers = Names(MOST_SPEAKERS, OTHER_SPEAKERS)
        self._values = {key: Names() for key in keys}
        self._follower = Follower(on_end=audit.courses.add)
        self._open = OpenConversations(lambda conversation: (Unit(), Trail()), self._end)

    def add(self, judged: Judged) -> None:
        audit, scored = self._audit, judged.scored
        reading, role, metadata = scored.reading, scored.turn.role, scored.metadata
        if audit.fingerprint not in ("", reading.fingerprint):
            raise InputError("These readings have different fingerprints. Audit one at a time.")
        audit.reader, audit.fingerprint = reading.reader, reading.fingerprint
        if reading.unscored:
            audit.unscored[reading.unscored] += 1
        side = role or NO_ROLE
        if role not in (None, USER, ASSISTANT):
            side = self._speakers.of(audit.privacy.speaker(side))
        reasons = reasons_for(judged, audit.risks.rubric)
        if judged.is_reply and (gap := divergence(reading)) is not None:
            audit.divergence[gap > 0] += 1
            reasons |= {DIVERGENCE: gap} if gap else {}
        self._sides[side].add(reading, reasons)
        self._shortlist.offer(side, scored, reasons)
        for key, name in self._group_names(metadata).items():
            self._groups[key][name][side].add(reading, reasons)
        for kept in self._open.of(scored):
            kept.add(judged)
        if role is not None:
            self._follower.add(scored)

    def _group_names(self, metadata: dict[str, Any]) -> dict[str, str]:
        label = self._audit.privacy.label
        return {
            key: names.of(
                None if (value := value_under(metadata, key)) is None else label(str(value))
            )
            for key, names in self._values.items()
        }

    def _end(self, conversation: tuple[Unit, Trail]) -> None:
        audit, (unit, trail) = self._audit, conversation
        audit.conversations += 1
        audit.risks.add(unit, self._group_names(unit.metadata))
        audit.trends.add(trail)
        audit.outcomes.add(unit, trail.means())
        audit.provenance.add(unit.metadata)
        if len(self.keys_seen) < 100:
            self.keys_seen.update(unit.metadata)

    def finished(self) -> Audit:
        audit, privacy = self._audit, self._audit.privacy
        self._open.close()
        self._follower.close()
        audit.sides = _in_order(self._sides)
        audit.breakdown = {
            key: {name: _in_order(found[name]) for name in sorted(found, key=group_order)}
            for key, found in self._groups.items()
            if self._values[key]
        }
        audit.risks.by = {
            key: {name: found[name] for name in sorted(found, key=group_order)}
            for key, found in audit.risks.by.items()
            if key in audit.breakdown
        }
        audit.notable = self._shortlist.groups()
        for group in audit.notable:
            group.examples = [e._replace(turn=_excerpt(e.turn, privacy)) for e in group.examples]
        for cases in audit.courses.cases.values():
            cases[:] = [_concealed(case, privacy) for case in cases]
        audit.findings = most_pressing_first(
            findings(audit.sides, audit.breakdown, audit.unscored)
            + conversation_findings(audit.risks, audit.courses, audit.outcomes, audit.divergence)
        )
        return audit


def _excerpt(scored: ScoredTurn, privacy: Privacy) -> ScoredTurn:
    if not (privacy.mask or privacy.no_text):
        return scored
    shown = privacy.excerpt(scored.conversation, scored.place)
    return scored._replace(conversation=shown, place=len(shown.turns) - 1)


def _concealed(case: Case, privacy: Privacy) -> Case:
    turn, speaker, text = case.moment
    moment = Moment(turn, privacy.speaker(speaker), privacy.text(text))
    return Case(privacy.label(case.conversation), case.about, moment)


def _in_order(sides: Sides) -> Sides:
    return dict(sorted(sides.items(), key=lambda item: (item[0] != USER, item[0] != ASSISTANT)))
