"""Datasets whose prompt is a whole history: a prompt with a completion, or a preferred reply."""

from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, NO_CONTENT, USER, Conversation, Turn
from affectscope.inputs.calls import Parser, conversation_of, turns_in
from affectscope.inputs.dialects import prompt_messages
from affectscope.inputs.layout import Layout, find_key, lookup, metadata_of, with_settings
from affectscope.inputs.messages import payload_steps
from affectscope.inputs.records import UnusableRecordError, as_dict, as_dicts, as_name

_NOT_SHOWN = ("rejected", "non_preferred_output")


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    prompt = layout.column("prompt", sample)
    preferred = find_key(sample, ("chosen", "preferredoutput"))
    reply = layout.reply or preferred or layout.column("reply", sample)
    is_pair = preferred is not None and not sample.keys().isdisjoint(_NOT_SHOWN)
    if not (is_pair or _is_history(lookup(sample, prompt))):
        return None
    id_column = layout.column("conversation", sample) or "id"

    def parse(record: Mapping[str, Any]) -> Conversation:
        asked = payload_steps(lookup(record, prompt), USER, layout)
        cell = lookup(record, reply)
        answered = payload_steps(cell, USER if _is_history(cell) else ASSISTANT, layout)
        if any(turn.role == USER for turn in turns_in(answered)):  # it has the prompt in it too
            asked = []
        elif reply and not answered:
            answered = [Turn("", ASSISTANT, {"unread": NO_CONTENT})]
        metadata = metadata_of(record, (prompt, reply, id_column, *_NOT_SHOWN, "messages", "tools"))
        name = as_name(lookup(record, id_column))
        conversation = conversation_of(asked + answered, name, with_settings(metadata))
        if not any(turn.text for turn in conversation.turns):
            raise UnusableRecordError("no spoken turn")
        return conversation

    return parse


def _is_history(cell: Any) -> bool:
    if isinstance(cell, str) and len(prompt_messages(cell)) > 1:
        return True
    return any("role" in message for message in as_dicts(as_dict(cell).get("messages") or cell))
