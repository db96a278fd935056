"""How answers, events and errors are written."""

import json
import logging
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from affectscope.core.errors import AffectscopeError

log = logging.getLogger("affectscope.server")
EVENT_STREAM = "text/event-stream"
TRACES, PROTOBUF = "/v1/traces", "application/x-protobuf"
_RPC_CODES = {401: 16, 403: 7, 404: 5, 413: 8, 429: 8, 500: 13, 503: 14}  # by HTTP status
_INVALID_ARGUMENT = 3


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # as ASCII: half a surrogate pair survives


def aep_event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def openai_event(data: Mapping[str, Any]) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


class ApiError(Exception):
    """`original` is an upstream's own error, which OpenAI's routes pass on untouched."""

    def __init__(
        self,
        status: int,
        name: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        original: bytes | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.name, self.message = status, name, message
        self.headers, self.original = dict(headers or {}), original

    @classmethod
    def of(cls, error: BaseException) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        if isinstance(error, AffectscopeError):
            return cls(422, "invalid_request", str(error))
        log.error("A request failed.", exc_info=error)
        return cls(500, "internal_error", "The server failed. Its log has the cause.")

    def response(self, scope: Scope) -> Response:
        headers = {k: v for k, v in self.headers.items() if k != "content-type"}
        if (path := scope["path"]) == TRACES:
            return self._for_otlp(Headers(scope=scope).get("content-type", ""), headers)
        if not _is_openai(path):
            body = {"error": self.name, "message": self.message, "code": self.status}
            return Json(body, self.status, headers)
        if self.original is not None:
            return Response(self.original, self.status, self.headers)
        return Json(self._for_openai(), self.status, headers)

    def last_events(self, path: str) -> bytes:
        """For a stream that has begun. OpenAI's gets no [DONE], which would mean a normal stop."""
        if not _is_openai(path):
            return aep_event("error", message=self.message) + aep_event("done")
        return self.original or openai_event(self._for_openai())

    def _for_otlp(self, content_type: str, headers: Mapping[str, str]) -> Response:
        """A google.rpc.Status, in the encoding of the request."""
        code = _RPC_CODES.get(self.status, _INVALID_ARGUMENT)
        if not is_protobuf(content_type):
            return Json({"code": code, "message": self.message}, self.status, headers)
        # On the wire this message is the same as a Status, which would take another package.
        status = ExportTracePartialSuccess(rejected_spans=code, error_message=self.message)
        return Response(status.SerializeToString(), self.status, headers, PROTOBUF)

    def _for_openai(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.message, "type": kind, "param": None, "code": self.name}}


def is_protobuf(content_type: str) -> bool:
    return content_type.lower().startswith((PROTOBUF, "application/protobuf"))


def _is_openai(path: str) -> bool:
    return path.startswith("/v1/")


class EventStream(StreamingResponse):
    """`Supervisor` watches for the client's leaving, and turns a failure into last events."""

    def __init__(self, events: AsyncGenerator[bytes], *sources: AsyncGenerator[Any]) -> None:
        """`sources` are closed with it, even where `events` never began."""
        unbuffered = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
        super().__init__(events, headers=unbuffered, media_type=EVENT_STREAM)
        self._generators = (events, *sources)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.stream_response(send)
        finally:
            for generator in self._generators:
                await generator.aclose()
