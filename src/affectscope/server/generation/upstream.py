"""The engine for an OpenAI-compatible server elsewhere. No header of a client's goes to it."""

import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from affectscope.chat.endpoint import base_url
from affectscope.core.errors import ConfigError
from affectscope.server.generation.chunks import ACCEPTED, text_of
from affectscope.server.generation.engine import Ask, Events, Whole
from affectscope.server.generation.following import Follower, followed
from affectscope.server.generation.frames import word_spans
from affectscope.server.generation.relay import cause_of, chunks_of
from affectscope.server.settings import Settings
from affectscope.server.wire import EVENT_STREAM, Refusal

_PASSED_HEADERS = re.compile(r"content-type|retry-after.*|x-ratelimit-.*|x-request-id")


class UpstreamEngine:
    def __init__(self, settings: Settings, follower: Callable[[Ask], Follower]) -> None:
        self._base = httpx.URL(base_url(settings.upstream or "", "--upstream"))
        self._key, self._name = settings.upstream_key, settings.upstream_model
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError("The upstream's key holds a line break or a letter outside ASCII.")
        self._follower = follower
        self.concurrency = 32 if settings.model else 256  # a shadow keeps a cache for each
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(settings.upstream_timeout, connect=10.0),
            # llama.cpp hangs up after a stream without saying so, which fails the next request.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # tenants share nothing
        )

    async def check(self, ask: Ask) -> None:
        """The upstream is the judge."""

    async def stream(self, ask: Ask) -> Events:
        async with self._call("chat/completions", await self._body(ask, stream=True)) as response:
            if not response.headers.get("content-type", "").startswith(EVENT_STREAM):
                await self._json(response)
                raise Refusal(502, "upstream_error", "The upstream did not answer with a stream.")
            yield ACCEPTED
            chunks = chunks_of(response.aiter_bytes(), self._redacted)
            events: AsyncGenerator[Any] = (
                followed(chunks, self._follower(ask), ask.every) if ask.every else chunks
            )
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event

    async def whole(self, ask: Ask) -> Whole:
        async with self._call("chat/completions", await self._body(ask, stream=False)) as response:
            answer = await self._json(response)
        text, frames = text_of(answer, "message"), []
        if ask.every:
            follower = self._follower(ask)
            frames = [await follower.prompt(), *await follower.spans(word_spans(text, ask.every))]
        return Whole(answer, text, frames)

    async def models(self) -> dict[str, Any]:
        async with self._call("models") as response:
            return await self._json(response)

    async def name(self) -> str:
        if not self._name:
            try:
                self._name = str((await self.models())["data"][0]["id"])
            except (LookupError, TypeError):
                message = "The upstream lists no model. Name one with --upstream-model."
                raise Refusal(502, "upstream_error", message) from None
        return self._name

    async def close(self) -> None:
        await self._client.aclose()

    async def _body(self, ask: Ask, *, stream: bool) -> dict[str, Any]:
        body = ask.body if ask.body.get("model") else ask.body | {"model": await self.name()}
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
                    raise await self._refusal(response)
                yield response
        except httpx.TimeoutException:
            raise Refusal(504, "upstream_timeout", "The upstream stopped answering.") from None
        except httpx.ConnectError:
            raise Refusal(502, "upstream_unreachable", "The upstream cannot be reached.") from None
        except httpx.HTTPError:
            raise Refusal(502, "upstream_error", "The upstream's reply broke off.") from None

    async def _json(self, response: httpx.Response) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            answer = json.loads(await response.aread())
            if isinstance(answer, dict) and not answer.get("error"):
                return answer
        raise await self._refusal(response)

    async def _refusal(self, response: httpx.Response) -> Refusal:
        content = self._redacted(await response.aread())
        return Refusal(
            response.status_code if response.is_error else 502,
            "upstream_error",
            f"The upstream answered {response.status_code}: {cause_of(content)}",
            {k: v for k, v in response.headers.items() if _PASSED_HEADERS.fullmatch(k)},
            content,
        )

    def _redacted(self, error: bytes) -> bytes:
        return error.replace(self._key.encode(), b"***") if self._key else error
