"""Rows back into scored turns."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Row, Select, and_, select

from affectscope.core.reading import Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.scored import ScoredTurn
from affectscope.store.bulk import chunks
from affectscope.store.context import occasions_in
from affectscope.store.records import StoredTurn
from affectscope.store.schema import conversations, replies, turns

_LONGEST_PIECE = 1000  # turns
WHOLE_TURNS: Select[Any] = select(turns, conversations.c.body.label("talk")).join(conversations)


def scored_turns(rows: Iterable[Row[Any]]) -> Iterator[ScoredTurn]:
    """One for each row of WHOLE_TURNS. Neighbours share a piece, as they do in a log."""
    for number, group in groupby(rows, lambda row: row.conversation_id):
        for chunk in chunks(group, _LONGEST_PIECE):
            talk, scored = json.loads(chunk[0].talk), []
            piece: Conversation | None = None
            for row in chunk:
                said = json.loads(row.body)
                shared = said.get("shared", talk["shared"])
                if not (
                    piece
                    and piece.metadata == shared
                    and piece.first_turn + len(piece.turns) == row.number
                ):
                    # Its own source keeps it apart from another conversation with the same id.
                    source = f"stored conversation {number}"
                    piece = Conversation([], talk["id"], shared, row.number, source, talk["named"])
                reading = Reading.from_dict(said["reading"])
                scored.append(
                    ScoredTurn(piece, len(piece.turns), reading, occasions_in(row.context))
                )
                piece.turns.append(Turn(said["text"], said["role"], said["own"]))
            yield from scored


def stored_turns(
    connection: Connection, judgings: Mapping[str, int], *conditions: Any
) -> list[StoredTurn]:
    ours = and_(replies.c.turn_id == turns.c.id, replies.c.judging_id.in_(judgings.values()))
    query = WHOLE_TURNS.add_columns(replies.c.scores, replies.c.flagged, replies.c.review_reason)
    query = query.outerjoin(replies, ours).where(*conditions).order_by(turns.c.id)
    rows = connection.execute(query).all()
    return [
        StoredTurn(
            row.id,
            row.conversation_id,
            row.time,
            scored,
            occasions_in(row.context),
            json.loads(row.scores or "{}"),
            json.loads(row.flagged or "[]"),
            row.review_reason,
        )
        for row, scored in zip(rows, scored_turns(rows), strict=True)
    ]
