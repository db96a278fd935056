"""The events of an OpenAI stream: how one is made, and what it holds."""

from typing import Any, NamedTuple

from affectscope.core.transcript import ASSISTANT
from affectscope.server.generation.remediation import Remediation
from affectscope.server.wire import openai_event

Body = dict[str, Any]


class Chunk(NamedTuple):
    wire: bytes  # as it is sent on
    data: Body  # parsed; empty for a comment or [DONE]
    text: str = ""  # what it adds to the first choice
    tokens: int = 0
    remediation: Remediation | None = None  # on the chunk that reports it

    @classmethod
    def of(cls, data: Body, tokens: int = 0) -> "Chunk":
        return cls(openai_event(data), data, text_of(data, "delta"), tokens)

    @property
    def is_closing(self) -> bool:
        """It writes nothing, and ends a choice, gives the usage, or is [DONE]."""
        if self.tokens or self.text:
            return False
        choices = choices_of(self.data)
        only_usage = bool(self.data.get("usage")) and not choices
        return self is DONE or only_usage or any(one.get("finish_reason") for one in choices)


ACCEPTED = Chunk(b"", {})
DONE = Chunk(b"data: [DONE]\n\n", {})


def one_choice(finish: str | None = None, **delta: str) -> Body:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def whole_choice(text: str, finish: str = "stop") -> Body:
    message = {"role": ASSISTANT, "content": text}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def choices_of(data: Body) -> list[Body]:
    choices = data.get("choices")
    return [one for one in choices if isinstance(one, dict)] if isinstance(choices, list) else []


def text_of(data: Body, part: str) -> str:
    """What the first choice says, in its "delta" or its "message"."""
    said = next((one.get(part) for one in choices_of(data) if not one.get("index")), None)
    text = said.get("content") or said.get("refusal") if isinstance(said, dict) else None
    return text if isinstance(text, str) else ""
