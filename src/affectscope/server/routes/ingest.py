"""A log, sent as a request's body."""

import asyncio
import contextlib
import gzip
import io
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request

from affectscope.core.errors import InputError
from affectscope.core.files import open_text
from affectscope.core.transcript import Conversation
from affectscope.inputs import Log
from affectscope.inputs.containers import container_of
from affectscope.inputs.layout import Layout
from affectscope.server.routes.common import opened, storage_of
from affectscope.server.service import Served, Service
from affectscope.server.wire import ApiError
from affectscope.store.ingest import ingest as fill

router = APIRouter(tags=["Store"])
_UNPACKED = 10  # times the limit on a body
_PER_TURN = 20  # characters, so that a flood of empty turns counts too


@router.post("/ingest")
async def ingest(request: Request, service: Served, format: str | None = None) -> dict[str, Any]:
    """The body is a log of any known format. The answer comes once all of it is committed."""
    body = await request.body()
    return await asyncio.to_thread(_ingest, service, body, format, request.state.tenant)


def _ingest(service: Service, body: bytes, told: str | None, tenant: str | None) -> dict[str, Any]:
    privacy, reader = storage_of(service).privacy, service.reader()
    most = service.settings.limits.body * _UNPACKED
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "body")
        path.write_bytes(_unpacked(body, most))
        try:
            log = Log([path], Layout(format=told))
            conversations = _whole(log, most)
        except InputError as error:
            raise ApiError(422, "invalid_log", str(error).replace(str(path), "The body")) from None
        if not (told or any(map(_has_roles, conversations))) and _is_prose(path):
            message = "The body is no log of a known format. For plain text, add ?format=lines."
            raise ApiError(422, "invalid_log", message)
    for conversation in conversations if tenant is not None else ():
        conversation.metadata = conversation.metadata | {"tenant": tenant}
        for turn in conversation.turns:
            turn.metadata.pop("tenant", None)
    with opened(service) as store:
        result = fill(conversations, reader, store, privacy)
    return result.to_dict() | {
        "skipped": log.problems.skipped,
        "warnings": [
            text.replace(str(path), "The body")
            for text in (*log.problems.warnings, *log.problems.doubts)
        ],
        "fingerprint": reader.fingerprint,
    }


def _unpacked(body: bytes, most: int) -> bytes:
    """Less its gzip, if any. A zip stays as it is, and is only weighed."""
    if body.startswith(b"\x1f\x8b"):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
        except (OSError, EOFError, zlib.error):
            raise ApiError(
                422, "invalid_log", "The body's gzip is broken. Pack it again."
            ) from None
    size = len(body)
    with (
        contextlib.suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(io.BytesIO(body)) as archive,
    ):
        size = sum(member.file_size for member in archive.infolist())
    if size > most:
        raise _too_large(most)
    return body


def _too_large(most: int) -> ApiError:
    return ApiError(413, "too_large", f"The log unpacks to over {most:,} bytes. Send it in parts.")


def _whole(log: Log, most: int) -> list[Conversation]:
    """Read to its end first, so that a log which is refused leaves nothing behind."""
    conversations, size = [], 0
    for conversation in log:
        conversations.append(conversation)
        size += sum(len(turn.text) + _PER_TURN for turn in conversation.turns)
        size += len(str(conversation.metadata))
        if size > most:
            raise _too_large(most)
    return conversations


def _is_prose(path: Path) -> bool:
    """Any bytes pass for lines of text, so a mistake would be stored as speech."""
    try:
        with open_text(path) as file:
            return container_of(path, file, Layout()) == "lines"
    except InputError:  # a workbook or the like
        return False


def _has_roles(conversation: Conversation) -> bool:
    return any(turn.role for turn in conversation.turns)
