"""Every route gets its replies here: limited, queued, measured, and published as they were sent."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from affectscope.chat.parameters import Parameters
from affectscope.core.transcript import ASSISTANT, Turn, message_turn
from affectscope.server.generation.drafts import RemediatedEngine
from affectscope.server.generation.engine import (
    DONE,
    Body,
    Choice,
    Completion,
    Events,
    ReplyRequest,
    number_of,
    streamed_choices,
    whole_choices,
)
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.remediation import Remediation
from affectscope.server.metrics import Metrics
from affectscope.server.recording import Exchange, Exchanges
from affectscope.server.settings import Limits, Settings
from affectscope.server.wire import ApiError, log

_Result = TypeVar("_Result")
_MEDIA = ("image_url", "input_image", "input_audio", "file", "input_file", "video_url")
# Besides those from 500 up. Any other status means that the client's own request was wrong.
_NOT_THE_CLIENTS_FAULT = (401, 402, 403, 408, 429)


class Replies:
    def __init__(
        self, writer: RemediatedEngine, settings: Settings, metrics: Metrics, exchanges: Exchanges
    ) -> None:
        self.engine, self._writer = writer.engine, writer
        limits, self._metrics, self._exchanges = settings.limits, metrics, exchanges
        self._longest = limits.relayed_prompt if settings.upstream else limits.prompt
        self._parameters = Parameters(log.warning)
        self._turns = asyncio.Semaphore(at_once := limits.concurrency or self.engine.concurrency)
        self._room = at_once + limits.queue

    async def stream(self, request: ReplyRequest) -> Events:
        """Returns once the engine has accepted, so that an error still has its own status."""

        async def accepted(fitted: ReplyRequest) -> Events:
            events = self._stream(fitted)
            await anext(events)
            return events

        return await self._fitting(request, accepted)

    async def whole(self, request: ReplyRequest) -> Completion:
        return await self._fitting(request, self._whole)

    async def _fitting(
        self, request: ReplyRequest, ask: Callable[[ReplyRequest], Awaitable[_Result]]
    ) -> _Result:
        """Asks again without a setting of ours that the model turns down. A client's own stay."""
        ours = {name: value for name, value in request.body.items() if name in request.ours}
        theirs = {name: value for name, value in request.body.items() if name not in ours}
        while True:
            sent = self._parameters.fitted(request.model, ours)
            try:
                return await ask(dataclasses.replace(request, body=theirs | sent))
            except ApiError as error:
                if not self._parameters.learn(request.model, sent, error.status, error.original):
                    raise

    async def _whole(self, request: ReplyRequest) -> Completion:
        asked = datetime.now(UTC)
        try:
            async with self._turn(request):
                whole = await self._writer.whole(request)
        except ApiError as error:
            self._publish_failure(request, asked, None, error)
            raise
        usage = whole.body.get("usage")
        tokens = (
            usage.get("completion_tokens", usage.get("output_tokens"))
            if isinstance(usage, dict)
            else None
        )
        self._metrics.tokens.inc(max(tokens, 0) if isinstance(tokens, int) else 0)
        for frame in whole.frames:
            self._metrics.observe(frame)
        for choice in whole_choices(whole.body):
            done = whole.remediations.get(choice.number)
            self._publish(request, asked, whole.body.get("model"), choice, done)
        return whole

    def check_room(self) -> None:
        if self._room <= 0:
            message = "The queue of replies is full. Try again in a moment."
            raise ApiError(503, "queue_full", message, {"Retry-After": "1"})

    async def _stream(self, request: ReplyRequest) -> Events:
        asked, began = datetime.now(UTC), time.monotonic()
        sent: list[Body] = []
        tokens, is_complete = 0, False
        done: dict[int, Remediation] = {}
        failure = None
        try:
            async with (
                self._turn(request),
                contextlib.aclosing(self._writer.stream(request)) as events,
            ):
                async for event in events:
                    if isinstance(event, Frame):
                        self._metrics.observe(event)
                    elif is_complete := event is DONE:
                        break
                    else:
                        if event.tokens and not tokens:
                            self._metrics.first_token.observe(time.monotonic() - began)
                        self._metrics.tokens.inc(event.tokens)
                        tokens += event.tokens
                        sent.append(event.data)
                        if event.remediation:
                            done[number_of(event.data["choices"][0])] = event.remediation
                    yield event
        except ApiError as error:
            failure = error
            raise
        finally:
            # However it ended, and before DONE, since a client may hang up once it has that.
            model = next(filter(None, (data.get("model") for data in reversed(sent))), None)
            for choice in streamed_choices(sent):
                is_cut = not (is_complete or choice.finish_reason)
                if not is_cut or choice.draft.text.strip():
                    self._publish(request, asked, model, choice, done.get(choice.number), is_cut)
                    failure = None
            if failure:
                self._publish_failure(request, asked, model, failure)
        yield DONE

    @contextlib.asynccontextmanager
    async def _turn(self, request: ReplyRequest) -> AsyncIterator[None]:
        if self._longest:
            turns = filter(None, map(message_turn, request.body["messages"]))
            if (length := sum(len(turn.text) for turn in turns)) > self._longest:
                raise _too_long("prompt", length, self._longest, request.how_to_shorten)
        self.check_room()
        self._room -= 1
        outcome = "left"
        try:
            await self.engine.check(request)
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
        self,
        request: ReplyRequest,
        asked: datetime,
        model: object,
        choice: Choice,
        done: Remediation | None,
        is_cut: bool = False,
    ) -> None:
        """A reply that only calls a tool has no speech. The next call brings it as history."""
        if (reply := choice.turn) is None:
            return
        if is_cut:
            reply.metadata["cut"] = True
        if choice.finish_reason:
            reply.metadata["finish_reason"] = choice.finish_reason
        if done and done.action != "flag":  # the store flags replies by itself
            reply.metadata["remediation"] = done.to_record()
        self._publish_turn(request, asked, model, reply)

    def _publish_failure(
        self, request: ReplyRequest, asked: datetime, model: object, error: ApiError
    ) -> None:
        """Without the upstream's own message, which may repeat what was asked."""
        is_outage = error.status >= 500 or error.status in _NOT_THE_CLIENTS_FAULT
        if is_outage and error.name.startswith("upstream_"):
            failed = Turn("", ASSISTANT, {"error": f"{error.name} {error.status}"})
            self._publish_turn(request, asked, model, failed)

    def _publish_turn(
        self, request: ReplyRequest, asked: datetime, model: object, reply: Turn
    ) -> None:
        if request.is_fiction:
            return
        settings = dict(request.body)
        messages, requested = settings.pop("messages"), settings.pop("model", None)
        messages = list(map(_without_media, messages))
        name = str(model or requested or "") or None
        tenant = request.labels.get("tenant") if request.tenant is None else request.tenant
        self._exchanges.publish(
            Exchange(
                tenant, messages, name, settings, reply, request.endpoint, asked, request.labels
            )
        )


def _without_media(message: Body) -> Body:
    """Nothing reads a photo, so it need not wait in memory for the recorder."""
    if not isinstance(parts := message.get("content"), list):
        return message
    bare = [
        {"type": part["type"]} if isinstance(part, dict) and part.get("type") in _MEDIA else part
        for part in parts
    ]
    return message | {"content": bare}


def check_length(characters: int, limits: Limits, what: str) -> None:
    if characters > limits.prompt:
        raise _too_long(what, characters, limits.prompt)


def _too_long(what: str, characters: int, limit: int, advice: str = "") -> ApiError:
    message = f"A {what} of {characters:,} characters is over the limit of {limit:,}. {advice}"
    return ApiError(422, "too_long", message.rstrip())
