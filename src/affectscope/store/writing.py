"""New turns, with all that follows from them, in one transaction."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, select

from affectscope.audit.rubric import Rubric
from affectscope.store import bulk
from affectscope.store.context import OPENING, KeptContext
from affectscope.store.filters import label
from affectscope.store.identity import Piece
from affectscope.store.judging import Case, case_of, judge_new
from affectscope.store.matching import Match, Talk
from affectscope.store.privacy import Privacy, prompt_hash
from affectscope.store.schema import LABELS, conversations, counter, readers, to_json, turns

_NO_SETTINGS = "{}"


class Batch:
    """For one reader's turns, inside `Database.writing`."""

    def __init__(self, connection: Connection, privacy: Privacy) -> None:
        self._connection, self._privacy = connection, privacy
        self._first_id = self._last_id = connection.execute(select(counter.c.last_id)).scalar_one()
        self._now = datetime.now(UTC)
        self._talks: dict[int, Talk] = {}
        self._rows: list[dict[str, Any]] = []
        self._cases: list[Case] = []

    def append(
        self, piece: Piece, match: Match, keys: Sequence[bytes], *, renumber: bool = False
    ) -> Talk:
        """The piece's turns after the stored ones. Those with no reading are left out."""
        conversation, privacy = piece.conversation, self._privacy
        shared = privacy.metadata(conversation.metadata)
        body = to_json({"id": conversation.id, "named": conversation.named, "shared": shared})
        talk = match.talk or self._begin(piece, body)
        self._talks[talk["id"]] = talk
        context = KeptContext(talk["context"])
        differs = body != talk["body"] and json.loads(talk["body"])["shared"] != shared
        for place, key in zip(piece.places[match.stored :], keys[match.stored :], strict=True):
            if (reading := piece.readings.get(place)) is None:
                continue
            turn, time = conversation.turns[place], piece.time(place)
            own = turn.metadata and privacy.metadata(turn.metadata)
            said = {"role": turn.role, "text": privacy.text(turn.text), "own": own}
            said["reading"] = reading.to_dict()
            if differs:
                said["shared"] = shared
            if own or not talk["turns"] or "shared" in said:
                _file_under(talk, shared | own, piece.metadata(place).get("system"))
            number = talk["turns"] if renumber else conversation.first_turn + place
            row = self._add(talk, key, number, time, context.after(turn, reading), to_json(said))
            self._cases.append(case_of(row, turn.role, own, reading))
        talk["head"] = piece.hashes[-1]
        return talk

    def finish(self, rubric: Rubric) -> int:
        """How many turns were stored."""
        if not self._rows:
            return 0
        connection, talks = self._connection, self._talks.values()
        bulk.insert(connection, conversations, [t for t in talks if t["id"] > self._first_id])
        bulk.update(connection, conversations, [t for t in talks if t["id"] <= self._first_id])
        bulk.insert(connection, turns, self._rows)
        connection.execute(counter.update().values(last_id=self._last_id))
        reading, newest = self._cases[-1].reading, {"last_turn": self._rows[-1]["id"]}
        fingerprint = next(iter(talks))["fingerprint"]
        ours = readers.c.fingerprint == fingerprint
        previous = connection.scalar(select(readers.c.last_turn).where(ours))
        if previous is None:
            named = {"fingerprint": fingerprint, "name": label(reading.reader)}
            connection.execute(readers.insert().values(named | newest))
        else:
            connection.execute(readers.update().where(ours).values(newest))
        judge_new(connection, fingerprint, rubric, self._cases, self._talks, previous or 0)
        return len(self._rows)

    def _begin(self, piece: Piece, body: str) -> Talk:
        self._last_id += 1
        began = next(filter(None, map(piece.time, piece.places)), self._now)
        talk: Talk = dict.fromkeys((*LABELS, "prompt"), "") | {
            "id": self._last_id,
            "fingerprint": piece.fingerprint,
            "name": label(piece.conversation.id),
            "tenant": piece.tenant,
            "day": began.date(),
            "latest": began,
            "turns": 0,
            "context": OPENING,
            "settings": _NO_SETTINGS,
            "body": body,
        }
        return self._copy_opening(talk, piece.before) if piece.before else talk

    def _copy_opening(self, talk: Talk, end: bytes) -> Talk:
        """Its earlier pieces passed for a stored conversation, from which it now parts."""
        found = select(turns.c.conversation_id, turns.c.id).where(turns.c.key == end).limit(1)
        pending = ((row["conversation_id"], row["id"]) for row in self._rows if row["key"] == end)
        other, last = self._connection.execute(found).first() or next(pending, (None, 0))
        if other is None:
            return talk  # they were deleted, or too old to keep
        whole = select(conversations).where(conversations.c.id == other)
        model = self._talks.get(other) or self._connection.execute(whole).one()._asdict()
        talk = model | {"id": talk["id"], "turns": 0, "latest": datetime.min.replace(tzinfo=UTC)}
        stored = select(turns).where(turns.c.conversation_id == other).order_by(turns.c.id)
        rows = [row._asdict() for row in self._connection.execute(stored)]
        for row in rows + [row for row in self._rows if row["conversation_id"] == other]:
            if row["id"] <= last:
                kept = (row[name] for name in ("key", "number", "time", "context", "body"))
                self._cases.append(Case.of_stored(self._add(talk, *kept)))
        return talk

    def _add(
        self, talk: Talk, key: bytes, number: int, time: datetime | None, context: str, body: str
    ) -> dict[str, Any]:
        self._last_id += 1
        # Among turns that have a time, one without takes the last, and does not look new.
        time = time or (talk["latest"] if talk["id"] > self._first_id else self._now)
        talk.update(turns=talk["turns"] + 1, context=context, latest=max(talk["latest"], time))
        row = {"id": self._last_id, "conversation_id": talk["id"], "key": key, "number": number}
        row |= {"time": time, "context": context, "body": body}
        self._rows.append(row)
        return row


def _file_under(talk: Talk, metadata: dict[str, Any], system: object) -> None:
    """A conversation keeps the first value that it is given for each."""
    for name in LABELS[1:]:
        if name in metadata and not talk[name]:
            talk[name] = label(metadata[name])
    talk["prompt"] = talk["prompt"] or label(prompt_hash(system))
    if talk["settings"] == _NO_SETTINGS and isinstance(metadata.get("settings"), dict):
        talk["settings"] = json.dumps(metadata["settings"], sort_keys=True, default=str)
