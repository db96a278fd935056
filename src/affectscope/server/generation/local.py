"""The engine for a local model. Its frames come from the pass that writes."""

import asyncio
import contextlib
import dataclasses
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from affectscope.activations.directions import Scores
from affectscope.chat.local import LocalChat
from affectscope.chat.stepwise import Step, TokenisedPrompt, write
from affectscope.core.errors import AffectscopeError
from affectscope.core.reading import Reader
from affectscope.core.settings import validated
from affectscope.core.transcript import ASSISTANT, USER, message_turn
from affectscope.server.generation.engine import (
    ACCEPTED,
    DONE,
    Chunk,
    Completion,
    Events,
    ReplyRequest,
    one_choice,
    whole_choice,
)
from affectscope.server.generation.frames import Frame, Framer
from affectscope.server.generation.host import ModelHost
from affectscope.server.wire import ApiError

_Stop = Annotated[str, Field(max_length=200)]
_Stops = Annotated[list[_Stop], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)]
_UNSPELLED = Chunk(b"", {}, tokens=1)  # part of a character, or perhaps of a stop string


class _Sampling(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    max_tokens: int = Field(default=1024, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float = Field(default=0.7, ge=0, le=2)
    top_p: float = Field(default=0.9, ge=0, le=1)
    seed: int = Field(default_factory=lambda: secrets.randbits(63))
    stop: _Stops = Field(default=[], max_length=16)
    stream_options: dict[str, Any] = {}
    n: Literal[1] = 1


class LocalEngine:
    concurrency = 8

    def __init__(self, host: ModelHost, words: Reader, name: str) -> None:
        self._host, self._words, self._name = host, words, name

    async def check(self, request: ReplyRequest) -> None:
        await self._prepared(request)

    async def stream(self, request: ReplyRequest) -> Events:
        sampling, prompt = await self._prepared(request)
        yield ACCEPTED
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self._name,
        }
        yield Chunk.of(head | one_choice(role=ASSISTANT, content=""))
        framer, written, text = Framer(self._words), 0, ""
        rows: list[Scores] = []
        async with contextlib.aclosing(self._steps(request, sampling, prompt)) as steps:
            async for scores, more, finish in steps:
                if scores is None:
                    continue
                if written:
                    rows.append(scores)
                elif request.every:
                    inner = self._host.inner(scores, USER, "probe")
                    yield await asyncio.to_thread(framer.prompt, request.last_said, inner)
                if finish and more:
                    yield Chunk.of(head | one_choice(content=more))
                    text += more
                if request.every and rows and (finish or len(rows) == request.every):
                    inner = self._host.inner(np.concatenate(rows), ASSISTANT, "probe")
                    yield await asyncio.to_thread(framer.span, text, inner)
                    rows, text = [], ""
                if not finish:
                    written, text = written + 1, text + more
                    yield Chunk.of(head | one_choice(content=more), 1) if more else _UNSPELLED
        yield Chunk.of(head | one_choice(finish))
        if sampling.stream_options.get("include_usage"):
            usage = {"prompt_tokens": len(prompt.ids), "completion_tokens": written}
            usage["total_tokens"] = sum(usage.values())
            yield Chunk.of(head | {"choices": [], "usage": usage})
        yield DONE

    async def whole(self, request: ReplyRequest) -> Completion:
        body = request.body | {"stream_options": {"include_usage": True}}
        events = [event async for event in self.stream(dataclasses.replace(request, body=body))]
        chunks = [event for event in events if isinstance(event, Chunk)]
        *_, finishing, usage, _ = chunks
        text = "".join(chunk.text for chunk in chunks)
        choice = whole_choice(text, finishing.data["choices"][0]["finish_reason"])
        answer = usage.data | {"object": "chat.completion"} | choice
        return Completion(answer, [event for event in events if isinstance(event, Frame)])

    async def _prepared(self, request: ReplyRequest) -> tuple[_Sampling, TokenisedPrompt]:
        given = {name: value for name, value in request.body.items() if value is not None}
        if name := next(_unsupported(given), None):
            message = f"A local model does not take {name}. Leave it out, or use --upstream."
            raise ApiError(422, "unsupported", message)
        sampling, model = validated(_Sampling, given, "The request"), self._host.model
        if not (conversation := request.conversation).turns:
            raise ApiError(422, "invalid_request", "No message has text. Send one from the user.")
        prompt = await asyncio.to_thread(TokenisedPrompt.of, model, conversation)
        if len(prompt.ids) >= model.longest:
            message = (
                f"A prompt of {len(prompt.ids):,} tokens leaves no room in the model's "
                f"{model.longest:,}. {request.how_to_shorten}"
            )
            raise ApiError(422, "context_length_exceeded", message)
        return sampling, prompt

    async def _steps(
        self, request: ReplyRequest, sampling: _Sampling, prompt: TokenisedPrompt
    ) -> AsyncGenerator[Step]:
        """Two steps are always asked for, so that the model never waits for the event loop."""
        model, most = self._host.model, sampling.max_completion_tokens or sampling.max_tokens
        chat = LocalChat(
            model,
            max_tokens=min(most, model.longest - len(prompt.ids)),
            temperature=sampling.temperature if sampling.temperature > 1e-4 else 0,
            top_p=max(sampling.top_p, 1e-6),
        )
        steps = write(chat, prompt, self._host.vectors, sampling.seed % 2**63, sampling.stop)

        def advance() -> Step:
            with request.steer():  # left again before another request takes its step
                return next(steps, Step())

        ahead = deque(self._host.step(advance) for _ in range(2))
        try:
            while not (step := await ahead.popleft()).finish:
                ahead.append(self._host.step(advance))
                yield step
            yield step
        except AffectscopeError as error:  # the model's trouble, not the request's
            raise ApiError(500, "model_failed", str(error)) from error
        finally:
            for unwanted in ahead:
                unwanted.cancel()

    async def models(self) -> dict[str, Any]:
        entry = {"id": self._name, "object": "model", "created": 0, "owned_by": "affectscope"}
        return {"object": "list", "data": [entry]}

    async def name(self) -> str:
        return self._name

    async def close(self) -> None:
        """The host is the service's to close."""


def _unsupported(body: dict[str, Any]) -> Iterator[str]:
    """What it would otherwise ignore, and so answer another question than was asked."""
    for name in ("tools", "functions", "logprobs", "logit_bias", "response_format"):
        if body.get(name) and body[name] != {"type": "text"}:
            yield f"'{name}'"
    for message in body["messages"]:
        if message.get("role") in ("tool", "function"):
            yield "a tool's result"
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if isinstance(part, dict) and message_turn({"content": [part]}) is None:
                yield "a part that is not text"
