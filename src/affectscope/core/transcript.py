"""Who said what: turns, conversations, and the one reading of what a chat message says.

Logs, the proxy and the chat clients all go through `message_turn`, so they cannot disagree about
which words were spoken.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.core.labels import LABELS, fold_label

USER = "user"
ASSISTANT = "assistant"
SYSTEM = "system"
TOOL = "tool"
REASONING = "reasoning"
UNSPOKEN_ROLES = frozenset({SYSTEM, TOOL, REASONING})

# Why a turn has no words that a reader may score.
EMPTY = "empty"
NO_CONTENT = "no content"
FILTERED = "filtered"
REDACTED = "redacted"
TOO_LONG = "too long"


@dataclass(slots=True)
class Turn:
    """One message. `role` is "user", "assistant", a speaker's own name, or None."""

    text: str
    role: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        """Whether it stands for a call to the model that gave no reply."""
        return not self.text and bool(self.metadata.get("error"))

    @property
    def unread(self) -> str | None:
        """Why no reader may score it, if so."""
        if (cause := self.metadata.get("unread")) in (NO_CONTENT, FILTERED, REDACTED, TOO_LONG):
            return str(cause)
        if not self.text or self.text.isspace():
            return EMPTY
        return REDACTED if is_placeholder(self.text) else None


class ConversationKey(NamedTuple):
    """Equal for the pieces of one conversation, and for nothing else in a run."""

    source: str
    tenant: str  # folded
    id: str


@dataclass(slots=True)
class Conversation:
    """The spoken turns in order. A system prompt belongs in `metadata["system"]`.

    Where a log interleaves conversations, each run of rows is a piece with the same `key`,
    and `first_turn` is the number of the piece's first turn.
    """

    turns: list[Turn]
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    first_turn: int = 0
    source: str = ""  # the file that it came from
    named: bool = True  # False where the log gave no id, and `id` is only a place in the file
    # What saved scores keep of `source`: a short name, or "" where the run had one source.
    source_label: str = field(default="", kw_only=True, compare=False, repr=False)
    prepared: bool = field(default=False, init=False, compare=False, repr=False)

    @property
    def key(self) -> ConversationKey:
        tenant = self.metadata.get("tenant")
        if tenant is None and self.turns:
            tenant = self.turns[0].metadata.get("tenant")
        return ConversationKey(self.source, fold_label(tenant), self.id)

    def labels(self, place: int) -> dict[str, str]:
        """Every label of `turns[place]`, folded, and "" where it has none."""
        own = self.turns[place].metadata
        return {name: fold_label(own.get(name, self.metadata.get(name))) for name in LABELS}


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
    **dict.fromkeys(("tool", "function", "ipython", "observation"), TOOL),
    **{
        f"{stem}{joint}{part}": TOOL
        for stem in ("tool", "function")
        for joint in ("", "_", "-")
        for part in ("call", "use", "response", "result", "output")
    },
    **dict.fromkeys(("reasoning", "thinking", "thought"), REASONING),
}


@functools.lru_cache(maxsize=256)
def standard_role(name: str | None) -> str | None:
    """The usual spellings of a role become one; any other name is a speaker's own."""
    if name is None:
        return None
    name = unicodedata.normalize("NFKC", name).strip()
    return _ROLE_NAMES.get(name.rstrip(".:").lower().removeprefix("messagerole."), name) or None


# What a message says.

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
_WORDLESS_REPLIES = ("tool_calls", "function_call", "audio", "images")
_FINISH_KEYS = (
    "finish_reason", "finishReason", "stop_reason", "stopReason", "blockReason", "block_reason",
)  # fmt: skip
_ENDING_KEYS = frozenset((*_FINISH_KEYS, "incomplete_details"))
_OTHER_KEYS = _ENDING_KEYS | {"refusal", "audio"}
_FILTER_REASONS = frozenset(
    "content_filter content_filtered refusal guardrail_intervened safety recitation blocklist "
    "prohibited_content spii error_toxic".split()
)


def message_turn(message: Mapping[str, Any], role: str | None = None) -> Turn | None:
    """What a message says, as a turn. `role` stands in for the message's own.

    None where it has other business, such as calling a tool or holding an image. A reply that
    should have had words and has none is a turn whose `unread` says why.
    """
    if role is None and isinstance(named := message.get("role"), str):
        role = standard_role(named)
    content = message.get("content")
    if isinstance(content, str) and _OTHER_KEYS.isdisjoint(message):  # nearly every message
        text = content[speech_start(content) :] if role == ASSISTANT else content
        if text.strip():
            return Turn(text, role)
    parts = message_parts(message)
    texts = [words for part in parts if (words := part_text(part)) is not None]
    # A cited passage is a part of its own, in the middle of a sentence.
    is_cited = any(
        isinstance(part, dict) and (part.get("citations") or part.get("citationsContent"))
        for part in parts
    )
    text = ("" if is_cited else "\n").join(filter(None, texts))
    if role == ASSISTANT:
        text = text[speech_start(text) :]
    audio = message.get("audio")
    for extra in (message.get("refusal"), isinstance(audio, dict) and audio.get("transcript")):
        if isinstance(extra, str):
            texts.append(extra)
            text = "\n".join(filter(None, (text, extra)))
    if role == ASSISTANT and was_filtered(message):
        return Turn(text, role, {"unread": FILTERED})
    if text.strip():
        return Turn(text, role)
    if any(map(message.get, _WORDLESS_REPLIES)) or any(map(_is_other_business, parts)):
        return None
    if texts:
        return Turn(text, role)
    return Turn("", role, {"unread": NO_CONTENT}) if role == ASSISTANT else None


def reply_turn(choice: Mapping[str, Any]) -> Turn | None:
    """`message_turn` for one of a chat completion's `choices`, with its reason for finishing."""
    message = choice.get("message")
    fields = message if isinstance(message, dict) else {"content": choice.get("text")}
    return message_turn({**fields, "finish_reason": choice.get("finish_reason")}, ASSISTANT)


def streamed_message(deltas: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The message that the `delta`s of one streamed choice spell so far, for `message_turn`."""
    said: dict[str, list[str]] = {"content": [], "refusal": []}
    calls = []
    for delta in deltas:
        audio = delta.get("audio")
        spoken = [
            *message_parts(delta),
            audio.get("transcript") if isinstance(audio, dict) else None,
        ]
        said["content"] += [text for part in spoken if (text := part_text(part)) is not None]
        said["refusal"] += [refusal] if isinstance(refusal := delta.get("refusal"), str) else []
        started = delta.get("tool_calls") or [{"function": delta.get("function_call")}]
        calls += (
            [call for call in started if _names_tool(call)] if isinstance(started, list) else []
        )
    joined = {key: "".join(pieces) if pieces else None for key, pieces in said.items()}
    return {"role": ASSISTANT, **joined, "tool_calls": calls}


def message_parts(message: Mapping[str, Any]) -> list[Any]:
    content = message.get("content")
    content = message.get("parts") if content is None else content
    return content if isinstance(content, list) else [] if content is None else [content]


def part_text(part: object) -> str | None:
    """The words in one part of a message. None for reasoning, a tool's use, an image and so on."""
    if isinstance(part, dict):
        if part.get("thought") or (part.get("type") or "text") not in TEXT_PARTS:
            return None
        if isinstance(cited := part.get("citationsContent"), dict):  # Bedrock
            return "".join(filter(None, map(part_text, message_parts(cited))))
        if isinstance(guarded := part.get("guardContent"), dict):
            part = guarded
        part = part.get("text") or part.get("content") or part.get("refusal") or part.get("text")
        if isinstance(part, dict):  # OpenAI's threads, and Bedrock's guarded text
            part = part.get("value", part.get("text"))
    return str(part) if isinstance(part, str | int | float) else None


def was_filtered(holder: Mapping[str, Any]) -> bool:
    """Whether a message, a choice or a response says that a content filter ended it."""
    if _ENDING_KEYS.isdisjoint(holder):
        return False
    details = holder.get("incomplete_details")
    reasons = [*map(holder.get, _FINISH_KEYS), isinstance(details, dict) and details.get("reason")]
    return any(
        isinstance(reason, str) and reason.lower().replace("-", "_") in _FILTER_REASONS
        for reason in reasons
    )


def _is_other_business(part: object) -> bool:
    if not isinstance(part, dict) or part.get("thought"):
        return False
    kind = part.get("type")
    if kind is None:  # Gemini and Bedrock name a part by its one key
        return any(key not in ("text", "reasoningContent") for key in part)
    return kind not in (*TEXT_PARTS, *_REASONING_PARTS)


def _names_tool(call: object) -> bool:
    """Only the first delta of a call to a tool has its name."""
    tool = (call.get("function") or call.get("custom")) if isinstance(call, dict) else None
    return isinstance(tool, dict) and bool(tool.get("name"))


# Reasoning that a server left in the reply's text.

_REASONING_TAGS = {
    **{
        f"<{tag}>": f"</{tag}>"
        for tag in ("think", "thinking", "thought", "reasoning", "seed:think")
    },
    "[THINK]": "[/THINK]",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    '<details type="reasoning"': "</details>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, _REASONING_TAGS))})")
_SPACE = re.compile(r"\s*")
# Some chat templates write the opening tag themselves. A tag amid a sentence is only mentioned.
_LONE_CLOSING = re.compile(
    r"""(?:(?<![ `'"(*])|(?<=[.!?\n][ ])|(?<=[.!?]["')]))</think(?:ing)?>"""
    r"|</think(?:ing)?>(?=[ ]?\r?\n)"
)


def speech_start(text: str) -> int:
    """Where a reply's speech begins: `text[speech_start(text):]` is the reply less its reasoning.

    It is `len(text)` while the reasoning is still open. As a streamed reply grows, it never moves
    back, and it jumps forward when a closing tag shows that the text so far was reasoning.
    """
    start = 0
    if "</think" in text and not _OPENING.match(text) and (lone := _LONE_CLOSING.search(text)):
        before = text[: lone.start()]
        if "<think" not in before and before.count("```") % 2 == 0:
            start = _past_space(text, lone.end())
    while opening := _OPENING.match(text, start):
        closing = _REASONING_TAGS[opening[1]]
        if (end := text.find(closing, opening.end())) < 0:
            return len(text)
        start = _past_space(text, end + len(closing))
    return start


def reasoning_in(text: str) -> str:
    """What comes before a reply's speech, without the tags round it."""
    reasoning = text[: speech_start(text)]
    for tag in (*_REASONING_TAGS, *_REASONING_TAGS.values()):
        reasoning = reasoning.replace(tag, "")
    return reasoning.strip()


def _past_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start


# What a logger writes in place of words that it must not keep.

_WITHHELD = (
    r"(?:redacted|masked|removed|omitted|hidden|withheld|scrubbed|filtered|censored|deleted)"
)
_SUBJECT = (
    r"(?:(?:the|this|fully|message|content|text|response|reply|output|input|prompt|completion|data"
    r"|body|value|pii|sensitive|user|assistant|model)[ _-]){0,3}"
)
_REASON = (
    r"(?:[ _-](?:by|for|due[ _-]to|per)(?:[ _-]['\w.]{1,30}){1,4}|[ _-](?:content|text|data))?"
)
_PLACEHOLDER = re.compile(
    rf"""\s*(?:
        (?:[\[<({{]{{1,3}}|__|\*\*\*)[ ]?{_SUBJECT}
            (?:{_WITHHELD}{_REASON}(?::[ ]?[\w -]{{1,40}})?|not[ _-](?:logged|captured|recorded))
            \.?[ ]?(?:[\]>)}}]{{1,3}}|__|\*\*\*)
      | \**{_SUBJECT}redacted{_REASON}\.?\**
      | (?:content|message|response)[ _-](?:masked|omitted|withheld|hidden){_REASON}\.?
      | (?-i:MASKED|HIDDEN|OMITTED) | \*{{3,}} | \u2588[\u2588 ]*
    )\s*""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_PLACEHOLDER = 100


def is_placeholder(text: str) -> bool:
    """Whether the whole of a text is a mark such as `[REDACTED]` or `redacted-by-litellm`."""
    return len(text) <= _LONGEST_PLACEHOLDER and bool(_PLACEHOLDER.fullmatch(text))
