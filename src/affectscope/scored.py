"""A turn with its reading: what `score` writes, and what an audit takes."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any, NamedTuple

from affectscope.reading import Reader, Reading
from affectscope.transcript import Conversation, Turn


class ScoredTurn(NamedTuple):
    conversation: Conversation
    place: int  # in `conversation.turns`
    reading: Reading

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
