"""The Agent Emotion Protocol."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, Self

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field, JsonValue, model_validator

from affectscope.chat.parameters import is_overflow
from affectscope.chat.reply import LENGTH, ran_out
from affectscope.core.transcript import FILTERED, SYSTEM, USER, speech_start, was_filtered
from affectscope.server.generation.engine import EVERY, Chunk, Events, ReplyRequest, choices_of
from affectscope.server.generation.frames import NEUTRAL, Frame
from affectscope.server.layout import layout
from affectscope.server.routes.common import Body, Every, History, labels_of
from affectscope.server.service import Served
from affectscope.server.wire import ApiError, EventStream, aep_event

_GROWTH = 1.05  # between two layouts, so that all of them together cost some twenty of the last
router = APIRouter(prefix="/api/v1/llm", tags=["Agent Emotion Protocol"])


class ChatRequest(Body):
    model_config = ConfigDict(extra="ignore")  # other servers' clients may send more

    prompt: str | None = Field(default=None, description="Or give messages.")
    messages: History | None = None
    system: str | None = None
    max_tokens: int = Field(default=256, ge=1, le=1024)
    temperature: float = Field(default=0.7, ge=0, le=2)
    top_p: float = Field(default=0.9, ge=0, le=1)
    seed: int | None = None
    aep_every: Every = EVERY
    metadata: JsonValue = Field(default=None, description="conversation, scenario and region.")
    annotate: bool = Field(default=False, description="Adds the events layout, thinking and cut.")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        return (
            {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given
        )

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("Give either prompt or messages")
        if self.prompt is not None and not self.prompt.strip():
            raise ValueError("The prompt is empty")
        return self


@router.post("/chat")
async def chat(given: ChatRequest, request: Request, service: Served) -> Response:
    """A reply as Server-Sent Events: token, aep, remediation, error, and last done."""
    messages: list[Any] = [{"role": SYSTEM, "content": given.system}] if given.system else []
    messages += given.messages or [{"role": USER, "content": given.prompt}]
    body = given.model_dump(
        include={"max_tokens", "temperature", "top_p", "seed"}, exclude_none=True
    )
    usual = ChatRequest.model_fields
    labels = labels_of(given.metadata, request.headers)
    wanted = ReplyRequest(
        body | {"messages": messages},
        request.url.path,
        request.state.tenant,
        given.aep_every,
        labels,
        ours=("max_tokens", *(name for name in body if body[name] == usual[name].default)),
    )
    try:
        events = await service.replies.stream(wanted)
    except ApiError as error:
        if not is_overflow(error.status, error.original):
            raise
        message = f"{error.message.rstrip('.')}. {wanted.how_to_shorten}"
        raise ApiError(error.status, "context_length_exceeded", message) from None
    return EventStream(_written(events, _Annotator() if given.annotate else None), events)


async def _written(events: Events, annotator: "_Annotator | None") -> AsyncGenerator[bytes]:
    async for event in events:
        if isinstance(event, Frame):
            yield aep_event("aep", frame=event.to_dict())
        elif event.remediation:
            yield aep_event("remediation", **event.data["remediation"])
        elif event.text:
            yield aep_event("token", text=event.text)
        if annotator and isinstance(event, Chunk):
            for note in await annotator.after(event):
                yield note
    yield aep_event("done")


class _Annotator:
    """What a page needs besides the tokens, in order to show a reply as it comes."""

    def __init__(self) -> None:
        self._text = ""
        self._laid_out = 0  # characters
        self._was_reasoning = False

    async def after(self, chunk: Chunk) -> list[bytes]:
        self._text += chunk.text
        choices = choices_of(chunk.data)
        endings = [str(one["finish_reason"]) for one in choices if one.get("finish_reason")]
        notes = [aep_event("thinking")] if choices and chunk.tokens and not chunk.text else []
        is_reasoning = speech_start(self._text) == len(self._text)
        is_due = endings or is_reasoning != self._was_reasoning
        if len(self._text) > self._laid_out * (1 if is_due else _GROWTH):
            self._laid_out, self._was_reasoning = len(self._text), is_reasoning
            notes.append(aep_event("layout", **await asyncio.to_thread(layout, self._text)))
        if any(map(was_filtered, choices)):
            notes.append(aep_event("cut", reason=FILTERED))
        elif any(map(ran_out, endings)):
            notes.append(aep_event("cut", reason=LENGTH))
        return notes


@router.get("/info")
async def info(service: Served) -> dict[str, Any]:
    """The model that writes, and what reads it."""
    model = await service.replies.engine.name()
    if service.host:
        shadow = {"shadow_model": service.model_name} if service.settings.upstream else {}
        return {"model": model, **service.host.info(), **shadow}
    unknown = dict.fromkeys(("aep_layer", "hidden_size", "context_window"))
    emotions = service.words.read("It is Tuesday.").emotions or ("positive", "negative", NEUTRAL)
    return {"model": model, **unknown, "emotions": list(emotions), "probe_regime": "text"}


@router.get("/ready")
async def ready(service: Served) -> dict[str, Any]:
    """503 until a model can answer."""
    return {"ready": True, "model": await service.replies.engine.name()}
