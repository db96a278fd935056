"""A conversation a record, with a list of `{role, content}` messages."""

from collections.abc import Callable, Mapping
from typing import Any

from affectscope.inputs.layout import Layout, lookup, metadata_of, plain
from affectscope.inputs.records import UnusableRecordError
from affectscope.transcript import SYSTEM, TOOL, Conversation, Turn, message_turn

_MESSAGE_KEYS = ("content", "refusal", "audio", "tool_calls", "function_call", "tool_call_id")
_WORDLESS_KEYS = frozenset(map(plain, _MESSAGE_KEYS))


def parser_for(
    sample: Mapping[str, Any], layout: Layout
) -> Callable[[Mapping[str, Any]], Conversation] | None:
    messages_column = layout.column("messages", sample)
    if not isinstance(lookup(sample, messages_column), list):
        return None

    def parse(record: Mapping[str, Any]) -> Conversation:
        messages = lookup(record, messages_column)
        if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
            raise UnusableRecordError(f"no list of messages under '{messages_column}'")
        id_column = layout.column("conversation", record) or "id"
        metadata = metadata_of(record, [messages_column, id_column])
        turns = [turn for message in messages if (turn := _turn(message, layout))]
        if prompts := [turn.text for turn in turns if turn.role == SYSTEM]:
            metadata["system"] = "\n".join(prompts)
        spoken = [turn for turn in turns if turn.role not in (SYSTEM, TOOL)]
        if not spoken:
            raise UnusableRecordError("no spoken turn")
        identifier = lookup(record, id_column)
        return Conversation(spoken, "" if identifier is None else str(identifier), metadata)

    return parse


def _turn(message: dict[str, Any], layout: Layout) -> Turn | None:
    role_column = layout.role or "role"
    text_column = layout.text or "content"
    if not (role_column in message and text_column in message):
        role_column = layout.column("role", message) or role_column
        text_column = layout.column("text", message) or text_column
    content = lookup(message, text_column)
    if content is None and _WORDLESS_KEYS.isdisjoint(map(plain, message)):
        raise UnusableRecordError(
            f"a message has no '{text_column}' among {list(message)}; name it with --text-column"
        )
    turn = message_turn({**message, "content": content})
    if turn:
        turn.role = layout.role_of(lookup(message, role_column))
        if len(message) > 2:
            turn.metadata = metadata_of(message, [role_column, text_column, *_MESSAGE_KEYS])
    return turn
