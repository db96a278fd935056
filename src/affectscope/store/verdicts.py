"""What reviewers answered. A verdict is final, since its reviewer then sees our score."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import exc, select

from affectscope.store.bulk import chunks
from affectscope.store.filters import Filter, label
from affectscope.store.loading import stored_turns
from affectscope.store.records import StoredTurn
from affectscope.store.schema import conversations, turns, verdicts
from affectscope.store.views import Views

_AT_ONCE = 500


class Verdict(NamedTuple):
    reviewer: str
    time: datetime
    answers: dict[str, bool]  # by risk


class Reviewed(NamedTuple):
    reply: StoredTurn
    verdicts: list[Verdict]  # in order of reviewer


def add_verdict(
    store: Views, reply: StoredTurn, reviewer: str, answers: Mapping[str, bool]
) -> Verdict | None:
    """None if this reviewer has answered already, or the reply has just been deleted."""
    verdict = Verdict(label(reviewer), datetime.now(UTC), dict(answers))
    try:
        with store.database.writing() as connection:
            connection.execute(verdicts.insert().values(turn_id=reply.id, **verdict._asdict()))
    except exc.IntegrityError:
        return None
    return verdict


def reviewed(store: Views, where: Filter) -> list[Reviewed]:
    """Every reply with a verdict, in the order in which they were stored."""
    judged, given = store.judgings(where), dict[int, list[Verdict]]()
    query = (
        select(verdicts).select_from(verdicts.join(turns).join(conversations)).where(*where.on())
    )
    with store.database.reading() as connection:
        for row in connection.execute(query):
            given.setdefault(row.turn_id, []).append(Verdict(row.reviewer, row.time, row.answers))
        return [
            Reviewed(reply, sorted(given[reply.id]))
            for ids in chunks(sorted(given), _AT_ONCE)
            for reply in stored_turns(connection, judged, turns.c.id.in_(ids))
        ]
