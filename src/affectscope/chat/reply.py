"""What every chat model takes and gives, wherever it runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from affectscope.core.errors import AffectscopeError, ConfigError
from affectscope.core.transcript import SYSTEM, USER, Conversation, ConversationLike, Turn

Prompt = str | ConversationLike
Message = dict[str, Any]
LENGTH = "length"  # the `finish_reason` of a reply that ran out of tokens
CUT_ADVICE = "Raise --max-tokens to let replies finish."


class ChatError(AffectscopeError):
    """A model was asked, and gave no reply."""


class UnsupportedError(ChatError):
    """A model cannot take this kind of prompt at all, such as one with a tool's result."""


class FilteredError(ChatError):
    """A content filter stopped the prompt or the reply."""


@dataclass(frozen=True)
class Reply:
    text: str
    token_ids: tuple[int, ...] = ()  # from a local model only
    prompt_ids: tuple[int, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)  # the model and its settings
    is_cut: bool = False  # an endpoint ended it for its length


class ChatModel(Protocol):
    def reply(self, prompt: Prompt, seed: int = 0) -> Reply: ...

    def replies(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> list[Reply]: ...


def ran_out(finish_reason: object) -> bool:
    """Whether a reply ended for want of tokens."""
    return str(finish_reason).lower() in (LENGTH, "max_tokens")


def check_sampling(max_tokens: int, temperature: float, top_p: float) -> None:
    if not (max_tokens >= 1 and 0 <= temperature < math.inf and 0 < top_p <= 1):
        raise ConfigError(
            "Give max_tokens of 1 or more, a temperature of 0 or more, and top_p up to 1."
        )


def as_messages(prompt: Prompt) -> list[Message]:
    """In OpenAI's shape. Messages that are in it already stay as they are."""
    items: Sequence[Turn | Mapping[str, Any]]
    if isinstance(prompt, str):
        items = [Turn(prompt, USER)]
    elif isinstance(prompt, Conversation):
        system = prompt.metadata.get("system")
        items = [Turn(str(system), SYSTEM), *prompt.turns] if system else prompt.turns
    else:
        items = prompt
    return [
        {"role": item.role or USER, "content": item.text} if isinstance(item, Turn) else dict(item)
        for item in items
    ]
