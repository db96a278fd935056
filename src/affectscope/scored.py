"""A turn with its reading: what `score` writes, and what an audit takes."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import Any, Generic, NamedTuple, TypeVar

from affectscope.reading import Reader, Reading
from affectscope.transcript import Conversation, Turn

__all__ = ["ScoredTurn", "score_turns"]

MOST_OPEN = 5000
Kept = TypeVar("Kept")


class ScoredTurn(NamedTuple):
    conversation: Conversation
    place: int  # in `conversation.turns`
    reading: Reading
    occasions: frozenset[str] | None = None  # as a store kept them, since it may hold no text

    @property
    def turn(self) -> Turn:
        return self.conversation.turns[self.place]

    @property
    def number(self) -> int:
        """From 0, through every piece of the conversation."""
        return self.conversation.first_turn + self.place

    @property
    def metadata(self) -> dict[str, Any]:
        return self.conversation.metadata | self.turn.metadata

    @property
    def failed_tools(self) -> int:
        """Since the turn before."""
        count = self.turn.metadata.get("tool_failures")
        return min(max(count, 0), 100) if isinstance(count, int) else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "conversation": self.conversation.id,
            "turn": self.number,
            "role": self.turn.role,
            "text": self.turn.text,
            "metadata": self.metadata,
            "reading": self.reading.to_dict(),
        }


def score_turns(conversations: Iterable[Conversation], reader: Reader) -> Iterator[ScoredTurn]:
    """Every turn with its reading, in order and lazily."""
    kept, read = tee(conversations)
    for conversation, readings in zip(kept, reader.read_conversations(read), strict=True):
        for place, reading in enumerate(readings):
            yield ScoredTurn(conversation, place, reading)


class OpenConversations(Generic[Kept]):
    """Something kept for each conversation of a log, whose turns may be interleaved.

    Memory is bounded: one that has been silent while `MOST_OPEN` others spoke has ended.
    """

    def __init__(
        self,
        make: Callable[[Conversation], Kept],
        on_end: Callable[[Kept], object] = lambda kept: None,
    ) -> None:
        self._make, self._on_end = make, on_end
        self._open: OrderedDict[tuple[str, str], Kept] = OrderedDict()

    def of(self, scored: ScoredTurn) -> Kept:
        key = scored.conversation.source, scored.conversation.id
        if key not in self._open:
            self._open[key] = self._make(scored.conversation)
            if len(self._open) > MOST_OPEN:
                self._on_end(self._open.popitem(last=False)[1])
        elif scored.place == 0:
            self._open.move_to_end(key)
        return self._open[key]

    def close(self) -> None:
        while self._open:
            self._on_end(self._open.popitem(last=False)[1])
