"""What writes replies: a local model or an upstream. Both speak OpenAI's shapes."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from affectscope.core.transcript import USER, Conversation, as_conversation
from affectscope.server.generation.chunks import Chunk
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.remediation import Remediation

EVERY = 6


@dataclass(frozen=True)
class Ask:
    body: dict[str, Any]  # as for /v1/chat/completions
    endpoint: str
    tenant: str | None = None
    every: int | None = EVERY  # tokens to a frame; None for no frames
    labels: dict[str, str] = field(default_factory=dict)  # for the store, and not the model
    is_fiction: bool = False  # and so is never remedied
    steer: Callable[[], AbstractContextManager[object]] = nullcontext  # around each local step

    @cached_property
    def conversation(self) -> Conversation:
        return as_conversation(self.body["messages"])

    @property
    def last_said(self) -> str:
        turns = self.conversation.turns
        return next((turn.text for turn in reversed(turns) if turn.role == USER), "")


class Whole(NamedTuple):
    body: dict[str, Any]  # a chat.completion
    text: str  # of its first choice
    frames: list[Frame]
    remediation: Remediation | None = None


Events = AsyncGenerator[Chunk | Frame]


class Engine(Protocol):
    """Each method raises `Refusal`, and stops its work when it is cancelled or closed."""

    concurrency: int  # how many replies it suits to have under way

    def check(self, ask: Ask) -> Awaitable[None]:
        """Refuses what it can without writing, so that a mistake need not wait in the queue."""

    def stream(self, ask: Ask) -> Events:
        """ACCEPTED comes first, and DONE last. A reply that breaks off raises instead."""

    def whole(self, ask: Ask) -> Awaitable[Whole]: ...

    def models(self) -> Awaitable[dict[str, Any]]:
        """As /v1/models gives them."""

    def name(self) -> Awaitable[str]:
        """The model that answers a request which names none."""

    def close(self) -> Awaitable[None]: ...
