"""Knowing a conversation again that version 1 of the store took in.

Its keys hashed the reader's fingerprint with the words. They cannot be made anew, since the words
may have been masked or dropped. So they stay, and a log's turns are chained on from them.
"""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from affectscope.core.transcript import Turn
from affectscope.inputs.records import scratch_database
from affectscope.store.database import Database, rows_among
from affectscope.store.identity import Mark, Piece, chain, digest, named_seed
from affectscope.store.schema import conversations, old_openings, turns

_SCRATCH = "CREATE TABLE noted (key PRIMARY KEY, value) WITHOUT ROWID"
_KEY_SIZE = 16
# Version 1 stored a message list that grew with each call as so many conversations.
_MOST_ALIKE = 64


def opening_by_id(tenant: str, name: str) -> bytes:
    return digest(b"id", tenant, name)


def opening_by_words(tenant: str, first: Turn, time: datetime | None) -> bytes:
    return digest(b"words", tenant, first.role, first.text, time)


def opening_without_words(tenant: str, place: str, time: datetime | None) -> bytes:
    """`place` is the name that a conversation with no id has from its place in the file."""
    return digest(b"wordless", tenant, time or place)


class OldKeys:
    """For one run over a log."""

    def __init__(self, database: Database) -> None:
        self._database, self._noted = database, scratch_database(_SCRATCH)
        with database.reading() as connection:
            self._has_any = connection.execute(select(old_openings).limit(1)).first() is not None

    def close(self) -> None:
        self._noted.close()

    def rekey(self, piece: Piece) -> None:
        """Give it the keys of an old conversation that holds it, or that it goes on from."""
        if not self._has_any:
            return
        thread, said = digest(b"thread", *piece.conversation.key), piece.conversation.turns
        # Each chain starts with the key before the piece, if it has one.
        ends = self._recall(thread, b"") if piece.before else b""
        starts = [ends[at : at + _KEY_SIZE] for at in range(0, len(ends), _KEY_SIZE)]
        chains = [[key, *chain(key, said)] for key in starts]
        if piece.before and not chains:
            return
        with self._database.reading() as connection:
            if not piece.before:
                chains = [[b"", *keys] for keys in self._openings(connection, piece)]
            alive, chosen = _best(connection, piece, chains)
        if alive or piece.before:
            self._note(thread, b"".join(alive))
        if chosen:
            stamps = (mark.stamp for mark in piece.marks)
            piece.marks = list(map(Mark, chosen[1:], stamps))
            piece.before = piece.before and Mark(chosen[0], piece.before.stamp)

    def _openings(self, connection: Connection, piece: Piece) -> list[list[bytes]]:
        """The keys that it would have in each old conversation that may open as it does."""
        conversation, old = piece.conversation, old_openings.c
        said, tenant, time = conversation.turns, piece.tenant, piece.time(0)
        if piece.name:
            query = select(old.tenant, old.fingerprint).distinct().order_by(old.fingerprint)
            rows = connection.execute(query.where(old.opening == opening_by_id(tenant, piece.name)))
            return [chain(named_seed(r.tenant, conversation.id, r.fingerprint), said) for r in rows]

        def alike(opening: bytes) -> Sequence[Row[Any]]:
            counted = digest(opening, conversation.source)
            self._note(counted, (earlier := self._recall(counted, 0)) + 1)
            query = select(old_openings).where(old.opening == opening).order_by(old.conversation_id)
            return connection.execute(query.offset(earlier).limit(_MOST_ALIKE)).all()

        firsts = [row.first_key for row in alike(opening_by_words(tenant, said[0], time))]
        for row in alike(opening_without_words(tenant, conversation.id, time)):
            # The first key hashed the metadata too, which may be read otherwise now. Then the
            # second turn has to vouch for it.
            is_sure = chain(digest(piece.root, row.fingerprint), said[:1]) == [row.first_key]
            second = select(turns.c.id).where(turns.c.key.in_(chain(row.first_key, said[1:2])))
            if is_sure or connection.scalar(second.limit(1)):
                firsts.append(row.first_key)
        return [[first, *chain(first, said[1:])] for first in firsts]

    def _recall(self, key: bytes, otherwise: Any) -> Any:
        with closing(self._noted.execute("SELECT value FROM noted WHERE key = ?", (key,))) as rows:
            return next(rows, [otherwise])[0]

    def _note(self, key: bytes, value: object) -> None:
        self._noted.execute("REPLACE INTO noted VALUES (?, ?)", (key, value))


def _best(
    connection: Connection, piece: Piece, chains: Sequence[list[bytes]]
) -> tuple[list[bytes], list[bytes] | None]:
    """The ends of the chains that are stored whole, and the chain that the piece should take."""
    query = select(turns.c.key, turns.c.time, conversations.c.head).join(conversations)
    rows = list(rows_among(connection, query, turns.c.key, {k for keys in chains for k in keys}))
    stored, heads = {row.key for row in rows}, {row.head for row in rows}
    on_time = {row.key for row in rows if row.time == piece.time(-1)}
    whole = [keys for keys in chains if keys[-1] in stored]
    if whole:
        return [keys[-1] for keys in whole], max(whole, key=lambda keys: keys[-1] in on_time)

    def reach(keys: list[bytes]) -> int:
        return max((at for at, key in enumerate(keys) if key in heads), default=-1)

    best = max(chains, key=reach, default=None)
    return [], best if best and reach(best) >= 0 else None
