"""How much of a piece is stored already, and which conversation the rest belongs to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from affectscope.store.bulk import rows_among
from affectscope.store.filters import label
from affectscope.store.identity import Piece, live_key
from affectscope.store.schema import conversations, turns
from affectscope.transcript import ASSISTANT

Talk = dict[str, Any]  # a row of `conversations`


class Match(NamedTuple):
    talk: Talk | None  # None for a conversation that is new
    stored: int  # how many of the piece's turns to pass over


class Known:
    """What the store holds of some pieces of a log."""

    def __init__(self, connection: Connection, pieces: Sequence[Piece]) -> None:
        ends = (piece.hashes[-1] for piece in pieces)
        self.keys = {
            row.key for row in rows_among(connection, select(turns.c.key), turns.c.key, ends)
        }
        hashes = {
            hashed
            for piece in pieces
            if piece.hashes[-1] not in self.keys
            for hashed in (piece.before, *piece.hashes[:-1])
            if hashed
        }
        rows = rows_among(connection, select(conversations), conversations.c.head, hashes)
        self.heads: dict[bytes | None, Talk] = {row.head: row._asdict() for row in rows}

    def match(self, piece: Piece) -> Match:
        """It carries on a stored conversation only if it holds the whole of that one."""
        if piece.hashes[-1] in self.keys:
            return Match(None, len(piece.places))
        for stored, head in reversed(list(enumerate([piece.before, *piece.hashes[:-1]]))):
            if head in self.heads:
                return Match(self.heads[head], stored)
        return Match(None, 0)


def match_live(connection: Connection, piece: Piece) -> Match:
    conversation, size = piece.conversation, len(piece.places)
    if connection.scalar(select(turns.c.id).where(turns.c.key == live_key(piece)).limit(1)):
        return Match(None, size)
    replied = [n + 1 for n, turn in enumerate(conversation.turns[:-1]) if turn.role == ASSISTANT]
    history = replied[-1] if replied else 0
    if conversation.named and conversation.id:
        query = select(conversations).where(
            conversations.c.name == label(conversation.id),
            conversations.c.tenant == piece.tenant,
            conversations.c.fingerprint == piece.fingerprint,
        )
    elif history:
        query = select(conversations).where(conversations.c.head == piece.hashes[history - 1])
    else:
        return Match(None, 0)
    row = connection.execute(query.order_by(conversations.c.id.desc()).limit(1)).first()
    if row is None:
        return Match(None, 0)
    if row.head in piece.hashes[:-1]:
        return Match(row._asdict(), piece.hashes.index(row.head) + 1)
    # The history was cut or edited, or this is a second try. Only the last exchange is new.
    asked = select(turns.c.id).where(turns.c.conversation_id == row.id)
    is_retry = size > 1 and any(rows_among(connection, asked, turns.c.key, piece.hashes[-2:-1]))
    return Match(row._asdict(), size - 1 if is_retry and history else history)
