"""One reader's part of the store as it stood at a moment, for checks that replay the past."""

import json
from collections import defaultdict
from collections.abc import Collection
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select

from affectscope.store import queries, rollups
from affectscope.store.context import occasions_in
from affectscope.store.filters import Filter
from affectscope.store.judging import UPSET
from affectscope.store.records import Setup
from affectscope.store.schema import conversations, high_scores, replies, standings, turns
from affectscope.store.store import Store
from affectscope.store.totals import Standing, Totals

Stream = tuple[date, str, str, str]  # a day, tenant, model and scenario
_STREAM = ("day", "tenant", "model", "scenario")
_MOST_SETUPS = 5000
_talk = conversations.c


def latest_by(store: Store, where: Filter, moment: datetime) -> datetime | None:
    """The time of the newest turn that is not later than `moment`."""
    ended = select(func.max(_talk.latest)).where(*where.on(), _talk.latest <= moment)
    going = select(func.max(turns.c.time)).select_from(turns.join(conversations))
    going = going.where(*where.on(), *_unfinished(moment), turns.c.time <= moment)
    with store.database.reading() as connection:
        return max(filter(None, map(connection.scalar, (ended, going))), default=None)


def count_after(store: Store, where: Filter, moment: datetime) -> int:
    query = select(func.count()).where(*where.on(), _talk.latest > moment)
    with store.database.reading() as connection:
        return connection.scalar(query) or 0


class History:
    """No turn later than `moment` has any effect on its answers."""

    def __init__(self, store: Store, fingerprint: str, moment: datetime) -> None:
        self._store, self.fingerprint, self._moment = store, fingerprint, moment

        # Its conversations may all have been deleted just now. No judging has the id 0.
        self._judging = store.judgings(Filter(fingerprint=fingerprint)).get(fingerprint, 0)

    def totals(self, days: int) -> dict[Stream, Totals]:
        """Only the counts of conversations hold: those of turns and scores are not cut back."""
        where = self._within(Filter(since=self._moment.date() - timedelta(days - 1)))
        with self._store.database.reading() as connection:
            streams = rollups.summed(connection, self._judging, where, _STREAM)
            for stream, whole, so_far in self._cut_short(connection, where):
                whole.add_to(streams[stream], -1)
                so_far.add_to(streams[stream])
        return {stream: Totals.of(counts) for stream, counts in streams.items()}

    def flagged(self, where: Filter, risk: str, limit: int, but: Collection[str]) -> list[int]:
        """The ids of the worst replies, one to a conversation, and none of the tenants in `but`."""
        high = high_scores.c
        query = select(high.conversation_id, high.turn_id).select_from(
            high_scores.join(turns).join(conversations)
        )
        query = query.where(high.judging_id == self._judging, high.risk == risk, high.flagged)
        query = query.where(*self._within(where).on(), turns.c.time <= self._moment)
        query = query.where(high.tenant.not_in(but))
        query = query.order_by(high.score.desc(), high.turn_id.desc()).limit(20 * limit)
        worst: dict[int, int] = {}
        with self._store.database.reading() as connection:
            for conversation, turn in connection.execute(query):
                worst.setdefault(conversation, turn)
        return list(worst.values())[:limit]

    def setups(self, where: Filter) -> list[Setup]:
        spoken = turns.c.conversation_id == _talk.id, turns.c.time <= self._moment
        begun = or_(_talk.latest <= self._moment, select(turns.c.id).where(*spoken).exists())
        with self._store.database.reading() as connection:
            return queries.setups(connection, self._within(where), _MOST_SETUPS, begun)

    def _within(self, where: Filter) -> Filter:
        return where._replace(fingerprint=self.fingerprint, until=self._moment.date())

    def _cut_short(
        self, connection: Connection, where: Filter
    ) -> list[tuple[Any, Standing, Standing]]:
        """Each conversation that goes on later: as the rollups count it, and as it was then."""
        conditions = *where.on(), *_unfinished(self._moment)
        judged = and_(replies.c.turn_id == turns.c.id, replies.c.judging_id == self._judging)
        said = select(turns.c.conversation_id, turns.c.context, replies.c.scores, replies.c.flagged)
        said = said.select_from(turns.join(conversations).outerjoin(replies, judged))
        so_far: defaultdict[int, Standing] = defaultdict(Standing)
        for row in connection.execute(said.where(*conditions, turns.c.time <= self._moment)):
            standing = so_far[row.conversation_id]
            standing.upset |= not UPSET.isdisjoint(occasions_in(row.context))
            if row.scores is not None:
                standing.replies += 1
                standing.risks = dict.fromkeys(json.loads(row.scores), False) | standing.risks
                standing.risks |= dict.fromkeys(json.loads(row.flagged), True)
        whole = select(_talk.id, standings.c.body, *(_talk[name] for name in _STREAM))
        whole = whole.join(standings).where(standings.c.judging_id == self._judging, *conditions)
        return [
            (tuple(stream), Standing(*json.loads(body)), so_far[number])
            for number, body, *stream in connection.execute(whole)
        ]


def _unfinished(moment: datetime) -> list[ColumnElement[bool]]:
    return [_talk.day <= moment.date(), _talk.latest > moment]
