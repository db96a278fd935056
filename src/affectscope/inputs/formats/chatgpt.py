"""ChatGPT's data export: a tree of messages, of which one branch was kept."""

import re
from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import SYSTEM, TOOL, Conversation, Turn
from affectscope.inputs.calls import Parser, conversation_of
from affectscope.inputs.layout import Layout
from affectscope.inputs.messages import Step, ToolUse, is_error
from affectscope.inputs.records import UnusableRecordError, as_dict, name_in, scalars
from affectscope.inputs.times import utc_time

_SPOKEN_CONTENT = ("", "text", "multimodal_text")
_SPOKEN_PARTS = ("", "text", "audio_transcription")
_CITATION = re.compile(" ?\ue200([^\ue200\ue201]*)\ue201|[\ue200-\ue206]")
_ENTITY_NAME = re.compile('entity\ue202\\["[^"]*",\\s*"([^"]*)"')


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    nodes = as_dict(sample.get("mapping")).values()
    if not any(isinstance(node, dict) and "message" in node for node in nodes):
        return None

    def parse(record: Mapping[str, Any]) -> Conversation:
        steps: list[Step] = []
        for message in _kept_branch(record):
            steps += _steps(message, layout, steps[-1] if steps else None)
        metadata = {
            "title": record.get("title"),
            "model": record.get("default_model_slug"),
            "time": utc_time(record.get("create_time")),
        }
        name = name_in(record, "conversation_id", "id")
        conversation = conversation_of(steps, name, scalars(metadata))
        if not conversation.turns:
            raise UnusableRecordError("no spoken turn")
        return conversation

    return parse


def _kept_branch(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    nodes = {key: as_dict(node) for key, node in as_dict(record.get("mapping")).items()}
    at = name_in(record, "current_node")
    if at not in nodes:
        parents = {name_in(node, "parent") for node in nodes.values()}
        leaves = [key for key in reversed(nodes) if key not in parents]
        at = max(leaves, key=lambda key: _time(as_dict(nodes[key].get("message"))), default="")
    branch = []
    while node := nodes.pop(at, None):  # taking each out ends a cycle
        branch.append(as_dict(node.get("message")))
        at = name_in(node, "parent")
    return branch[::-1]


def _steps(message: dict[str, Any], layout: Layout, last: Step | None) -> list[Step]:
    author, content, about = (as_dict(message.get(k)) for k in ("author", "content", "metadata"))
    role, kind = layout.role_of(author.get("role")), name_in(content, "content_type")
    text = _text(content)
    if role == TOOL:
        if not isinstance(last, ToolUse) or last.is_result:
            return []  # one call may be answered by several messages
        status = name_in(as_dict(about.get("aggregate_result")), "status")
        failed = kind == "system_error" or "fail" in status or is_error(content.get("text") or text)
        return [ToolUse(last.id, last.name, is_result=True, failed=failed)]
    if (recipient := name_in(message, "recipient")) not in ("", "all"):
        return [ToolUse(name_in(message, "id"), recipient)]
    hidden = about.get("is_visually_hidden_from_conversation") and role != SYSTEM
    if hidden or kind not in _SPOKEN_CONTENT or not text.strip():
        return []
    return [Turn(text, role, scalars({"time": _time(message), "model": about.get("model_slug")}))]


def _text(content: dict[str, Any]) -> str:
    parts = content.get("parts")
    texts = [
        part.get("text") if isinstance(part, dict) else part
        for part in (parts if isinstance(parts, list) else ())
        if not isinstance(part, dict) or name_in(part, "content_type") in _SPOKEN_PARTS
    ]
    return _CITATION.sub(_shown, "\n".join(t for t in texts if t and isinstance(t, str)))


def _shown(marker: re.Match[str]) -> str:
    """A marker for a person or a place stands for its name. A citation stands for nothing."""
    entity = _ENTITY_NAME.match(marker[1] or "")
    return " " * marker[0].startswith(" ") + entity[1] if entity else ""


def _time(message: dict[str, Any]) -> str:
    return utc_time(message.get("create_time"))
