"""A request's life: a bounded body, and an end when its client leaves or the server stops."""

import asyncio

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from affectscope.server.wire import EVENT_STREAM, Refusal

_BODY_SECONDS = 30


class Supervisor:
    def __init__(self, app: ASGIApp, largest_body: int, stopping: asyncio.Event) -> None:
        self._app, self._largest_body, self._stopping = app, largest_body, stopping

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
            refusal = Refusal(503, "shutting_down", "The server is shutting down.")
        elif error := work.exception():
            if isinstance(error, ClientDisconnect):
                return
            refusal = Refusal.of(error)
        else:
            return
        if gone.is_set() or answer.complete:
            return
        if answer.headers is None:
            await refusal.response(scope["path"])(scope, receive, send)
        elif answer.headers.get("content-type", "").startswith(EVENT_STREAM):
            await send({"type": "http.response.body", "body": refusal.last_events(scope["path"])})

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
        most, body = self._largest_body, bytearray()
        too_large = Refusal(413, "too_large", f"The body is over the limit of {most:,} bytes.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for part in request.stream():
                    body += part
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise Refusal(408, "timeout", f"The body took over {_BODY_SECONDS} s.") from None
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
