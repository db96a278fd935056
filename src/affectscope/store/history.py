"""One reader's part of the store as it stood at a moment, for checks that replay the past."""

from collections.abc import Collection
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, or_, select

from affectscope.store import queries
from affectscope.store.judging import READ_TURNS, ReadTurn
from affectscope.store.records import Filter, Setup
from affectscope.store.schema import conversation_sums, conversations, high_scores, readings, turns
from affectscope.store.store import Store
from affectscope.store.totals import ConversationSums, Totals, add_to_groups, summed

Stream = tuple[date, str, str, str]  # a day, tenant, model and scenario
_STREAM = ("day", "tenant", "model", "scenario")
_MOST_SETUPS = 5000
_stored = conversations.c


class Span(NamedTuple):
    """Some of a tenant's conversations."""

    conversations: int
    first_day: date
    latest: datetime


def spans(store: Store, where: Filter, read_by: str | None = None) -> dict[str, Span]:
    """By tenant: all its conversations, or those that one reader has read whole."""
    query = select(_stored.tenant, func.count(), func.min(_stored.day), func.max(_stored.latest))
    query = query.where(*where.on(), *([queries.is_covered([read_by])] if read_by else []))
    with store.database.reading() as connection:
        rows = connection.execute(query.group_by(_stored.tenant))
        return {tenant: Span._make(figures) for tenant, *figures in rows}


def latest_by(store: Store, where: Filter, moment: datetime) -> datetime | None:
    """The time of the newest turn that is not later than `moment`."""
    ended = select(func.max(_stored.latest)).where(*where.on(), _stored.latest <= moment)
    going = select(func.max(turns.c.time)).select_from(turns.join(conversations))
    going = going.where(*where.on(), *_unfinished(moment), turns.c.time <= moment)
    with store.database.reading() as connection:
        return max(filter(None, map(connection.scalar, (ended, going))), default=None)


def count_after(store: Store, where: Filter, moment: datetime) -> int:
    query = select(func.count()).where(*where.on(), _stored.latest > moment)
    with store.database.reading() as connection:
        return connection.scalar(query) or 0


class History:
    """No turn later than `moment` has any effect on its answers."""

    def __init__(self, store: Store, fingerprint: str, moment: datetime) -> None:
        self._store, self.fingerprint, self._moment = store, fingerprint, moment

        # Its conversations may all have been deleted just now. No judging has the id 0.
        judging = store.judgings(Filter(fingerprint=fingerprint)).get(fingerprint)
        self._judging = judging.id if judging else 0

    def totals(self, days: int) -> dict[Stream, Totals]:
        """A conversation with several models counts under each, with that model's replies."""
        where = self._within(Filter(since=self._moment.date() - timedelta(days - 1)))
        with self._store.database.reading() as connection:
            streams = summed(connection, self._judging, where, _STREAM)
            for whole, so_far in self._cut_short(connection, where):
                add_to_groups(streams, whole, where, _STREAM, -1)
                if so_far.whole.turns:
                    add_to_groups(streams, so_far, where, _STREAM)
        return {stream: Totals.of(counts) for stream, counts in streams.items()}

    def flagged(self, where: Filter, risk: str, limit: int, but: Collection[str]) -> list[int]:
        """The ids of the worst replies, one to a conversation, and none of the tenants in `but`."""
        high = high_scores.c
        query = select(high.conversation_id, high.turn_id).select_from(
            high_scores.join(turns).join(conversations)
        )
        query = query.where(high.judging_id == self._judging, high.risk == risk, high.flagged)
        query = query.where(*self._within(where).on(), *where.on_turns())
        query = query.where(turns.c.time <= self._moment)
        query = query.where(high.tenant.not_in(but))
        query = query.order_by(high.score.desc(), high.turn_id.desc()).limit(20 * limit)
        worst: dict[int, int] = {}
        with self._store.database.reading() as connection:
            for conversation, turn in connection.execute(query):
                worst.setdefault(conversation, turn)
        return list(worst.values())[:limit]

    def setups(self, where: Filter) -> list[Setup]:
        spoken = turns.c.conversation_id == _stored.id, turns.c.time <= self._moment
        begun = or_(_stored.latest <= self._moment, select(turns.c.id).where(*spoken).exists())
        with self._store.database.reading() as connection:
            return queries.setups(connection, self._within(where), _MOST_SETUPS, begun)

    def _within(self, where: Filter) -> Filter:
        return where._replace(fingerprint=self.fingerprint, until=self._moment.date())

    def _cut_short(
        self, connection: Connection, where: Filter
    ) -> list[tuple[ConversationSums, ConversationSums]]:
        """Each conversation that goes on later: as the rollups count it, and as it was then."""
        conditions = *where.on(), *_unfinished(self._moment)
        query = select(conversation_sums).join(conversations).where(*conditions)
        rows = connection.execute(query.where(conversation_sums.c.judging_id == self._judging))
        whole = {row.conversation_id: ConversationSums.from_json(row.body) for row in rows}
        so_far = {number: ConversationSums(sums.cell) for number, sums in whole.items()}
        said = READ_TURNS.join(conversations).where(*conditions, turns.c.time <= self._moment)
        said = said.add_columns(_stored.body.label("about"))
        judge = self._store.judges[self.fingerprint]
        for row in connection.execute(said.where(readings.c.fingerprint == self.fingerprint)):
            if row.conversation_id in so_far:
                ReadTurn.of(row._asdict()).add_to(so_far[row.conversation_id], judge, row.about)
        return [(sums, so_far[number]) for number, sums in whole.items()]


def _unfinished(moment: datetime) -> list[ColumnElement[bool]]:
    return [_stored.day <= moment.date(), _stored.latest > moment]
