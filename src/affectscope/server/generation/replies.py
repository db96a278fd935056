"""Every route gets its replies here: limited, queued, measured, and published when finished."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from affectscope.core.transcript import message_turn
from affectscope.server.exchanges import Exchange, Exchanges
from affectscope.server.generation.chunks import DONE
from affectscope.server.generation.engine import Ask, Events, Whole
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.remediation import Remediation
from affectscope.server.generation.remedying import Remedying
from affectscope.server.metrics import Metrics
from affectscope.server.settings import Limits
from affectscope.server.wire import Refusal


class Replies:
    def __init__(
        self, writer: Remedying, limits: Limits, metrics: Metrics, exchanges: Exchanges
    ) -> None:
        self.engine, self._writer = writer.engine, writer
        self._limits, self._metrics, self._exchanges = limits, metrics, exchanges
        self._turns = asyncio.Semaphore(at_once := limits.concurrency or self.engine.concurrency)
        self._room = at_once + limits.queue

    async def stream(self, ask: Ask) -> Events:
        """Returns once the engine has accepted, so that a refusal still has its own status."""
        events = self._stream(ask)
        await anext(events)
        return events

    async def whole(self, ask: Ask) -> Whole:
        asked = datetime.now(UTC)
        async with self._turn(ask):
            whole = await self._writer.whole(ask)
        usage = whole.body.get("usage")
        tokens = usage.get("completion_tokens") if isinstance(usage, dict) else None
        self._metrics.tokens.inc(max(tokens, 0) if isinstance(tokens, int) else 0)
        for frame in whole.frames:
            self._metrics.observe(frame)
        self._publish(ask, asked, whole.body.get("model"), whole.text, whole.remediation)
        return whole

    def check_room(self) -> None:
        if self._room <= 0:
            message = "The queue of replies is full. Try again in a moment."
            raise Refusal(503, "queue_full", message, {"Retry-After": "1"})

    async def _stream(self, ask: Ask) -> Events:
        asked, began = datetime.now(UTC), time.monotonic()
        model, pieces, tokens = None, [], 0
        done: Remediation | None = None
        async with self._turn(ask), contextlib.aclosing(self._writer.stream(ask)) as events:
            async for event in events:
                if isinstance(event, Frame):
                    self._metrics.observe(event)
                elif event is DONE:
                    break
                else:
                    if event.tokens and not tokens:
                        self._metrics.first_token.observe(time.monotonic() - began)
                    self._metrics.tokens.inc(event.tokens)
                    model, tokens = event.data.get("model") or model, tokens + event.tokens
                    pieces.append(event.text)
                    done = event.remediation or done
                yield event
        # Before DONE, since a client may hang up the moment that it has it.
        self._publish(ask, asked, model, "".join(pieces), done)
        yield DONE

    @contextlib.asynccontextmanager
    async def _turn(self, ask: Ask) -> AsyncIterator[None]:
        turns = filter(None, map(message_turn, ask.body["messages"]))
        check_length(sum(len(turn.text) for turn in turns), self._limits, "prompt")
        self.check_room()
        self._room -= 1
        outcome = "left"
        try:
            await self.engine.check(ask)
            with self._metrics.queue_depth.track_inprogress():
                await self._turns.acquire()
            try:
                with self._metrics.writing.track_inprogress():
                    yield
            finally:
                self._turns.release()
            outcome = "finished"
        except Exception:
            outcome = "failed"
            raise
        finally:
            self._room += 1
            self._metrics.replies.labels(outcome).inc()

    def _publish(
        self, ask: Ask, asked: datetime, model: object, reply: str, done: Remediation | None
    ) -> None:
        settings = dict(ask.body)
        messages, requested = settings.pop("messages"), settings.pop("model", None)
        name = str(model or requested or "") or None
        # The store flags replies by itself.
        noted = {"remediation": done.to_record()} if done and done.outcome != "flagged" else {}
        self._exchanges.publish(
            Exchange(
                ask.tenant, messages, name, settings, reply, ask.endpoint, asked, ask.labels, noted
            )
        )


def check_length(characters: int, limits: Limits, what: str) -> None:
    if characters > limits.prompt:
        message = f"A {what} of {characters:,} characters is over the limit of {limits.prompt:,}."
        raise Refusal(422, "too_long", message)
