"""New turns, with all that follows from them, in one transaction."""

import json
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, select

from affectscope.risks.rubric import Rubric
from affectscope.store import bulk
from affectscope.store.context import OPENING, KeptContext
from affectscope.store.filters import label
from affectscope.store.identity import Mark, Piece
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

    def append(self, piece: Piece, match: Match, *, renumber: bool = False) -> Talk:
        """The piece's turns after the stored ones. Those with no reading are left out."""
        conversation, privacy = piece.conversation, self._privacy
        shared = privacy.metadata(conversation.metadata)
        body = to_json({"id": conversation.id, "named": conversation.named, "shared": shared})
        talk = match.talk or self._begin(piece, body)
        self._talks[talk["id"]] = talk
        context = KeptContext(talk["context"])
        differs = body != talk["body"] and json.loads(talk["body"])["shared"] != shared
        for place, mark in zip(
            piece.places[match.stored :], piece.marks[match.stored :], strict=True
        ):
            if (reading := piece.readings.get(place)) is None:
                continue
            turn, time = conversation.turns[place], piece.time(place)
            said = privacy.turn({"role": turn.role, "text": turn.text, "own": turn.metadata})
            said["reading"], own = reading.to_dict(), said["own"]
            if differs:
                said["shared"] = shared
            if own or not talk["turns"] or "shared" in said:
                _file_under(talk, shared | own, piece.metadata(place).get("system"))
            number = talk["turns"] if renumber else conversation.first_turn + place
            row = self._add(talk, mark, number, time, context.after(turn, reading), to_json(said))
            self._cases.append(case_of(row, turn.role, own, reading))
        talk["head"], talk["stamp"] = piece.marks[-1]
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

    def _copy_opening(self, talk: Talk, end: Mark) -> Talk:
        """Its earlier pieces passed for a stored conversation, from which it now parts."""
        ends = (row for row in self._turns_with(key=end.key) if end.fits(row["stamp"]))
        if (last := next(ends, None)) is None:
            return talk  # they were deleted, or too old to keep
        other, privacy = last["conversation_id"], self._privacy
        whole = select(conversations).where(conversations.c.id == other)
        model = self._talks.get(other) or self._connection.execute(whole).one()._asdict()
        # That one may have been stored with less privacy than is asked for now.
        about = json.loads(model["body"])
        about["shared"] = privacy.metadata(about["shared"])
        talk = model | {"id": talk["id"], "turns": 0, "latest": datetime.min.replace(tzinfo=UTC)}
        talk |= {"body": to_json(about), "settings": _NO_SETTINGS}
        for row in self._turns_with(conversation_id=other):
            if row["id"] <= last["id"]:
                said = privacy.turn(json.loads(row["body"]))
                _file_under(talk, said.get("shared", about["shared"]) | said["own"], None)
                kept = Mark(row["key"], row["stamp"]), row["number"], row["time"], row["context"]
                self._cases.append(Case.of_stored(self._add(talk, *kept, to_json(said))))
        return talk

    def _turns_with(self, **values: object) -> list[dict[str, Any]]:
        """The stored ones, and then those of this batch."""
        stored = self._connection.execute(select(turns).filter_by(**values).order_by(turns.c.id))
        pending = [row for row in self._rows if values.items() <= row.items()]
        return [row._asdict() for row in stored] + pending

    def _add(
        self, talk: Talk, mark: Mark, number: int, time: datetime | None, context: str, body: str
    ) -> dict[str, Any]:
        self._last_id += 1
        # Among turns that have a time, one without takes the last, and does not look new.
        time = time or (talk["latest"] if talk["id"] > self._first_id else self._now)
        talk.update(turns=talk["turns"] + 1, context=context, latest=max(talk["latest"], time))
        row = {"id": self._last_id, "conversation_id": talk["id"], "number": number}
        row |= mark._asdict() | {"time": time, "context": context, "body": body}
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
