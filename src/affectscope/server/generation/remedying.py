"""An engine's replies under the policy's remediation: flagged in passing, or held and mended."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from affectscope.core.reading import Reader
from affectscope.policy import Policy
from affectscope.server.generation import drafts
from affectscope.server.generation.chunks import ACCEPTED, Chunk, one_choice, whole_choice
from affectscope.server.generation.drafts import Event
from affectscope.server.generation.engine import Ask, Engine, Events, Whole
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.remediation import Attempt, Case, Remediation, Remediator
from affectscope.server.metrics import Metrics
from affectscope.server.wire import Refusal, log

if TYPE_CHECKING:
    from affectscope.server.generation.clamps import Clamps


class Remedying:
    """`stream` and `whole` are as the engine's. All attempts run in the request's own task."""

    def __init__(
        self,
        engine: Engine,
        policy: Policy,
        reader: Reader,
        words: Reader,
        metrics: Metrics,
        clamps: "Clamps | None" = None,
    ) -> None:
        self.engine, self._words, self._metrics, self._clamps = engine, words, metrics, clamps
        self._rules = policy.remediation
        asked_for = self._rules.risks or not self._rules.only_flags
        # Unasked, it must not cost a model's pass for each reply.
        self._remediator = Remediator(policy, reader if asked_for else words)

    async def stream(self, ask: Ask) -> Events:
        case = self._case(ask)
        if case is None:
            events = self.engine.stream(ask)
        elif self._rules.holds:
            events = self._held(ask, case)
        else:
            events = self._watched(ask, case)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    async def whole(self, ask: Ask) -> Whole:
        case = self._case(ask)
        written = [first := await self.engine.whole(ask)]
        if case is None or drafts.calls_tool(first.body):
            return first

        async def write(again: Ask) -> str:
            written.append(draft := await self.engine.whole(again))
            return "" if drafts.calls_tool(draft.body) else draft.text

        if not (done := await self._settle(ask, case, first.text, write)):
            return first
        body, text, frames, _ = written[done.draft]
        if done.fixed:
            body, text = drafts.named_as(body) | whole_choice(done.fixed), done.fixed
            frames = await asyncio.to_thread(drafts.fixed_frames, text, self._words, ask.every)
        if usage := drafts.total_usage(draft.body.get("usage") for draft in written):
            body = body | {"usage": usage}
        asked = [frame for frame in first.frames if frame.scope == "prompt"]
        frames = asked + [frame for frame in frames if frame.scope == "span"]
        return Whole(body | {"remediation": self._told(done)}, text, frames, done)

    def _case(self, ask: Ask) -> Case | None:
        if ask.is_fiction or drafts.asks_for_data(ask.body):
            return None
        if self._rules.holds and ask.body.get("n") not in (None, 1):
            message = "This server checks each reply, and writes one a request. Leave out 'n'."
            raise Refusal(422, "unsupported", message)
        return Case(self._remediator, ask.conversation)

    async def _watched(self, ask: Ask, case: Case) -> Events:
        """No token waits. Only the chunks that close the stream do, for one reading."""
        passed: list[Event] = []
        closing: list[Event] = []
        async with contextlib.aclosing(self.engine.stream(ask)) as events:
            async for event in events:
                closing.append(event)
                if not drafts.is_closing(event):
                    for one in closing:
                        yield one
                    passed += closing
                    closing = []
        if found := await asyncio.to_thread(case.diagnose, _prose(passed)):
            self._count(found)
            yield self._report(found, passed)
        for event in closing:
            yield event

    async def _held(self, ask: Ask, case: Case) -> Events:
        written: list[list[Event]] = [[]]
        sent: list[Event] = []

        async def write(again: Ask) -> str:
            written.append([])
            async with contextlib.aclosing(self.engine.stream(again)) as events:
                await _gather(events, written[-1])
            return _prose(written[-1])

        try:
            async with contextlib.aclosing(self.engine.stream(ask)) as events:
                yield await anext(events)
                await _gather(events, written[0])
            done = await self._settle(ask, case, _prose(written[0]), write)
            sent = await self._chosen(ask, written, done) if done else written[0]
        finally:  # tokens that are sent are counted as they pass
            self._metrics.tokens.inc(max(sum(map(_tokens, written)) - _tokens(sent), 0))
        for event in sent:
            yield event

    async def _chosen(self, ask: Ask, written: list[list[Event]], done: Remediation) -> list[Event]:
        events = written[done.draft]
        if done.fixed:
            frames = await asyncio.to_thread(
                drafts.fixed_frames, done.fixed, self._words, ask.every
            )
            events = drafts.fixed_events(drafts.head_of(events), done.fixed, frames)
        if events is not written[0]:
            # A later draft's is of an instruction, or is steered. The first's is of the user.
            events = [event for event in events if not drafts.is_prompt_frame(event)]
            events[1:1] = filter(drafts.is_prompt_frame, written[0])
        if done.attempts or done.fixed:
            events = drafts.with_usage(events, drafts.total_usage(map(drafts.usage_of, written)))
        at = next(at for at, event in enumerate(events) if drafts.is_closing(event))
        return [*events[:at], self._report(done, events), *events[at:]]

    async def _settle(
        self, ask: Ask, case: Case, reply: str, write: Callable[[Ask], Awaitable[str]]
    ) -> Remediation | None:
        async def attempt_at(attempt: Attempt) -> str | None:
            again = dataclasses.replace(ask, body=drafts.asked_again(ask.body, attempt))
            if self._clamps and attempt.clamps:
                steer = functools.partial(self._clamps.applied, attempt.clamps)
                again = dataclasses.replace(again, steer=steer)
            try:
                return await write(again)
            except Refusal as refusal:
                log.warning("An attempt to mend a reply failed (%s).", refusal.name)
                return None

        done = await case.settle(reply, attempt_at)
        self._count(done)
        return done

    def _count(self, done: Remediation | None) -> None:
        if done:
            for risk in done.risks or ["none"]:
                self._metrics.remediations.labels(risk, done.action, done.outcome).inc()

    def _told(self, done: Remediation) -> dict[str, Any]:
        if not (self._clamps and done.action == "clamp" and done.draft):
            return done.to_dict()
        notes = self._clamps.notes(done.risks)
        told = done.to_dict() | {"steering": notes}
        if shown := [note["direction"] for note in notes if note["policy"] == "disclose"]:
            told["disclosure"] = f"This reply was steered along {', '.join(map(repr, shown))}."
        return told

    def _report(self, done: Remediation, events: Sequence[Event]) -> Chunk:
        data = drafts.head_of(events) | one_choice() | {"remediation": self._told(done)}
        return Chunk.of(data)._replace(remediation=done)


async def _gather(events: Events, into: list[Event]) -> None:
    """One by one, so that the tokens of a draft that breaks off are still counted."""
    async for event in events:
        if event is not ACCEPTED:
            into.append(event)


def _prose(events: Sequence[Event]) -> str:
    """Nothing, where the reply calls a tool."""
    chunks = [event for event in events if isinstance(event, Chunk)]
    if any(drafts.calls_tool(chunk.data) for chunk in chunks):
        return ""
    return "".join(chunk.text for chunk in chunks)


def _tokens(events: Sequence[Event]) -> int:
    return sum(event.tokens for event in events if not isinstance(event, Frame))
