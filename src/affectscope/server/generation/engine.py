"""What writes replies, a local model or an upstream, and the OpenAI shapes that both speak."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from affectscope.core.transcript import (
    ASSISTANT,
    USER,
    Conversation,
    Turn,
    as_conversation,
    message_turn,
    streamed_message,
)
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.remediation import Draft, Remediation
from affectscope.server.wire import openai_event

EVERY = 6
CALL_KEYS = ("tool_calls", "function_call")
Body = dict[str, Any]


@dataclass(frozen=True)
class ReplyRequest:
    body: Body  # as for /v1/chat/completions
    endpoint: str
    tenant: str | None = None
    every: int | None = EVERY  # tokens to a frame; None for no frames
    labels: dict[str, str] = field(default_factory=dict)  # for the store, and not the model
    is_fiction: bool = False  # and so is never remedied
    steer: Callable[[], AbstractContextManager[object]] = nullcontext  # around each local step
    ours: Sequence[str] = ()  # the settings that we chose, which a model may turn down
    native: Body | None = None  # a request to /v1/responses, which `body` gives in chat's shape
    follow_up: Sequence[Body] = ()  # the messages that a draft adds, which end `body`'s

    @cached_property
    def conversation(self) -> Conversation:
        return as_conversation(self.body["messages"])

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "The upstream")

    @property
    def last_said(self) -> str:
        turns = self.conversation.turns
        return next((turn.text for turn in reversed(turns) if turn.role == USER), "")

    @property
    def how_to_shorten(self) -> str:
        """For a request that is too long: it names the part that takes the most room."""
        turns = self.conversation.turns
        system, last = len(self.conversation.metadata.get("system", "")), len(self.last_said)
        if sum(len(turn.text) for turn in turns) - last > max(system, last):
            return "The conversation has grown too long: leave out its oldest messages."
        return f"Shorten the {'system prompt' if system > last else 'last message'}."


class Choice(NamedTuple):
    """One of a response's choices, whether it came whole or in chunks."""

    number: int
    message: Body
    finish_reason: str | None
    calls: Sequence[Body] = ()  # the parts of its message, or of its deltas, that call a tool

    @property
    def turn(self) -> Turn | None:
        """What it says. None where it has other business, such as calling a tool."""
        fields = self.message | {"finish_reason": self.finish_reason}
        return message_turn(fields | (self.calls[0] if self.calls else {}), ASSISTANT)

    @property
    def draft(self) -> Draft:
        return Draft(self.turn, bool(self.message.get("refusal")), bool(self.calls))


def whole_choices(body: Body) -> list[Choice]:
    """Never empty: a response with no choice has one with no content."""
    choices = []
    for place, choice in enumerate(choices_of(body) or [{}]):
        message = _part(choice, "message") or {"content": choice.get("text")}
        choices.append(Choice(place, message, _finish_reason(choice), _calls([message])))
    return choices


def streamed_choices(chunks: Iterable[Body]) -> list[Choice]:
    """The choices that a stream's chunks spell so far, by their numbers. Never empty."""
    pieces: dict[int, list[Body]] = defaultdict(list)
    for data in chunks:
        for choice in choices_of(data):
            pieces[number_of(choice)].append(choice)
    choices = []
    for number, own in sorted(pieces.items()) or [(0, [])]:
        deltas = [_delta(piece) for piece in own]
        if not any(deltas):  # some gateways stream one whole message
            deltas = [_part(piece, "message") for piece in own]
        finish = next(filter(None, map(_finish_reason, reversed(own))), None)
        choices.append(Choice(number, streamed_message(deltas), finish, _calls(deltas)))
    return choices


def choices_of(data: Body) -> list[Body]:
    choices = data.get("choices")
    return [one for one in choices if isinstance(one, dict)] if isinstance(choices, list) else []


def number_of(choice: Body) -> int:
    return index if isinstance(index := choice.get("index"), int) else 0


def _part(choice: Body, name: str) -> Body:
    return part if isinstance(part := choice.get(name), dict) else {}


def _delta(choice: Body) -> Body:
    return _part(choice, "delta") or ({"content": choice["text"]} if choice.get("text") else {})


def _finish_reason(choice: Body) -> str | None:
    return str(choice["finish_reason"]) if choice.get("finish_reason") else None


def _calls(messages: Iterable[Body]) -> list[Body]:
    calls = ({key: message[key] for key in CALL_KEYS if message.get(key)} for message in messages)
    return [call for call in calls if call]


class Chunk(NamedTuple):
    wire: bytes  # as it is sent on
    data: Body  # parsed; empty for a comment or [DONE]
    text: str = ""  # what it adds to the first choice, reasoning tags and all
    tokens: int = 0
    remediation: Remediation | None = None  # on the chunk that reports it

    @classmethod
    def of(cls, data: Body, tokens: int = 0, wire: bytes | None = None) -> "Chunk":
        added = streamed_message(_delta(one) for one in choices_of(data) if not number_of(one))
        text = (added["content"] or "") + (added["refusal"] or "")
        return cls(wire or openai_event(data), data, text, tokens)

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


def one_choice(finish: str | None = None, number: int = 0, **delta: Any) -> Body:
    return {"choices": [{"index": number, "delta": delta, "finish_reason": finish}]}


def whole_choice(text: str, finish: str | None = "stop", **more: Any) -> Body:
    message = {"role": ASSISTANT, "content": text, **more}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def speech_of(body: Body) -> str:
    """What a whole response's first choice says."""
    return turn.text if (turn := whole_choices(body)[0].turn) else ""


class Completion(NamedTuple):
    body: Body  # a chat.completion
    frames: list[Frame]
    remediations: Mapping[int, Remediation] = {}  # by the number of the choice


Events = AsyncGenerator[Chunk | Frame]


class Engine(Protocol):
    """Each method raises `ApiError`, and stops its work when it is cancelled or closed."""

    concurrency: int  # how many replies it suits to have under way

    def check(self, request: ReplyRequest) -> Awaitable[None]:
        """Refuses what it can without writing, so that a mistake need not wait in the queue."""

    def stream(self, request: ReplyRequest) -> Events:
        """ACCEPTED comes first, and DONE last. A reply that breaks off raises instead."""

    def whole(self, request: ReplyRequest) -> Awaitable[Completion]: ...

    def models(self) -> Awaitable[Body]:
        """As /v1/models gives them."""

    def name(self) -> Awaitable[str]:
        """The model that answers a request which names none."""

    def close(self) -> Awaitable[None]: ...
