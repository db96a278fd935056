"""A row of a table, or a flat JSON object: one text, or a prompt and its reply."""

from collections.abc import Callable, Mapping
from typing import Any

from affectscope.inputs.layout import Layout, lookup, metadata_of
from affectscope.inputs.records import UnusableRecordError
from affectscope.transcript import (
    ASSISTANT,
    UNSPOKEN_ROLES,
    USER,
    Conversation,
    Turn,
    message_turn,
)

_ONE_CONVERSATION = "1"


def parser_for(
    sample: Mapping[str, Any], layout: Layout
) -> Callable[[Mapping[str, Any]], Conversation] | None:
    columns = _speech_columns(sample, layout)
    if not columns:
        return None
    role_column = layout.column("role", sample)
    id_column = layout.column("conversation", sample)
    # Rows that take turns, with nothing to group them by, are one conversation.
    in_dialogue = role_column is not None and None in columns.values()
    if id_column is None and not in_dialogue:
        id_column = "id"
    used = [*columns, role_column, id_column, *(["reading", "turn"] * ("reading" in sample))]

    def parse(record: Mapping[str, Any]) -> Conversation:
        turns = []
        for column, fixed_role in columns.items():
            role = fixed_role or layout.role_of(lookup(record, role_column))
            turn = message_turn({"content": lookup(record, column)})
            if turn is None and len(columns) == 1 and role not in UNSPOKEN_ROLES:
                raise UnusableRecordError(f"no text under '{column}'")
            if role not in UNSPOKEN_ROLES:
                turns.append(Turn(turn.text if turn else "", role, metadata_of(record, used)))
        identifier = lookup(record, id_column)
        if identifier is None or not str(identifier).strip():
            identifier = _ONE_CONVERSATION if id_column is None else ""
        return Conversation(turns, str(identifier).strip(), named=id_column is not None)

    return parse


def _speech_columns(sample: Mapping[str, Any], layout: Layout) -> dict[str, str | None]:
    """Each column that holds speech, with the role that it implies."""
    text, prompt, reply = (layout.column(name, sample) for name in ("text", "prompt", "reply"))
    chosen: dict[str | None, str | None]
    if layout.text:
        chosen = {text: USER, reply: ASSISTANT} if layout.reply else {text: None}
    elif layout.prompt or layout.reply or (reply and not (text and layout.column("role", sample))):
        # Beside a reply, "message" is the prompt, and "user" is then only a name.
        asked = layout.prompt or (
            text if text and str(prompt).lower() in ("none", "user") else prompt
        )
        chosen = {asked: USER, reply: ASSISTANT}
    elif text:
        chosen = {text: None}
    else:
        chosen = {prompt: USER} if str(prompt).lower() != "user" else {}
    return {
        column: role
        for column, role in chosen.items()
        if column and (column in sample or lookup(sample, column) is not None)
        if message_turn({"content": lookup(sample, column) or ""})
    }
