"""How much of a piece is stored already, and which conversation the rest belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from affectscope.core.transcript import ASSISTANT
from affectscope.store.bulk import rows_among
from affectscope.store.filters import label
from affectscope.store.identity import Piece
from affectscope.store.schema import conversations, turns

Talk = dict[str, Any]  # a row of `conversations`


class Match(NamedTuple):
    talk: Talk | None  # None for a conversation that is new
    stored: int  # how many of the piece's turns to pass over


class Known:
    """What the store holds of some pieces of a log."""

    def __init__(self, connection: Connection, pieces: Sequence[Piece]) -> None:
        self._stamps: defaultdict[bytes, list[bytes]] = defaultdict(list)  # by a turn's key
        self._talks: defaultdict[bytes, list[Talk]] = defaultdict(list)  # by their head
        query, ends = select(turns.c.key, turns.c.stamp), {piece.marks[-1].key for piece in pieces}
        for row in rows_among(connection, query, turns.c.key, ends):
            self._stamps[row.key].append(row.stamp)
        heads = {
            mark.key
            for piece in pieces
            if not self._holds(piece)
            for mark in (piece.before, *piece.marks[:-1])
            if mark
        }
        query = select(conversations).order_by(conversations.c.id)
        for row in rows_among(connection, query, conversations.c.head, heads):
            self._talks[row.head].append(row._asdict())

    def match(self, piece: Piece) -> Match:
        """It carries on a stored conversation only if it holds the whole of that one."""
        if self._holds(piece):
            return Match(None, len(piece.places))
        for stored, mark in reversed(list(enumerate([piece.before, *piece.marks[:-1]]))):
            if mark is None:
                break
            for talk in reversed(self._talks.get(mark.key, ())):
                if talk["head"] == mark.key and mark.fits(talk["stamp"]):
                    return Match(talk, stored)
        return Match(None, 0)

    def add(self, piece: Piece, talk: Talk) -> None:
        """The piece has just been appended to `talk`, whose head has moved on."""
        self._talks[talk["head"]].append(talk)
        for key, stamp in piece.marks:
            self._stamps[key].append(stamp)

    def _holds(self, piece: Piece) -> bool:
        end = piece.marks[-1]
        return any(map(end.fits, self._stamps.get(end.key, ())))


def match_live(connection: Connection, piece: Piece) -> Match:
    conversation, keys = piece.conversation, [mark.key for mark in piece.marks]
    size = len(keys)
    if connection.scalar(select(turns.c.id).filter_by(**piece.marks[-1]._asdict()).limit(1)):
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
        query = select(conversations).where(conversations.c.head == keys[history - 1])
    else:
        return Match(None, 0)
    row = connection.execute(query.order_by(conversations.c.id.desc()).limit(1)).first()
    if row is None:
        return Match(None, 0)
    if row.head in keys[:-1]:
        return Match(row._asdict(), keys.index(row.head) + 1)
    # The history was cut or edited, or this is a second try. Only the last exchange is new.
    asked = select(turns.c.id).where(turns.c.conversation_id == row.id)
    is_retry = size > 1 and any(rows_among(connection, asked, turns.c.key, keys[-2:-1]))
    return Match(row._asdict(), size - 1 if is_retry and history else history)
