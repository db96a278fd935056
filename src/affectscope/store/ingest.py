"""A log into the store: only what is new is read, and it is committed in batches."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import tee
from typing import Any

from affectscope.core.reading import Reader, Reading
from affectscope.core.transcript import Conversation
from affectscope.store import Privacy, Store
from affectscope.store.identity import Piece, log_pieces
from affectscope.store.store import KEEP_ALL

_MOST_TURNS = 2000  # in a batch
_MOST_CHARACTERS = 4_000_000
_MOST_SECONDS = 2.0  # the most that a kill costs, however slow the reader


@dataclass
class Ingested:
    """Counts of turns."""

    turns: int = 0
    stored: int = 0
    sampled_out: int = 0
    too_old: int = 0
    unscored: Counter[str] = field(default_factory=Counter)  # of those that were read, by cause

    @property
    def already_stored(self) -> int:
        return self.turns - self.stored - self.sampled_out - self.too_old

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"already_stored": self.already_stored}


def ingest(
    conversations: Iterable[Conversation],
    reader: Reader,
    store: Store,
    privacy: Privacy = KEEP_ALL,
    *,
    in_context: bool = False,
    on_batch: Callable[[], object] = lambda: None,
) -> Ingested:
    """`in_context` is for a reader that needs the earlier turns to read a new one."""
    result = Ingested()

    def unstored() -> Iterator[tuple[Piece, range]]:
        wanted = _wanted(log_pieces(conversations, reader.fingerprint), privacy, result)
        for batch in _batches(wanted):
            for piece, places in zip(batch, store.unstored(batch), strict=True):
                if places:
                    yield piece, range(places.stop) if in_context else places
            on_batch()

    def read(jobs: Iterable[tuple[Piece, range]]) -> Iterator[Piece]:
        ours, theirs = tee(jobs)
        parts = (_part(piece.conversation, places) for piece, places in theirs)
        readings: list[Reading]
        for (piece, places), readings in zip(ours, reader.read_conversations(parts), strict=True):
            piece.readings = dict(zip(places, readings, strict=True))
            result.unscored.update(cause for reading in readings if (cause := reading.unscored))
            yield piece

    def read_whole(piece: Piece) -> None:
        piece.readings = dict(enumerate(reader.read_conversation(piece.conversation)))

    for batch in _batches(read(unstored())):
        result.stored += store.write(batch, privacy, read_whole)
        on_batch()
    return result


def _part(conversation: Conversation, places: range) -> Conversation:
    if len(places) == len(conversation.turns):
        return conversation
    return replace(conversation, turns=conversation.turns[places.start : places.stop])


def _wanted(pieces: Iterable[Piece], privacy: Privacy, result: Ingested) -> Iterator[Piece]:
    cutoff = privacy.cutoff
    for piece in pieces:
        result.turns += len(piece.places)
        if piece.draw >= privacy.sample:
            result.sampled_out += len(piece.places)
        elif cutoff and piece.is_older_than(cutoff):
            result.too_old += len(piece.places)
        else:
            yield piece


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    turns, characters, began = 0, 0, time.monotonic()
    for piece in pieces:
        batch.append(piece)
        turns += len(piece.places)
        characters += sum(len(turn.text) for turn in piece.conversation.turns)
        late = time.monotonic() - began >= _MOST_SECONDS
        if turns >= _MOST_TURNS or characters >= _MOST_CHARACTERS or late:
            yield batch
            batch, turns, characters, began = [], 0, 0, time.monotonic()
    if batch:
        yield batch
