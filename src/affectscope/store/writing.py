"""Adding turns and readings, and deleting conversations, with all that follows from them."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from affectscope.core.errors import AffectscopeWarning
from affectscope.core.fingerprint import fingerprint as hashed
from affectscope.core.labels import LABELS
from affectscope.core.privacy import Privacy, prompt_hash
from affectscope.core.reading import JUDGE_REFUSED, Reading
from affectscope.core.transcript import Turn
from affectscope.inputs.conversations import storable
from affectscope.store import search
from affectscope.store.database import (
    Database,
    UnreachableError,
    insert_rows,
    rows_among,
    update_rows,
)
from affectscope.store.identity import ConversationRow, Mark, Match, Piece, reply_model
from affectscope.store.judging import Judge, ReadTurn, judge_new, start_over, wordless_turn
from affectscope.store.records import Filter, label, short_text
from affectscope.store.schema import (
    alerts,
    conversation_sums,
    conversations,
    counter,
    coverage,
    deletions,
    readers,
    readings,
    to_json,
    turns,
)
from affectscope.store.totals import ConversationSums, RollupChanges

TurnRow = dict[str, Any]
_NO_SETTINGS = "{}"
_WORDLESS = Privacy(no_text=True)
_JUDGED = '"judgement":'  # in the body of a reading that a judge was asked for
_DELETED_AT_ONCE = 500  # conversations in one transaction, so that other writers get their turn


class Batch:
    """What one transaction adds. Use it inside `Database.writing`."""

    def __init__(self, connection: Connection, privacy: Privacy) -> None:
        self._connection, self._privacy = connection, privacy
        self._first_id = self._last_id = connection.execute(select(counter.c.last_id)).scalar_one()
        self._now = datetime.now(UTC)
        self._conversations: dict[int, ConversationRow] = {}
        self._turns: list[TurnRow] = []
        self._read: defaultdict[str, list[ReadTurn]] = defaultdict(list)  # by fingerprint

    def append(self, piece: Piece, match: Match, *, renumber: bool = False) -> ConversationRow:
        """The piece's turns after the stored ones. Those with no reading are left out."""
        conversation, privacy = piece.conversation, self._privacy
        shared = privacy.metadata(conversation.metadata)
        body = to_json({"id": conversation.id, "named": conversation.named, "shared": shared})
        parent = match.continues or self._begin(piece, body)
        self._conversations[parent["id"]] = parent
        differs = body != parent["body"] and json.loads(parent["body"])["shared"] != shared
        for place in range(match.stored, len(piece.marks)):
            if (reading := piece.readings.get(place)) is None:
                continue
            turn = conversation.turns[place]
            said = privacy.turn({"role": turn.role, "text": turn.text, "own": turn.metadata})
            if differs:
                said["shared"] = shared
            if said["own"] or not parent["turns"] or differs:
                _file_under(
                    parent,
                    shared | said["own"],
                    piece.prompt or prompt_hash(piece.metadata(place).get("system")),
                )
            number = max(parent["turns"], 0 if renumber else conversation.first_turn + place)
            row = {"number": number, "time": piece.time(place), "model": reply_model(piece, place)}
            row = self._add_turn(parent, row | piece.marks[place]._asdict(), said)
            self.add_reading(row, reading, turn)
        parent["head"], parent["stamp"] = piece.marks[-1]
        return parent

    def add_reading(self, row: TurnRow, reading: Reading, turn: Turn | None = None) -> None:
        """Of a turn that this reader has not read."""
        self._last_id += 1
        # A judge's words are kept only where the turn's are.
        reading = (_WORDLESS if row["text"] is None else self._privacy).reading(reading)
        read = ReadTurn(row, turn or wordless_turn(row), self._last_id, reading)
        self._read[reading.fingerprint].append(read)

    def finish(self, judges: Mapping[str, Judge]) -> int:
        """How many turns were stored. `judges` has one for any fingerprint."""
        if not self._read:
            return 0
        connection, rows = self._connection, self._conversations.values()
        new = [row for row in rows if row["id"] > self._first_id]
        insert_rows(connection, conversations, new)
        update_rows(connection, conversations, [row for row in rows if row["id"] <= self._first_id])
        insert_rows(connection, turns, self._turns)
        search.add(connection, self._turns, {row["id"]: row["name"] for row in new})
        connection.execute(counter.update().values(last_id=self._last_id))
        for fingerprint, read in self._read.items():
            self._save_readings(fingerprint, read)
            previous = self._move_reader_on(fingerprint, read[-1])
            judge = judges[fingerprint]
            judge_new(connection, fingerprint, judge, read, self._conversations, previous)
        return len(self._turns)

    def _save_readings(self, fingerprint: str, read: Sequence[ReadTurn]) -> None:
        connection, ours = self._connection, {"fingerprint": fingerprint}
        rows = [
            {"id": number, "turn_id": row["id"], "body": to_json(reading.to_dict()), **ours}
            for row, _, number, reading in read
        ]
        insert_rows(connection, readings, rows)
        counts = Counter(turn.row["conversation_id"] for turn in read)
        query = select(coverage.c.conversation_id, coverage.c.turns).filter_by(**ours)
        older = [number for number in counts if number <= self._first_id]
        found = rows_among(connection, query, coverage.c.conversation_id, older)
        before = {row.conversation_id: row.turns for row in found}
        rows = [
            {"conversation_id": number, "turns": count + before.get(number, 0), **ours}
            for number, count in counts.items()
        ]
        insert_rows(connection, coverage, [r for r in rows if r["conversation_id"] not in before])
        update_rows(connection, coverage, [r for r in rows if r["conversation_id"] in before])

    def _move_reader_on(self, fingerprint: str, last: ReadTurn) -> int:
        """Gives the id of the reader's last reading before this batch."""
        connection, ours = self._connection, readers.c.fingerprint == fingerprint
        previous: int | None = connection.scalar(select(readers.c.last_reading).where(ours))
        if previous is None:
            named = {"fingerprint": fingerprint, "name": short_text(last.reading.reader)}
            connection.execute(readers.insert().values(last_reading=last.reading_id, **named))
        else:
            connection.execute(readers.update().where(ours).values(last_reading=last.reading_id))
        return previous or 0

    def _begin(self, piece: Piece, body: str) -> ConversationRow:
        self._last_id += 1
        began = next(filter(None, map(piece.time, range(len(piece.marks)))), self._now)
        row: ConversationRow = dict.fromkeys((*LABELS, "prompt"), "") | {
            "id": self._last_id,
            "name": short_text(piece.conversation.id),
            "tenant": piece.tenant,
            "several_models": False,
            "day": began.date(),
            "latest": began,
            "turns": 0,
            "settings": _NO_SETTINGS,
            "body": body,
        }
        return self._copy_opening(row, piece.before) if piece.before else row

    def _copy_opening(self, new: ConversationRow, end: Mark) -> ConversationRow:
        """Its earlier pieces passed for a stored conversation, from which it now parts."""
        ends = (row for row in self._turns_with(key=end.key) if end.fits(row["stamp"]))
        if (last := next(ends, None)) is None:
            return new  # they were deleted, or too old to keep
        number, privacy = last["conversation_id"], self._privacy
        whole = select(conversations).where(conversations.c.id == number)
        other = self._conversations.get(number) or self._connection.execute(whole).one()._asdict()
        # That one may have been stored with less privacy than is asked for now.
        about = json.loads(other["body"])
        about["shared"] = privacy.metadata(about["shared"])
        new |= {"day": other["day"], "prompt": other["prompt"], "body": to_json(about)}
        new["latest"] = datetime.min.replace(tzinfo=UTC)
        for row in self._turns_with(conversation_id=number):
            if row["id"] <= last["id"]:
                said = privacy.turn(json.loads(row["body"]) | {"text": row["text"]})
                _file_under(new, said.get("shared", about["shared"]) | said["own"], "")
                copy = self._add_turn(new, dict(row), said)
                for reading in self._readings_of(row["id"]):
                    self.add_reading(copy, reading)
        return new

    def _turns_with(self, **values: object) -> list[TurnRow]:
        """The stored ones, and then those of this batch."""
        stored = self._connection.execute(select(turns).filter_by(**values).order_by(turns.c.id))
        pending = [row for row in self._turns if values.items() <= row.items()]
        return [row._asdict() for row in stored] + pending

    def _readings_of(self, turn_id: int) -> list[Reading]:
        stored = self._connection.scalars(select(readings.c.body).filter_by(turn_id=turn_id))
        pending = (turn for read in self._read.values() for turn in read)
        return [Reading.from_dict(json.loads(body)) for body in stored] + [
            turn.reading for turn in pending if turn.row["id"] == turn_id
        ]

    def _add_turn(self, parent: ConversationRow, row: TurnRow, said: dict[str, Any]) -> TurnRow:
        self._last_id += 1
        # Among turns that have a time, one without takes the last, and does not look new.
        time = row["time"] or (parent["latest"] if parent["id"] > self._first_id else self._now)
        text = said.pop("text")
        row |= {"id": self._last_id, "conversation_id": parent["id"], "time": time}
        row["text"] = None if text is None or self._privacy.no_text else storable(text)
        row["body"] = to_json(said)
        if row["model"] not in (None, parent["model"]):
            parent["several_models"] |= bool(parent["model"]) or parent["turns"] > 1
            parent["model"] = parent["model"] or row["model"]
        parent.update(turns=parent["turns"] + 1, latest=max(parent["latest"], time))
        self._turns.append(row)
        return row


def _file_under(row: ConversationRow, metadata: dict[str, Any], prompt: str) -> None:
    """A conversation keeps the first value that it is given for each."""
    for name in LABELS[1:]:
        if name in metadata and not row[name]:
            row[name] = label(metadata[name])
            # An earlier reply may have named no model.
            row["several_models"] |= name == "model" and row["turns"] > 1
    row["prompt"] = row["prompt"] or short_text(prompt)
    if row["settings"] == _NO_SETTINGS and isinstance(metadata.get("settings"), dict):
        row["settings"] = json.dumps(metadata["settings"], sort_keys=True, default=str)


def lacks_reading(fingerprint: str) -> ColumnElement[bool]:
    """Of a turn."""
    ours = readings.c.turn_id == turns.c.id, readings.c.fingerprint == fingerprint
    return ~select(readings.c.id).where(*ours).exists()


def judge_failed(fingerprint: str) -> ColumnElement[bool]:
    """Of a turn. A judge that refused is not asked again."""
    ours, body = (
        (readings.c.turn_id == turns.c.id, readings.c.fingerprint == fingerprint),
        readings.c.body,
    )
    failed = (
        body.contains(_JUDGED),
        *(~body.contains(to_json({"unscored": cause})[1:-1]) for cause in (None, JUDGE_REFUSED)),
    )
    return select(readings.c.id).where(*ours, *failed).exists()


def replace_reading(connection: Connection, row: TurnRow, reading: Reading) -> None:
    ours = readings.update().filter_by(turn_id=row["id"], fingerprint=reading.fingerprint)
    connection.execute(ours.values(body=to_json(reading.to_dict())))
    start_over(connection, reading.fingerprint)


def unread_turns(
    connection: Connection, fingerprint: str, pieces: Iterable[Piece]
) -> dict[tuple[int, bytes], TurnRow]:
    """The pieces' turns that only other readers have read, by their conversation's id and key."""
    if not connection.scalar(select(readers.c.name).where(readers.c.fingerprint != fingerprint)):
        return {}
    keys = {mark.key for piece in pieces for mark in piece.marks}
    rows = rows_among(
        connection, select(turns).where(lacks_reading(fingerprint)), turns.c.key, keys
    )
    return {(row.conversation_id, row.key): row._asdict() for row in rows}


class Deleted(NamedTuple):
    conversations: int
    turns: int


def note_deletion(database: Database, where: Filter) -> None:
    given = {name: value for name, value in where._asdict().items() if value is not None}
    days = {name: str(given[name]) for name in ("since", "until") if name in given}
    with database.writing() as connection:
        body = days | {"names": _hashed_names(given)}
        connection.execute(deletions.insert().values(time=datetime.now(UTC), body=body))


def was_deleted(connection: Connection, piece: Piece) -> bool:
    """Whether a deletion that covers this exchange has been asked for since its reply."""
    if (time := piece.time(-1)) is None:
        return False
    ours = piece.conversation.labels(-1) | {"conversation": piece.conversation.id}
    names, day = _hashed_names(ours), str(time.date())
    return any(
        body["names"].items() <= names.items()
        and body.get("since", day) <= day <= body.get("until", day)
        for body in connection.scalars(select(deletions.c.body).where(deletions.c.time > time))
    )


def _hashed_names(given: Mapping[str, Any]) -> dict[str, str]:
    names = {name: label(given[name]) for name in LABELS if name in given}
    names |= {
        name: short_text(given[name]) for name in given.keys() & {"conversation", "fingerprint"}
    }
    return {name: hashed(value) for name, value in names.items()}


def _forget_judgements(connection: Connection, numbers: Sequence[int]) -> None:
    """Take these conversations' replies out of the judge's cache on this machine."""
    from affectscope.readers.judge.cache import Cache, cache_file

    if not cache_file().exists():
        return
    judged = (readings.c.turn_id == turns.c.id) & readings.c.body.contains(_JUDGED)
    query = select(turns.c.text, readings.c.body).outerjoin(readings, judged)
    rows = connection.execute(query.where(turns.c.conversation_id.in_(numbers)))
    with closing(Cache(cache_file())) as cache:
        cache.forget((text, body and json.loads(body)["judgement"]["key"]) for text, body in rows)


def delete(
    database: Database,
    conditions: Sequence[ColumnElement[bool]],
    of_alerts: ColumnElement[bool],
    rewrite: bool = True,
) -> Deleted:
    """Alerts go last, or a check in between would open them again."""
    query = select(conversations.c.id, conversations.c.turns).where(*conditions)
    deleted = Deleted(0, 0)
    while True:
        with database.writing() as connection:
            sizes = {row.id: row.turns for row in connection.execute(query.limit(_DELETED_AT_ONCE))}
            if not sizes:
                alerts_gone = connection.execute(alerts.delete().where(of_alerts)).rowcount
                break
            changes, sums = RollupChanges(), conversation_sums
            for row in rows_among(connection, select(sums), sums.c.conversation_id, sizes):
                changes.count(row.judging_id, ConversationSums.from_json(row.body), -1)
            changes.save(connection)
            _forget_judgements(connection, list(sizes))
            search.forget(connection, list(sizes))
            connection.execute(counter.update().values(has_deleted_words=database.is_file))
            # Turns, readings, scores and verdicts go with them, by their foreign keys.
            connection.execute(conversations.delete().where(conversations.c.id.in_(sizes)))
        deleted = Deleted(deleted.conversations + len(sizes), deleted.turns + sum(sizes.values()))
    with database.reading() as connection:  # an earlier deletion may have been killed
        is_owed = connection.scalar(select(counter.c.has_deleted_words))
    if database.is_file and (is_owed or deleted.conversations):
        search.purge(database)
        if rewrite:
            _rewrite(database)
    if (is_owed or deleted.conversations or alerts_gone) and not database.scrub():
        message = f"Deleted text stays in {database.name} until its last reader closes it."
        warnings.warn(message, AffectscopeWarning, stacklevel=2)
    return deleted


def _rewrite(database: Database) -> None:
    try:
        database.rewrite()
    except UnreachableError as error:
        message = f"Scraps of deleted text may stay in the file until the next deletion. {error}"
        warnings.warn(message, AffectscopeWarning, stacklevel=3)
        return
    with database.writing() as connection:
        connection.execute(counter.update().values(has_deleted_words=False))
