"""Which turn is which, whatever file it comes in.

A turn's key covers the words of every turn up to it, so one look-up tells how much of a
conversation is stored. Stored marks depend on all of this: a change here stores every log again.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

from affectscope.core.reading import Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs.scratch import scratch_database
from affectscope.store.filters import label
from affectscope.store.schema import LABELS

_SCRATCH = "CREATE TABLE seen (key PRIMARY KEY, value, stamp, draw) WITHOUT ROWID"
_SETUP = (*LABELS[1:], "system")
_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


class Mark(NamedTuple):
    key: bytes
    # When, or by what, it was said. Empty for history that a later call only repeats.
    stamp: bytes

    def fits(self, stamp: bytes) -> bool:
        return stamp == self.stamp or not (stamp and self.stamp)


@dataclass(slots=True)
class Piece:
    """Neighbouring turns of one tenant's conversation."""

    conversation: Conversation
    places: range
    tenant: str
    fingerprint: str
    before: Mark | None  # of the last turn in earlier pieces
    marks: list[Mark]  # one for each place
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
    """The reply's stamp tells a second person's identical exchange from this one, given twice."""
    turns = conversation.turns
    metadata = conversation.metadata | turns[-1].metadata
    tenant = label(metadata.get("tenant"))
    name = conversation.id if conversation.named else ""
    words = _chain(digest(b"live", _canonical([tenant, name])), turns)
    marks = [Mark(digest(hashed, fingerprint), b"") for hashed in words]
    marks[-1] = Mark(marks[-1].key, digest(b"", metadata.get("time"), metadata.get("response_id")))
    draw = _draw(tenant, name) if name else share_of(words[:2][-1])
    return Piece(conversation, range(len(turns)), tenant, fingerprint, None, marks, draw)


def _log_piece(
    conversation: Conversation,
    places: range,
    tenant: str,
    fingerprint: str,
    seen: sqlite3.Connection,
) -> Piece:
    turns = conversation.turns[places.start : places.stop]
    thread = digest(b"thread", _canonical([conversation.source, conversation.id, tenant]))
    before = None
    if conversation.first_turn + places.start and (noted := _recall(seen, thread)):
        key, stamp, draw = noted
        before = Mark(key, stamp)
    elif conversation.named and conversation.id:
        key, stamp = digest(b"named", _canonical([tenant, conversation.id, fingerprint])), b""
        draw = _draw(tenant, conversation.id)
    else:
        # With no id, people who open alike are told apart by their order in the file.
        metadata = _canonical([tenant, conversation.metadata | turns[0].metadata])
        opening = digest(b"opening", metadata, turns[0].role, turns[0].text)
        counted = digest(opening, conversation.source)
        earlier = (_recall(seen, counted) or [0])[0]
        _note(seen, counted, earlier + 1)
        root = digest(opening, earlier)
        key, stamp, draw = digest(root, fingerprint), b"", share_of(root)
    marks = list(map(Mark, _chain(key, turns), _stamps(stamp, turns, conversation.metadata)))
    _note(seen, thread, *marks[-1], draw)
    return Piece(conversation, places, tenant, fingerprint, before, marks, draw)


def _chain(hashed: bytes, turns: list[Turn]) -> list[bytes]:
    return [hashed := digest(hashed, turn.role, turn.text) for turn in turns]


def _stamps(stamp: bytes, turns: list[Turn], shared: dict[str, Any]) -> Iterator[bytes]:
    """A turn with no time, before one that has, may be history: another file may give its time."""
    last_timed = max((at for at, turn in enumerate(turns) if "time" in turn.metadata), default=0)
    for at, turn in enumerate(turns):
        metadata = shared | turn.metadata
        if "time" in turn.metadata:
            stamp = digest(b"", metadata["time"], metadata.get("model"))
        else:
            stamp = b"" if at < last_timed else digest(stamp, *map(metadata.get, _SETUP))
        yield stamp


def _draw(tenant: str, name: str) -> float:
    return share_of(digest(b"draw", tenant, name))


def _by_tenant(conversation: Conversation, seen: sqlite3.Connection) -> Iterator[tuple[str, range]]:
    """A log joins rows by their id alone. A turn with no tenant has that of the turn before."""
    shared = conversation.metadata.get("tenant")
    given = [turn.metadata.get("tenant", shared) for turn in conversation.turns]
    tenant = next((value for value in given if value is not None), None)
    thread = digest(b"tenant", conversation.source, conversation.id)
    if tenant is None and conversation.first_turn:
        tenant = (_recall(seen, thread) or [None])[0]
    filled = [label(tenant := tenant if value is None else value) for value in given]
    if shared is None and tenant is not None:
        _note(seen, thread, label(tenant))
    start = 0
    for name, run in groupby(filled):
        yield name, range(start, start := start + len(list(run)))


def _recall(seen: sqlite3.Connection, key: bytes) -> Any:
    return seen.execute("SELECT value, stamp, draw FROM seen WHERE key = ?", (key,)).fetchone()


def _note(
    seen: sqlite3.Connection, key: bytes, value: object, stamp: bytes = b"", draw: float = 0
) -> None:
    seen.execute("REPLACE INTO seen VALUES (?, ?, ?, ?)", (key, value, stamp, draw))


def _moment(value: object) -> datetime | None:
    if not isinstance(value, str | datetime):
        return None
    try:
        moment = datetime.fromisoformat(str(value))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
