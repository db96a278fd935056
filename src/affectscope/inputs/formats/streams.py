"""A reply that was logged as it was streamed, put together as the response that it spells."""

import re
from collections.abc import Mapping
from typing import Any

from affectscope.inputs.values import as_dict, as_dicts, name_in

_STREAM_START = re.compile(r"\s*(?::.*\s+)*+(?:event: ?[\w.]+\s+)?data: ?\{")
_FRAME = re.compile(r"^data: ?(\{.*)", re.MULTILINE)


def is_chunk(value: Mapping[str, Any]) -> bool:
    choices = as_dicts(value.get("choices"))
    return any(c.get("delta") is not None and not c.get("message") for c in choices)


def streamed_response(logged: Any) -> dict[str, Any]:
    """From a list of chunks or the text of server-sent events. Anything else gives {}."""
    is_text = isinstance(logged, str) and _STREAM_START.match(logged)
    chunks = list(map(as_dict, _FRAME.findall(logged))) if is_text else as_dicts(logged)
    kinds = [name_in(chunk, "type") for chunk in chunks]
    if "response.created" in kinds or "response.completed" in kinds:
        return next(filter(None, (as_dict(chunk.get("response")) for chunk in chunks[::-1])), {})
    errors = next(({"error": chunk["error"]} for chunk in chunks if chunk.get("error")), {})
    if "message_start" in kinds:
        return _anthropic(chunks, chunks[kinds.index("message_start")]) | errors
    if parts := list(filter(is_chunk, chunks)):
        return _chat_completion(parts) | errors
    return errors


def _chat_completion(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    choices = (choice for chunk in chunks for choice in as_dicts(chunk["choices"]))
    deltas = [as_dict(choice.get("delta")) for choice in choices if not choice.get("index")]
    calls = (call for delta in deltas for call in as_dicts(delta.get("tool_calls")))
    message = {
        "role": "assistant",
        "content": _joined(deltas, "content") + _joined(deltas, "refusal"),
        "tool_calls": [call for call in calls if as_dict(call.get("function")).get("name")],
    }
    return chunks[-1] | {"choices": [{"message": message}]}


def _anthropic(events: list[dict[str, Any]], start: dict[str, Any]) -> dict[str, Any]:
    blocks: list[dict[str, Any]] = []
    for event in events:
        if block := as_dict(event.get("content_block")):
            blocks.append(block | {"deltas": []})
        elif blocks:
            blocks[-1]["deltas"].append(as_dict(event.get("delta")))
    content = [block | {"text": _joined(block["deltas"], "text")} for block in blocks]
    return as_dict(start.get("message")) | {"content": content, "stop_reason": None}


def _joined(deltas: list[dict[str, Any]], key: str) -> str:
    return "".join(text for delta in deltas if isinstance(text := delta.get(key), str))
