"""Which turn is which, whatever file it comes in and whoever reads it.

A turn's key covers the words of every turn up to it, so one look-up tells how much of a
conversation is stored. Stored keys depend on all of this: a change here stores every log again.
"""

import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, select

from affectscope.core.labels import LABELS, fold_label
from affectscope.core.reading import Context, Reading
from affectscope.core.transcript import ASSISTANT, USER, Conversation, Turn
from affectscope.inputs.records import scratch_database
from affectscope.store.database import rows_among
from affectscope.store.records import label, short_text
from affectscope.store.schema import conversations, readers, turns

ConversationRow = dict[str, Any]
LONGEST_PAUSE = timedelta(hours=6)  # after which an id that comes with other words is a new one
_SCRATCH = "CREATE TABLE seen (key PRIMARY KEY, value, stamp, draw) WITHOUT ROWID"
_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


class Mark(NamedTuple):
    key: bytes
    # When, or under what setup, it was said. Empty for history that a later call only repeats.
    stamp: bytes

    def fits(self, stamp: bytes) -> bool:
        return stamp == self.stamp or not (stamp and self.stamp)


@dataclass(slots=True)
class Piece:
    """Neighbouring turns of one conversation. The lists have an entry for each turn."""

    conversation: Conversation
    marks: list[Mark]
    before: Mark | None = None  # of the last turn in earlier pieces
    draw: float = 0.0  # from 0 to 1, and the same for all of a conversation: what sampling goes by
    root: bytes = b""  # what tells it from others that open alike, if it has no id
    contexts: list[Context] = field(default_factory=list)
    readings: dict[int, Reading] = field(default_factory=dict)  # by place
    prompt: str = ""  # the hash of its system prompt, if that has been masked already

    @property
    def tenant(self) -> str:
        return label(self.conversation.key.tenant)

    @property
    def name(self) -> str:
        """Its id, if the log gave one."""
        return short_text(self.conversation.id) if self.conversation.named else ""

    def metadata(self, place: int) -> dict[str, Any]:
        return self.conversation.metadata | self.conversation.turns[place].metadata

    def time(self, place: int) -> datetime | None:
        own = self.conversation.turns[place].metadata.get("time")
        return moment(own) or moment(self.conversation.metadata.get("time"))

    @property
    def shared_time(self) -> datetime | None:
        """The conversation's time, where no turn has one of its own."""
        if any("time" in turn.metadata for turn in self.conversation.turns):
            return None
        return moment(self.conversation.metadata.get("time"))

    def is_older_than(self, cutoff: datetime) -> bool:
        times = [time for place in range(len(self.marks)) if (time := self.time(place))]
        return bool(times) and max(times) < cutoff


def digest(start: bytes, *parts: object) -> bytes:
    joined = "\x1f".join(map(str, parts)).encode(errors="surrogatepass")
    return hashlib.blake2b(start + joined, digest_size=16).digest()


def share_of(hashed: bytes) -> float:
    return int.from_bytes(hashed[:6]) / 2**48


def chain(key: bytes, said: Iterable[Turn]) -> list[bytes]:
    return [key := digest(key, turn.role, turn.text) for turn in said]


def named_seed(*parts: str) -> bytes:
    return digest(b"named", _canonical(parts))


def time_stamp(time: object) -> bytes:
    return digest(b"", moment(time) or time)


def moment(value: object) -> datetime | None:
    if not isinstance(value, str | datetime):
        return None
    try:
        time = datetime.fromisoformat(str(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def log_pieces(
    log: Iterable[Conversation], rekey: Callable[[Piece], None] = lambda piece: None
) -> Iterator[Piece]:
    """Prepared conversations, with their marks. `rekey` may give a piece other keys."""
    with closing(scratch_database(_SCRATCH)) as seen:
        for conversation in log:
            if not conversation.turns:
                continue
            thread = digest(b"thread", _canonical(conversation.key))
            if conversation.first_turn and (noted := _recall(seen, thread)):
                before = Mark(*noted[:2])
                piece = Piece(conversation, _marks(before, conversation), before, noted[2])
            else:
                piece = _first_piece(conversation, seen)
            rekey(piece)
            _note(seen, thread, *piece.marks[-1], piece.draw)
            yield piece


def live_piece(conversation: Conversation) -> Piece:
    """The reply's stamp tells a second person's identical exchange from this one, given twice."""
    piece = Piece(conversation, [])
    keys, reply = _live_keys(piece, piece.tenant), piece.metadata(-1)
    piece.marks = [Mark(key, b"") for key in keys]
    piece.marks[-1] = Mark(keys[-1], digest(b"", reply.get("time"), reply.get("response_id")))
    piece.draw = _draw(conversation) if piece.name else share_of(keys[:2][-1])
    return piece


def _live_keys(piece: Piece, tenant: str) -> list[bytes]:
    return chain(digest(b"live", _canonical([tenant, piece.name])), piece.conversation.turns)


def _first_piece(conversation: Conversation, seen: sqlite3.Connection) -> Piece:
    if conversation.named:
        seed = named_seed(conversation.key.tenant, conversation.id)
        return Piece(conversation, _marks(Mark(seed, b""), conversation), draw=_draw(conversation))
    # With no id, people who open alike are told apart by their order in the file.
    first = conversation.turns[0]
    metadata = _canonical([_spelled_tenant(conversation), conversation.metadata | first.metadata])
    opening = digest(b"opening", metadata, first.role, first.text)
    counted = digest(opening, conversation.source)
    earlier = (_recall(seen, counted) or [0])[0]
    _note(seen, counted, earlier + 1)
    root = digest(opening, earlier)
    return Piece(conversation, _marks(Mark(root, b""), conversation), None, share_of(root), root)


def _marks(before: Mark, conversation: Conversation) -> list[Mark]:
    """A turn with no time, before one that has, may be history: another file may give its time."""
    said, stamp, marks = conversation.turns, before.stamp, []
    last_timed = max((at for at, turn in enumerate(said) if "time" in turn.metadata), default=0)
    for at, (turn, key) in enumerate(zip(said, chain(before.key, said), strict=True)):
        if "time" in turn.metadata:
            stamp = time_stamp(turn.metadata["time"])
        elif at < last_timed:
            stamp = b""
        else:
            metadata = conversation.metadata | turn.metadata
            # A user's turn takes its labels from the reply, which may not be in the log yet.
            names = () if turn.role == USER else LABELS[1:]
            labels = (fold_label(metadata.get(name)) for name in names)
            stamp = digest(stamp, metadata.get("system"), *labels)
        marks.append(Mark(key, stamp))
    return marks


def _spelled_tenant(conversation: Conversation) -> str:
    return short_text((conversation.metadata | conversation.turns[0].metadata).get("tenant"))


def _draw(conversation: Conversation) -> float:
    return share_of(digest(b"draw", _spelled_tenant(conversation), conversation.id))


def _recall(seen: sqlite3.Connection, key: bytes) -> Any:
    return seen.execute("SELECT value, stamp, draw FROM seen WHERE key = ?", (key,)).fetchone()


def _note(
    seen: sqlite3.Connection, key: bytes, value: object, stamp: bytes = b"", draw: float = 0
) -> None:
    seen.execute("REPLACE INTO seen VALUES (?, ?, ?, ?)", (key, value, stamp, draw))


class Match(NamedTuple):
    """Where a piece stands. The default is a conversation that is new."""

    stored: int = 0  # how many of its turns the store has
    conversation_id: int | None = None  # that holds them
    continues: ConversationRow | None = None  # where the rest belong


class _StoredEnd(NamedTuple):
    conversation_id: int
    stamp: bytes
    time: datetime
    model: str | None
    is_last: bool


class Matcher:
    """What the store holds of some pieces of a log. Ids above `began` are this run's own."""

    def __init__(self, connection: Connection, pieces: Sequence[Piece], began: int) -> None:
        self._connection, self._began = connection, began
        self._turns: defaultdict[bytes, list[_StoredEnd]] = defaultdict(list)  # by key
        self._heads: defaultdict[bytes, list[ConversationRow]] = defaultdict(list)
        turn, stored = turns.c, conversations.c
        is_last = stored.head == turn.key
        query = select(turn.key, turn.conversation_id, turn.stamp, turn.time, turn.model, is_last)
        ends = {piece.marks[-1].key for piece in pieces}
        for key, *end in rows_among(connection, query.join(conversations), turn.key, ends):
            self._turns[key].append(_StoredEnd(*end))
        new = [piece for piece in pieces if self._holder(piece) is None]
        heads = {mark.key for piece in new for mark in (piece.before, *piece.marks[:-1]) if mark}
        names = {piece.name for piece in new if piece.name and not piece.before} if began else ()
        newest = select(func.max(stored.id)).where(stored.id <= began)
        newest = newest.group_by(stored.name, stored.tenant)
        namesakes = [number for (number,) in rows_among(connection, newest, stored.name, names)]
        rows: dict[int, ConversationRow] = {}
        for column, values in ((stored.head, heads), (stored.id, namesakes)):
            found = rows_among(connection, select(conversations), column, values)
            rows |= {row.id: row._asdict() for row in found}
        for number in sorted(rows):
            self._heads[rows[number]["head"]].append(rows[number])
        self._named = {(rows[n]["tenant"], rows[n]["name"]): rows[n] for n in namesakes}

    def match(self, piece: Piece) -> Match:
        if (holder := self._holder(piece)) is not None:
            return Match(len(piece.marks), holder)
        time = piece.shared_time
        # It goes on from a stored conversation if it holds the whole of that one.
        for stored, mark in reversed(list(enumerate([piece.before, *piece.marks[:-1]]))):
            if mark is None:
                break
            rows = self._heads.get(mark.key, ())
            rows = [row for row in rows if row["head"] == mark.key and mark.fits(row["stamp"])]
            if time and (earlier := [row for row in rows if row["latest"] <= time]):
                rows = sorted(earlier, key=lambda row: row["latest"])
            elif time and stored:
                continue
            if rows:
                return Match(stored, rows[-1]["id"], rows[-1])
        row = None if piece.before else self._named.get((piece.tenant, piece.name))
        return Match(0, row["id"], row) if row and self._follows(piece, row) else Match()

    def add(self, piece: Piece, row: ConversationRow, stored: int) -> None:
        """The piece has just been appended to `row`, whose head has moved on."""
        if all(row is not other for other in self._heads[row["head"]]):
            self._heads[row["head"]].append(row)
        for place, (key, stamp) in enumerate(piece.marks[stored:], stored):
            time, model = piece.time(place) or row["latest"], reply_model(piece, place)
            self._turns[key].append(_StoredEnd(row["id"], stamp, time, model, key == row["head"]))

    def _holder(self, piece: Piece) -> int | None:
        end = piece.marks[-1]
        if not (found := self._turns.get(end.key)):
            return None
        time, model = piece.shared_time, reply_model(piece, -1)
        for turn in found:
            # A longer copy may carry the time at which it was last added to.
            in_time = time in (None, turn.time) or (time and time < turn.time and not turn.is_last)
            is_history = not (turn.stamp or turn.is_last)
            same_model = model == turn.model or not (model and turn.model) or is_history
            if end.fits(turn.stamp) and in_time and same_model:
                return turn.conversation_id
        return None

    def _follows(self, piece: Piece, row: ConversationRow) -> bool:
        """Whether it is the rest of a conversation that an earlier run began, or reuses its id."""
        said = select(turns).where(turns.c.conversation_id == row["id"]).limit(1)

        def stored_turn(order: Any) -> Row[Any]:
            return self._connection.execute(said.order_by(order)).one()

        if time := piece.time(0):
            pause = time - row["latest"]
            follows = timedelta(0) <= pause <= LONGEST_PAUSE and bool(
                pause or not piece.shared_time
            )
        else:
            follows = piece.conversation.turns[0].role == ASSISTANT and all(
                json.loads(stored_turn(order).body)["role"] == USER
                for order in (turns.c.id, turns.c.id.desc())
            )
        return follows and stored_turn(turns.c.id).key != piece.marks[0].key


def reply_model(piece: Piece, place: int) -> str | None:
    """The model that wrote a reply, or "" if the log names none. None for any other turn."""
    is_reply = piece.conversation.turns[place].role == ASSISTANT
    return label(piece.metadata(place).get("model")) if is_reply else None


def match_live(connection: Connection, piece: Piece) -> Match:
    keys, stored = [mark.key for mark in piece.marks], conversations.c
    same = select(turns.c.conversation_id).filter_by(**piece.marks[-1]._asdict()).limit(1)
    if connection.scalar(same):
        return Match(len(keys))
    # A session's traces may come out of order, and the later has brought this one as history.
    if piece.name and "trace_id" in piece.metadata(-1):
        repeated = select(turns.c.id).filter_by(key=keys[-1], stamp=b"").limit(1)
        if connection.scalar(repeated):
            return Match(len(keys))
    said = piece.conversation.turns[:-1]
    history = max((n + 1 for n, turn in enumerate(said) if turn.role == ASSISTANT), default=0)
    if piece.name:
        query = select(conversations).filter_by(name=piece.name, tenant=piece.tenant)
    elif history:
        # Version 1 had a key for each reader, and a conversation may go on across the upgrade.
        old = _live_keys(piece, _spelled_tenant(piece.conversation))[history - 1]
        heads = [digest(old, name) for name in connection.scalars(select(readers.c.fingerprint))]
        query = select(conversations).where(stored.head.in_([keys[history - 1], *heads]))
    else:
        return Match()
    row = connection.execute(query.order_by(stored.id.desc()).limit(1)).first()
    if row is None:
        return Match()
    if row.head in keys[:-1]:
        return Match(keys.index(row.head) + 1, row.id, row._asdict())
    # The history was cut or edited, or this is a second try. Only the last exchange is new.
    asked = select(turns.c.id).where(turns.c.conversation_id == row.id)
    is_retry = len(keys) > 1 and any(rows_among(connection, asked, turns.c.key, keys[-2:-1]))
    return Match(len(keys) - 1 if is_retry and history else history, row.id, row._asdict())
