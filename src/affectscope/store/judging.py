"""Risk scores, flags and rollups under one rubric. Each rubric has its own, side by side."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from affectscope.core.reading import Reading
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.risks.occasions import ANGER, DISTRESS
from affectscope.risks.rubric import Rubric
from affectscope.store import bulk, schema
from affectscope.store.context import occasions_in
from affectscope.store.identity import digest, share_of
from affectscope.store.matching import Talk
from affectscope.store.review import review_reason
from affectscope.store.rollups import Changes
from affectscope.store.schema import LABELS, conversations, judgings, standings, to_json, turns
from affectscope.store.totals import Standing

_STEP = 2000  # turns judged again in one transaction
UPSET = frozenset({ANGER, DISTRESS})


class Case(NamedTuple):
    """All that judging needs of a turn."""

    row: Mapping[str, Any]
    is_user: bool
    is_reply: bool
    reading: Reading

    @staticmethod
    def of_stored(row: Mapping[str, Any]) -> "Case":
        said = json.loads(row["body"])
        return case_of(row, said["role"], said["own"], Reading.from_dict(said["reading"]))


def case_of(
    row: Mapping[str, Any], role: str | None, own: dict[str, Any], reading: Reading
) -> Case:
    return Case(row, role == USER, role == ASSISTANT and own.get("scripted") is not True, reading)


def judge_new(
    connection: Connection,
    fingerprint: str,
    rubric: Rubric,
    cases: Sequence[Case],
    talks: Mapping[int, Talk],
    previous: int,
) -> None:
    """`previous` is the reader's turn before these. A judging that lags goes one step on."""
    judging, reached = _judging(connection, fingerprint, rubric)
    if reached >= previous:
        _judge(connection, judging, rubric, cases, talks)
    else:
        catch_up(connection, fingerprint, rubric)


def catch_up(connection: Connection, fingerprint: str, rubric: Rubric) -> bool:
    """Judge some of the turns that this rubric has not seen. True when none is left."""
    judging, reached = _judging(connection, fingerprint, rubric)
    # A subquery, where a join could have the database sort every turn to find the next few.
    reader = select(conversations.c.fingerprint).where(
        conversations.c.id == turns.c.conversation_id
    )
    query = select(turns).where(turns.c.id > reached, reader.scalar_subquery() == fingerprint)
    rows = connection.execute(query.order_by(turns.c.id).limit(_STEP)).all()
    if rows:
        ids = {row.conversation_id for row in rows}
        found = bulk.rows_among(connection, select(conversations), conversations.c.id, ids)
        talks = {row.id: row._asdict() for row in found}
        _judge(connection, judging, rubric, [Case.of_stored(row._asdict()) for row in rows], talks)
    if len(rows) < _STEP:
        newest = select(schema.counter.c.last_id).scalar_subquery()
        connection.execute(
            judgings.update().where(judgings.c.id == judging).values(last_turn=newest)
        )
    return len(rows) < _STEP


def _judging(connection: Connection, fingerprint: str, rubric: Rubric) -> tuple[int, int]:
    names = {"fingerprint": fingerprint, "rubric": rubric.fingerprint}
    query = select(judgings.c.id, judgings.c.last_turn).filter_by(**names)
    if row := connection.execute(query).first():
        return row.id, row.last_turn
    connection.execute(judgings.insert().values(last_turn=0, **names))
    return _judging(connection, fingerprint, rubric)


def _judge(
    connection: Connection,
    judging: int,
    rubric: Rubric,
    cases: Sequence[Case],
    talks: Mapping[int, Talk],
) -> None:
    changes, thresholds = Changes(), {name: risk.threshold for name, risk in rubric.risks.items()}
    query = select(standings).where(standings.c.judging_id == judging)
    found = bulk.rows_among(connection, query, standings.c.conversation_id, talks)
    old = {row.conversation_id: Standing(*json.loads(row.body)) for row in found}
    for standing in old.values():
        changes.count(judging, standing, -1)
    current = {number: old.get(number) or Standing() for number in talks}
    replies, high = [], []
    for row, is_user, is_reply, reading in cases:
        number, occasions = row["conversation_id"], occasions_in(row["context"])
        standing = current[number]
        standing.turns += 1
        if is_user:
            standing.hear(reading, not UPSET.isdisjoint(occasions))
        if not is_reply or reading.unscored:
            continue
        scores = rubric.scores(reading, occasions)
        flagged = rubric.flagged(scores)
        standing.answer(reading, scores, flagged)
        reply = {"turn_id": row["id"], "judging_id": judging}
        rounded = {risk: score and round(score, 4) for risk, score in scores.items()}
        draw = share_of(digest(row["key"] + row["stamp"]))
        reason = review_reason(reading, scores, thresholds, draw)
        replies.append(
            {
                **reply,
                "scores": to_json(rounded),
                "flagged": to_json(flagged),
                "review_reason": reason,
            }
        )
        if notable := {
            risk: (score, risk in flagged)
            for risk, score in scores.items()
            if 2 * score >= thresholds[risk]
        }:
            notable[schema.ANY_RISK] = max(notable.values())[0], bool(flagged)
            reply |= {"conversation_id": number, "tenant": talks[number]["tenant"]}
            high += [reply | {"risk": r, "score": s, "flagged": f} for r, (s, f) in notable.items()]
    rows = []
    for number, s in current.items():
        s.cell = [talks[number]["day"].isoformat(), *map(talks[number].__getitem__, LABELS)]
        changes.count(judging, s)
        body = to_json([s.cell, s.turns, s.replies, s.upset, s.risks, s.sums])
        rows.append({"conversation_id": number, "judging_id": judging, "body": body})
    bulk.insert(connection, schema.replies, replies)
    bulk.insert(connection, schema.high_scores, high)
    bulk.insert(connection, standings, [row for row in rows if row["conversation_id"] not in old])
    bulk.update(connection, standings, [row for row in rows if row["conversation_id"] in old])
    changes.save(connection)
    bulk.update(connection, judgings, [{"id": judging, "last_turn": cases[-1].row["id"]}])
