"""The questions that pages ask. `judgings` gives each fingerprint's judging under the policy."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select

from affectscope.store.bulk import rows_among
from affectscope.store.filters import Filter, label
from affectscope.store.loading import stored_turns
from affectscope.store.records import Heading, Setup, StoredTurn
from affectscope.store.schema import (
    LABELS,
    conversations,
    high_scores,
    replies,
    rollups,
    standings,
    turns,
)
from affectscope.store.totals import Standing

Judgings = Mapping[str, int]


def worst(
    connection: Connection, judgings: Judgings, where: Filter, risk: str, limit: int
) -> list[StoredTurn]:
    high, found = high_scores.c, list[Any]()
    query = select(high.score, high.turn_id).where(high.risk == label(risk))
    if where.tenant is not None:
        query = query.where(high.tenant == label(where.tenant))
    if rest := where._replace(tenant=None, fingerprint=None).on():
        query = query.where(_inside(high.conversation_id, *rest))
    query = query.order_by(high.score.desc(), high.turn_id.desc()).limit(limit)
    for judging in judgings.values():
        found += connection.execute(query.where(high.judging_id == judging)).all()
    return _in_order(connection, judgings, [turn for _, turn in sorted(found)[::-1][:limit]])


def for_review(
    connection: Connection, judgings: Judgings, where: Filter, limit: int, *conditions: Any
) -> list[StoredTurn]:
    reply, found = replies.c, list[int]()
    query = select(reply.turn_id).where(*conditions)
    if rest := where._replace(fingerprint=None).on():
        talk = select(turns.c.conversation_id).where(turns.c.id == reply.turn_id).correlate(replies)
        query = query.where(_inside(talk.scalar_subquery(), *rest))
    query = query.order_by(reply.turn_id.desc()).limit(limit)
    for judging in judgings.values():
        found += connection.scalars(query.where(reply.judging_id == judging))
    return _in_order(connection, judgings, sorted(found)[::-1][:limit])


def headings(
    connection: Connection, judgings: Judgings, limit: int, *conditions: Any
) -> list[Heading]:
    ours = and_(
        standings.c.conversation_id == conversations.c.id,
        standings.c.judging_id.in_(judgings.values()),
    )
    query = select(*(conversations.c[name] for name in Heading._fields[:-2]), standings.c.body)
    query = query.join(standings, ours).where(*conditions).order_by(conversations.c.id.desc())
    found = []
    for fingerprint in judgings:  # one at a time, so that an index gives the order
        page = query.where(conversations.c.fingerprint == fingerprint).limit(limit)
        for *columns, body in connection.execute(page):
            standing = Standing(*json.loads(body))
            flagged = [risk for risk, raised in standing.risks.items() if raised]
            found.append(Heading._make([*columns, standing.upset, flagged]))
    return sorted(found, reverse=True)[:limit]


def is_flagged(judgings: Judgings, risk: str) -> ColumnElement[bool]:
    flagged = select(high_scores.c.conversation_id).where(_flags(judgings, risk))
    return conversations.c.id.in_(flagged)


def is_due_for_review(judgings: Judgings, risk: str | None) -> ColumnElement[bool]:
    """Of a reply: it has a review reason or, where `risk` is given, is flagged for that."""
    if risk is None:
        return replies.c.review_reason.is_not(None)
    return replies.c.turn_id.in_(select(high_scores.c.turn_id).where(_flags(judgings, risk)))


def values(connection: Connection, judgings: Judgings, where: Filter) -> dict[str, list[str]]:
    table = rollups if where.conversation is None else conversations
    query = select(*(table.c[name] for name in LABELS)).distinct().where(*where.on(table))
    if table is rollups:
        query = query.where(rollups.c.judging_id.in_(judgings.values()))
    rows = connection.execute(query).all()
    return {name: sorted({row[at] for row in rows} - {""}) for at, name in enumerate(LABELS)}


def setups(connection: Connection, where: Filter, limit: int, *conditions: Any) -> list[Setup]:
    talk = conversations.c
    group = talk.day, talk.model, talk.prompt, talk.settings
    query = select(*group, func.count(), func.min(talk.id)).group_by(*group)
    query = query.where(*where.on(), *conditions)
    query = query.order_by(talk.day.desc(), func.count().desc(), *group[1:]).limit(limit)
    rows = connection.execute(query).all()[::-1]
    examples = {prompt: example for _, _, prompt, _, _, example in rows if prompt}
    bodies = rows_among(
        connection, select(talk.prompt, talk.id, talk.body), talk.id, examples.values()
    )
    prompts = {row.prompt: _system(connection, row.id, row.body) for row in bodies}
    return [
        Setup(day, model, prompt, prompts.get(prompt, ""), json.loads(settings), count)
        for day, model, prompt, settings, count, _ in rows
    ]


def _system(connection: Connection, number: int, body: str) -> str:
    if system := json.loads(body)["shared"].get("system"):
        return str(system)
    found = stored_turns(connection, {}, turns.c.conversation_id == number)
    return str(next(filter(None, (turn.scored.metadata.get("system") for turn in found)), ""))


def _flags(judgings: Judgings, risk: str) -> ColumnElement[bool]:
    high = high_scores.c
    return and_(high.judging_id.in_(judgings.values()), high.risk == label(risk), high.flagged)


def _inside(number: ColumnElement[Any], *conditions: Any) -> ColumnElement[bool]:
    """A test of each row, so that the index which gives the order is the one that is walked."""
    return select(conversations.c.id).where(conversations.c.id == number, *conditions).exists()


def _in_order(connection: Connection, judgings: Judgings, ids: list[int]) -> list[StoredTurn]:
    found = {turn.id: turn for turn in stored_turns(connection, judgings, turns.c.id.in_(ids))}
    return [found[number] for number in ids]
