"""Text that any database, tokeniser or terminal will take."""

import re
from typing import Any

from affectscope.core.transcript import Conversation

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable(text: str) -> str:
    """NUL and lone surrogates become U+FFFD, one for one, so that offsets hold."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def make_storable(conversation: Conversation) -> Conversation:
    conversation.id, conversation.source = storable(conversation.id), storable(conversation.source)
    conversation.metadata = _throughout(conversation.metadata)
    for turn in conversation.turns:
        turn.text, turn.role = storable(turn.text), turn.role and storable(turn.role)
        turn.metadata = turn.metadata and _throughout(turn.metadata)
    return conversation


def _throughout(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {storable(key): _throughout(item) for key, item in value.items()}
    return list(map(_throughout, value)) if isinstance(value, list) else value
