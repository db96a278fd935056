"""OTLP/HTTP, by which OpenTelemetry's exporters send traces."""

import asyncio
import base64
import gzip
import io
import json
import re
import sqlite3
import zlib
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp

from affectscope.core.credentials import without_credentials
from affectscope.server.routes.common import no_store
from affectscope.server.service import Served
from affectscope.server.traces import Span, Traces
from affectscope.server.wire import PROTOBUF, TRACES, ApiError, Json, is_protobuf, log

router = APIRouter(tags=["Store"])
_IDS = {"traceId": 32, "spanId": 16, "parentSpanId": 16}  # hex digits
_HAS_REMOTE_PARENT = 0x200  # among a span's flags
_NO_IDS = "A span needs a traceId of 32 hex digits, and a spanId of 16."
_Object = dict[str, Any]


@router.post(TRACES)
async def traces(request: Request, service: Served) -> Response:
    """Spans, as protobuf or JSON, gzipped or not. The answer comes once they are on disk."""
    if service.traces is None:
        raise no_store()
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not (is_protobuf(kind) or kind == "application/json"):
        raise ApiError(415, "unsupported", f"Send {PROTOBUF} or application/json.")
    packing, most = request.headers.get("content-encoding", ""), service.settings.limits.traces
    body = await asyncio.to_thread(_unpacked, await request.body(), packing.strip().lower(), most)
    rejected = await asyncio.to_thread(_accept, service.traces, body, kind, request.state.tenant)
    answer = otlp.ExportTraceServiceResponse()
    if rejected:
        answer.partial_success.rejected_spans = rejected
        answer.partial_success.error_message = _NO_IDS
    if is_protobuf(kind):
        return Response(answer.SerializeToString(), media_type=PROTOBUF)
    return Json(MessageToDict(answer))


def _unpacked(body: bytes, packing: str, most: int) -> bytes:
    try:
        if packing == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
        elif packing == "deflate":
            body = zlib.decompressobj().decompress(body, most + 1)
        elif packing not in ("", "identity"):
            raise ApiError(415, "unsupported", "Compress the body with gzip, or not at all.")
    except (OSError, EOFError, zlib.error):
        raise ApiError(400, "invalid_request", f"The body is not valid {packing}.") from None
    if len(body) > most:
        message = f"The body unpacks to over {most:,} bytes. Export smaller batches."
        raise ApiError(413, "too_large", message)
    return body


def _accept(waiting: Traces, body: bytes, kind: str, tenant: str | None) -> int:
    """Gives how many spans were rejected."""
    try:
        batch = _from_protobuf(body) if is_protobuf(kind) else json.loads(body or b"{}")
        spans = [_span(*found) for found in _walked(batch)]
    except (
        ValueError,
        TypeError,
        OverflowError,
        RecursionError,
        DecodeError,
        SerializeToJsonError,
    ):
        message = f"The body is no ExportTraceServiceRequest in {kind}."
        raise ApiError(400, "invalid_request", message) from None
    try:
        waiting.add(list(filter(None, spans)), tenant)
    except (OSError, sqlite3.Error) as error:
        log.error("Spans cannot be kept, and their exporter is told to try again. %s", error)
        message = "The spans cannot be kept now. The server's log has the cause."
        raise ApiError(503, "store_unavailable", message, {"Retry-After": "5"}) from None
    return spans.count(None)


def _from_protobuf(body: bytes) -> _Object:
    """As OTLP's JSON, which unlike protobuf's own has its ids in hex."""
    request = otlp.ExportTraceServiceRequest.FromString(body)
    batch: _Object = MessageToDict(request, use_integers_for_enums=True)
    for *_, span in _walked(batch):
        span |= {name: base64.b64decode(span[name]).hex() for name in _IDS if name in span}
    return batch


def _walked(batch: object) -> Iterator[tuple[object, _Object]]:
    """Each span, after its resource."""
    for resource in _listed(batch, "resourceSpans"):
        for scope in _listed(resource, "scopeSpans"):
            for span in _listed(scope, "spans"):
                yield resource.get("resource"), span


def _listed(holder: object, name: str) -> list[_Object]:
    """Protobuf's JSON may also spell a field as its definition does."""
    if isinstance(holder, dict):
        items = holder.get(name) or holder.get(_snake_case(name)) or []
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return items
    raise TypeError(name)


def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()


def _span(resource: object, span: _Object) -> Span | None:
    """None where its ids are not valid."""
    ids = {name: str(span.get(name) or span.get(_snake_case(name)) or "").lower() for name in _IDS}
    for name, digits in _IDS.items():
        if not re.fullmatch(rf"(?!0*$)[0-9a-f]{{{digits}}}", ids[name]):
            if name != "parentSpanId":
                return None
            ids[name] = ""
    is_root = not ids["parentSpanId"] or bool(int(span.get("flags") or 0) & _HAS_REMOTE_PARENT)
    alone = {
        "resource": _keyless(resource or {}),
        "scopeSpans": [{"spans": [_keyless(span) | ids]}],
    }
    return Span(ids["traceId"], ids["spanId"], is_root, json.dumps({"resourceSpans": [alone]}))


def _keyless(holder: Any) -> _Object:
    """Less the attributes that are named like credentials, such as a captured header."""
    given = _listed(holder, "attributes")
    kept = [one for one in given if without_credentials({str(one.get("key")): "value"})]
    return dict(holder, attributes=kept)
