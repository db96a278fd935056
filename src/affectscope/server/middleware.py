"""What every request passes through: who may ask, and how long a request lives."""

import asyncio
import math
import re
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from affectscope.server.keys import Keyring
from affectscope.server.settings import Settings, is_loopback
from affectscope.server.wire import EVENT_STREAM, TRACES, ApiError

HEALTH = ("/health/live", "/health/ready")
_BODY_SECONDS, _SLOWEST = 30, 100_000  # a body has a second more for each so many bytes
_RELAYED = ("/v1/chat/completions", "/v1/responses", "/v1/embeddings", "/api/v1/llm/chat")
_PAGES = ("/", "/dashboard", "/docs", "/openapi.json")  # the same on every server
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class Guard:
    """Checks the host, the origin, the key and the rate, and sets `request.state.tenant`.

    Every route is guarded unless it is named here, so a new one cannot be left open.
    """

    def __init__(self, app: ASGIApp, settings: Settings, keyring: Keyring) -> None:
        self._app, self._settings, self._keyring = app, settings, keyring
        self._hosts = {host_name(host) for host in (settings.host, *settings.allowed_hosts)}
        self._allowances: dict[str | None, tuple[float, float]] = {}  # what is left, and when

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                self._admit(scope)
            except ApiError as failure:
                await failure.response(scope)(scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        # A cluster asks after health by an address that the operator cannot know.
        if path not in HEALTH or self._settings.on_loopback:
            self._check_source(headers)
        if path in HEALTH or path in _PAGES or path.startswith("/static/"):
            return
        tenant = scope.setdefault("state", {})["tenant"] = self._tenant(headers)
        self._spend(tenant)

    def _check_source(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (is_loopback(name := host_name(host)) or name in self._hosts):
            raise ApiError(403, "foreign_host", "This Host is not served. See --allow-host.")
        own = (f"http://{host}", f"https://{host}")
        if origin is not None and origin.lower() not in (*own, *self._settings.allowed_origins):
            raise ApiError(403, "foreign_origin", "This Origin is not allowed. See --allow-origin.")

    def _tenant(self, headers: Headers) -> str | None:
        self._keyring.refresh()
        if not self._keyring.required:
            return None
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (key := self._keyring.find(secret.strip())):
            return key.tenant
        message = "Send a valid key, as 'Authorization: Bearer KEY'."
        raise ApiError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})

    def _spend(self, tenant: str | None) -> None:
        rate, now = self._settings.limits.rate, time.monotonic()
        left, then = self._allowances.get(tenant, (rate, now))
        left = min(left + (now - then) * rate / 60, rate)
        if left < 1:
            wait = math.ceil((1 - left) * 60 / rate)
            message = f"Over the limit of {rate:,} requests a minute. Wait {wait} s."
            raise ApiError(429, "rate_limited", message, {"Retry-After": str(wait)})
        self._allowances[tenant] = (left - 1, now)


def host_name(host: str) -> str:
    """Without its port or brackets."""
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else host.lower()


class Supervisor:
    """Bounds a request's body, and ends it when its client leaves or the server stops."""

    def __init__(self, app: ASGIApp, settings: Settings, stopping: asyncio.Event) -> None:
        self._app, self._limits, self._stopping = app, settings.limits, stopping
        relayed = _RELAYED if settings.upstream else ()
        self._largest = dict.fromkeys(relayed, self._limits.relayed_body)
        self._largest[TRACES] = self._limits.traces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        answer, gone = _Answer(send), asyncio.Event()
        work = asyncio.create_task(self._serve(scope, receive, answer, gone))
        ends = [asyncio.create_task(event.wait()) for event in (gone, self._stopping)]
        try:
            await asyncio.wait([work, *ends], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in ends if answer.complete else [work, *ends]:
                task.cancel()
            await asyncio.wait([work])
        if work.cancelled():
            failure = ApiError(503, "shutting_down", "The server is shutting down.")
        elif error := work.exception():
            if isinstance(error, ClientDisconnect):
                return
            failure = ApiError.of(error)
        else:
            return
        if gone.is_set() or answer.complete:
            return
        if answer.headers is None:
            await failure.response(scope)(scope, receive, send)
        elif answer.headers.get("content-type", "").startswith(EVENT_STREAM):
            await send({"type": "http.response.body", "body": failure.last_events(scope["path"])})

    async def _serve(self, scope: Scope, receive: Receive, send: Send, gone: asyncio.Event) -> None:
        unread = [await self._body(Request(scope, receive))]

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            gone.set()

        async def replay() -> Message:
            if unread:
                return {"type": "http.request", "body": unread.pop()}
            await gone.wait()
            return {"type": "http.disconnect"}

        watcher = asyncio.create_task(watch())
        try:
            await self._app(scope, replay, send)
        finally:
            watcher.cancel()

    async def _body(self, request: Request) -> bytes:
        most, body = self._largest.get(request.scope["path"], self._limits.body), bytearray()
        too_large = ApiError(413, "too_large", f"The body is over the limit of {most:,} bytes.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        deadline = asyncio.get_running_loop().time() + _BODY_SECONDS
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                async for part in request.stream():
                    body += part
                    timeout.reschedule(deadline + len(body) / _SLOWEST)
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise ApiError(408, "timeout", f"The body took over {_BODY_SECONDS} s.") from None
        return bytes(body)


class _Answer:
    """A `send` that knows how far it has got."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.headers: Headers | None = None
        self.complete = False

    async def __call__(self, message: Message) -> None:
        await self._send(message)
        if message["type"] == "http.response.start":
            self.headers = Headers(raw=message["headers"])
        else:
            self.complete = not message.get("more_body")
