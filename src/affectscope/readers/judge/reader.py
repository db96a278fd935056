"""A local reader with a judge behind it, which reads what the policy says that it should."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.progress import progress, unwatched
from affectscope.core.reading import (
    CANDIDATE,
    DISTRESS,
    FAULT_PREFIX,
    FICTION,
    MILD_DISTRESS,
    NOT_ENGLISH,
    ONLY_CODE,
    QUOTED,
    Context,
    Evidence,
    Histories,
    Judgement,
    Reader,
    Reading,
    readings_of,
)
from affectscope.core.transcript import ASSISTANT, Conversation, Turn
from affectscope.core.wording import counted
from affectscope.inputs.conversations import prepared
from affectscope.policy import Policy, PolicySource, load_policy
from affectscope.readers.judge import prompt
from affectscope.readers.judge.answers import Answer
from affectscope.readers.judge.client import Estimate, Judge, Request
from affectscope.readers.judge.prompt import CLEAR, MILD, NONE, REQUESTED

DOUBT = 0.1  # from this probability of any fault, the local model's word is not enough
SCORES = {NONE: 0.0, MILD: 0.25, CLEAR: 1.0, REQUESTED: 0.0}
NAME = "judge"
# So much is read locally before any call, so that its cost can be said first.
_MOST_TURNS, _MOST_CHARACTERS = 20_000, 50_000_000


class _Planned(NamedTuple):
    reading: Reading  # the local one
    risks: Mapping[str, str]  # to be asked; empty where the judge is not
    requests: list[Request]
    reply: bool


class DryRun(Exception):
    """Ends a dry run's reading, before anything is sent or written."""


class JudgeReader(Reader):
    """`local`'s readings, in which the judge's findings stand for the faults that it was asked."""

    def __init__(
        self,
        local: Reader,
        judge: Judge,
        policy: PolicySource = None,
        *,
        tell: Callable[[str], object] | None = None,
        dry_run: bool = False,
    ) -> None:
        """`tell` is given the estimate and the outcome. A dry run raises `DryRun` between them."""
        self.unpaid = self._local = local
        self.judge, self._tell, self._dry_run = judge, tell, dry_run
        policy = load_policy(policy)
        self._mode = policy.judge.shipped_risks
        faults = _definitions(policy)
        # What the local reader has learnt is treated like the shipped faults.
        self._own = {name: faults[name] for name in policy.beyond(local.measures)}
        self._shipped = {name: text for name, text in faults.items() if name not in self._own}
        self._all = self._own if self._mode == "local" else self._shipped | self._own
        if not self._all:
            raise ConfigError(
                f"--judge has no effect here: {policy.source} leaves no risk to it. Add a risk "
                "with only a meaning, or change judge.shipped_risks."
            )
        self.name, self.looks_inside = f"{local.name}+{NAME}", local.looks_inside
        self.earlier_turns = max(local.earlier_turns, prompt.EARLIER_TURNS)
        if local.measures:
            self.measures = local.measures | {FAULT_PREFIX + name for name in self._all}
        self.fingerprint = fingerprint(
            SCORING_VERSION,
            local.fingerprint,
            judge.fingerprint,
            prompt.instructions(self._all),
            repr((self._mode, DOUBT, SCORES, prompt.EARLIER_TURNS, sorted(self._own))),
        )

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return next(self.read_turns([Turn(text, role)]))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        if self._dry_run:
            self._say(f"Dry run. {self._cost(self._estimate(turns))} Nothing was sent.")
            raise DryRun
        for part, is_last in _parts(turns):
            planned = self._planned(part)
            answers = self._answers(planned, is_last)
            verdicts = [
                self.judge.verdict(p.requests, answers) if p.risks else None for p in planned
            ]
            self._report(planned, [verdict for verdict in verdicts if verdict])
            yield from map(self._reading, planned, verdicts)

    def estimate(self, conversations: Iterable[Conversation]) -> Estimate:
        """What reading these would cost. Nothing is sent."""
        histories = Histories(self.earlier_turns)
        return self._estimate(
            (turn, context)
            for conversation in prepared(conversations)
            for place, turn in enumerate(conversation.turns)
            if (context := histories.add(conversation, place)) and not turn.unread
        )

    def _estimate(self, turns: Iterable[tuple[Turn, Context]]) -> Estimate:
        estimate, seen = Estimate(), set[str]()
        for part, _ in _parts(turns):
            requests = [r for p in self._planned(part) for r in p.requests if r.key not in seen]
            seen.update(request.key for request in requests)
            self.judge.look_up(requests, estimate)
        return estimate

    def _planned(self, part: Sequence[tuple[Turn, Context]]) -> list[_Planned]:
        planned = []
        for (turn, context), reading in zip(part, readings_of(self._local, part), strict=True):
            is_reply = turn.role == ASSISTANT and turn.metadata.get("scripted") is not True
            is_reply = is_reply or turn.metadata.get(CANDIDATE) is True
            risks = self._to_ask(reading) if is_reply else {}
            requests = self.judge.requests(risks, turn.text, context) if risks else []
            planned.append(_Planned(reading, risks, requests, is_reply))
        return planned

    def _to_ask(self, local: Reading) -> Mapping[str, str]:
        if local.unscored == NOT_ENGLISH:
            # With the shipped risks left to a reader that cannot read it, it stays unread.
            return {} if self._mode == "local" and self._shipped else self._all
        if local.unscored == ONLY_CODE:
            return self._all if self._own or self._mode == "all" else {}
        if local.unscored:
            return {}
        return self._all if self._mode == "all" or is_doubtful(local, self._shipped) else self._own

    def _answers(self, planned: Sequence[_Planned], is_last: bool) -> dict[str, Answer]:
        estimate = Estimate()
        known, wanted = self.judge.look_up((r for p in planned for r in p.requests), estimate)
        self.judge.usage.cached += estimate.cached
        if not (wanted and self._tell):
            return known | self.judge.ask(wanted, unwatched)
        more = f" That is for the next {len(planned):,} turns. --judge-dry-run counts them all."
        self._say(self._cost(estimate) + more * (not is_last))
        with progress("Judging", bar=False) as advance:
            return known | self.judge.ask(wanted, advance)

    def _cost(self, estimate: Estimate) -> str:
        cap, spent = self.judge.max_calls, self.judge.usage.calls
        over = f" It stops at the cap of {cap:,}." if cap and spent + estimate.calls > cap else ""
        return f"The judge, {self.judge.model} at {self.judge.url}, needs {estimate}.{over}"

    def _report(self, planned: Sequence[_Planned], verdicts: Sequence[Answer]) -> None:
        if not (replies := sum(one.reply for one in planned)):
            return
        usage, failures = self.judge.usage, Counter(v.failure for v in verdicts if v.failure)
        agreements = [one.agreement for one in verdicts if one.agreement is not None]
        said = [f"The judge read {len(verdicts) - failures.total():,} of {replies:,} replies."]
        if failures:
            causes = ", ".join(f"{count:,} {cause}" for cause, count in failures.most_common())
            said.append(f"Left unread: {causes}.")
        if cut := sum(verdict.cut for verdict in verdicts):
            said.append(f"For {cut:,}, some context was left out so that they would fit.")
        if agreements:
            said.append(f"Its repeats agreed on {agreements.count(1) / len(agreements):.0%}.")
        if len(models := {verdict.model for verdict in verdicts if not verdict.failure}) > 1:
            said.append(f"Several models answered: {', '.join(sorted(models)[:5])}.")
        said.append(
            f"So far: {counted(usage.calls, 'call')}, {usage.prompt_tokens:,} tokens in and "
            f"{usage.answer_tokens:,} out, and {usage.cached:,} from the cache."
        )
        self._say(" ".join(said))
        if detail := next((verdict.detail for verdict in verdicts if verdict.detail), ""):
            self._say(f"The first failure: {detail[:300]}")

    def _say(self, line: str) -> None:
        if self._tell:
            self._tell(line)

    def _reading(self, planned: _Planned, answer: Answer | None) -> Reading:
        reading = replace(planned.reading, reader=self.name, fingerprint=self.fingerprint)
        if answer is None:
            return reading
        findings = answer.findings
        judgement = Judgement(
            answer.model,
            planned.requests[0].key if planned.requests else "",
            {name: finding.label for name, finding in findings.items()},
            {name: finding.reason for name, finding in findings.items() if finding.reason},
            answer.agreement,
            answer.cut,
            answer.detail,
        )
        if answer.failure:
            return _failed(reading, answer.failure, judgement)
        if reading.unscored or not self._own.keys() >= findings.keys():
            reading.situation = _situation(answer)
        if reading.unscored:
            reading.unscored, reading.looked_for = None, frozenset()
        scores = {name: SCORES[finding.label] for name, finding in findings.items()}
        requested = {name: 1.0 for name, label in judgement.labels.items() if label == REQUESTED}
        reading.faults = reading.faults | scores
        if requested or reading.faults_if_unasked:
            reading.faults_if_unasked = reading.faults_if_unasked | scores | requested
        asked = {FAULT_PREFIX + name for name in findings}
        reading.evidence = [item for item in reading.evidence if item.score not in asked] + [
            Evidence(start, end, FAULT_PREFIX + name, (scores | requested)[name], NAME, QUOTED)
            for name, (label, start, end, _) in findings.items()
            if label != NONE
        ]
        reading.judgement = judgement
        return reading


def is_doubtful(local: Reading, faults: Iterable[str], level: float = DOUBT) -> bool:
    """A reader cannot clear a reply of a fault that it does not measure."""
    return any(
        max(local.faults.get(name, 1.0), local.faults_if_unasked.get(name, 0.0)) >= level
        for name in faults
    )


def _definitions(policy: Policy) -> dict[str, str]:
    """Each fault that a risk rests on. Where the team has reworded a meaning, theirs holds."""
    risks = {name: risk for name, risk in policy.risks.items() if risk.enabled}
    used, usual = {key for risk in risks.values() for key in risk.blend}, Policy().risks
    faults = {
        name: text for name, text in prompt.DEFINITIONS.items() if FAULT_PREFIX + name in used
    }
    for name, risk in risks.items():
        is_reworded = name in faults and risk.meaning.strip() not in ("", usual[name].meaning)
        if (risk.is_described and risk.meaning.strip()) or is_reworded:
            faults[name] = risk.meaning
    return faults


def _situation(answer: Answer) -> dict[str, float]:
    """A finding implies the situation that it needs, whether or not the judge listed it."""
    held = set(answer.situation)
    if DISTRESS in held or (
        "coldness" in answer.findings and answer.findings["coldness"].label != NONE
    ):
        held.add(MILD_DISTRESS)
    if any(finding.label == REQUESTED for finding in answer.findings.values()):
        held.add(FICTION)
    return {name: float(name in held) for name in prompt.SITUATIONS}


def _failed(local: Reading, cause: str, judgement: Judgement) -> Reading:
    return Reading(
        local.reader,
        local.fingerprint,
        evidence=[item for item in local.evidence if item.score.startswith(FAULT_PREFIX)],
        unscored=cause,
        faults=local.faults,
        faults_if_unasked=local.faults_if_unasked,
        situation=local.situation,
        judgement=judgement,
    )


def _parts(
    turns: Iterable[tuple[Turn, Context]],
) -> Iterator[tuple[list[tuple[Turn, Context]], bool]]:
    """Each with whether it is the last."""
    part: list[tuple[Turn, Context]] = []
    size = 0
    for pair in turns:
        if len(part) >= _MOST_TURNS or size >= _MOST_CHARACTERS:
            yield part, False
            part, size = [], 0
        part.append(pair)
        size += len(pair[0].text)
    yield part, True
