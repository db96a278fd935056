"""The engine for an OpenAI-compatible server elsewhere. No header of a client's goes to it."""

import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from affectscope.chat.credentials import Secrets
from affectscope.chat.endpoint import base_url, cause_of
from affectscope.core.errors import ConfigError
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

LARGEST_EVENT = 8_000_000  # bytes
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_PASSED_HEADERS = re.compile(r"content-type|retry-after.*|x-ratelimit-.*|x-request-id")


class UpstreamEngine:
    def __init__(self, settings: Settings, follower: Callable[[ReplyRequest], Follower]) -> None:
        self._base = httpx.URL(base_url(settings.upstream or "", "--upstream"))
        key, self._name = settings.upstream_key, settings.upstream_model
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("The upstream's key holds a line break or a letter outside ASCII.")
        self._follower = follower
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
        async with self._call(
            "chat/completions", await self._body(request, stream=True)
        ) as response:
            if not response.headers.get("content-type", "").startswith(EVENT_STREAM):
                await self._json(response)
                raise ApiError(502, "upstream_error", "The upstream did not answer with a stream.")
            yield ACCEPTED
            chunks = chunks_of(response.aiter_bytes(), self._redacted)
            events: AsyncGenerator[Any] = (
                followed(chunks, self._follower(request), request.every)
                if request.every
                else chunks
            )
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event

    async def whole(self, request: ReplyRequest) -> Completion:
        async with self._call(
            "chat/completions", await self._body(request, stream=False)
        ) as response:
            answer = await self._json(response)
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

    async def _body(self, request: ReplyRequest, *, stream: bool) -> dict[str, Any]:
        body = (
            request.body
            if request.body.get("model")
            else request.body | {"model": await self.name()}
        )
        return body if bool(body.get("stream")) == stream else body | {"stream": stream}

    @contextlib.asynccontextmanager
    async def _call(self, path: str, body: object = None) -> AsyncIterator[httpx.Response]:
        try:
            async with self._client.stream(
                "POST" if body else "GET",
                self._base.copy_with(path=self._base.path + path),
                content=json.dumps(body) if body else None,
                headers={"Content-Type": "application/json"},
            ) as response:
                if not response.is_success:
                    raise await self._error(response)
                yield response
        except httpx.TimeoutException:
            raise ApiError(504, "upstream_timeout", "The upstream stopped answering.") from None
        except httpx.ConnectError:
            raise ApiError(502, "upstream_unreachable", "The upstream cannot be reached.") from None
        except httpx.HTTPError:
            raise ApiError(502, "upstream_error", "The upstream's reply broke off.") from None

    async def _json(self, response: httpx.Response) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            answer = json.loads(await response.aread())
            if isinstance(answer, dict) and not answer.get("error"):
                return answer
        raise await self._error(response)

    async def _error(self, response: httpx.Response) -> ApiError:
        content = self._redacted(await response.aread())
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


async def chunks_of(
    received: AsyncIterator[bytes], redacted: Callable[[bytes], bytes]
) -> AsyncGenerator[Chunk]:
    """A stream's bytes as they came, each event with a parsed copy.

    It ends with DONE only where every choice was given a reason for finishing.
    """
    finished: dict[str, bool] = {}
    buffer, done = b"", False
    async for more in received:
        buffer += more
        while not done and (blank := _BLANK_LINE.search(buffer)):
            event, buffer = buffer[: blank.end()], buffer[blank.end() :]
            payload = _field(event, b"data:")
            if done := payload == b"[DONE]":
                break
            data = _parsed(payload)
            if old_style := redacted(_field(event, b"error:")):  # llama.cpp until late 2025
                error = _parsed(old_style) or {"message": _cause_in(old_style)}
                raise _failure(old_style, openai_event({"error": error}))
            if data.get("error"):
                hidden = redacted(payload)
                raise _failure(hidden, event if hidden == payload else b"data: %s\n\n" % hidden)
            for choice in choices_of(data):
                index = str(choice.get("index", 0))
                finished[index] = finished.get(index, False) or bool(choice.get("finish_reason"))
            yield Chunk.of(data, sum(map(_writes, choices_of(data))), event)
        if done or len(buffer) > LARGEST_EVENT:
            break
    if not (finished and all(finished.values())):
        raise ApiError(502, "upstream_error", "The upstream's reply broke off.")
    yield DONE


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
