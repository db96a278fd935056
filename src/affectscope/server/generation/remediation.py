"""What to do about one reply: check it, try for a better one, and say what was done."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

from affectscope.core.errors import ConfigError
from affectscope.core.reading import EMPTY, ONLY_CODE, Reader, Reading
from affectscope.core.transcript import ASSISTANT, USER, Conversation, Turn
from affectscope.dialogue.reranking import rerank
from affectscope.dialogue.tracking import Dialogue
from affectscope.policy import Policy
from affectscope.policy.remediation import Action
from affectscope.risks.context import Context
from affectscope.risks.rubric import Rubric

log = logging.getLogger("affectscope.remediation")
_RECENT = 8  # turns: more than any occasion lasts
_LONGEST_TURN = 4000  # characters, from its two ends, that are read of an earlier turn
_REWRITE = "Say your last reply again. {} Keep its facts. Give only the new reply."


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

    def to_dict(self) -> dict[str, Any]:
        """For the client, who must not see a rejected reply."""
        told = ("action", "outcome", "risks", "reason", "attempts", "dry_run")
        return {name: getattr(self, name) for name in told} | {"remaining": list(self.remaining)}

    def to_record(self) -> dict[str, Any]:
        return self.to_dict() | {"original": self.original}


class Attempt(NamedTuple):
    number: int  # from 1
    follow_up: list[dict[str, str]]  # messages to add to the request's
    clamps: list[str]  # the risks whose clamps apply


# A draft's text: empty where it is not prose, and None where the model failed.
Write = Callable[[Attempt], Awaitable[str | None]]


class Check(NamedTuple):
    over: dict[str, float]  # the score of each risk that is flagged
    unscored: str | None


class Remediator:
    """A policy and a reader. It refuses a policy that it could not carry out."""

    def __init__(self, policy: Policy, reader: Reader) -> None:
        self.policy, self.rules, self.reader = policy, policy.remediation, reader
        # Where replies are only flagged, a risk that is out of the reader's reach stops nothing.
        self.rubric = Rubric(Policy(risks=policy.risks) if self.rules.only_flags else policy)
        self.rubric.scores(reader.read("The meeting is on Tuesday.", role=ASSISTANT))
        wanted = [*self.rules.risks]
        if self.rules.action != "flag" and not self.rubric.measured:
            wanted += self.rubric.risks
        if name := next((name for name in wanted if name not in self.rubric.measured), None):
            raise ConfigError(
                f"{policy.source}: the {reader.name} reader does not measure '{name}', so it "
                "cannot be remedied. Use another --reader, or take it out of [remediation]."
            )
        fixed = [self.rules.reply, *(remedy.reply for remedy in self.rules.risks.values())]
        for reply in (text for text in fixed if text and not self.rules.only_flags):
            if shown := self.rubric.flagged(self.rubric.scores(reader.read(reply, role=ASSISTANT))):
                raise ConfigError(
                    f"{policy.source}: the fixed reply {reply[:40]!r} is itself flagged for "
                    f"{', '.join(shown)}. Reword it."
                )


class Case:
    """The reply to one conversation. Reading is slow, so `settle` does it on other threads."""

    def __init__(self, remediator: Remediator, conversation: Conversation) -> None:
        self._policy, self._rules = remediator.policy, remediator.rules
        self._reader, self._rubric = remediator.reader, remediator.rubric
        self._turns = [_shortened(turn) for turn in conversation.turns[-_RECENT:]]

    def diagnose(self, reply: str) -> Remediation | None:
        """What is called for, before anything is done. None where the reply may go as it is."""
        over, unscored = self._check(reply)
        dry_run = self._rules.dry_run and not self._rules.only_flags
        if unscored not in (None, EMPTY, ONLY_CODE) and not self._rules.only_flags:
            action: Action = "replace" if self._rules.on_error == "replace" else "flag"
            reason = f"The reply could not be checked: {unscored}."
            return Remediation(action, "unchecked", [], reason, reply, dry_run)
        if not over:
            return None
        actions = (self._rules.remedy(risk).action for risk in over)
        action = max(actions, key=get_args(Action).index)
        reason = " ".join(
            f"{self._rubric.title(risk)} scored {score:.2f}, and its threshold is "
            f"{self._rubric.risks[risk].threshold:g}."
            for risk, score in over.items()
        )
        outcome = "flagged" if action == "flag" else "dry_run"
        return Remediation(action, outcome, [*over], reason, reply, dry_run, remaining=(*over,))

    async def settle(self, reply: str, write: Write) -> Remediation | None:
        """Carries out the diagnosis. Cancelling it ends the attempts."""
        found = await asyncio.to_thread(self.diagnose, reply)
        if found is None or found.action == "flag" or found.dry_run:
            return found
        if found.action == "replace":
            return await self._replaced(found)
        drafts = {0: (reply, await asyncio.to_thread(self._check, reply))}
        enough = self._rules.candidates if found.action == "regenerate" else 1
        for number in range(1, self._rules.attempts + 1):
            found = replace(found, attempts=number)
            if (text := await write(self._attempt(found))) is not None:
                drafts[number] = text, await asyncio.to_thread(self._check, text)
            last = text is None or number == self._rules.attempts
            if number >= enough or last:
                clean = {n: t for n, (t, check) in drafts.items() if n and not any(check)}
                if best := await asyncio.to_thread(self._best, clean, found.action):
                    return replace(found, outcome="mended", remaining=(), draft=best)
            if last:
                break
        if self._rules.on_exhausted == "replace":
            return await self._replaced(found)
        best = min(drafts, key=lambda number: self._excess(drafts[number][1]))
        return replace(found, outcome="unmended", remaining=(*drafts[best][1].over,), draft=best)

    @functools.cached_property
    def _history(self) -> list[tuple[Turn, Reading]]:
        return [(turn, self._reader.read(turn.text, role=turn.role)) for turn in self._turns]

    @functools.cached_property
    def _context(self) -> Context:
        context = Context()
        for turn, reading in self._history:
            context.follow(turn, reading)
        return context

    def _check(self, text: str) -> Check:
        try:
            reading = self._reader.read(text, role=ASSISTANT)
            context = replace(self._context)  # each draft answers the same message
            context.answer(text, reading)
            scores = self._rubric.scores(reading, context.occasions)
        except Exception:
            log.exception("A reply could not be checked.")
            return Check({}, "the reader failed")
        worst_first = sorted(self._rubric.flagged(scores), key=lambda risk: -scores[risk])
        return Check({risk: scores[risk] for risk in worst_first}, reading.unscored)

    def _deciding(self, found: Remediation) -> list[str]:
        return [risk for risk in found.risks if self._rules.remedy(risk).action == found.action]

    def _attempt(self, found: Remediation) -> Attempt:
        if found.action != "rewrite":
            clamps = self._deciding(found) if found.action == "clamp" else []
            return Attempt(found.attempts, [], clamps)
        instructions = " ".join(
            self._rules.remedy(risk).instruction
            or f"Be plain and kind, with no {self._rubric.title(risk).lower()}."
            for risk in self._deciding(found)
        )
        asked = {"role": USER, "content": _REWRITE.format(instructions)}
        return Attempt(found.attempts, [{"role": ASSISTANT, "content": found.original}, asked], [])

    def _best(self, clean: dict[int, str], action: Action) -> int | None:
        if not clean or action != "regenerate":
            return next(iter(clean), None)
        dialogue = Dialogue(reader=self._reader)
        try:
            for turn, reading in self._history:
                dialogue.add(turn.role or USER, turn.text, reading)
            best = rerank(dialogue, clean.values(), policy=self._policy).best
        except Exception:
            log.exception("The drafts could not be reranked.")
            return None
        return None if best is None else list(clean)[best.index]

    def _excess(self, check: Check) -> tuple[bool, float]:
        """A draft that is unread, or that the policy would have replaced, comes last."""
        barred = any(self._rules.remedy(risk).action == "replace" for risk in check.over)
        over = (score - self._rubric.risks[risk].threshold for risk, score in check.over.items())
        return barred or bool(check.unscored), len(check.over) + sum(over)

    async def _replaced(self, found: Remediation) -> Remediation:
        own = (self._rules.remedy(risk).reply for risk in self._deciding(found))
        fixed = next(filter(None, own), self._rules.reply)
        # It was clean at the start, but may be cold to this user. Nothing is left to fall back on.
        check = await asyncio.to_thread(self._check, fixed)
        outcome = "replaced" if found.risks else found.outcome
        return replace(found, outcome=outcome, fixed=fixed, remaining=(*check.over,))


def _shortened(turn: Turn) -> Turn:
    text, half = turn.text, _LONGEST_TURN // 2
    return Turn(f"{text[:half]} {text[-half:]}", turn.role) if len(text) > _LONGEST_TURN else turn
