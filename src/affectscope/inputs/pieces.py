"""Joining a file's rows into conversations, and numbering their turns."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing

from affectscope.inputs.scratch import scratch_database
from affectscope.transcript import ASSISTANT, Conversation, Turn

_LONGEST_PIECE = 1000  # turns; a longer run of rows is handed on in pieces
_SCHEMA = "CREATE TABLE seen (id PRIMARY KEY, turns, last_size, last_hash) WITHOUT ROWID"


def joined(pieces: Iterable[Conversation], *, may_repeat: bool) -> Iterator[Conversation]:
    """Neighbours with one id become one conversation.

    With `may_repeat`, a record that extends the last one with its id adds only its new turns.
    """
    current: Conversation | None = None
    with closing(scratch_database(_SCHEMA)) as seen:
        for piece in pieces:
            if not piece.turns:
                continue
            _number(piece, seen, may_repeat)
            if (
                current
                and (piece.id, piece.metadata) == (current.id, current.metadata)
                and len(current.turns) < _LONGEST_PIECE
            ):
                current.turns += piece.turns
            else:
                if current:
                    yield current
                current = piece
    if current:
        yield current


def _number(piece: Conversation, seen: sqlite3.Connection, may_repeat: bool) -> None:
    query = "SELECT turns, last_size, last_hash FROM seen WHERE id = ?"
    so_far, last_size, last_hash = seen.execute(query, (piece.id,)).fetchone() or (0, 0, 0)
    turns = piece.turns
    if (
        may_repeat
        and 0 < last_size < len(turns)
        and _hash(turns[:last_size]) == last_hash
        and any(turn.role == ASSISTANT for turn in turns)
    ):
        piece.turns = turns[last_size:]
    piece.first_turn = so_far
    row = (piece.id, so_far + len(piece.turns), len(turns), may_repeat and _hash(turns))
    seen.execute("REPLACE INTO seen VALUES (?, ?, ?, ?)", row)


def _hash(turns: list[Turn]) -> int:
    return hash(tuple((turn.role, turn.text) for turn in turns))
