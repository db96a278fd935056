"""OpenAI's shapes: a list of `{role, content}` messages, or a request with its response."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from affectscope.core.transcript import ASSISTANT, TOOL, Conversation, Turn
from affectscope.inputs.calls import Call, Parser
from affectscope.inputs.formats.exchanges import exchange_call, is_exchange
from affectscope.inputs.history import conversation_of
from affectscope.inputs.layout import Layout, lookup, metadata_of, plain
from affectscope.inputs.records import UnusableRecordError
from affectscope.inputs.settings import with_settings
from affectscope.inputs.steps import Step, message_steps, neighbours_joined, system_steps
from affectscope.inputs.values import as_dicts, decoded, name_in

_MESSAGE_KEYS = (
    "content", "parts", "refusal", "audio", "tool_calls", "function_call", "tool_call_id",
    "reasoning", "reasoning_content",
)  # fmt: skip
_WORDLESS_KEYS = frozenset(map(plain, (*_MESSAGE_KEYS, "error", "type")))


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    column = layout.column("messages", sample)
    messages = lookup(sample, column)
    if isinstance(messages, list) or as_dicts(messages) or _is_call(sample, layout):
        return partial(parse, layout=layout, column=column or "messages")
    return None


def parse(
    record: Mapping[str, Any], layout: Layout, column: str, join_neighbours: bool = False
) -> Conversation | list[Call]:
    if _is_call(record, layout):
        return [exchange_call(record, layout)]
    messages = decoded(lookup(record, column))
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise UnusableRecordError(f"no list of messages under '{column}'")
    id_column = layout.column("conversation", record) or "id"
    metadata = with_settings(metadata_of(record, [column, id_column, "tools", "functions"]))
    steps = [step for message in messages for step in _steps(message, layout)]
    if join_neighbours:
        steps = neighbours_joined(steps)
    if "system" in metadata:
        steps = system_steps({"system": metadata.pop("system")}) + steps
    identifier = lookup(record, id_column)
    conversation = conversation_of(steps, "" if identifier is None else str(identifier), metadata)
    if not conversation.turns:
        raise UnusableRecordError("no spoken turn")
    return conversation


def _is_call(record: Mapping[str, Any], layout: Layout) -> bool:
    return not (layout.text or layout.messages) and is_exchange(record)


def _steps(message: dict[str, Any], layout: Layout) -> list[Step]:
    role_column = layout.role or "role"
    text_column = layout.text or "content"
    if not (role_column in message and text_column in message):
        role_column = layout.column("role", message) or role_column
        text_column = layout.column("text", message) or text_column
    content, role = lookup(message, text_column), layout.role_of(lookup(message, role_column))
    if content is None and _WORDLESS_KEYS.isdisjoint(map(plain, message)):
        raise UnusableRecordError(
            f"a message has no '{text_column}' among {list(message)}; name it with --text-column"
        )
    if isinstance(content, str) and len(message) == 2 and role != TOOL and "<" not in content:
        return [Turn(content, role)]  # nearly every message, so it is worth a short cut
    if role is None and name_in(message, "type") == "reasoning":
        return []
    steps = message_steps({**message, "content": content}, role)
    if not steps and message.get("error"):
        steps = [Turn("", role or ASSISTANT)]
    for step in steps:
        if isinstance(step, Turn):
            step.metadata = metadata_of(message, [role_column, text_column, *_MESSAGE_KEYS])
    return steps
