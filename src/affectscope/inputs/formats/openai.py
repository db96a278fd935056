"""Lists of `{role, content}` messages, as OpenAI and Anthropic take them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from affectscope.core.transcript import (
    ASSISTANT,
    UNSPOKEN_ROLES,
    Conversation,
    Turn,
    speech_start,
    was_filtered,
)
from affectscope.inputs.calls import Call, Parser, conversation_of
from affectscope.inputs.dialects import standard_messages
from affectscope.inputs.formats.exchanges import exchange_call, is_exchange
from affectscope.inputs.layout import Layout, lookup, metadata_of, plain, with_settings
from affectscope.inputs.messages import (
    Step,
    is_silence,
    message_steps,
    neighbours_joined,
    system_steps,
    tools_recognised,
)
from affectscope.inputs.records import UnusableRecordError, as_dicts, decoded, name_in

_MESSAGE_KEYS = (
    "content", "parts", "refusal", "audio", "tool_calls", "function_call", "tool_call_id",
    "reasoning", "reasoning_content", "toolCalls", "toolInvocations", "thoughts",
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
    if not (layout.text or layout.role):
        messages = [standard for message in messages for standard in standard_messages(message)]
    steps = tools_recognised([step for message in messages for step in _steps(message, layout)])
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


def _steps(message: Mapping[str, Any], layout: Layout) -> list[Step]:
    role_column = layout.role or "role"
    text_column = layout.text or "content"
    if not (role_column in message and text_column in message):
        role_column = layout.column("role", message) or role_column
        text_column = layout.column("text", message) or text_column
    content, role = lookup(message, text_column), layout.role_of(lookup(message, role_column))
    is_silent_reply = role == ASSISTANT and (len(message) == 1 or was_filtered(message))
    if content is None and not is_silent_reply and _WORDLESS_KEYS.isdisjoint(map(plain, message)):
        raise UnusableRecordError(
            f"a message has no '{text_column}' among {list(message)}; name it with --text-column"
        )
    is_plain = isinstance(content, str) and len(message) == 2 and role not in UNSPOKEN_ROLES
    if is_plain and not (role == ASSISTANT and speech_start(content)):
        return [Turn(content, role)]  # nearly every message, so it is worth a short cut
    if name_in(message, "type") == "reasoning":
        return []
    steps = message_steps({**message, "content": content}, role)
    if message.get("error") and all(map(is_silence, steps)):
        steps = [Turn("", role or ASSISTANT)]
    for step in steps:
        if isinstance(step, Turn):
            own = metadata_of(message, [role_column, text_column, *_MESSAGE_KEYS])
            step.metadata = own | step.metadata
    return steps


_OWN_BLOCKS = ("tool_use", "tool_result", "thinking")


def anthropic_parser(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    """As OpenAI's, but neighbours of one role are one turn."""
    if not (layout.format == "anthropic" or _is_anthropic(sample)):
        return None
    if parser_for(sample, layout) is None:
        return None
    column = layout.column("messages", sample) or "messages"
    return partial(parse, layout=layout, column=column, join_neighbours=True)


def _is_anthropic(record: Mapping[str, Any]) -> bool:
    return bool(record.get("system")) or any(
        name_in(block, "type").endswith(_OWN_BLOCKS)
        for message in as_dicts(record.get("messages"))
        for block in as_dicts(message.get("content"))
    )
