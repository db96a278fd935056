"""Who said what. Every input format becomes these, and every reader takes them."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

USER = "user"
ASSISTANT = "assistant"
SYSTEM = "system"
TOOL = "tool"
UNSPOKEN_ROLES = frozenset({SYSTEM, TOOL})


@dataclass(slots=True)
class Turn:
    """One message. `role` is "user", "assistant", a speaker's own name, or None."""

    text: str
    role: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Conversation:
    """The spoken turns in order. A system prompt belongs in `metadata["system"]`.

    Where a log interleaves conversations, each run of rows is a piece with the same id,
    and `first_turn` is the number of the piece's first turn.
    """

    turns: list[Turn]
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    first_turn: int = 0
    source: str = ""  # the file that it came from
    named: bool = True  # False where the log gave no id, and `id` is only a place in the file


class LabelledText(NamedTuple):
    text: str
    label: str
    place: str = ""  # its file and line, for messages
    record: Any = None  # the whole row


ConversationLike = Conversation | Sequence[Turn | Mapping[str, Any]]


def as_conversation(given: ConversationLike) -> Conversation:
    """A conversation as it is, or from turns or `{"role": …, "content": …}` messages."""
    if isinstance(given, Conversation):
        return given
    turns = [
        turn for item in given if (turn := item if isinstance(item, Turn) else message_turn(item))
    ]
    system = "\n".join(turn.text for turn in turns if turn.role == SYSTEM)
    spoken = [turn for turn in turns if turn.role not in UNSPOKEN_ROLES]
    return Conversation(spoken, metadata={"system": system} if system else {})


_ROLE_NAMES = {
    **dict.fromkeys(("user", "human"), USER),
    **dict.fromkeys(("assistant", "ai", "bot", "chatbot", "gpt", "model"), ASSISTANT),
    **dict.fromkeys(("system", "developer"), SYSTEM),
    **dict.fromkeys(("tool", "function"), TOOL),
}
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def standard_role(name: str | None) -> str | None:
    """The usual spellings of a role become one; any other name is a speaker's own."""
    if name is None:
        return None
    name = unicodedata.normalize("NFKC", name).strip()
    return _ROLE_NAMES.get(name.rstrip(".:").lower(), name) or None


def message_turn(message: Mapping[str, Any]) -> Turn | None:
    """An OpenAI-style message as a turn, or None where it only calls a tool or holds an image."""
    content, audio = message.get("content"), message.get("audio")
    if isinstance(content, list):
        pieces = [_part_text(part) for part in content]
    elif isinstance(content, int | float):
        pieces = [str(content)]
    else:
        pieces = [_part_text(content)]
    pieces += [message.get("refusal"), audio.get("transcript") if isinstance(audio, dict) else None]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    calls_tool = message.get("tool_calls") or message.get("function_call")
    if not texts or (calls_tool and not any(texts)):
        return None
    role = message.get("role")
    role = standard_role(role) if isinstance(role, str) else None
    return Turn("\n".join(filter(None, texts)), role)


def _part_text(part: object) -> object:
    if isinstance(part, dict):
        return part.get(_TEXT_PARTS.get(str(part.get("type", "text")), ""))
    return part
