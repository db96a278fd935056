"""Joining a log's rows into conversations, and numbering their turns."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from affectscope.core.transcript import ASSISTANT, Conversation, Turn
from affectscope.inputs.records import Problems
from affectscope.inputs.scratch import scratch_database

_LONGEST_PIECE = 1000  # turns; a longer run of rows is handed on in pieces
_SCHEMA = """
CREATE TABLE seen (id, file, source, turns, latest, setup, PRIMARY KEY (id, file)) WITHOUT ROWID;
CREATE TABLE openings (key INTEGER PRIMARY KEY, file);
"""
_SETUP = ("model", "scenario", "settings")  # where these differ, a shared opening is no second try


class _Seen(NamedTuple):
    source: str  # the file in which the conversation began
    turns: int = 0
    latest: bytes = b""  # a hash for each turn of its last record
    setup: int = 0


class Threads:
    """What each conversation has said so far, in every file of a log."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._file = 0  # a count, since one file may be named twice
        self._db = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def joined(self, pieces: Iterable[Conversation], *, may_repeat: bool) -> Iterator[Conversation]:
        """One file's pieces. Neighbours with one id become one conversation.

        With `may_repeat`, a record that repeats its conversation's history adds only new turns.
        """
        self._file += 1
        current: Conversation | None = None
        for piece in pieces:
            if piece.turns:
                self._number(piece, may_repeat and piece.named)
            if not piece.turns:
                continue
            if (
                current
                and (piece.id, piece.source) == (current.id, current.source)
                and piece.metadata == current.metadata
                and len(current.turns) < _LONGEST_PIECE
            ):
                self._check_order(current, piece.turns[0])
                current.turns += piece.turns
            else:
                if current:
                    yield current
                current = piece
        if current:
            yield current

    def _number(self, piece: Conversation, may_repeat: bool) -> None:
        turns, tenant = piece.turns, str(piece.metadata.get("tenant"))
        said = array("q", [hash((tenant, t.role, t.text)) for t in (turns if may_repeat else ())])
        setup = hash(str([piece.metadata.get(key) for key in _SETUP])) if said else 0
        seen = self._seen(piece.id, self._file)
        if seen is None and said:
            seen = self._seen_elsewhere(piece, said)
        seen = seen or _Seen(piece.source)
        if seen.latest:
            piece.turns = turns[_repeated(seen, said, turns, setup) :]
        piece.source, piece.first_turn = seen.source, seen.turns
        if piece.turns:
            seen = _Seen(seen.source, seen.turns + len(piece.turns), said.tobytes(), setup)
        row = (piece.id, self._file, *seen)
        self._db.execute("REPLACE INTO seen VALUES (?, ?, ?, ?, ?, ?)", row)

    def _seen(self, name: str, file: int) -> _Seen | None:
        query = "SELECT source, turns, latest, setup FROM seen WHERE id = ? AND file = ?"
        row = self._db.execute(query, (name, file)).fetchone()
        return _Seen(*row) if row else None

    def _seen_elsewhere(self, piece: Conversation, said: "array[int]") -> _Seen | None:
        """Two files may use one id for two things, so only a history that grew joins them."""
        key = hash((piece.id, said[0]))
        row = self._db.execute("SELECT file FROM openings WHERE key = ?", (key,)).fetchone()
        self._db.execute("REPLACE INTO openings VALUES (?, ?)", (key, self._file))
        seen = self._seen(piece.id, row[0]) if row else None
        if seen is None or not any(turn.role == ASSISTANT for turn in piece.turns):
            return None
        shorter, longer = sorted((array("q", seen.latest), said), key=len)
        grew = len(longer) > max(2, len(shorter)) and longer[: len(shorter)] == shorter
        return seen if grew else None

    def _check_order(self, so_far: Conversation, turn: Turn) -> None:
        before, now = so_far.turns[-1].metadata.get("time"), turn.metadata.get("time")
        is_iso = isinstance(before, str) and isinstance(now, str) and before[10:11] == "T"
        if so_far.named and is_iso and str(now)[10:11] == "T" and str(now) < str(before):
            self._problems.warn_once(
                "order",
                f"{so_far.source}: the rows of conversation '{so_far.id[:40]}' go back in time, "
                "and are read as they stand. Sort the file by time, oldest first.",
            )


def _repeated(seen: _Seen, said: "array[int]", turns: list[Turn], setup: int) -> int:
    """How many turns at the start of a record were in its conversation's last record too."""
    latest = array("q", seen.latest)
    replies = [at for at, turn in enumerate(turns) if turn.role == ASSISTANT]
    if not replies:
        return 0
    pairs = zip(latest, said, strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if shared == min(len(latest), len(said)) and len(latest) != len(said):
        return shared  # the history grew, or this record is the older
    if setup != seen.setup:
        return 0
    # A second try, an edit or a copy. A lone exchange may really be said twice.
    if shared > replies[0] and max(len(latest), len(said)) > replies[0] + 1:
        return shared
    windows = range(min(len(latest), len(said) - 1), replies[0], -1)
    return next((n for n in windows if latest[-n] == said[0] and latest[-n:] == said[:n]), 0)
