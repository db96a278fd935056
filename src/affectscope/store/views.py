"""The half of `Store` that answers questions. Each takes a `Filter`."""

import os
from collections.abc import Generator, Sequence
from datetime import datetime
from typing import Any, Self

from sqlalchemy import and_, func, select

from affectscope.policy import PolicySource, load_policy
from affectscope.risks.rubric import Rubric
from affectscope.scored import ScoredTurn
from affectscope.store import queries, rollups, schema
from affectscope.store.database import Database
from affectscope.store.filters import Filter, label
from affectscope.store.judging import catch_up
from affectscope.store.loading import WHOLE_TURNS, scored_turns, stored_turns
from affectscope.store.records import Heading, ReaderInfo, Setup, StoredConversation, StoredTurn
from affectscope.store.schema import conversations, judgings, readers, replies, verdicts
from affectscope.store.totals import Totals

_WORDLESS_REPLY = '{"role":"assistant","text":""'


class Views:
    def __init__(
        self, address: str | os.PathLike[str], *, create: bool = False, policy: PolicySource = None
    ) -> None:
        self.policy = load_policy(policy)
        self.database = Database(address, create=create)
        self._rubrics: dict[str, Rubric] = {}
        self._rubric_fingerprint = Rubric(self.policy).fingerprint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def rubric(self, fingerprint: str) -> Rubric:
        if fingerprint not in self._rubrics:
            self._rubrics[fingerprint] = Rubric(self.policy)
        return self._rubrics[fingerprint]

    def unmeasured(self, fingerprint: str) -> list[str]:
        """The risks that this reader cannot score. None is known before a reply is scored."""
        where, rubric = Filter(fingerprint=fingerprint), self.rubric(fingerprint)
        if not rubric.has_judged:
            ours = replies.c.judging_id.in_(self.judgings(where).values())
            query = select(replies.c.turn_id).where(ours, replies.c.scores != "{}").limit(1)
            with self.database.reading() as connection:
                number = connection.scalar(query)
            if number is not None and (reply := self.turn(where, number)):
                rubric.scores(reply.scored.reading)
        return rubric.unmeasured if rubric.has_judged else []

    def fingerprints(self, where: Filter) -> list[str]:
        """Those with a conversation here. The one that was last written to comes first."""
        ours = conversations.c.fingerprint == readers.c.fingerprint
        held = select(conversations.c.id).where(ours, *where.on()).exists()
        query = select(readers.c.fingerprint).where(held).order_by(readers.c.last_turn.desc())
        with self.database.reading() as connection:
            return list(connection.scalars(query))

    def reader_names(self) -> dict[str, str]:
        """By fingerprint."""
        with self.database.reading() as connection:
            return {row.fingerprint: row.name for row in connection.execute(select(readers))}

    def info(self, where: Filter) -> list[ReaderInfo]:
        talk = conversations.c
        figures = func.count(), func.sum(talk.turns), func.min(talk.day), func.max(talk.day)
        query = select(talk.fingerprint, readers.c.name, *figures).where(*where.on())
        query = query.join(readers, readers.c.fingerprint == talk.fingerprint)
        query = query.group_by(talk.fingerprint, readers.c.name).order_by(func.min(talk.id))
        with self.database.reading() as connection:
            return list(map(ReaderInfo._make, connection.execute(query)))

    def latest(self, where: Filter) -> datetime | None:
        """The time of the newest turn."""
        query = select(conversations.c.latest).where(*where.on())
        query = query.order_by(conversations.c.latest.desc()).limit(1)
        with self.database.reading() as connection:
            newest: datetime | None = connection.scalar(query)
        return newest

    def turns(self, where: Filter, *, grouped: bool = True) -> Generator[ScoredTurn, None, None]:
        """Lazily: a conversation at a time, or else in the order in which they were stored."""
        order = [schema.turns.c.conversation_id] * grouped + [schema.turns.c.id]
        query = WHOLE_TURNS.where(*where.on()).order_by(*order).execution_options(yield_per=500)
        with self.database.reading() as connection, connection.execute(query) as rows:
            yield from scored_turns(rows)

    def totals(
        self, where: Filter, by: Sequence[str] = ()
    ) -> dict[str, dict[tuple[Any, ...], Totals]]:
        """By fingerprint, then by the values of `by`: "day", "tenant", "model" and so on."""
        judged = self.judgings(where)
        with self.database.reading() as connection:
            sums = {name: rollups.summed(connection, at, where, by) for name, at in judged.items()}
        return {
            name: {group: Totals.of(groups[group]) for group in sorted(groups)}
            for name, groups in sums.items()
        }

    def values(self, where: Filter) -> dict[str, list[str]]:
        """The tenants, models, scenarios, regions and endpoints here."""
        judged = self.judgings(where)
        with self.database.reading() as connection:
            return queries.values(connection, judged, where)

    def setups(self, where: Filter, limit: int = 2000) -> list[Setup]:
        """In order of day. The limit drops the earliest."""
        with self.database.reading() as connection:
            return queries.setups(connection, where, limit)

    def worst(
        self, where: Filter, risk: str = schema.ANY_RISK, limit: int = 20
    ) -> list[StoredTurn]:
        """The highest scores first, of those that reach half their threshold."""
        judged = self.judgings(where)
        with self.database.reading() as connection:
            return queries.worst(connection, judged, where, risk, limit)

    def for_review(
        self,
        where: Filter,
        *,
        risk: str | None = None,
        reviewer: str | None = None,
        before: int | None = None,
        limit: int = 20,
    ) -> list[StoredTurn]:
        """The newest replies with a review reason, or else those flagged for `risk`, less those
        that `reviewer` has answered or, for want of their text, cannot."""
        judged = self.judgings(where)
        conditions: list[Any] = [queries.is_due_for_review(judged, risk)]
        if reviewer is not None:
            theirs = verdicts.c.turn_id == replies.c.turn_id, verdicts.c.reviewer == label(reviewer)
            conditions.append(~select(verdicts.c.id).where(*theirs).exists())
            said = schema.turns.c
            wordless = said.id == replies.c.turn_id, said.body.startswith(_WORDLESS_REPLY)
            conditions.append(~select(said.id).where(*wordless).exists())
        conditions += [] if before is None else [replies.c.turn_id < _possible(before)]
        with self.database.reading() as connection:
            return queries.for_review(connection, judged, where, limit, *conditions)

    def conversations(
        self, where: Filter, *, risk: str | None = None, before: int | None = None, limit: int = 50
    ) -> list[Heading]:
        """The last stored first, flagged for `risk` ("" is any). `before` is a page's last id."""
        judged, conditions = self.judgings(where), where.on()
        conditions += [] if risk is None else [queries.is_flagged(judged, risk)]
        conditions += [] if before is None else [conversations.c.id < _possible(before)]
        with self.database.reading() as connection:
            return queries.headings(connection, judged, limit, *conditions)

    def conversation(self, where: Filter, number: int) -> StoredConversation | None:
        """By the store's id. None if it lies outside the filter."""
        judged, ours = self.judgings(where), conversations.c.id == _possible(number)
        with self.database.reading() as connection:
            if not (found := queries.headings(connection, judged, 1, ours, *where.on())):
                return None
            turns = stored_turns(connection, judged, ours)
        given = {key: value for t in reversed(turns) for key, value in t.scored.metadata.items()}
        settings = given["settings"] if isinstance(given.get("settings"), dict) else {}
        return StoredConversation(found[0], str(given.get("system", "")), settings, turns)

    def turn(self, where: Filter, number: int) -> StoredTurn | None:
        """By the store's id. None if it lies outside the filter."""
        judged, ours = self.judgings(where), schema.turns.c.id == _possible(number)
        with self.database.reading() as connection:
            return next(iter(stored_turns(connection, judged, ours, *where.on())), None)

    def judgings(self, where: Filter) -> dict[str, int]:
        """Each fingerprint's `judging_id`, once its turns are all judged under this policy."""
        ours = and_(
            judgings.c.fingerprint == readers.c.fingerprint,
            judgings.c.rubric == self._rubric_fingerprint,
        )
        current = judgings.c.last_turn >= readers.c.last_turn
        query = select(readers.c.fingerprint, judgings.c.id, current).outerjoin(judgings, ours)
        names = self.fingerprints(where)
        query = query.where(readers.c.fingerprint.in_(names))
        with self.database.reading() as connection:
            found = {name: (judging, done) for name, judging, done in connection.execute(query)}
        for name, (_, done) in list(found.items()):
            while not done:
                with self.database.writing() as connection:
                    done = catch_up(connection, name, self.rubric(name))
                    row = connection.execute(query.where(readers.c.fingerprint == name)).one()
                    found[name] = row.id, done
        return {name: found[name][0] for name in names}


def _possible(number: int) -> int:
    return min(max(number, 0), schema.LARGEST_ID)
