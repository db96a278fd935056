"""OpenAI's routes, with frames in an extra key."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, JsonValue

from affectscope.server.generation import responses
from affectscope.server.generation.engine import EVERY, Events, ReplyRequest, one_choice
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.upstream import UpstreamEngine
from affectscope.server.routes.common import Every, History, labels_of, without_labels
from affectscope.server.service import Served, Service
from affectscope.server.wire import ApiError, EventStream, Json, openai_event

router = APIRouter(prefix="/v1", tags=["OpenAI-compatible"])
ONLY_THESE = (
    "This server takes only POST /v1/chat/completions, /v1/responses, /v1/embeddings and "
    "/v1/traces, and GET /v1/models. Nothing else is relayed, since the upstream's key would open "
    "the operator's files, stored responses and fine-tuning. Call the upstream itself for those."
)


class CompletionRequest(BaseModel):
    """Every other field goes to the model as it is."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    messages: History
    model: str | None = None
    stream: bool | None = None
    aep_every: Every = EVERY


@router.post("/chat/completions")
async def completions(given: CompletionRequest, request: Request, service: Served) -> Response:
    """Streamed, `aep` holds a frame on a chunk with an empty delta. Whole, it lists them."""
    body = given.model_dump(exclude={"aep_every"}, exclude_unset=True)
    labels = labels_of(body.get("metadata"), request.headers)
    body = without_labels(body)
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


class ResponseRequest(BaseModel):
    """Every other field goes to the upstream as it is."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    input: str | list[dict[str, JsonValue]] | None = None
    model: str | None = None
    previous_response_id: str | None = None
    stream: bool | None = None
    aep_every: Every = EVERY


@router.post("/responses")
async def respond(given: ResponseRequest, request: Request, service: Served) -> Response:
    """The response lists the frames under `aep`. In a stream, the last event's response does."""
    _upstream(service)
    native, tenant = (
        given.model_dump(exclude={"aep_every"}, exclude_unset=True),
        request.state.tenant,
    )
    labels = labels_of(native.get("metadata"), request.headers)
    native, history = service.responses.admitted(without_labels(native), tenant)
    body = responses.as_chat(native, history)
    wanted = ReplyRequest(body, request.url.path, tenant, given.aep_every, labels, native=native)

    async def remember(response: dict[str, Any]) -> None:
        if native.get("store") is not False:
            said = await asyncio.to_thread(
                responses.spoken, history, service.settings.limits.prompt
            )
            service.responses.add(response, tenant, said)

    if given.stream:
        events = await service.replies.stream(wanted)
        return EventStream(responses.written(events, remember), events)
    whole = await service.replies.whole(wanted)
    await remember(response := responses.as_response(whole.body, whole.frames))
    return Json(response)


class EmbeddingRequest(BaseModel):
    """Every other field goes to the upstream as it is."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    model: str | None = None


@router.post("/embeddings")
async def embeddings(given: EmbeddingRequest, service: Served) -> Response:
    """Passed to the upstream, and neither read nor recorded."""
    body = without_labels(given.model_dump(exclude_unset=True))
    return Json(await _upstream(service).embeddings(body))


@router.get("/models")
async def models(service: Served) -> dict[str, Any]:
    """The local model, or the upstream's list."""
    return await service.replies.engine.models()


@router.get("/models/{name:path}")
async def model(name: str, service: Served) -> dict[str, Any]:
    """One of them."""
    if service.upstream:
        return await service.upstream.model(name)
    own: dict[str, Any] = (await service.replies.engine.models())["data"][0]
    if own["id"] != name:
        raise ApiError(404, "model_not_found", "That is no model's id. See /v1/models.")
    return own


def _upstream(service: Service) -> UpstreamEngine:
    if service.upstream is None:
        raise ApiError(404, "no_upstream", "This route is only relayed. Start with --upstream.")
    return service.upstream
