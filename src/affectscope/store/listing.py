"""Lists of conversations: which are in one, in what order, and the replies that put them there."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    and_,
    false,
    func,
    literal,
    or_,
    select,
)

from affectscope.core.errors import InputError
from affectscope.policy.rubric import Risk
from affectscope.store import search
from affectscope.store.database import rows_among
from affectscope.store.queries import Judgings, flags, inside, is_covered
from affectscope.store.records import ConversationSummary, Filter, label, short_text
from affectscope.store.schema import (
    ANY_RISK,
    LARGEST_ID,
    conversation_sums,
    conversations,
    high_scores,
    notable_replies,
    turns,
)
from affectscope.store.totals import ConversationSums, Notable

Order = Literal["newest", "oldest", "worst", "longest"]
Owner = Literal["tenant", "scenario", "all"]  # of a limit
_stored = conversations.c


class Listing(NamedTuple):
    """What narrows a list further than a `Filter` does, and its order."""

    risk: str | None = None  # flagged for it; "" is any
    having: Notable | None = None  # with such a reply
    held_to: Owner | None = None  # whose limit for `risk` is in force
    search: str | None = None
    order: Order = "newest"


class Listed(NamedTuple):
    summary: ConversationSummary
    key: str  # its place in the order
    replies: list[int]  # the ids of those that put it in the list, the worst first
    match: dict[str, Any] | None  # where a search found its words


class Lister:
    """One list, as one snapshot of the store has it."""

    def __init__(
        self,
        connection: Connection,
        judgings: Judgings,
        where: Filter,
        listing: Listing,
        risk: Risk | None = None,
    ) -> None:
        """`risk` is the policy's entry for `listing.risk`."""
        self._connection, self._judgings = connection, judgings
        self._where, self._listing = where, listing
        self._conditions = [*where.on(), or_(false(), *self._by_reader())]
        if risk and listing.held_to:
            self._conditions.append(_held_to(risk, listing.held_to))
        if text := (listing.search or "").strip():
            is_named = _stored.name == short_text(text)
            has_words = search.has_words(connection, text)
            # An id's words are in the index, unless it has none, or is too long to be kept whole.
            is_indexed = search.words_of(text) and short_text(text) == text
            self._conditions.append(has_words if is_indexed else or_(has_words, is_named))

    def total(self) -> int:
        query = select(func.count()).select_from(conversations).where(*self._conditions)
        return self._connection.execute(query).scalar_one()

    def page(
        self, limit: int, before: int | None = None, before_key: str | None = None
    ) -> list[Listed]:
        """`before` and `before_key` are the id and the key of the last one on the page before."""
        key, rises = self._key(), self._listing.order == "oldest"
        query = select(*_COLUMNS, key.label("key")).where(*self._conditions)
        if before is not None:
            number = min(max(before, 0), LARGEST_ID)
            last = literal(self._last_key(number, before_key), key.type)
            if rises:
                query = query.where(key >= last, or_(key > last, _stored.id > number))
            else:
                query = query.where(key <= last, or_(key < last, _stored.id < number))
        order = (key, _stored.id) if rises else (key.desc(), _stored.id.desc())
        rows = self._connection.execute(query.order_by(*order).limit(limit)).all()
        page, numbers = list(self._summaries(rows)), [row.id for row in rows]
        replies = self._replies(page)
        matches = search.first_matches(self._connection, self._listing.search or "", numbers)
        return [
            Listed(one, str(row.key), replies[one.id], matches.get(one.id))
            for one, row in zip(page, rows, strict=True)
        ]

    def one(self, number: int) -> ConversationSummary | None:
        query = select(*_COLUMNS).where(*self._conditions, _stored.id == number)
        return next(self._summaries(self._connection.execute(query).all()), None)

    def _replies(self, page: Sequence[ConversationSummary]) -> dict[int, list[int]]:
        found: defaultdict[int, list[int]] = defaultdict(list)
        worst = [] if self._listing.risk is None else [-high_scores.c.score]
        for fingerprint, (judging, _) in self._judgings.items():
            numbers = [one.id for one in page if one.fingerprint == fingerprint]
            theirs = select(turns.c.id).where(turns.c.conversation_id.in_(numbers))
            for query in self._causes(judging)[:1]:
                turn_id = query.selected_columns.turn_id
                ordered = query.where(turn_id.in_(theirs)).order_by(*worst, turn_id)
                for row in self._connection.execute(ordered):
                    found[row.conversation_id].append(row.turn_id)
        return found

    def _causes(self, judging: int) -> list[Select[*tuple[Any, ...]]]:
        """For each thing that is asked of a conversation, the replies that have it."""
        risk, having = self._listing.risk, self._listing.having
        high, notable = high_scores.c, notable_replies.c
        asked = [] if risk is None else [(high, flags(judging, risk))]
        if having:
            asked.append((notable, and_(notable.judging_id == judging, notable.kind == having)))
        by_model = Filter(model=self._where.model)
        return [
            select(row.conversation_id, row.turn_id).where(test, *inside(row.turn_id, by_model))
            for row, test in asked
        ]

    def _by_reader(self) -> Iterator[ColumnElement[bool]]:
        """A reader speaks for a conversation unless one before it has read all of it."""
        sums = conversation_sums.c
        for at, (judging, _) in enumerate(self._judgings.values()):
            tests: list[ColumnElement[bool]] = [
                _stored.id.in_(query.with_only_columns(query.selected_columns.conversation_id))
                for query in self._causes(judging)
            ]
            if not tests:
                ours = sums.conversation_id == _stored.id, sums.judging_id == judging
                tests.append(select(sums.judging_id).where(*ours).exists())
            elif at:
                tests.append(~is_covered(list(self._judgings)[:at]))
            yield and_(*tests)

    def _summaries(self, rows: Sequence[Row[*tuple[Any, ...]]]) -> Iterator[ConversationSummary]:
        """Each by the first reader that has read all of it, or else by the first that has any."""
        sums, risk = conversation_sums.c, self._listing.risk
        query = select(conversation_sums)
        query = query.where(sums.judging_id.in_([one.id for one in self._judgings.values()]))
        found = rows_among(self._connection, query, sums.conversation_id, (row.id for row in rows))
        bodies = {(row.conversation_id, row.judging_id): row.body for row in found}
        for row in rows:
            read = [
                (fingerprint, ConversationSums.from_json(body).whole)
                for fingerprint, (judging, _) in self._judgings.items()
                if (body := bodies.get((row.id, judging)))
            ]
            listed = [one for one in read if risk is None or _is_flagged(one[1].flagged, risk)]
            fingerprint, whole = max(listed or read, key=lambda one: one[1].turns == row.turns)
            own = {column.name: row._mapping[column] for column in _COLUMNS}
            yield ConversationSummary(
                **own, fingerprint=fingerprint, upset=whole.upset, flagged=whole.flagged
            )

    def _key(self) -> ColumnElement[Any]:
        if self._listing.order != "worst":
            return _stored.turns if self._listing.order == "longest" else _stored.latest
        high = high_scores.alias().c
        # As expressions, or SQLite would choose the index by score, and walk it for every row.
        ours = (high.judging_id + 0).in_([one.id for one in self._judgings.values()])
        worst = select(func.max(high.score)).where(high.conversation_id == _stored.id, ours)
        worst = worst.where(high.risk == short_text(self._listing.risk or ANY_RISK))
        return func.coalesce(worst.scalar_subquery(), 0.0)

    def _last_key(self, number: int, given: str | None) -> object:
        """A conversation that goes on moves in the order, so the key that it had is better."""
        if given is None:
            query = select(self._key()).where(_stored.id == number, *self._where.on())
            if (key := self._connection.scalar(query)) is None:
                raise InputError("`before` is no conversation here. Begin at the first page.")
            return key
        try:
            if self._listing.order == "longest":
                return min(max(int(given), 0), 2**31 - 1)
            if self._listing.order == "worst":
                return float(given)
            return datetime.fromisoformat(given).astimezone(UTC)
        except (ValueError, OverflowError):
            raise InputError("`before_key` is not the `next_key` of this order.") from None


_COLUMNS = [_stored[name] for name in ConversationSummary._fields if name in _stored]


def _is_flagged(flagged: Collection[str], risk: str) -> bool:
    return bool(flagged) if risk == ANY_RISK else risk in flagged


def _held_to(risk: Risk, owner: Owner) -> ColumnElement[bool]:
    tenants = [label(name) for name in risk.tenant if risk.in_force("limit", name, None)[0]]
    scenarios = [label(name) for name in risk.scenario if risk.in_force("limit", None, name)[0]]
    of_tenant, of_scenario = _stored.tenant.in_(tenants), _stored.scenario.in_(scenarios)
    if owner == "tenant":
        return of_tenant
    return and_(~of_tenant, of_scenario if owner == "scenario" else ~of_scenario)
