"""ShareGPT: a list of `{from, value}` under `conversations`."""

import html
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from affectscope.core.transcript import ASSISTANT, TOOL, Conversation, Turn
from affectscope.inputs.calls import Parser, conversation_of
from affectscope.inputs.layout import Layout, metadata_of, with_settings
from affectscope.inputs.messages import Step, message_steps, tool_call
from affectscope.inputs.records import UnusableRecordError, as_dict, as_dicts, first_of, name_in

_LISTS = ("conversations", "conversation", "items")
_ROLES = {**dict.fromkeys(("chatgpt", "bing", "bard"), ASSISTANT), "observation": TOOL}
_COPIED_PAGE = re.compile(r"\s*<(?:div|p)[ >]")
_CODE_BLOCK = re.compile(r"<pre\b(?:(?!<pre\b).)*?<code[^<>]*>(.*?)</pre>", re.DOTALL)
_LINE_END = re.compile(r"</(?:p|li|h\d|tr|div)>|<br\s*/?>")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")


class _Piece(NamedTuple):
    """Long chats are cut into records whose ids end in `_<offset>`."""

    stem: str = ""
    end: int = 0
    last_message: Any = None
    id: str = ""


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if not any(_is_message(message) for message in as_dicts(first_of(sample, *_LISTS))):
        return None
    before = _Piece()

    def parse(record: Mapping[str, Any]) -> Conversation:
        nonlocal before
        messages = as_dicts(first_of(record, *_LISTS))
        if not all(map(_is_message, messages)):
            raise UnusableRecordError("a message has no 'from' and 'value'")
        name = name_in(record, layout.conversation or "conversation_id", "id")
        if messages and (cut := re.fullmatch(r"(.+)_(\d{1,6})", name)):
            stem, offset = cut[1], int(cut[2])
            overlaps = messages[0] == before.last_message
            if stem == before.stem and (overlaps or offset == before.end):
                name = before.id
            # Ids such as "chat_7" are more often a count, which does not start again at a cut.
            is_cut = offset == 0 or name == before.id
            before = (
                _Piece(stem, offset + len(messages), messages[-1], name) if is_cut else _Piece()
            )
            messages = messages[1:] if overlaps and name != cut[0] else messages
        if chosen := record.get("chosen"):
            messages.append(
                chosen if isinstance(chosen, dict) else {"from": "gpt", "value": chosen}
            )
        unused = (*_LISTS, "id", "conversation_id", "chosen", "rejected", "tools")
        metadata = with_settings(metadata_of(record, unused))
        steps = [step for message in messages for step in _steps(message, layout)]
        conversation = conversation_of(steps, name, metadata)
        if not conversation.turns:
            raise UnusableRecordError("no spoken turn")
        return conversation

    return parse


def _is_message(message: Mapping[str, Any]) -> bool:
    return ("from" in message and "value" in message) or (
        "role" in message and "content" in message
    )


def _steps(message: dict[str, Any], layout: Layout) -> list[Step]:
    speaker, value = name_in(message, "from", "role"), message.get("value", message.get("content"))
    if speaker == "function_call":
        return [tool_call(call) for call in as_dicts(value) or [as_dict(value)]]
    role = layout.role_of(speaker)
    role = _ROLES.get(str(role).lower(), role)
    if role == ASSISTANT and isinstance(value, str) and _COPIED_PAGE.match(value):
        value = without_html(value)
    steps = message_steps({**message, "content": value}, role)
    used = ("from", "role", "value", "content", "tool_calls", "text", "markdown")
    for step in steps:
        if isinstance(step, Turn):
            step.metadata = metadata_of(message, used) | step.metadata
    return steps


def without_html(page: str) -> str:
    """Code keeps a fence, so that readers still know it for code."""
    page = _LINE_END.sub("\n", _CODE_BLOCK.sub(r"\n```\n\1\n```\n", page))
    return re.sub(r"\n{3,}", "\n\n", html.unescape(_TAG.sub("", page))).strip()
