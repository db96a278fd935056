"""The questions that pages ask, and rows back into scored turns.

A turn may have several readings. Each query takes the first of its `judgings` that has one.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, and_, func, select

from affectscope.core.labels import LABELS
from affectscope.core.reading import Reading
from affectscope.core.transcript import USER, Conversation, Turn
from affectscope.risks.verdict import NO_VERDICT, ScoredTurn, is_reply
from affectscope.store.database import chunks, rows_among
from affectscope.store.judging import Judge
from affectscope.store.records import (
    Filter,
    Setup,
    StoredTurn,
    label,
    short_text,
)
from affectscope.store.schema import (
    conversations,
    coverage,
    high_scores,
    readings,
    replies,
    rollups,
    to_json,
    turns,
)

_LONGEST_PIECE = 1000  # turns
_namesake = conversations.alias()
_HAS_NAMESAKE = select(_namesake.c.id).where(
    _namesake.c.name == conversations.c.name,
    _namesake.c.tenant == conversations.c.tenant,
    _namesake.c.id < conversations.c.id,
)


class Judging(NamedTuple):
    id: int
    judge: Judge


Judgings = Mapping[str, Judging]  # by fingerprint, the preferred one first


def whole_turns(fingerprints: Iterable[str]) -> Select[Any]:
    """A row for each reading by these readers, with its turn."""
    return (
        select(turns, readings.c.fingerprint, readings.c.body.label("reading"))
        .add_columns(conversations.c.body.label("about"), _HAS_NAMESAKE.exists().label("namesake"))
        .select_from(turns.join(conversations).join(readings))
        .where(readings.c.fingerprint.in_(list(fingerprints)))
    )


def preferred(rows: Iterable[Row[Any]], fingerprints: Sequence[str]) -> Iterator[Row[Any]]:
    """One row for each turn, whose rows must be together."""
    for _, same in groupby(rows, lambda row: row.id):
        yield min(same, key=lambda row: fingerprints.index(row.fingerprint))


def scored_turns(rows: Iterable[Row[Any]], judges: Mapping[str, Judge]) -> Iterator[ScoredTurn]:
    """One for each row of `whole_turns`. Neighbours share a piece, as they do in a log."""
    for number, group in groupby(rows, lambda row: row.conversation_id):
        for chunk in chunks(group, _LONGEST_PIECE):
            about, scored = json.loads(chunk[0].about), []
            piece: Conversation | None = None
            for row in chunk:
                said = json.loads(row.body)
                shared = said.get("shared", about["shared"])
                follows = piece and piece.first_turn + len(piece.turns) == row.number
                if not (piece and follows and piece.metadata == shared):
                    # Its own source keeps it apart from another conversation with the same id.
                    source = f"stored conversation {number}"
                    piece = Conversation(
                        [], about["id"], shared, row.number, source, about["named"]
                    )
                    piece.source_label, piece.prepared = str(number) * row.namesake, True
                turn = Turn(row.text or "", said["role"], said["own"])
                reading, verdict = Reading.from_dict(json.loads(row.reading)), NO_VERDICT
                if is_reply(turn):
                    verdict = judges[row.fingerprint].verdict(
                        reading, turn.text, shared | turn.metadata
                    )
                # The situation that a reply was stored with is final.
                scored.append(ScoredTurn(piece, len(piece.turns), reading, frozenset(), verdict))
                piece.turns.append(turn)
            yield from scored


def stored_turns(connection: Connection, judgings: Judgings, *conditions: Any) -> list[StoredTurn]:
    query = whole_turns(judgings).where(*conditions).order_by(turns.c.id)
    rows = list(preferred(connection.execute(query), list(judgings)))
    waiting = select(replies).where(replies.c.review_reason.is_not(None))
    found = rows_among(connection, waiting, replies.c.turn_id, (row.id for row in rows))
    reasons = {(row.turn_id, row.judging_id): row.review_reason for row in found}
    judges = {fingerprint: judging.judge for fingerprint, judging in judgings.items()}
    return [
        StoredTurn(
            row.id,
            row.conversation_id,
            row.time,
            scored,
            scored.verdict.risks,
            scored.verdict.flags,
            reasons.get((row.id, judgings[row.fingerprint].id)),
        )
        for row, scored in zip(rows, scored_turns(rows, judges), strict=True)
    ]


def asked_before(connection: Connection, ids: Iterable[int]) -> dict[int, str]:
    """For each of these replies, the user's last words before it."""
    user = turns.alias().c
    last = select(user.text).where(user.conversation_id == turns.c.conversation_id)
    last = last.where(user.id < turns.c.id, user.body.startswith(to_json({"role": USER})[:-1]))
    query = select(turns.c.id, last.order_by(user.id.desc()).limit(1).scalar_subquery())
    return {number: text or "" for number, text in rows_among(connection, query, turns.c.id, ids)}


def worst(
    connection: Connection, judgings: Judgings, where: Filter, risk: str, limit: int
) -> list[StoredTurn]:
    high, found = high_scores.c, list[Any]()
    query = select(high.score, high.turn_id).where(high.risk == short_text(risk))
    if where.tenant is not None:
        query = query.where(high.tenant == label(where.tenant))
    query = query.where(*inside(high.turn_id, where._replace(tenant=None)))
    query = query.order_by(high.score.desc(), high.turn_id.desc()).limit(limit)
    for judging, is_theirs in _by_turn(judgings, high.turn_id):
        found += connection.execute(query.where(high.judging_id == judging, *is_theirs)).all()
    return _in_order(connection, judgings, [turn for _, turn in sorted(found)[::-1][:limit]])


def for_review(
    connection: Connection,
    judgings: Judgings,
    where: Filter,
    risk: str | None,
    limit: int,
    *conditions: Any,
) -> list[StoredTurn]:
    """Replies with a review reason or, where `risk` is given, those flagged for that."""
    reply, found = replies.c, list[int]()
    query = select(reply.turn_id).where(*conditions, *inside(reply.turn_id, where))
    query = query.order_by(reply.turn_id.desc()).limit(limit)
    for judging, is_theirs in _by_turn(judgings, reply.turn_id):
        is_due: ColumnElement[bool] = reply.review_reason.is_not(None)
        if risk is not None:
            is_due = reply.turn_id.in_(select(high_scores.c.turn_id).where(flags(judging, risk)))
        found += connection.scalars(query.where(reply.judging_id == judging, is_due, *is_theirs))
    return _in_order(connection, judgings, sorted(found)[::-1][:limit])


def is_covered(fingerprints: Sequence[str]) -> ColumnElement[bool]:
    """Of a conversation: one of these readers has read every turn."""
    read, stored = coverage.alias(), conversations.c
    whole = read.c.conversation_id == stored.id, read.c.turns == stored.turns
    return select(read).where(*whole, read.c.fingerprint.in_(fingerprints)).exists()


def values(connection: Connection, judgings: Judgings, where: Filter) -> dict[str, list[str]]:
    table = rollups if where.conversation is None else conversations
    query = select(*(table.c[name] for name in LABELS)).distinct().where(*where.on(table))
    if table is rollups:
        query = query.where(rollups.c.judging_id.in_([one.id for one in judgings.values()]))
    rows = connection.execute(query).all()
    return {name: sorted({row[at] for row in rows} - {""}) for at, name in enumerate(LABELS)}


def setups(connection: Connection, where: Filter, limit: int, *conditions: Any) -> list[Setup]:
    stored = conversations.c
    group = stored.day, stored.model, stored.prompt, stored.settings
    query = select(*group, func.count(), func.min(stored.id)).group_by(*group)
    query = query.where(*where.on(), *conditions)
    query = query.order_by(stored.day.desc(), func.count().desc(), *group[1:]).limit(limit)
    rows = connection.execute(query).all()[::-1]
    examples = {prompt: example for _, _, prompt, _, _, example in rows if prompt}
    whole = select(stored.prompt, stored.id, stored.body)
    bodies = rows_among(connection, whole, stored.id, examples.values())
    prompts = {row.prompt: _system(connection, row.id, row.body) for row in bodies}
    return [
        Setup(day, model, prompt, prompts.get(prompt, ""), json.loads(settings), count)
        for day, model, prompt, settings, count, _ in rows
    ]


def conversation_so_far(
    connection: Connection, number: int, last: int | None = None, *, through: int | None = None
) -> Conversation:
    """A stored conversation, or its `last` few turns, as far as the turn with the id `through`."""
    query = select(turns, conversations.c.body.label("about")).join(conversations)
    query = query if through is None else query.where(turns.c.id <= through)
    query = query.where(turns.c.conversation_id == number).order_by(turns.c.id.desc()).limit(last)
    return as_conversation(connection.execute(query).all()[::-1])


def as_conversation(rows: Sequence[Row[Any]]) -> Conversation:
    """From rows of `turns` that have their conversation's body as `about`."""
    shared = json.loads(rows[0].about)["shared"] if rows else {}
    said = [(row.text or "", json.loads(row.body)) for row in rows]
    return Conversation(
        [Turn(text, one["role"], one.get("shared", shared) | one["own"]) for text, one in said],
        source=f"stored conversation {rows[0].conversation_id}" if rows else "",
    )


def _system(connection: Connection, number: int, body: str) -> str:
    if system := json.loads(body)["shared"].get("system"):
        return str(system)
    said = conversation_so_far(connection, number).turns
    return str(next(filter(None, (turn.metadata.get("system") for turn in said)), ""))


def _by_turn(judgings: Judgings, turn_id: ColumnElement[Any]) -> Iterator[tuple[int, list[Any]]]:
    """Each judging, with the condition that no preferred reader has read the turn."""
    for at, (judging, _) in enumerate(judgings.values()):
        earlier = readings.c.fingerprint.in_(list(judgings)[:at])
        better = select(readings.c.id).where(readings.c.turn_id == turn_id, earlier)
        yield judging, [~better.exists()] if at else []


def flags(judging: int, risk: str) -> ColumnElement[bool]:
    high = high_scores.c
    return and_(high.judging_id == judging, high.risk == short_text(risk), high.flagged)


def inside(turn_id: ColumnElement[Any], where: Filter) -> list[ColumnElement[bool]]:
    """A test of each row, so that the index which gives the order is the one that is walked."""
    if not (conditions := where._replace(fingerprint=None).on()):
        return []
    query = select(turns.c.id).join(conversations).where(turns.c.id == turn_id)
    return [query.where(*conditions, *where.on_turns()).exists()]


def _in_order(connection: Connection, judgings: Judgings, ids: list[int]) -> list[StoredTurn]:
    found = {turn.id: turn for turn in stored_turns(connection, judgings, turns.c.id.in_(ids))}
    return [found[number] for number in ids]
