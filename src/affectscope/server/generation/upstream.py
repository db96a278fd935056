"""The engine for an OpenAI-compatible server elsewhere. No header of a client's goes to it."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import quote

import httpx

from affectscope.chat.credentials import Secrets
from affectscope.chat.endpoint import base_url, cause_of
from affectscope.core.errors import ConfigError
from affectscope.server.generation import responses
from affectscope.server.generation.engine import (
    ACCEPTED,
    DONE,
    Chunk,
    Completion,
    Events,
    ReplyRequest,
    choices_of,
    speech_of,
    whole_choices,
)
from affectscope.server.generation.following import Follower, followed
from affectscope.server.generation.frames import word_spans
from affectscope.server.settings import Settings
from affectscope.server.wire import EVENT_STREAM, ApiError, openai_event

LARGEST_EVENT = 64_000_000  # bytes; one may hold a picture
_KEEP_ALIVES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
_COMMENT = b": keep-alive\n\n"
# No part may begin with a dot, or hold anything that a server might decode into a step upwards.
_MODEL_ID = re.compile(r"[\w@~][\w.:@+=-]*(?:/[\w@~][\w.:@+=-]*)*", re.ASCII)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_PASSED_HEADERS = re.compile(r"content-type|retry-after.*|x-ratelimit-.*|x-request-id")


class UpstreamEngine:
    def __init__(self, settings: Settings, follower: Callable[[ReplyRequest], Follower]) -> None:
        self._base = httpx.URL(base_url(settings.upstream or "", "--upstream"))
        key, self._name = settings.upstream_key, settings.upstream_model
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("The upstream's key holds a line break or a letter outside ASCII.")
        self._follower, self._timeout = follower, settings.upstream_timeout
        self.concurrency = 32 if settings.model else 256  # a shadow keeps a cache for each
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._secrets = Secrets(self._base, headers)
        self._client = httpx.AsyncClient(
            headers=headers,
            timeout=httpx.Timeout(settings.upstream_timeout, connect=10.0),
            # llama.cpp hangs up after a stream without saying so, which fails the next request.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # tenants share nothing
        )

    async def check(self, request: ReplyRequest) -> None:
        """The upstream is the judge."""

    async def stream(self, request: ReplyRequest) -> Events:
        async with self._call(*await self._asked(request, stream=True)) as response:
            if not response.headers.get("content-type", "").startswith(EVENT_STREAM):
                await self._json(response)
                raise ApiError(502, "upstream_error", "The upstream did not answer with a stream.")
            yield ACCEPTED
            received = _events_in(response.aiter_bytes(), self._timeout)
            read = chunks_of if request.native is None else _response_chunks
            chunks = read(received, self._redacted)
            events: AsyncGenerator[Any] = (
                followed(chunks, self._follower(request), request.every)
                if request.every
                else chunks
            )
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event

    async def whole(self, request: ReplyRequest) -> Completion:
        async with self._call(*await self._asked(request, stream=False)) as response:
            answer = await self._json(response)
        if request.native is not None:
            answer = responses.as_completion(answer)
        text, frames = _written(answer), []
        if request.every:
            follower = self._follower(request)
            frames = [
                await follower.prompt(),
                *await follower.spans(word_spans(text, request.every)),
            ]
        return Completion(answer, frames)

    async def models(self) -> dict[str, Any]:
        async with self._call("models") as response:
            return await self._json(response)

    async def model(self, name: str) -> dict[str, Any]:
        if len(name) > 300 or not _MODEL_ID.fullmatch(name):
            raise ApiError(404, "model_not_found", "That is no model's id. See /v1/models.")
        async with self._call(f"models/{quote(name, safe=':@')}") as response:
            return await self._json(response)

    async def embeddings(self, body: dict[str, Any]) -> dict[str, Any]:
        async with self._call("embeddings", body) as response:
            return await self._json(response)

    async def name(self) -> str:
        if not self._name:
            try:
                self._name = str((await self.models())["data"][0]["id"])
            except (LookupError, TypeError):
                message = "The upstream lists no model. Name one with --upstream-model."
                raise ApiError(502, "upstream_error", message) from None
        return self._name

    async def close(self) -> None:
        await self._client.aclose()

    async def _asked(self, request: ReplyRequest, *, stream: bool) -> tuple[str, dict[str, Any]]:
        """The path and the body."""
        body = (
            request.body
            if request.body.get("model")
            else request.body | {"model": await self.name()}
        )
        body = body if bool(body.get("stream")) == stream else body | {"stream": stream}
        if request.native is not None:
            return "responses", responses.as_sent(request.native, body, request.follow_up)
        return "chat/completions", body

    @contextlib.asynccontextmanager
    async def _call(self, path: str, body: object = None) -> AsyncIterator[httpx.Response]:
        try:
            async with self._client.stream(
                "GET" if body is None else "POST",
                self._base.copy_with(path=self._base.path + path),
                content=None if body is None else json.dumps(body),
                headers={"Content-Type": "application/json"},
            ) as response:
                if not response.is_success:
                    raise self._error(response, await self._content(response))
                yield response
        except (httpx.TimeoutException, TimeoutError):
            raise ApiError(504, "upstream_timeout", "The upstream stopped answering.") from None
        except httpx.ConnectError:
            raise ApiError(502, "upstream_unreachable", "The upstream cannot be reached.") from None
        except httpx.HTTPError:
            raise ApiError(502, "upstream_error", "The upstream's reply broke off.") from None

    async def _json(self, response: httpx.Response) -> dict[str, Any]:
        content = await self._content(response)
        with contextlib.suppress(ValueError, RecursionError):
            answer = json.loads(content)
            if isinstance(answer, dict) and not answer.get("error"):
                return answer
        raise self._error(response, content)

    async def _content(self, response: httpx.Response) -> bytes:
        """Some servers send blank lines or comments while they work, so it has one deadline."""
        async with asyncio.timeout(self._timeout):
            return await response.aread()

    def _error(self, response: httpx.Response, content: bytes) -> ApiError:
        content = self._redacted(content)
        return ApiError(
            response.status_code if response.is_error else 502,
            "upstream_error",
            f"The upstream answered {response.status_code}: {_cause_in(content)}",
            {k: v for k, v in response.headers.items() if _PASSED_HEADERS.fullmatch(k)},
            content,
        )

    def _redacted(self, error: bytes) -> bytes:
        """An error goes on to the client, who must not learn the operator's key from it."""
        given = _parsed(error) or error.decode(errors="replace")
        if (hidden := self._secrets.hidden_in(given)) == given:
            return error
        return (hidden if isinstance(hidden, str) else json.dumps(hidden)).encode()


def _written(answer: dict[str, Any]) -> str:
    """The first choice as it was sent, reasoning and all, so that frames' offsets index it."""
    message = whole_choices(answer)[0].message
    return content if isinstance(content := message.get("content"), str) else speech_of(answer)


async def _events_in(received: AsyncIterator[bytes], timeout: float) -> AsyncGenerator[bytes]:
    """A stream's events. Those that only keep it alive become comments, and buy it no time."""
    buffer, searched, left = bytearray(), 0, timeout
    while len(buffer) <= LARGEST_EVENT:
        began = time.monotonic()
        async with asyncio.timeout(left):
            if (more := await anext(received, None)) is None:
                return
        left -= time.monotonic() - began  # the time that a slow client takes does not count
        buffer += more
        while blank := _BLANK_LINE.search(buffer, searched):
            end, searched = blank.end(), 0
            event, buffer = bytes(buffer[:end]), buffer[end:]
            if not _is_keep_alive(event):
                left = timeout
            elif not all(line.startswith(b":") for line in event.splitlines() if line):
                event = _COMMENT  # OpenAI's client takes any other event for a chunk
            yield event
        searched = max(len(buffer) - 3, 0)


def _is_keep_alive(event: bytes) -> bool:
    payload = _field(event, b"data:")
    if not payload or payload in _KEEP_ALIVES or _field(event, b"event:") in _KEEP_ALIVES:
        return not _field(event, b"error:")
    return len(payload) < 100 and str(_parsed(payload).get("type")).encode() in _KEEP_ALIVES


async def chunks_of(
    events: AsyncIterator[bytes], redacted: Callable[[bytes], bytes]
) -> AsyncGenerator[Chunk]:
    """A stream's events as they came, each with a parsed copy.

    It ends with DONE only where every choice was given a reason for finishing.
    """
    finished: dict[str, bool] = {}
    async for event in events:
        if _field(event, b"data:") == b"[DONE]":
            break
        data = _data_in(event, redacted)
        for choice in choices_of(data):
            index = str(choice.get("index", 0))
            finished[index] = finished.get(index, False) or bool(choice.get("finish_reason"))
        yield Chunk.of(data, sum(map(_writes, choices_of(data))), event)
    if not (finished and all(finished.values())):
        raise ApiError(502, "upstream_error", "The upstream's reply broke off.")
    yield DONE


async def _response_chunks(
    events: AsyncIterator[bytes], redacted: Callable[[bytes], bytes]
) -> AsyncGenerator[Chunk]:
    """As `chunks_of`, for a stream from /v1/responses."""
    reading = responses.StreamReading()
    async for event in events:
        data = _data_in(event, redacted)
        if failure := responses.failure_in(data):
            hidden = redacted(json.dumps(failure).encode())
            raise _failure(hidden, openai_event({"type": "error", "error": _parsed(hidden)}))
        if data or event.startswith(b":"):
            yield reading.chunk(data, event)
        if data.get("type") in responses.ENDINGS:
            yield DONE
            return
    raise ApiError(502, "upstream_error", "The upstream's reply broke off.")


def _data_in(event: bytes, redacted: Callable[[bytes], bytes]) -> dict[str, Any]:
    """Raises the error that the event holds, if any."""
    data = _parsed(payload := _field(event, b"data:"))
    if old_style := redacted(_field(event, b"error:")):  # llama.cpp until late 2025
        error = _parsed(old_style) or {"message": _cause_in(old_style)}
        raise _failure(old_style, openai_event({"error": error}))
    if data.get("error"):
        hidden = redacted(payload)
        raise _failure(hidden, event if hidden == payload else b"data: %s\n\n" % hidden)
    return data


def _cause_in(content: bytes) -> str:
    return cause_of(_parsed(content) or content.decode(errors="replace"))


def _writes(choice: dict[str, Any]) -> bool:
    delta = choice.get("delta")
    return isinstance(delta, dict) and any(v for name, v in delta.items() if name != "role")


def _failure(payload: bytes, event: bytes) -> ApiError:
    message = f"The upstream failed: {_cause_in(payload)}"
    return ApiError(502, "upstream_error", message, original=event)


def _field(event: bytes, name: bytes) -> bytes:
    lines = [line[len(name) :].strip() for line in event.splitlines() if line.startswith(name)]
    return b"\n".join(lines)


def _parsed(payload: bytes) -> dict[str, Any]:
    try:
        data = json.loads(payload.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}
