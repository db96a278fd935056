"""OpenAI's chat routes, with frames in an extra key."""

from collections.abc import AsyncGenerator
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, JsonValue

from affectscope.server.generation.engine import EVERY, Events, ReplyRequest, one_choice
from affectscope.server.generation.frames import Frame
from affectscope.server.routes.common import Every, Messages, labels_of
from affectscope.server.service import Served
from affectscope.server.wire import EventStream, Json, openai_event

router = APIRouter(prefix="/v1", tags=["OpenAI-compatible"])


class CompletionRequest(BaseModel):
    """Every other field goes to the model as it is."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    messages: Messages
    model: str | None = None
    stream: bool | None = None
    aep_every: Every = EVERY


@router.post("/chat/completions")
async def completions(given: CompletionRequest, request: Request, service: Served) -> Response:
    """Streamed, `aep` holds a frame on a chunk with an empty delta. Whole, it lists them."""
    body = given.model_dump(exclude={"aep_every"}, exclude_unset=True)
    labels = labels_of(body.get("metadata"), request.headers)
    wanted = ReplyRequest(body, request.url.path, request.state.tenant, given.aep_every, labels)
    if given.stream:
        events = await service.replies.stream(wanted)
        return EventStream(_written(events), events)
    whole = await service.replies.whole(wanted)
    return Json(whole.body | {"aep": [frame.to_dict() for frame in whole.frames]})


async def _written(events: Events) -> AsyncGenerator[bytes]:
    head: dict[str, Any] = {"id": "", "object": "chat.completion.chunk", "created": 0, "model": ""}
    async for event in events:
        if isinstance(event, Frame):
            yield openai_event(head | one_choice() | {"aep": event.to_dict()})
        elif event.wire:
            head = {name: event.data.get(name) or known for name, known in head.items()}
            yield event.wire


@router.get("/models")
async def models(service: Served) -> dict[str, Any]:
    """The local model, or the upstream's list."""
    return await service.replies.engine.models()
