"""A turn with its reading: what `score` writes, and what an audit takes."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import groupby, tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, TypeVar

from affectscope.core.files import open_text
from affectscope.core.reading import Reader, Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs.json_records import json_records, looks_like_json
from affectscope.inputs.records import Problems
from affectscope.inputs.storable import make_storable

if TYPE_CHECKING:
    from pydantic import TypeAdapter

__all__ = ["ScoredTurn", "score_turns"]

MOST_OPEN = 5000
_SAVED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".txt", "")
_LARGEST = 1e9  # far beyond any score, and small enough to square and sum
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


def saved_fingerprint(path: Path) -> str | None:
    """None for any other kind of file."""
    if not path.is_file() or path.suffix.lower() not in _SAVED_SUFFIXES:
        return None
    with open_text(path) as file:
        if '"fingerprint"' not in file.head or not looks_like_json(file.head):
            return None
        for _, record in json_records(file, Problems()):
            reading = record.get("reading") if isinstance(record, dict) else None
            found = reading.get("fingerprint") if isinstance(reading, dict) else None
            return found if isinstance(found, str) else None
    return None


def saved_turns(path: Path, problems: Problems) -> Iterator[ScoredTurn]:
    """What `score` and `export` wrote, read back with its readings."""
    for identifier, run in groupby(_rows(path, problems), key=lambda row: row[0]):
        _, numbers, turns, readings = zip(*run, strict=True)
        conversation = Conversation(list(turns), identifier, {}, numbers[0], str(path))
        make_storable(conversation)
        yield from (ScoredTurn(conversation, *pair) for pair in enumerate(readings))


def _rows(path: Path, problems: Problems) -> Iterator[tuple[str, int, Turn, Reading]]:
    with open_text(path) as file:
        for line, record in json_records(file, problems):
            try:
                yield _row(record)
            except (KeyError, TypeError, ValueError):
                problems.skip(file.name, line, "not a turn as `score` writes it")


def _row(record: Any) -> tuple[str, int, Turn, Reading]:
    turn = Turn(record["text"] or "", record["role"], record["metadata"])
    given = int(record["turn"]), turn, Reading.from_dict(record["reading"])
    number, turn, reading = _row_checker().validate_python(given)
    scores = (reading.dimensions, reading.tone, reading.emotions, reading.concepts)
    numbers = [value for part in scores for value in part.values()]
    numbers += [pattern.confidence for pattern in reading.patterns]
    if any(abs(value) > _LARGEST for value in numbers):
        raise ValueError(numbers)
    return str(record["conversation"]), number, turn, reading


@cache
def _row_checker() -> "TypeAdapter[tuple[int, Turn, Reading]]":
    from pydantic import ConfigDict, Field, TypeAdapter  # slow to load, and `score` needs none

    return TypeAdapter(
        tuple[Annotated[int, Field(ge=0, le=_LARGEST)], Turn, Reading],
        config=ConfigDict(strict=True, revalidate_instances="always"),
    )
