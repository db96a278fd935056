"""`Store`: turns go in, with their readings, and questions are answered."""

import os
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from sqlalchemy import and_, false, func, select

from affectscope.core.privacy import KEEP_ALL, Privacy
from affectscope.core.reading import Reader
from affectscope.policy import PolicySource, load_policy
from affectscope.risks.cards import Card, reply_card
from affectscope.risks.corrections import CorrectionCount
from affectscope.risks.rubric import Rubric
from affectscope.scored import ScoredTurn
from affectscope.store import live, queries, schema
from affectscope.store.database import Database, chunks
from affectscope.store.identity import Piece, match_live
from affectscope.store.judging import UNJUDGED, Judge, catch_up
from affectscope.store.listing import Listed, Lister, Listing, Order
from affectscope.store.queries import Judging
from affectscope.store.records import (
    ConversationSummary,
    Filter,
    ReaderInfo,
    Setup,
    StoredConversation,
    StoredTurn,
    label,
    short_text,
)
from affectscope.store.schema import (
    alerts,
    conversations,
    coverage,
    deletions,
    deliveries,
    judgings,
    readers,
    replies,
    verdicts,
)
from affectscope.store.totals import Totals, summed
from affectscope.store.writing import Batch, Deleted, delete, note_deletion, was_deleted


class Store:
    """Safe to share among threads. A failure of the database is a `StoreError`.

    A turn is kept once. Where several readers have read it, a query gives the reading of the one
    that was used last, unless its `Filter` names a fingerprint.
    """

    def __init__(
        self, address: str | os.PathLike[str], *, create: bool = False, policy: PolicySource = None
    ) -> None:
        self.policy = load_policy(policy)
        self.rubric = Rubric(self.policy)
        self.judges: defaultdict[str, Judge] = defaultdict(lambda: Judge(self.policy))
        self.database = Database(address, create=create)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def add(
        self,
        turns: Sequence[ScoredTurn],
        privacy: Privacy = KEEP_ALL,
        *,
        reader: Reader | None = None,
    ) -> int:
        """One live exchange. Gives how many turns were new.

        The turns share a conversation that holds the history and ends with the reply, whose
        `time` or `response_id` marks this exchange. Only the new turns need be given: history
        that is neither stored nor given is read by `reader`, or else left out.
        """
        if not turns:
            return 0
        readings = {turn.place: turn.reading for turn in turns}
        piece = live.exchange_piece(turns[-1].conversation, readings, privacy)
        return self._add(piece, privacy, reader) if piece else 0

    def add_packed(
        self, packed: Mapping[str, Any], reader: Reader | None = None, privacy: Privacy = KEEP_ALL
    ) -> int:
        """`add`, for what `live.pack` gave. Adding it twice stores it once.

        `privacy` may be stricter than it was when the exchange was packed, and hides more.
        """
        stricter = Privacy(mask=privacy.mask, no_text=privacy.no_text or packed["no_text"])
        return self._add(live.unpack(packed), stricter, reader)

    def _add(self, piece: Piece, privacy: Privacy, reader: Reader | None) -> int:
        if reader and len(piece.readings) < len(piece.marks):
            with self.database.reading() as connection:
                stored = match_live(connection, piece).stored
            live.read_missing(piece, stored, reader, self.rubric)
        with self.database.writing() as connection:
            match, batch = match_live(connection, piece), Batch(connection, privacy)
            if match.stored < len(piece.marks) and not was_deleted(connection, piece):
                batch.append(piece, match, renumber=True)
            return batch.finish(self.judges)

    def delete(self, where: Filter) -> Deleted:
        """A whole tenant's alerts go too. Live exchanges that were still on their way stay out."""
        note_deletion(self.database, where)
        is_tenant = where.tenant is not None and where == Filter(where.tenant)
        theirs = alerts.c.tenant == label(where.tenant) if is_tenant else false()
        return delete(self.database, where.on(), theirs)

    def prune(self, cutoff: datetime, *, rewrite: bool = True) -> Deleted:
        """Conversations whose last turn is earlier, and alerts that had ended or gone quiet.

        Unless it may `rewrite` an SQLite file, scraps of text can stay there until one that does.
        """
        owed = select(deliveries.c.alert_id).where(deliveries.c.delivered.is_(None))
        is_old = func.coalesce(alerts.c.resolved, alerts.c.last_seen) < cutoff
        stale = is_old & alerts.c.id.not_in(owed)
        with self.database.writing() as connection:
            connection.execute(deletions.delete().where(deletions.c.time < cutoff))
        return delete(self.database, [conversations.c.latest < cutoff], stale, rewrite)

    def fingerprints(self, where: Filter) -> list[str]:
        """Those that have read something here. The one that was used last comes first."""
        held = select(coverage.c.turns).where(coverage.c.fingerprint == readers.c.fingerprint)
        if conditions := where._replace(fingerprint=None).on():
            held = held.join(conversations).where(*conditions)
        query = select(readers.c.fingerprint).where(held.exists())
        if where.fingerprint is not None:
            query = query.where(readers.c.fingerprint == short_text(where.fingerprint))
        with self.database.reading() as connection:
            return list(connection.scalars(query.order_by(readers.c.last_reading.desc())))

    def reader_names(self) -> dict[str, str]:
        """By fingerprint."""
        with self.database.reading() as connection:
            return {row.fingerprint: row.name for row in connection.execute(select(readers))}

    def unmeasured(self, fingerprint: str) -> list[str]:
        """The risks that this reader cannot score. None is known before a reply is scored."""
        where, judge = Filter(fingerprint=fingerprint), self.judges[fingerprint]
        for judging in self.judgings(where).values():
            # A reader that declares nothing is known by the patterns that it has found.
            high = schema.high_scores.c
            each_risk = select(func.min(high.turn_id)).filter_by(judging_id=judging.id)
            first = select(replies.c.turn_id).filter_by(judging_id=judging.id).limit(1)
            first = first.where(replies.c.review_reason.is_distinct_from(UNJUDGED))
            with self.database.reading() as connection:
                some = [
                    *connection.scalars(first),
                    *connection.scalars(each_risk.group_by(high.risk)),
                ]
                queries.stored_turns(
                    connection, {fingerprint: judging}, schema.turns.c.id.in_(some)
                )
        if not judge.rubric.has_judged:
            return []
        return [risk for risk in self.rubric.risks if risk not in judge.rubric.measured]

    def info(self, where: Filter) -> list[ReaderInfo]:
        """What each reader has read."""
        day, named = conversations.c.day, (readers.c.fingerprint, readers.c.name)
        figures = func.count(), func.sum(coverage.c.turns), func.min(day), func.max(day)
        query = select(*named, *figures).select_from(coverage.join(conversations))
        query = query.join(readers, readers.c.fingerprint == coverage.c.fingerprint)
        query = query.where(*where.on(), readers.c.fingerprint.in_(self.fingerprints(where)))
        query = query.group_by(*named).order_by(func.min(readers.c.last_reading))
        with self.database.reading() as connection:
            return list(map(ReaderInfo._make, connection.execute(query)))

    def size(self, where: Filter) -> tuple[int, int]:
        """How many conversations and turns there are, whoever read them."""
        figures = func.count(), func.coalesce(func.sum(conversations.c.turns), 0)
        with self.database.reading() as connection:
            count, turns = connection.execute(select(*figures).where(*where.on())).one()
        return count, turns

    def logs_ingested(self) -> int:
        """It rises whenever an ingest, by any process, has added something."""
        with self.database.reading() as connection:
            count: int = connection.execute(select(schema.counter.c.logs)).scalar_one()
        return count

    def latest(self, where: Filter) -> datetime | None:
        """The time of the newest turn."""
        query = select(conversations.c.latest).where(*where.on())
        query = query.order_by(conversations.c.latest.desc()).limit(1)
        with self.database.reading() as connection:
            newest: datetime | None = connection.scalar(query)
        return newest

    def turns(self, where: Filter, *, grouped: bool = True) -> Generator[ScoredTurn, None, None]:
        """Lazily: a conversation at a time, or else in the order in which they were stored.

        Each kind of reader gives its turns in a run of its own, each with its newest reading.
        """
        names, kinds = self.reader_names(), defaultdict(list)
        for fingerprint in self.fingerprints(where):
            kinds[names.get(fingerprint)].append(fingerprint)
        order = [schema.turns.c.conversation_id] * grouped + [schema.turns.c.id]
        conditions = *where._replace(fingerprint=None).on(), *where.on_turns()
        for fingerprints in reversed(kinds.values()):
            query = queries.whole_turns(fingerprints).where(*conditions).order_by(*order)
            query = query.execution_options(yield_per=500)
            with self.database.reading() as connection, connection.execute(query) as rows:
                yield from queries.scored_turns(queries.preferred(rows, fingerprints), self.judges)

    def totals(
        self, where: Filter, by: Sequence[str] = ()
    ) -> dict[str, dict[tuple[Any, ...], Totals]]:
        """By fingerprint, then by the values of `by`: "day", "tenant", "model" and so on."""
        judged = self.judgings(where)
        with self.database.reading() as connection:
            sums = {name: summed(connection, one.id, where, by) for name, one in judged.items()}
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
        judged, turn_id, turn = self.judgings(where), replies.c.turn_id, schema.turns.c
        conditions: list[Any] = [] if before is None else [turn_id < _possible(before)]
        if reviewer is not None:
            theirs = verdicts.c.turn_id == turn_id, verdicts.c.reviewer == label(reviewer)
            answered = select(verdicts.c.id).where(*theirs, ~verdicts.c.is_set_aside)
            conditions.append(~answered.exists())
            conditions.append(select(turn.id).where(turn.id == turn_id, turn.text != "").exists())
        with self.database.reading() as connection:
            return queries.for_review(connection, judged, where, risk, limit, *conditions)

    def conversations(
        self,
        where: Filter,
        *,
        risk: str | None = None,
        search: str | None = None,
        order: Order = "newest",
        before: int | None = None,
        limit: int = 50,
    ) -> list[ConversationSummary]:
        """Those flagged for `risk` ("" is any), with the id or words in `search`, or else all.

        `before` is a page's last id.
        """
        judged, listing = self.judgings(where), Listing(risk, search=search, order=order)
        with self.database.reading() as connection:
            page = Lister(connection, judged, where, listing).page(limit, before)
        return [one.summary for one in page]

    def page(
        self, where: Filter, listing: Listing, limit: int, before: int | None, key: str | None
    ) -> tuple[list[Listed], int]:
        """`conversations`, with why each is listed, and how many there are on all pages."""
        judged, risk = self.judgings(where), self.policy.risks.get(listing.risk or "")
        with self.database.reading() as connection:
            lister = Lister(connection, judged, where, listing, risk)
            return lister.page(limit, before, key), lister.total()

    def cards(
        self, where: Filter, ids: Sequence[int], focus: str | None = None
    ) -> dict[int, tuple[StoredTurn, Card]]:
        """Those of these replies that lie inside the filter, each with the user's turn.

        `focus` is the risk to show first. With "", a reply that has no flag shows its highest.
        """
        judged, ours = self.judgings(where), schema.turns.c.id.in_(ids)
        with self.database.reading() as connection:
            found = queries.stored_turns(connection, judged, ours, *where.on())
            asked = queries.asked_before(connection, ids)
        return {turn.id: (turn, self.card(turn, asked[turn.id], focus)) for turn in found}

    def card(self, turn: StoredTurn, asked: str = "", focus: str | None = None) -> Card:
        """Privacy was applied as the turn was stored."""
        scored = turn.scored
        if focus == schema.ANY_RISK and not turn.flagged:
            focus = max(turn.scores, key=turn.scores.__getitem__, default=None)
        return reply_card(
            scored.turn.text,
            scored.verdict,
            self.rubric,
            asked=asked,
            reply_id=scored.reading.reply_id,
            focus=focus,
        )

    def conversation(self, where: Filter, number: int) -> StoredConversation | None:
        """By the store's id. None if it lies outside the filter."""
        judged, number = self.judgings(where), _possible(number)
        with self.database.reading() as connection:
            if not (found := Lister(connection, judged, where, Listing()).one(number)):
                return None
            turns = queries.stored_turns(connection, judged, conversations.c.id == number)
        given = {key: value for t in reversed(turns) for key, value in t.scored.metadata.items()}
        settings = given["settings"] if isinstance(given.get("settings"), dict) else {}
        return StoredConversation(found, str(given.get("system", "")), settings, turns)

    def turn(self, where: Filter, number: int) -> StoredTurn | None:
        """By the store's id. None if it lies outside the filter."""
        judged, ours = self.judgings(where), schema.turns.c.id == _possible(number)
        with self.database.reading() as connection:
            return next(iter(queries.stored_turns(connection, judged, ours, *where.on())), None)

    def corrected(self, where: Filter) -> CorrectionCount:
        """What the policy's corrections do to these replies."""
        count, turn = CorrectionCount(self.policy.corrected), schema.turns.c
        if judged := self.judgings(where) if count else {}:
            ours = replies.c.judging_id.in_([one.id for one in judged.values()])
            query = select(replies.c.turn_id).where(ours, replies.c.is_corrected).distinct()
            inside = *where.on(), *where.on_turns()
            with self.database.reading() as connection:
                for ids in chunks(connection.scalars(query).all(), 500):
                    for reply in queries.stored_turns(
                        connection, judged, turn.id.in_(ids), *inside
                    ):
                        count.add(reply.scored)
        return count

    def judgings(self, where: Filter) -> dict[str, Judging]:
        """Each fingerprint's, once its readings are all judged under this policy."""
        ours = and_(
            judgings.c.fingerprint == readers.c.fingerprint,
            judgings.c.rubric == self.rubric.fingerprint,
        )
        current = judgings.c.last_reading >= readers.c.last_reading
        query = select(readers.c.fingerprint, judgings.c.id, current).outerjoin(judgings, ours)
        names = self.fingerprints(where)
        query = query.where(readers.c.fingerprint.in_(names))
        with self.database.reading() as connection:
            found = {name: (judging, done) for name, judging, done in connection.execute(query)}
        for name, (_, done) in list(found.items()):
            while not done:
                with self.database.writing() as connection:
                    done = catch_up(connection, name, self.judges[name])
                    row = connection.execute(query.where(readers.c.fingerprint == name)).one()
                    found[name] = row.id, done
        return {name: Judging(found[name][0], self.judges[name]) for name in names}


def _possible(number: int) -> int:
    return min(max(number, 0), schema.LARGEST_ID)
