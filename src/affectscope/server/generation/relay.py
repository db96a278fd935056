"""An upstream's stream as chunks: the bytes are kept as they came, and a copy is parsed."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from affectscope.server.generation.chunks import DONE, Chunk, choices_of, text_of
from affectscope.server.wire import Refusal, openai_event

LARGEST_EVENT = 8_000_000  # bytes
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")


async def chunks_of(
    received: AsyncIterator[bytes], redacted: Callable[[bytes], bytes]
) -> AsyncGenerator[Chunk]:
    """Ends with DONE only where every choice was given a reason for finishing."""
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
                error = _parsed(old_style) or {"message": cause_of(old_style)}
                raise _failure(old_style, openai_event({"error": error}))
            if data.get("error"):
                raise _failure(redacted(payload), redacted(event))
            for choice in choices_of(data):
                index = str(choice.get("index", 0))
                finished[index] = finished.get(index, False) or bool(choice.get("finish_reason"))
            yield Chunk(event, data, text_of(data, "delta"), sum(map(_writes, choices_of(data))))
        if done or len(buffer) > LARGEST_EVENT:
            break
    if not (finished and all(finished.values())):
        raise Refusal(502, "upstream_error", "The upstream's reply broke off.")
    yield DONE


def cause_of(content: bytes) -> str:
    answer = _parsed(content)
    error = answer.get("error", answer) or content.decode(errors="replace")
    return str(error.get("message", error) if isinstance(error, dict) else error)[:300]


def _writes(choice: dict[str, Any]) -> bool:
    delta = choice.get("delta")
    return isinstance(delta, dict) and any(v for name, v in delta.items() if name != "role")


def _failure(payload: bytes, event: bytes) -> Refusal:
    message = f"The upstream failed: {cause_of(payload)}"
    return Refusal(502, "upstream_error", message, original=event)


def _field(event: bytes, name: bytes) -> bytes:
    lines = [line[len(name) :].strip() for line in event.splitlines() if line.startswith(name)]
    return b"\n".join(lines)


def _parsed(payload: bytes) -> dict[str, Any]:
    try:
        data = json.loads(payload.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}
