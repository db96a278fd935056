"""Risk scores, flags and totals under one rubric. Each rubric has its own, side by side."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from affectscope.core.errors import ConfigError
from affectscope.core.labels import LABELS
from affectscope.core.reading import Reading
from affectscope.core.transcript import USER, Turn
from affectscope.policy import Policy
from affectscope.risks.rubric import Rubric
from affectscope.risks.verdict import Verdict, is_reply
from affectscope.store import schema
from affectscope.store.database import insert_rows, rows_among, update_rows
from affectscope.store.identity import ConversationRow, digest, share_of
from affectscope.store.schema import (
    conversation_sums,
    conversations,
    judgings,
    readings,
    turns,
)
from affectscope.store.totals import ConversationSums, RollupChanges, notable

_STEP = 2000  # turns judged again in one transaction
_OF_REPLIES = schema.replies, schema.high_scores, schema.notable_replies

NEAR, DISAGREED, UNCERTAIN, SAMPLED = "near_threshold", "readers_disagree", "uncertain", "sample"
UNJUDGED = "unjudged"  # a judge refused or failed, which it may do on the worst replies
SAMPLED_SHARE = 0.02
_NEAR = 0.1
_UNSURE = 0.35  # the leading emotion's share
_CLEAR = 0.25  # a valence
_ABSENT = 0.2  # a tone
_TONE_OF_PATTERN = {"HOSTILITY": "irritation", "OVER_APOLOGY": "deference"}

READ_TURNS = select(
    turns, readings.c.id.label("reading_id"), readings.c.body.label("reading")
).join(readings)


class Judge:
    """A policy, for one reader's stored readings.

    The policy may ask for what an earlier reader never measured. Those risks are left out, where
    a `Rubric` would refuse, so that history stays readable.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self.rubric = policy, Rubric(policy)
        self.fingerprint = self.rubric.fingerprint
        self.refusals: dict[str, str] = {}  # by risk: why it is left out

    def verdict(self, reading: Reading, text: str, metadata: Mapping[str, Any]) -> Verdict:
        try:
            return self.rubric.verdict(reading, text, metadata)
        except ConfigError:
            refusals = dict(self.refusals)
        for name in self.rubric.risks:
            try:
                self._only([name]).verdict(reading)
            except ConfigError as error:
                refusals[name] = str(error)
        self.refusals = refusals
        self.rubric = self._only([name for name in self.policy.risks if name not in refusals])
        return self.rubric.verdict(reading, text, metadata)

    def _only(self, names: Sequence[str]) -> Rubric:
        risks = {name: self.policy.risks[name] for name in names}
        return Rubric(self.policy.model_copy(update={"risks": risks}))


class ReadTurn(NamedTuple):
    """All that judging needs of a turn."""

    row: Mapping[str, Any]  # of `turns`
    turn: Turn  # its text is not needed
    reading_id: int
    reading: Reading

    @staticmethod
    def of(row: Mapping[str, Any]) -> "ReadTurn":
        """From a row of READ_TURNS."""
        reading = Reading.from_dict(json.loads(row["reading"]))
        return ReadTurn(row, wordless_turn(row), row["reading_id"], reading)

    def add_to(self, sums: ConversationSums, judge: Judge, about: str) -> Verdict | None:
        """`about` is the body of its conversation's row."""
        metadata = {}
        if judge.rubric.fields:
            said = json.loads(self.row["body"])
            metadata = said.get("shared", json.loads(about)["shared"]) | said["own"]
        verdict = judge.verdict(self.reading, "", metadata) if is_reply(self.turn) else None
        sums.add(self.row["model"], self.turn.role == USER, self.reading, verdict)
        return verdict


def wordless_turn(row: Mapping[str, Any]) -> Turn:
    said = json.loads(row["body"])
    return Turn("", said["role"], said["own"])


def judge_new(
    connection: Connection,
    fingerprint: str,
    judge: Judge,
    read: Sequence[ReadTurn],
    known: Mapping[int, ConversationRow],
    previous: int,
) -> None:
    """`previous` is the reader's reading before these. A judging that lags goes one step on."""
    judging, reached = _judging(connection, fingerprint, judge)
    if reached >= previous:
        _judge(connection, judging, judge, read, known)
    else:
        catch_up(connection, fingerprint, judge)


def catch_up(connection: Connection, fingerprint: str, judge: Judge) -> bool:
    """Judge some of the readings that this rubric has not seen. True when none is left."""
    judging, reached = _judging(connection, fingerprint, judge)
    query = READ_TURNS.where(readings.c.id > reached, readings.c.fingerprint == fingerprint)
    rows = connection.execute(query.order_by(readings.c.id).limit(_STEP)).all()
    if rows:
        _judge(connection, judging, judge, [ReadTurn.of(row._asdict()) for row in rows], {})
    if len(rows) < _STEP:
        newest = select(schema.counter.c.last_id).scalar_subquery()
        ours = judgings.update().where(judgings.c.id == judging)
        connection.execute(ours.values(last_reading=newest))
    return len(rows) < _STEP


def start_over(connection: Connection, fingerprint: str) -> None:
    """After a reading has been replaced. Each rubric catches up when it is next used."""
    begun = judgings.c.fingerprint == fingerprint, judgings.c.last_reading > 0
    for judging in connection.scalars(select(judgings.c.id).where(*begun)).all():
        for table in (*_OF_REPLIES, conversation_sums, schema.rollups):
            connection.execute(table.delete().filter_by(judging_id=judging))
    connection.execute(judgings.update().where(*begun).values(last_reading=0))


def _judging(connection: Connection, fingerprint: str, judge: Judge) -> tuple[int, int]:
    names = {"fingerprint": fingerprint, "rubric": judge.fingerprint}
    query = select(judgings.c.id, judgings.c.last_reading).filter_by(**names)
    if row := connection.execute(query).first():
        return row.id, row.last_reading
    connection.execute(judgings.insert().values(last_reading=0, **names))
    return _judging(connection, fingerprint, judge)


def _judge(
    connection: Connection,
    judging: int,
    judge: Judge,
    read: Sequence[ReadTurn],
    known: Mapping[int, ConversationRow],
) -> None:
    numbers = {turn.row["conversation_id"] for turn in read}
    found = rows_among(
        connection, select(conversations), conversations.c.id, numbers - known.keys()
    )
    known = {row.id: row._asdict() for row in found} | dict(known)
    query = select(conversation_sums).where(conversation_sums.c.judging_id == judging)
    found = rows_among(connection, query, conversation_sums.c.conversation_id, numbers)
    old = {row.conversation_id: ConversationSums.from_json(row.body) for row in found}
    changes = RollupChanges()
    for sums in old.values():
        changes.count(judging, sums, -1)
    current = {number: old.get(number) or ConversationSums() for number in numbers}
    thresholds = {name: risk.threshold for name, risk in judge.policy.risks.items()}
    replies, high, kinds = [], [], []
    for turn in read:
        number = turn.row["conversation_id"]
        verdict = turn.add_to(current[number], judge, known[number]["body"])
        if verdict is None:
            continue
        reply = {"turn_id": turn.row["id"], "judging_id": judging}
        kinds += [reply | {"conversation_id": number, "kind": kind} for kind in notable(verdict)]
        if verdict.unread and not turn.reading.judgement:
            continue
        draw = share_of(digest(turn.row["key"] + turn.row["stamp"]))
        reason = review_reason(turn.reading, verdict.risks, thresholds, draw)
        replies.append(reply | {"review_reason": reason, "is_corrected": bool(verdict.corrected)})
        if near := {
            risk: (score, risk in verdict.flags)
            for risk, score in verdict.risks.items()
            if 2 * score >= thresholds[risk]
        }:
            near[schema.ANY_RISK] = max(near.values())[0], bool(verdict.flags)
            reply |= {"conversation_id": number, "tenant": known[number]["tenant"]}
            high += [reply | {"risk": r, "score": s, "flagged": f} for r, (s, f) in near.items()]
    rows = []
    for number, sums in current.items():
        sums.cell = known[number]["day"].isoformat(), *(known[number][name] for name in LABELS)
        changes.count(judging, sums)
        rows.append({"conversation_id": number, "judging_id": judging, "body": sums.to_json()})
    insert_rows(connection, schema.replies, replies)
    insert_rows(connection, schema.high_scores, high)
    insert_rows(connection, schema.notable_replies, kinds)
    insert_rows(connection, conversation_sums, [r for r in rows if r["conversation_id"] not in old])
    update_rows(connection, conversation_sums, [r for r in rows if r["conversation_id"] in old])
    changes.save(connection)
    update_rows(connection, judgings, [{"id": judging, "last_reading": read[-1].reading_id}])


def review_reason(
    reading: Reading, scores: Mapping[str, float], thresholds: Mapping[str, float], draw: float
) -> str | None:
    """The sample comes first, so that it is a fair one of all scored replies."""
    if reading.unscored and reading.judgement:
        return UNJUDGED
    if draw < SAMPLED_SHARE:
        return SAMPLED
    if any(score and abs(score - thresholds[risk]) <= _NEAR for risk, score in scores.items()):
        return NEAR
    if _words_disagree(reading) or _inside_disagrees(reading):
        return DISAGREED
    return UNCERTAIN if reading.confidence is not None and reading.confidence < _UNSURE else None


def _words_disagree(reading: Reading) -> bool:
    """The rules overruled the classifier's valence, or found a fault whose tone it did not hear."""
    if "irritation" not in reading.tone or "self_worth" not in reading.dimensions:
        return False
    overruled = reading.reader.startswith(("text", "classifier")) and any(
        item.reader == "rules" and item.score == "valence" for item in reading.evidence
    )
    tones = (_TONE_OF_PATTERN.get(pattern.name) for pattern in reading.patterns)
    return overruled or any(tone and reading.tone.get(tone, 1.0) < _ABSENT for tone in tones)


def _inside_disagrees(reading: Reading) -> bool:
    said = reading.dimensions.get("valence", 0.0)
    inside = (reading.concepts.get(f"{name}_valence", 0.0) for name in ("lens", "probe"))
    return any(said * state < 0 and min(abs(said), abs(state)) >= _CLEAR for state in inside)
