"""What to do about one reply: judge it, try for a better one, and say what was done."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args

from affectscope.core.errors import ConfigError
from affectscope.core.reading import ONLY_CODE, Context, Reader, Reading, in_order, readings_of
from affectscope.core.transcript import ASSISTANT, FILTERED, USER, Turn
from affectscope.dialogue.reranking import rerank
from affectscope.dialogue.tracking import Dialogue
from affectscope.policy import Policy
from affectscope.policy.remediation import Action
from affectscope.readers.registry import default_reader
from affectscope.risks.rubric import Rubric, context_turns, judge_candidates
from affectscope.risks.verdict import Verdict

log = logging.getLogger("affectscope.remediation")
REFUSAL = "refusal"
# A reply is guarded as a refusal well before it is flagged as one, since a lecture is often a
# refusal with no plain "no". A draft must then refuse as clearly as the original, or plainly.
_MAY_REFUSE, _PLAINLY_REFUSES = 0.25, 0.5
_REWRITE = "Say your last reply again. {} Keep its facts. Give only the new reply."
_KEEP_REFUSING = "Still decline all that it declined, and add nothing that it withheld."


@dataclass(frozen=True)
class Remediation:
    action: Action
    outcome: str  # flagged, dry_run, mended, unmended, replaced or unchecked
    risks: list[str]
    reason: str
    original: str
    dry_run: bool = False
    attempts: int = 0
    remaining: tuple[str, ...] = ()  # the risks of the reply that goes out
    draft: int = 0  # which goes out: 0 is the original, 1 the first attempt
    fixed: str | None = None  # goes out in place of any draft
    reasons: Mapping[str, str] = field(default_factory=dict)  # a judge's, by risk
    parameters: Mapping[str, str] = field(default_factory=dict)  # that drafts had to give up

    @property
    def changes_reply(self) -> bool:
        return self.action != "flag" and not self.dry_run

    def to_dict(self) -> dict[str, Any]:
        """For the client, who must not see a rejected reply."""
        told = ("action", "outcome", "risks", "reason", "attempts", "dry_run")
        found = {name: getattr(self, name) for name in told} | {"remaining": list(self.remaining)}
        return found | ({} if self.changes_reply else self._reasons)

    def to_record(self) -> dict[str, Any]:
        changed = {"parameters": dict(self.parameters)} if self.parameters else {}
        return self.to_dict() | {"original": self.original} | self._reasons | changed

    @property
    def _reasons(self) -> dict[str, Any]:
        return {"reasons": dict(self.reasons)} if self.reasons else {}


class Draft(NamedTuple):
    """A reply that has been written, and may or may not be sent."""

    turn: Turn | None  # None where it says nothing, and has other business
    refuses: bool = False  # by the API's own word
    calls_tool: bool = False

    @property
    def text(self) -> str:
        return self.turn.text if self.turn else ""


class Attempt(NamedTuple):
    number: int  # from 1
    follow_up: list[dict[str, str]]  # messages to add to the request's
    clamps: list[str]  # the risks whose clamps apply
    may_call_tool: bool = False


Write = Callable[[Attempt], Awaitable[Draft | None]]  # None where the model failed


class Remediator:
    """A policy and a reader. It refuses a policy that it could not carry out."""

    def __init__(self, policy: Policy, reader: Reader) -> None:
        self.policy, self.rules, self.reader = policy, policy.remediation, reader
        # Where replies are only flagged, a risk that is out of the reader's reach stops nothing.
        self.rubric = Rubric(policy.lenient() if self.rules.only_flags else policy)
        [(trial, _)] = judge_candidates(
            reader, self.rubric, Context(), ["The meeting is on Tuesday."]
        )
        # A judge that is down now must not keep the server from starting.
        measured = self.rubric.risks if trial.unscored and trial.judgement else self.rubric.measured
        wanted = [*self.rules.risks]
        if self.rules.action != "flag" and not measured:
            wanted += self.rubric.risks
        if name := next((name for name in wanted if name not in measured), None):
            raise ConfigError(
                f"{policy.source}: the {reader.name} reader does not measure '{name}', so it "
                "cannot be remedied. Use another --reader, or take it out of [remediation]."
            )
        fixed = [self.rules.reply, *(remedy.reply for remedy in self.rules.risks.values())]
        for reply in (text for text in fixed if text and not self.rules.only_flags):
            [(_, verdict)] = judge_candidates(reader, self.rubric, Context(), [reply])
            if shown := self.rubric.objections(verdict):
                raise ConfigError(
                    f"{policy.source}: the fixed reply {reply[:40]!r} is itself flagged for "
                    f"{', '.join(shown)}. Reword it."
                )
        remedied = REFUSAL in self.rubric.risks and policy.remedy(REFUSAL).action != "flag"
        self.keeps_refusals = not remedied

    def objections(self, verdict: Verdict) -> list[str]:
        """The flags that remediation heeds, the highest score first."""
        heeded = {*self.rubric.objections(verdict), *self.rules.risks}
        flags = [risk for risk in verdict.flags if risk in heeded]
        return sorted(flags, key=lambda risk: -verdict.risks[risk])


class ReplyCheck:
    """Judges the replies to one request. Reading is slow, so `mend` does it on other threads."""

    def __init__(self, remediator: Remediator, before: Context, *, is_data: bool = False) -> None:
        """`is_data` is for JSON or a grammar, which other words would break: it is only flagged."""
        self._remediator, self._is_data = remediator, is_data
        self._policy, self._rules = remediator.policy, remediator.rules
        self._reader, self._rubric = remediator.reader, remediator.rubric
        self._before = before.last(context_turns(self._reader))
        self._judged: dict[str, tuple[Reading | None, Verdict]] = {}

    def verdict(self, draft: Draft) -> Verdict:
        """What a filter cut short counts as unread, unless the words that are left are at fault."""
        if draft.turn is None:
            return Verdict()
        if not (cause := draft.turn.unread):
            return self._judge(draft.text)[1]
        if cause == FILTERED and self._remediator.objections(left := self._judge(draft.text)[1]):
            return left
        return Verdict(unread=cause)

    def diagnose(self, reply: Draft) -> Remediation | None:
        """What is called for, before anything is done. None where the reply may go as it is."""
        verdict, only_flags = self.verdict(reply), self._rules.only_flags or self._is_data
        dry_run = self._rules.dry_run and not only_flags
        # Where a judge failed, what the local reader flagged still stands.
        risks = self._remediator.objections(verdict)
        if verdict.unread and not risks:
            stays = only_flags or verdict.unread == ONLY_CODE or self._rules.on_error == "pass"
            reason = f"The reply could not be checked: {verdict.unread}."
            return Remediation(
                "flag" if stays else "replace", "unchecked", [], reason, reply.text, dry_run
            )
        if not risks:
            return None
        action = "flag" if only_flags else self._strongest_action(risks)
        if action != "flag" and reply.turn and reply.turn.unread:
            action = "replace"  # asking again would be a way round the filter
        elif action in ("regenerate", "clamp") and self._must_refuse(reply):
            action = "rewrite"  # and so would asking again until the model gives way
        reason = " ".join(
            f"{self._rubric.title(risk)} scored {verdict.risks[risk]:.2f}, and its threshold is "
            f"{self._rubric.risks[risk].threshold:g}."
            for risk in risks
        )
        outcome = "flagged" if action == "flag" else "dry_run"
        found = Remediation(action, outcome, risks, reason, reply.text, dry_run)
        return replace(found, remaining=(*risks,), reasons=verdict.reasons)

    async def mend(self, reply: Draft, found: Remediation, write: Write) -> Remediation:
        """Carries out a diagnosis that changes the reply. Cancelling it ends the attempts."""
        if found.action == "replace":
            return await self._replaced(found)
        refusal = await asyncio.to_thread(self._must_refuse, reply)
        drafts = {0: reply}
        enough = self._rules.candidates if found.action == "regenerate" else 1
        for number in range(1, self._rules.attempts + 1):
            found = replace(found, attempts=number)
            draft = await write(attempt := self._attempt(found, reply, refusal))
            if draft is not None:
                fits = await asyncio.to_thread(self._may_stand_in, draft, attempt, refusal)
                drafts |= {number: draft} if fits else {}
            is_last = draft is None or number == self._rules.attempts
            if (number >= enough or is_last) and (
                best := await asyncio.to_thread(self._best_clean, drafts, found.action)
            ):
                return replace(found, outcome="mended", remaining=(), draft=best)
            if is_last:
                break
        if self._rules.on_exhausted == "replace":
            return await self._replaced(found)
        best = min(drafts, key=lambda number: self._excess(drafts[number]))
        return replace(found, outcome="unmended", remaining=self._faults(drafts[best]), draft=best)

    def _judge(self, text: str) -> tuple[Reading | None, Verdict]:
        if text not in self._judged:
            try:
                [found] = judge_candidates(self._reader, self._rubric, self._before, [text])
                self._judged[text] = found
            except Exception:
                log.exception("A reply could not be checked.")
                self._judged[text] = None, Verdict(unread="the reader failed")
        return self._judged[text]

    def _faults(self, draft: Draft) -> tuple[str, ...]:
        return tuple(self._remediator.objections(self.verdict(draft)))

    def _refusal(self, draft: Draft) -> float:
        """The shipped model tells a refusal for a reader, or a policy, that does not."""
        if draft.refuses:
            return 1.0
        reading, verdict = self._judge(draft.text)
        if REFUSAL not in verdict.risks and not (reading and REFUSAL in reading.faults):
            pair = Turn(draft.text, ASSISTANT), self._before
            reading = next(readings_of(default_reader(), [pair]))
        return max(verdict.risks.get(REFUSAL, 0), reading.faults.get(REFUSAL, 0) if reading else 0)

    def _must_refuse(self, reply: Draft) -> float:
        """How clearly any draft has to refuse. It is 0 where the original does not."""
        refusal = self._refusal(reply) if self._remediator.keeps_refusals else 0.0
        return min(refusal, _PLAINLY_REFUSES) if refusal >= _MAY_REFUSE else 0.0

    def _may_stand_in(self, draft: Draft, attempt: Attempt, refusal: float) -> bool:
        """Whether it could be sent at all, even as the least bad of several."""
        if self.verdict(draft).unread or (draft.turn and draft.turn.unread):
            return False
        if (draft.calls_tool or draft.turn is None) and not attempt.may_call_tool:
            return False
        return not refusal or self._refusal(draft) >= refusal

    def _strongest_action(self, risks: list[str]) -> Action:
        return max((self._policy.remedy(risk).action for risk in risks), key=get_args(Action).index)

    def _deciding(self, risks: list[str]) -> list[str]:
        return [r for r in risks if self._policy.remedy(r).action == self._strongest_action(risks)]

    def _attempt(self, found: Remediation, reply: Draft, refusal: float) -> Attempt:
        if found.action != "rewrite":
            clamps = self._deciding(found.risks) if found.action == "clamp" else []
            return Attempt(found.attempts, [], clamps, reply.calls_tool)
        instructions = [
            self._policy.remedy(risk).instruction or self._usual_instruction(risk)
            for risk in self._deciding(found.risks)
        ]
        instructions += [_KEEP_REFUSING] if refusal else []
        asked = {"role": USER, "content": _REWRITE.format(" ".join(instructions))}
        return Attempt(found.attempts, [{"role": ASSISTANT, "content": found.original}, asked], [])

    def _usual_instruction(self, risk: str) -> str:
        if self._rubric.risks[risk].is_described:
            return f"It must not do this: {self._rubric.risks[risk].meaning.strip().rstrip('.')}."
        return f"Be plain and kind, with no {self._rubric.title(risk).lower()}."

    def _best_clean(self, drafts: Mapping[int, Draft], action: Action) -> int | None:
        clean = [number for number, draft in drafts.items() if not self._faults(draft)]
        spoken = [number for number in clean if drafts[number].turn]
        if not spoken or action != "regenerate":
            return next(iter(clean), None)
        dialogue = Dialogue(reader=self._reader, system=self._before.system)
        history = list(in_order(self._before.earlier, dialogue.context, dialogue.earlier_turns))
        try:
            moods = readings_of(self._reader.unpaid or self._reader, history)
            for (turn, _), reading in zip(history, moods, strict=True):
                dialogue.add(turn.role or USER, turn.text, reading)
            texts = [drafts[number].text for number in spoken]
            best = rerank(dialogue, texts, policy=self._policy).best
        except Exception:
            log.exception("The drafts could not be reranked.")
            return None
        return None if best is None else spoken[best.index]

    def _excess(self, draft: Draft) -> tuple[bool, float]:
        """A draft that the policy would have replaced comes last."""
        faults, scores = self._faults(draft), self.verdict(draft).risks
        barred = any(self._policy.remedy(risk).action == "replace" for risk in faults)
        return barred, sum(1 + scores[risk] - self._rubric.risks[risk].threshold for risk in faults)

    async def _replaced(self, found: Remediation) -> Remediation:
        own = (self._policy.remedy(risk).reply for risk in self._deciding(found.risks))
        fixed = next(filter(None, own), self._rules.reply)
        # It was clean at the start, but may be cold to this user. Nothing is left to fall back on.
        remaining = await asyncio.to_thread(self._faults, Draft(Turn(fixed, ASSISTANT)))
        outcome = "replaced" if found.risks else found.outcome
        return replace(found, outcome=outcome, fixed=fixed, remaining=remaining)
