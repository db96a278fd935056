"""What a conversation is: the one place that gives it its key, its labels and its turn numbers.

A tenant's rows or records with one id, in one file, are one conversation. With no id, a record is
a conversation, unless it repeats an earlier record and adds to it.
"""

import functools
import itertools
import json
import re
from array import array
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from affectscope.core.credentials import without_credentials
from affectscope.core.labels import LABELS, fold_label
from affectscope.core.transcript import ASSISTANT, USER, Conversation, ConversationKey, Turn
from affectscope.inputs.records import Problems, scratch_database

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
PERSON_KEYS = ("tenant", "user", "user_id")  # where these differ, so do the people
_runs = itertools.count(1)
_LONGEST_PIECE = 1000  # turns; a longer run of rows is handed on in pieces
_LOOK_AHEAD = 1000  # rows between a user's row and the reply whose labels it takes
_SETUP = ("model", "scenario", "settings")  # where these differ, a shared opening is no second try
_SCHEMA = """
CREATE TABLE seen (
    id, tenant, file, source, source_label, turns, labels, latest, setup, day,
    PRIMARY KEY (id, tenant, file)
) WITHOUT ROWID;
CREATE TABLE tenants (id, file, tenant, PRIMARY KEY (id, file)) WITHOUT ROWID;
CREATE TABLE openings (key INTEGER PRIMARY KEY, file);
CREATE TABLE unnamed (number INTEGER PRIMARY KEY, id, source, source_label, turns);
CREATE TABLE histories (digest, state, number, time, PRIMARY KEY (digest, state, number))
WITHOUT ROWID;
"""


def prepared(conversations: Iterable[Conversation]) -> Iterator[Conversation]:
    """Conversations that were built by hand, as a `Log` would have given them.

    The originals are left alone, and what a `Log` gave passes straight through.
    """
    run = next(_runs)
    for number, given in enumerate(conversations, 1):
        if given.prepared:
            yield given
            continue
        turns = [Turn(turn.text, turn.role, turn.metadata) for turn in given.turns]
        conversation = replace(given, turns=turns)
        if not conversation.id:
            conversation.id, conversation.named = f"#{number}", False
            conversation.source = conversation.source or f"run {run}"
        for piece in by_tenant(cleaned(conversation)):
            carry_labels(piece, {})
            yield piece


def saved_identity(conversation: Conversation) -> dict[str, Any]:
    """The keys that a saved turn needs, beside its metadata, to find its conversation again."""
    saved: dict[str, Any] = {"conversation": conversation.id}
    if not conversation.named:
        saved["named"] = False
    if conversation.source_label:
        saved["source"] = conversation.source_label
    return saved


def restored(row: Mapping[str, Any], turn: Turn, number: int, file: str) -> Conversation:
    """The piece that one saved turn is. Neighbouring pieces with one `key` may be joined."""
    label = str(row.get("source") or "")
    conversation = Conversation(
        [turn],
        str(row["conversation"]),
        first_turn=number,
        source=f"{file}/{label}" if label else file,
        named=row.get("named") is not False,
        source_label=label,
    )
    cleaned(conversation).prepared = True
    return conversation


def storable(text: str) -> str:
    """NUL and lone surrogates become U+FFFD, one for one, so that offsets hold."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def cleaned(conversation: Conversation) -> Conversation:
    """With text that any database or terminal will take, and no credential in its metadata."""
    conversation.id, conversation.source = storable(conversation.id), storable(conversation.source)
    conversation.source_label = storable(conversation.source_label)
    conversation.metadata = _clean_metadata(conversation.metadata)
    for turn in conversation.turns:
        turn.text, turn.role = storable(turn.text), turn.role and storable(turn.role)
        turn.metadata = _clean_metadata(turn.metadata) if turn.metadata else {}
    return conversation


def by_tenant(conversation: Conversation) -> list[Conversation]:
    """One piece for each tenant that its turns name, which is nearly always one piece."""
    tenant = conversation.metadata.get("tenant")
    given = [turn.metadata.get("tenant", tenant) for turn in conversation.turns]
    tenant = next((name for name in given if name is not None), None)
    if tenant is None:
        return [conversation]
    if given.count(tenant) == len(given):
        conversation.metadata["tenant"] = tenant
        return [conversation]
    pieces: dict[str, Conversation] = {}
    for turn, own in zip(conversation.turns, given, strict=True):
        tenant = tenant if own is None else own
        if (folded := fold_label(tenant)) not in pieces:
            shared = conversation.metadata | {"tenant": tenant}
            pieces[folded] = replace(conversation, turns=[], metadata=shared)
        pieces[folded].turns.append(turn)
    return list(pieces.values())


def carry_labels(piece: Conversation, before: Mapping[str, Any]) -> dict[str, Any]:
    """Give every turn its labels, and return those of the last. `before` is from earlier pieces.

    A turn keeps its own. A user's turn with none has those of the reply to it, and any other has
    its conversation's, or else those of the turn before.
    """
    piece.prepared = True
    last = dict(before)
    on_turns = {name for turn in piece.turns for name in turn.metadata}
    for name in LABELS:
        if name not in on_turns:
            if name in piece.metadata or name in last:
                last[name] = piece.metadata.setdefault(name, last.get(name))
            continue
        shared = piece.metadata.get(name)
        values = [turn.metadata.get(name) for turn in piece.turns]
        if None not in values:
            last[name] = values[-1]
            continue
        for at in reversed(range(len(values) - 1)):
            if values[at] is None and piece.turns[at].role == USER:
                values[at] = values[at + 1]
        last.setdefault(name, next(value for value in values if value is not None))
        for turn, value in zip(piece.turns, values, strict=True):
            last[name] = next(v for v in (value, shared, last[name]) if v is not None)
            if last[name] != shared:
                turn.metadata[name] = last[name]
    return last


def _clean_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """A copy, in which a label is under its usual name, and a blank one is absent."""
    clean = {}
    for key, value in metadata.items():
        is_short = isinstance(value, int) or (isinstance(value, str) and len(value) < 200)
        entry = (_remembered_entry if is_short else _clean_entry)(key, value)
        if entry and (key == entry[0] or entry[0] not in clean):
            clean[entry[0]] = entry[1]
    return clean


def _clean_entry(given: str, held: Any) -> tuple[str, Any] | None:
    for key, value in _storable_values(without_credentials({given: held})).items():
        if (name := str(key).strip().lower()) not in LABELS:
            return key, value
        if fold_label(value):
            return name, value.strip() if isinstance(value, str) else value
    return None


# Most of a row's metadata is the same as in the rows round it.
_remembered_entry = functools.lru_cache(maxsize=4096, typed=True)(_clean_entry)


def _storable_values(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {_storable_values(key): _storable_values(item) for key, item in value.items()}
    return list(map(_storable_values, value)) if isinstance(value, list) else value


class _Seen(NamedTuple):
    """A conversation with an id, as far as it has been read."""

    source: str  # the file in which it began
    source_label: str
    turns: int = 0
    labels: str = ""  # of its last turn, as JSON
    latest: bytes = b""  # a hash for each turn of its last record
    setup: int = 0
    day: str = ""


# What is known of a history, which is a list of turns from a conversation's start.
_LATEST = 0  # it is the whole of a record, and no later record has added to it
_REPEATED = 1  # it is part of a conversation that has been seen to grow
_UNCLAIMED = 2  # it is the start of a record, and has not been a record by itself


class Assembler:
    """Joins what a log's records hold into conversations, across all its files."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._file = 0  # a count, since one file may be named twice
        self._noted: tuple[str, object] | None = None  # the last id and tenant, to spare a write
        self._db = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def from_rows(
        self, rows: Iterable[Conversation], labels: Collection[str]
    ) -> Iterator[Conversation]:
        """A file with a turn or an exchange in each row, whose columns include `labels`."""
        self._file += 1
        self._noted = None
        rows = (row for row in rows if row.turns)
        if labels:
            rows = _with_labels_of_replies(rows, labels)
        if "tenant" in labels:
            rows = map(self._with_tenant, rows)
        return (self._continued(piece, may_repeat=False) for piece in self._joined(rows))

    def from_lists(self, records: Iterable[Conversation]) -> Iterator[Conversation]:
        """A file with a list of messages in each record. A history that is repeated counts once."""
        self._file += 1
        pieces = (
            self._continued(record, may_repeat=True) if record.named else self._grown(record)
            for record in records
            if record.turns
        )
        return self._joined(piece for piece in pieces if piece.turns)

    def _joined(self, pieces: Iterable[Conversation]) -> Iterator[Conversation]:
        """Neighbouring pieces of one conversation become one."""
        current: Conversation | None = None
        for piece in pieces:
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

    def _with_tenant(self, row: Conversation) -> Conversation:
        """A row that names no tenant has that of the last row with its id."""
        if (tenant := row.metadata.get("tenant")) is not None:
            if (row.id, tenant) != self._noted:
                self._noted = row.id, tenant
                noted = (row.id, self._file, json.dumps(tenant))
                self._db.execute("REPLACE INTO tenants VALUES (?, ?, ?)", noted)
            return row
        query = "SELECT tenant FROM tenants WHERE id = ? AND file = ?"
        if found := self._db.execute(query, (row.id, self._file)).fetchone():
            row.metadata["tenant"] = json.loads(found[0])
        return row

    def _continued(self, piece: Conversation, *, may_repeat: bool) -> Conversation:
        """The piece, placed after what its id has said so far."""
        turns, key = piece.turns, piece.key
        said = array("q", [hash((t.role, t.text)) for t in (turns if may_repeat else ())])
        setup = hash(tuple(fold_label(piece.metadata.get(name)) for name in _SETUP)) if said else 0
        day = _time_of(piece)[:10]
        seen = self._seen(key, self._file)
        if seen is None and said:
            seen = self._seen_elsewhere(piece, said)
        seen = seen or _Seen(piece.source, piece.source_label)
        if seen.latest:
            piece.turns = turns[_repeated(seen, said, turns, setup, day) :]
        piece.source, piece.source_label, piece.first_turn = seen[:3]
        if piece.turns:
            labels = carry_labels(piece, json.loads(seen.labels) if seen.labels else {})
            total, kept = seen.turns + len(piece.turns), json.dumps(labels) if labels else ""
            seen = _Seen(*seen[:2], total, kept, said.tobytes(), setup, day)
        row = (key.id, key.tenant, self._file, *seen)
        self._db.execute("REPLACE INTO seen VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return piece

    def _seen(self, key: ConversationKey, file: int) -> _Seen | None:
        query = "SELECT * FROM seen WHERE id = ? AND tenant = ? AND file = ?"
        row = self._db.execute(query, (key.id, key.tenant, file)).fetchone()
        return _Seen(*row[3:]) if row else None

    def _seen_elsewhere(self, piece: Conversation, said: "array[int]") -> _Seen | None:
        """Two files may use one id for two things, so only a history that grew joins them."""
        opening = hash((piece.id, piece.key.tenant, said[0]))
        row = self._db.execute("SELECT file FROM openings WHERE key = ?", (opening,)).fetchone()
        self._db.execute("REPLACE INTO openings VALUES (?, ?)", (opening, self._file))
        seen = self._seen(piece.key, row[0]) if row else None
        if seen is None or not any(turn.role == ASSISTANT for turn in piece.turns):
            return None
        shorter, longer = sorted((array("q", seen.latest), said), key=len)
        grew = len(longer) > max(2, len(shorter)) and longer[: len(shorter)] == shorter
        return seen if grew else None

    def _grown(self, record: Conversation) -> Conversation:
        """A record with no id, less the turns that an earlier record of its conversation gave."""
        turns, time = record.turns, _time_of(record)
        digest = hash(tuple(fold_label(record.metadata.get(key)) for key in PERSON_KEYS))
        digests = [digest := hash((digest, turn.role, turn.text.strip())) for turn in turns]
        number, known = self._earlier_record(digests, time)
        if number is None:
            begun = (record.id, record.source, record.source_label, len(turns))
            insert = "INSERT INTO unnamed VALUES (NULL, ?, ?, ?, ?)"
            number = self._db.execute(insert, begun).lastrowid
        else:
            query = "SELECT id, source, source_label, turns FROM unnamed WHERE number = ?"
            found = self._db.execute(query, (number,)).fetchone()
            record.id, record.source, record.source_label, record.first_turn = found
            record.turns = turns[known:]
            update = "UPDATE unnamed SET turns = turns + ? WHERE number = ?"
            self._db.execute(update, (len(record.turns), number))
        if record.turns:
            inner = [at for at in range(known, len(turns) - 1) if turns[at].role == ASSISTANT]
            states = [(digests[-1], _LATEST), *((digests[at], _UNCLAIMED) for at in inner)]
            states += [(digest, _REPEATED) for digest in digests[-2:] if known]
            rows = [(*state, number, time) for state in states]
            self._db.executemany("REPLACE INTO histories VALUES (?, ?, ?, ?)", rows)
            carry_labels(record, {})
        return record

    def _earlier_record(self, digests: list[int], time: str) -> tuple[int | None, int]:
        """The conversation that a record belongs to, and how many of its turns are known.

        Each record is carried on once at most, so two people who open alike stay two.
        """
        sizes = {digest: size for size, digest in enumerate(digests, 1)}
        query = (
            "SELECT h.digest, h.state, h.number, h.time FROM json_each(:digests) AS d "
            "CROSS JOIN json_each('[0, 1, 2]') AS s CROSS JOIN histories AS h "
            "WHERE h.digest = d.value AND h.state = s.value AND h.number = "
            "(SELECT max(number) FROM histories WHERE digest = d.value AND state = s.value)"
        )
        rows = self._db.execute(query, {"digests": json.dumps(digests)}).fetchall()
        for digest, state, number, then in sorted(rows, key=lambda row: (row[1], -sizes[row[0]])):
            is_whole = digest == digests[-1]
            if state == _LATEST:
                fits = not is_whole
            elif state == _REPEATED:  # a copy, a second try or an edit
                fits = not (time and then) or time[:10] == then[:10]
            else:  # the log has its newest record first
                fits = is_whole and not (then and time > then)
            if fits:
                if state != _REPEATED:
                    claim = "DELETE FROM histories WHERE digest = ? AND state = ? AND number = ?"
                    self._db.execute(claim, (digest, state, number))
                return number, sizes[digest]
        return None, 0

    def _check_order(self, so_far: Conversation, turn: Turn) -> None:
        before, now = so_far.turns[-1].metadata.get("time"), turn.metadata.get("time")
        is_iso = isinstance(before, str) and isinstance(now, str) and before[10:11] == "T"
        if so_far.named and is_iso and str(now)[10:11] == "T" and str(now) < str(before):
            self._problems.warn_once(
                "order",
                f"{so_far.source}: the rows of conversation '{so_far.id[:40]}' go back in time, "
                "and are read as they stand. Sort the file by time, oldest first.",
            )


def _with_labels_of_replies(
    rows: Iterable[Conversation], labels: Collection[str]
) -> Iterator[Conversation]:
    """Tables often give the model on replies only, and other conversations may come between."""
    queue: deque[Conversation] = deque()
    waiting: dict[str, list[Conversation]] = {}  # users' rows, by their id
    for row in rows:
        queue.append(row)
        own = row.turns[-1].metadata
        if row.turns[-1].role != USER:
            unanswered = []
            for asked in waiting.pop(row.id, ()):
                if asked.key.tenant and row.key.tenant not in ("", asked.key.tenant):
                    unanswered.append(asked)
                    continue
                for name in own.keys() & labels:
                    asked.turns[0].metadata.setdefault(name, own[name])
                if "tenant" in own:
                    asked.metadata.setdefault("tenant", own["tenant"])
            waiting |= {row.id: unanswered} if unanswered else {}
        elif not all(name in own for name in labels):
            waiting.setdefault(row.id, []).append(row)
        while queue:
            same_id = waiting.get(queue[0].id)
            if same_id and same_id[0] is queue[0]:
                if len(queue) <= _LOOK_AHEAD:
                    break
                del same_id[0]
                if not same_id:
                    del waiting[queue[0].id]
            yield queue.popleft()
    yield from queue


def _time_of(record: Conversation) -> str:
    """When its last turn was said, or "" where that is not known."""
    return str(record.turns[-1].metadata.get("time") or record.metadata.get("time") or "")


def _repeated(seen: _Seen, said: "array[int]", turns: list[Turn], setup: int, day: str) -> int:
    """How many turns at the start of a record were in its conversation's last record too."""
    latest = array("q", seen.latest)
    replies = [at for at, turn in enumerate(turns) if turn.role == ASSISTANT]
    if not replies:
        return 0
    pairs = zip(latest, said, strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    is_later_day = bool(seen.day) and day > seen.day
    if shared == len(latest) < len(said) or (
        shared == len(said) < len(latest) and not is_later_day
    ):
        return shared  # the history grew, or this record is the older
    if setup != seen.setup or (shared and day and seen.day and day != seen.day):
        return 0
    # A second try, an edit or a copy. A lone exchange may really be said twice.
    if shared > replies[0] and max(len(latest), len(said)) > replies[0] + 1:
        return shared
    windows = range(min(len(latest), len(said) - 1), replies[0], -1)
    return next((n for n in windows if latest[-n] == said[0] and latest[-n:] == said[:n]), 0)
