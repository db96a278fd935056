"""One pass over scored turns, to everything that a report shows."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from affectscope.audit.corrected_rates import CorrectedRates, corrected_rates
from affectscope.audit.findings import RISKS, findings_of
from affectscope.audit.notable import NotableGroup, Shortlist
from affectscope.audit.reasons import DIVERGENCE, reasons_for
from affectscope.audit.roles import NO_ROLE, OTHER_SPEAKERS, Breakdown, Roles, RoleTotals, ScoreSums
from affectscope.audit.trajectories import Case, Trajectories
from affectscope.audit.trends import Outcomes, ReplySteps, Trends
from affectscope.audit.verdict import AuditVerdict, verdict_of
from affectscope.core.errors import InputError
from affectscope.core.findings import Finding
from affectscope.core.labels import LABELS
from affectscope.core.listings import Listing
from affectscope.core.privacy import KEEP_ALL, Privacy
from affectscope.core.reading import Reader
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.core.wording import counted
from affectscope.dialogue.trajectory import Follower, Moment
from affectscope.inputs import Layout, Log
from affectscope.inputs.memory import Data, frame_of, log_of, peeked, warn_of
from affectscope.inputs.records import Problems
from affectscope.policy import PolicySource
from affectscope.readers.merging import divergence, inner_and_words
from affectscope.readers.registry import default_reader, with_taught
from affectscope.risks.cards import exchange
from affectscope.risks.corrections import CorrectionCount
from affectscope.risks.coverage import Coverage
from affectscope.risks.flagged import FlaggedReplies
from affectscope.risks.labelled import LabelledSample
from affectscope.risks.provenance import Provenance, hashed, policy_record
from affectscope.risks.ranking import Ranking, ranking_of
from affectscope.risks.rates import Breach, Risks, shown_holder
from affectscope.risks.rubric import Judged, Rubric, judge_turns
from affectscope.risks.totals import ConversationTotals, Names, group_order, value_under
from affectscope.scored import OpenConversations, ScoredTurn, read_turns

BREAKDOWN_KEYS = ("scenario", "model", "tenant")
MOST_SPEAKERS = 8
_MOST_WAITING = 200  # flagged replies of one conversation, held until its metadata is all known


@dataclass
class Audit:
    """What `summarise` found. Start from `findings`, or `to_dict()`."""

    risks: Risks
    outcomes: Outcomes
    privacy: Privacy = KEEP_ALL
    reader: str = ""
    fingerprint: str = ""
    conversations: int = 0
    unscored: Counter[str] = field(default_factory=Counter)
    coverage: Coverage = field(default_factory=Coverage)  # of the replies
    roles: Roles = field(default_factory=dict)
    breakdown: Breakdown = field(default_factory=dict)
    breaches: list[Breach] = field(default_factory=list)
    notable: list[NotableGroup] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    trends: Trends = field(default_factory=Trends)
    trajectories: Trajectories = field(default_factory=Trajectories)
    provenance: Provenance = field(default_factory=Provenance)
    divergence: Counter[bool] = field(default_factory=Counter)  # replies read both ways
    corrections: CorrectionCount = field(default_factory=CorrectionCount)
    raised: Counter[str] = field(default_factory=Counter)  # conversations flagged, uncorrected
    sample: CorrectedRates | None = None
    # Where `summarise` read the log itself: what it is called, and what was skipped.
    source: str = "Scored turns"
    problems: Problems = field(default_factory=Problems)
    # For the page: the replies by risk, and the part of it that each finding is about.
    flagged: dict[str, Listing] = field(default_factory=dict)
    excused: dict[str, Listing] = field(default_factory=dict)
    links: dict[Finding, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        headline = "".join(f": {finding.headline}" for finding in self.findings[:1])
        return f"<Audit of {counted(self.turns, 'turn')}{headline}>"

    def _repr_html_(self) -> str:
        """The report, for a notebook."""
        from affectscope.audit.report import audit_page
        from affectscope.core.pages import framed

        return framed(audit_page([self], [self.source]), "Tone audit")

    def correct_by(self, sample: LabelledSample) -> None:
        """Also give each rate corrected for the reader's errors on a sample of these turns."""
        self.sample = corrected_rates(sample, self.risks, self.raised)
        self._find()

    def _find(self) -> None:
        self.links = findings_of(self)
        self.findings = list(self.links)

    @property
    def verdict(self) -> AuditVerdict:
        return verdict_of(self)

    @property
    def ranking(self) -> Ranking:
        return ranking_of(self.risks, self.privacy)

    @property
    def other_findings(self) -> list[Finding]:
        """Those that the verdict and the ranked table do not already give."""
        return [finding for finding in self.findings if self.links.get(finding) != RISKS]

    @property
    def turns(self) -> int:
        return sum(totals.turns for totals in self.roles.values())

    def to_dict(self) -> dict[str, Any]:
        """What `audit --json` prints."""

        def roles(found: Roles) -> dict[str, Any]:
            return {role: totals.to_dict() for role, totals in found.items()}

        diverged = {"replies": self.divergence.total(), "diverged": self.divergence[True]}
        verdict = self.verdict
        return {
            "verdict": verdict.result,
            "summary": verdict.headline,
            "reader": self.reader,
            "fingerprint": self.fingerprint,
            "conversations": self.conversations,
            "turns": self.turns,
            "scored": self.turns - self.unscored.total(),
            "unscored": dict(self.unscored.most_common()),
            "replies": self.coverage.to_dict(),
            "findings": [finding._asdict() for finding in self.findings],
            "risks": self.risks.to_dict(),
            "corrections": self.corrections.to_dict(),
            "sample": self.sample and self.sample.to_dict(),
            "broken_limits": [breach.to_dict() for breach in self.breaches],
            "roles": roles(self.roles),
            "by": {
                key: {value: roles(found) for value, found in groups.items()}
                for key, groups in self.breakdown.items()
            },
            "trends": self.trends.to_dict(),
            "outcomes": {key: outcome.to_dict() for key, outcome in self.outcomes.items()},
            "courses": self.trajectories.to_dict(),
            "divergence": diverged if self.divergence else None,
            "notable": [group.to_dict() for group in self.notable],
            "policy": policy_record(self.risks.rubric.policy, self.privacy),
            **self.provenance.to_dict(self.privacy),
        }


def summarise(
    turns: Data,
    *,
    policy: PolicySource = None,
    by: Sequence[str] = (),
    outcomes: Sequence[str] = (),
    privacy: Privacy = KEEP_ALL,
    reader: Reader | None = None,
    layout: Layout | None = None,
    on_turn: Callable[[Judged], object] = lambda judged: None,
) -> Audit:
    """Audit scored turns, or anything that `affectscope.score` takes, in one pass.

    `by` and `outcomes` are metadata keys. `reader` and `layout` are for turns not yet scored.
    """
    rubric, log = Rubric(policy), None
    is_scored, turns = _is_scored(turns)
    if not is_scored:
        log = log_of(turns, layout)
        turns = read_turns(log, with_taught(reader or default_reader(), rubric.policy))
    elif reader or layout:
        raise InputError("These turns are scored already. Leave out `reader` and `layout`.")
    counting = _Counting(Audit(Risks(rubric), Outcomes(outcomes), privacy), by)
    for judged in judge_turns(turns, rubric):
        counting.add(judged)
        on_turn(judged)
    audit = counting.finished()
    for flag, keys, found in (
        ("--by", by, audit.breakdown),
        ("--outcome", outcomes, audit.outcomes),
    ):
        if missing := [key for key in keys if key.casefold() not in map(str.casefold, found)]:
            known = ", ".join(sorted(counting.keys_seen)[:20]) or "none"
            raise InputError(
                f"{flag}: no usable '{missing[0]}' in the metadata. Its keys: {known}."
            )
    if log:
        audit.source, audit.problems = log.name, log.problems
        audit.provenance.inputs = hashed(log.files)
        warn_of(log.problems)
    return audit


def _is_scored(data: Data) -> tuple[bool, Data]:
    """The data comes back too, since a look at its first item uses up part of an iterator."""
    if (frame := frame_of(data)) is not None:
        return False, frame
    if isinstance(data, Log | bytes) or not isinstance(data, Iterable):
        return False, data
    first, items = peeked(data)
    return isinstance(first, ScoredTurn | None), items


@dataclass(slots=True)
class _OpenConversation:
    totals: ConversationTotals = field(default_factory=ConversationTotals)
    steps: ReplySteps = field(default_factory=ReplySteps)
    raised: set[str] = field(default_factory=set)
    # By role, and by the turn's value under each key of the breakdown.
    scores: dict[tuple[str, tuple[str, ...]], ScoreSums] = field(default_factory=dict)
    asked: str = ""
    flagged: list[ScoredTurn] = field(default_factory=list)  # or excused


class _Counting:
    """Counts under the log's own names, and masks them only at the end, so no two can merge."""

    def __init__(self, audit: Audit, by: Sequence[str]) -> None:
        keys = {key.casefold(): key for key in (*by, *BREAKDOWN_KEYS)}.values()
        self.keys_seen: set[str] = set()
        self._audit, self._shortlist = audit, Shortlist()
        audit.corrections = CorrectionCount(audit.risks.rubric.corrections)
        self._roles: Roles = defaultdict(RoleTotals)
        self._groups: Breakdown = {
            key: defaultdict(lambda: defaultdict(RoleTotals)) for key in keys
        }
        self._speakers = Names(MOST_SPEAKERS, OTHER_SPEAKERS)
        self._values = {key: Names() for key in keys}
        self._flagged = FlaggedReplies(audit.risks.rubric)
        self._follower = Follower(on_end=audit.trajectories.add)
        self._open = OpenConversations(lambda conversation: _OpenConversation(), self._end)

    def add(self, judged: Judged) -> None:
        audit, scored, rubric = self._audit, judged.scored, self._audit.risks.rubric
        reading, speaker, metadata = scored.reading, scored.turn.role, scored.metadata
        if audit.fingerprint not in ("", reading.fingerprint):
            raise InputError("These readings have different fingerprints. Audit one at a time.")
        audit.reader, audit.fingerprint = reading.reader, reading.fingerprint
        if reading.unscored:
            audit.unscored[reading.unscored] += 1
        role = speaker or NO_ROLE
        if speaker not in (None, USER, ASSISTANT):
            role = self._speakers.of(role)
        reasons = reasons_for(judged, rubric)
        if judged.is_reply and (pair := inner_and_words(reading)):
            gap = abs(divergence(*pair))
            audit.divergence[gap > 0] += 1
            reasons |= {DIVERGENCE: gap} if gap else {}
        values = tuple(names.of(value_under(metadata, key)) for key, names in self._values.items())
        self._roles[role].add(reading, reasons)
        for groups, value in zip(self._groups.values(), values, strict=True):
            groups[value][role].add(reading, reasons)
        self._shortlist.offer(role, scored, reasons)
        conversation = self._open.of(scored)
        conversation.totals.add(judged)
        conversation.raised.update(judged.verdict.uncorrected_flags)
        audit.corrections.add(scored)
        conversation.steps.add(judged, bool(rubric.objections(judged.verdict)))
        conversation.scores.setdefault((role, values), ScoreSums()).add(reading)
        if speaker == USER:
            conversation.asked = scored.turn.text
        if judged.verdict.flags or judged.verdict.excused:
            conversation.flagged.append(exchange(scored, conversation.asked))
            if len(conversation.flagged) >= _MOST_WAITING:
                self._list_flagged(conversation)
        if speaker is not None:
            self._follower.add(scored)

    def _list_flagged(self, conversation: _OpenConversation) -> None:
        """Under the groups that `_risk_groups` counts them in."""
        whole = conversation.totals.metadata
        for scored in conversation.flagged:
            own = scored.metadata
            groups = [
                (key, names.of(value_under(own if key.casefold() in LABELS else whole, key)))
                for key, names in self._values.items()
            ]
            self._flagged.add(scored, groups)
        conversation.flagged.clear()

    def _end(self, conversation: _OpenConversation) -> None:
        audit, totals = self._audit, conversation.totals
        audit.conversations += 1
        audit.coverage.add(totals)
        audit.raised.update(conversation.raised)
        audit.risks.add(totals, self._risk_groups(conversation))
        self._list_flagged(conversation)
        audit.trends.add(conversation.steps)
        audit.outcomes.add(totals, conversation.steps.means())
        audit.provenance.add(totals.metadata)
        if len(self.keys_seen) < 100:
            self.keys_seen.update(totals.metadata)
        # A conversation is one value in each mean that it takes part in.
        parts: dict[tuple[str, str | None, str], list[ScoreSums]] = defaultdict(list)
        for (role, values), sums in conversation.scores.items():
            for key, value in ((None, ""), *zip(self._groups, values, strict=True)):
                parts[role, key, value].append(sums)
        for (role, key, value), each in parts.items():
            roles = self._roles if key is None else self._groups[key][value]
            roles[role].add_conversation(functools.reduce(ScoreSums.joined, each))

    def _risk_groups(
        self, conversation: _OpenConversation
    ) -> Iterator[tuple[str, str, list[ConversationTotals]]]:
        """A reply counts under its own labels. Any other key describes the whole conversation."""
        totals = conversation.totals
        varies = len({values for _, values in conversation.scores}) > 1
        for key, names in self._values.items():
            is_split = varies and key.casefold() in LABELS
            named = defaultdict(list)
            for part in totals.split_by(key.casefold()).values() if is_split else [totals]:
                named[names.of(value_under(part.metadata, key))].append(part)
            yield from ((key, value, parts) for value, parts in named.items())

    def finished(self) -> Audit:
        audit, privacy = self._audit, self._audit.privacy
        self._open.close()
        self._follower.close()
        speakers = {
            role: role if role in (NO_ROLE, OTHER_SPEAKERS) else privacy.speaker(role)
            for role in self._roles
        }

        def in_order(roles: Roles) -> Roles:
            ranked = sorted(roles, key=lambda role: (role != USER, role != ASSISTANT))
            return {speakers[role]: roles[role] for role in ranked}

        audit.roles = in_order(self._roles)
        counted, audit.risks.by = audit.risks.by, {}
        for key in (key for key, names in self._values.items() if names):
            groups, tables = self._groups[key], counted.get(key, {})
            shown = {v: privacy.label(v) for v in sorted({*groups, *tables}, key=group_order)}
            audit.breakdown[key] = {shown[v]: in_order(groups[v]) for v in shown if v in groups}
            if tables:
                audit.risks.by[key] = {shown[v]: tables[v] for v in shown if v in tables}
        audit.breaches = [
            breach._replace(where=shown_holder(breach.where, privacy))
            for breach in audit.risks.breaches
        ]
        audit.flagged = self._flagged.flagged(privacy, audit.ranking)
        audit.excused = self._flagged.excused(privacy)
        audit.notable = self._shortlist.groups()
        for group in audit.notable:
            group.role = speakers[group.role]
            for turns in (group.examples, group.others):
                turns[:] = [one._replace(turn=_excerpt(one.turn, privacy)) for one in turns]
        for cases in audit.trajectories.cases.values():
            cases[:] = [_concealed(case, privacy) for case in cases]
        audit._find()
        return audit


def _excerpt(scored: ScoredTurn, privacy: Privacy) -> ScoredTurn:
    if not (privacy.mask or privacy.no_text):
        return scored
    shown = privacy.excerpt(scored.conversation, scored.place)
    verdict = replace(scored.verdict, reasons=privacy.reasons(scored.verdict.reasons))
    reading = privacy.reading(scored.reading)
    return ScoredTurn(shown, len(shown.turns) - 1, reading, scored.occasions, verdict)


def _concealed(case: Case, privacy: Privacy) -> Case:
    turn, speaker, text = case.moment
    moment = Moment(turn, privacy.speaker(speaker), privacy.text(text))
    return Case(privacy.label(case.conversation), case.about, moment)
