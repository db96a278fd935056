"""A streamed response, logged as its chunks, put together as the response that it spells."""

import re
from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, part_text, streamed_message
from affectscope.inputs.records import as_dict, as_dicts, first_of, name_in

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
    if any(map(is_chunk, chunks)):
        return _chat_completion([c for c in chunks if as_dicts(c.get("choices"))]) | errors
    if any("messageStart" in chunk or "contentBlockDelta" in chunk for chunk in chunks):
        return _converse(chunks)
    if any("candidates" in chunk for chunk in chunks):
        return _gemini(chunks) | errors
    if any(isinstance(chunk.get("done"), bool) for chunk in chunks):
        return _ollama(chunks) | errors
    if pieces := [piece for chunk in chunks if (piece := piece_of_text(chunk)) is not None]:
        return {"message": {"role": ASSISTANT, "content": "".join(pieces)}} | errors
    return errors


def _chat_completion(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    choices = [c for chunk in chunks for c in as_dicts(chunk["choices"]) if not c.get("index")]
    message = streamed_message(as_dict(choice.get("delta")) for choice in choices)
    reason = next(filter(None, (choice.get("finish_reason") for choice in choices)), None)
    return chunks[-1] | {"choices": [{"message": message, "finish_reason": reason}]}


def _anthropic(events: list[dict[str, Any]], start: dict[str, Any]) -> dict[str, Any]:
    blocks: list[dict[str, Any]] = []
    for event in events:
        if block := as_dict(event.get("content_block")):
            blocks.append(block | {"deltas": []})
        elif blocks:
            blocks[-1]["deltas"].append(as_dict(event.get("delta")))
    content = [block | {"text": _joined(block["deltas"], "text")} for block in blocks]
    reasons = (as_dict(event.get("delta")).get("stop_reason") for event in events)
    ending = {"content": content, "stop_reason": next(filter(None, reasons), None)}
    return as_dict(start.get("message")) | ending


def _joined(deltas: list[dict[str, Any]], key: str) -> str:
    return "".join(text for delta in deltas if isinstance(text := delta.get(key), str))


def _converse(events: list[dict[str, Any]]) -> dict[str, Any]:
    """Bedrock names each event by its one key."""
    deltas = [as_dict(as_dict(event.get("contentBlockDelta")).get("delta")) for event in events]
    starts = [as_dict(as_dict(event.get("contentBlockStart")).get("start")) for event in events]
    content = [{"text": _joined(deltas, "text")}, *filter(None, starts)]
    ending = next(filter(None, (as_dict(event.get("messageStop")) for event in events)), {})
    faults = (event[key] for event in events for key in event if key.endswith("Exception"))
    if fault := next(faults, None):
        return {"error": fault}
    return {"output": {"message": {"role": ASSISTANT, "content": content}}} | ending


def _gemini(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    candidates = [c for chunk in chunks for c in as_dicts(chunk.get("candidates"))[:1]]
    parts = [p for c in candidates for p in as_dicts(as_dict(c.get("content")).get("parts"))]
    others = [part for part in parts if part.get("text") is None]
    content = {"parts": [{"text": "".join(filter(None, map(part_text, parts)))}, *others]}
    return chunks[-1] | {"candidates": [last | {"content": content} for last in candidates[-1:]]}


def _ollama(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    deltas = [as_dict(c.get("message")) or {"content": c.get("response")} for c in chunks]
    return {"model": chunks[-1].get("model"), "done": True, "message": streamed_message(deltas)}


def piece_of_text(chunk: Mapping[str, Any]) -> str | None:
    """The words in a response, or a chunk of one, from Titan, Llama or Mistral on Bedrock."""
    holder = next(iter(as_dicts(first_of(chunk, "results", "outputs"))), None)
    keys = ("outputText", "text") if holder else ("outputText", "generation", "completion")
    found = ((holder or chunk).get(key) for key in keys)
    return next((text for text in found if isinstance(text, str)), None)
