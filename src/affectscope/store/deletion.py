"""Deleting conversations, with all that was derived from them."""

import json
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from affectscope.core.errors import AffectscopeWarning
from affectscope.store.database import Database
from affectscope.store.rollups import Changes
from affectscope.store.schema import alerts, conversations, standings
from affectscope.store.totals import Standing

_STEP = 500  # conversations in one transaction, so that other writers get their turn


class Deleted(NamedTuple):
    conversations: int  # once for each fingerprint
    turns: int


def delete(
    database: Database, conditions: Sequence[ColumnElement[bool]], of_alerts: ColumnElement[bool]
) -> Deleted:
    """Alerts go last, or a check in between would open them again."""
    query = select(conversations.c.id, conversations.c.turns).where(*conditions).limit(_STEP)
    deleted = Deleted(0, 0)
    while True:
        with database.writing() as connection:
            sizes = {row.id: row.turns for row in connection.execute(query)}
            if not sizes:
                alerts_gone = connection.execute(alerts.delete().where(of_alerts)).rowcount
                break
            changes = Changes()
            counted = select(standings).where(standings.c.conversation_id.in_(sizes))
            for row in connection.execute(counted).all():
                changes.count(row.judging_id, Standing(*json.loads(row.body)), -1)
            changes.save(connection)
            # Turns, scores and verdicts go with them, by their foreign keys.
            connection.execute(conversations.delete().where(conversations.c.id.in_(sizes)))
        deleted = Deleted(deleted.conversations + len(sizes), deleted.turns + sum(sizes.values()))
    if (deleted.conversations or alerts_gone) and not database.scrub():
        message = f"Deleted text stays in {database.name} until its last reader closes it."
        warnings.warn(message, AffectscopeWarning, stacklevel=2)
    return deleted
