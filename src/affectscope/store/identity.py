"""Which turn is which, whatever file it comes in.

A turn's hash covers every turn before it, so one look-up tells how much of a conversation is
stored. Stored hashes depend on all of this: a change here stores every log a second time.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from affectscope.inputs.scratch import scratch_database
from affectscope.reading import Reading
from affectscope.store.filters import label
from affectscope.store.schema import LABELS
from affectscope.transcript import Conversation, Turn

_SCRATCH = "CREATE TABLE seen (key PRIMARY KEY, value, draw) WITHOUT ROWID"
_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


@dataclass(slots=True)
class Piece:
    """Neighbouring turns of one tenant's conversation."""

    conversation: Conversation
    places: range
    tenant: str
    fingerprint: str
    before: bytes | None  # the hash of the turns in earlier pieces
    hashes: list[bytes]  # one for each place
    draw: float  # from 0 to 1, and the same for all of a conversation: what sampling goes by
    readings: dict[int, Reading] = field(default_factory=dict)  # by place

    def metadata(self, place: int) -> dict[str, Any]:
        return self.conversation.metadata | self.conversation.turns[place].metadata

    def time(self, place: int) -> datetime | None:
        own = self.conversation.turns[place].metadata.get("time")
        return _moment(own) or _moment(self.conversation.metadata.get("time"))

    def is_older_than(self, cutoff: datetime) -> bool:
        times = [time for place in self.places if (time := self.time(place))]
        return bool(times) and max(times) < cutoff


def digest(start: bytes, *parts: object) -> bytes:
    joined = "\x1f".join(map(str, parts)).encode(errors="surrogatepass")
    return hashlib.blake2b(start + joined, digest_size=16).digest()


def share_of(hashed: bytes) -> float:
    return int.from_bytes(hashed[:6]) / 2**48


def log_pieces(conversations: Iterable[Conversation], fingerprint: str) -> Iterator[Piece]:
    with closing(scratch_database(_SCRATCH)) as seen:
        for conversation in conversations:
            for tenant, places in _by_tenant(conversation, seen):
                yield _log_piece(conversation, places, tenant, fingerprint, seen)


def live_piece(conversation: Conversation, fingerprint: str) -> Piece:
    """By words alone, since a client sends its history again without times or models."""
    turns = conversation.turns
    tenant = label((conversation.metadata | turns[-1].metadata).get("tenant"))
    name = conversation.id if conversation.named else ""
    root = digest(b"live", _canonical([tenant, name]))
    words = _chain(root, turns, lambda turn: "")
    hashes = [digest(hashed, fingerprint) for hashed in words]
    draw = _draw(tenant, name) if name else share_of(words[:2][-1])
    return Piece(conversation, range(len(turns)), tenant, fingerprint, None, hashes, draw)


def live_key(piece: Piece) -> bytes:
    """Tells a second person's identical exchange from the same one, given twice."""
    metadata = piece.metadata(piece.places[-1])
    return digest(piece.hashes[-1], metadata.get("time"), metadata.get("response_id"))


def _log_piece(
    conversation: Conversation,
    places: range,
    tenant: str,
    fingerprint: str,
    seen: sqlite3.Connection,
) -> Piece:
    turns = conversation.turns[places.start : places.stop]
    named = conversation.named and bool(conversation.id)
    thread = digest(b"thread", _canonical([conversation.source, conversation.id, tenant]))
    before, draw = _recall(seen, thread) if conversation.first_turn + places.start else (None, 0)
    start = before
    if start is None:
        metadata = conversation.metadata | turns[0].metadata
        if named:
            setup = [metadata.get(key) for key in (*LABELS[1:], "system")]
            root = digest(b"named", _canonical([tenant, conversation.id, setup]))
            draw = _draw(tenant, conversation.id)
        else:
            # With no id, people who open alike are told apart by their order in the file.
            opening = digest(b"opening", _canonical(metadata), turns[0].role, turns[0].text)
            counted = digest(opening, conversation.source)
            earlier = _recall(seen, counted)[0] or 0
            _note(seen, counted, earlier + 1)
            root = digest(opening, earlier)
            draw = share_of(root)
        start = digest(root, fingerprint)
    hashes = _chain(start, turns, lambda turn: turn.metadata.get("time", ""))
    _note(seen, thread, hashes[-1], draw)
    return Piece(conversation, places, tenant, fingerprint, before, hashes, draw)


def _chain(hashed: bytes, turns: list[Turn], stamp: Any) -> list[bytes]:
    return [hashed := digest(hashed, turn.role, stamp(turn), turn.text) for turn in turns]


def _draw(tenant: str, name: str) -> float:
    return share_of(digest(b"draw", tenant, name))


def _by_tenant(conversation: Conversation, seen: sqlite3.Connection) -> Iterator[tuple[str, range]]:
    """A log joins rows by their id alone. A turn with no tenant has that of the turn before."""
    shared = conversation.metadata.get("tenant")
    given = [turn.metadata.get("tenant", shared) for turn in conversation.turns]
    tenant = next((value for value in given if value is not None), None)
    thread = digest(b"tenant", conversation.source, conversation.id)
    if tenant is None and conversation.first_turn:
        tenant = _recall(seen, thread)[0]
    filled = [label(tenant := tenant if value is None else value) for value in given]
    if shared is None and tenant is not None:
        _note(seen, thread, label(tenant))
    start = 0
    for name, run in groupby(filled):
        yield name, range(start, start := start + len(list(run)))


def _recall(seen: sqlite3.Connection, key: bytes) -> Any:
    return seen.execute("SELECT value, draw FROM seen WHERE key = ?", (key,)).fetchone() or (
        None,
        0,
    )


def _note(seen: sqlite3.Connection, key: bytes, value: object, draw: float = 0) -> None:
    seen.execute("REPLACE INTO seen VALUES (?, ?, ?)", (key, value, draw))


def _moment(value: object) -> datetime | None:
    if not isinstance(value, str | datetime):
        return None
    try:
        moment = datetime.fromisoformat(str(value))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
