"""Deleting conversations, with all that was derived from them."""

import json
import warnings
from typing import Any, NamedTuple

from sqlalchemy import select

from affectscope.errors import AffectscopeWarning
from affectscope.store.database import Database
from affectscope.store.rollups import Changes
from affectscope.store.schema import conversations, standings
from affectscope.store.totals import Standing

_STEP = 500  # conversations in one transaction, so that other writers get their turn


class Deleted(NamedTuple):
    conversations: int  # once for each fingerprint
    turns: int


def delete_conversations(database: Database, *conditions: Any) -> Deleted:
    query = select(conversations.c.id, conversations.c.turns).where(*conditions).limit(_STEP)
    deleted = Deleted(0, 0)
    while True:
        with database.writing() as connection:
            sizes = {row.id: row.turns for row in connection.execute(query)}
            if not sizes:
                break
            changes = Changes()
            counted = select(standings).where(standings.c.conversation_id.in_(sizes))
            for row in connection.execute(counted).all():
                changes.count(row.judging_id, Standing(*json.loads(row.body)), -1)
            changes.save(connection)
            # Turns, scores and verdicts go with them, by their foreign keys.
            connection.execute(conversations.delete().where(conversations.c.id.in_(sizes)))
        deleted = Deleted(deleted.conversations + len(sizes), deleted.turns + sum(sizes.values()))
    if deleted.conversations and not database.scrub():
        message = f"Deleted text stays in {database.name} until its last reader closes it."
        warnings.warn(message, AffectscopeWarning, stacklevel=2)
    return deleted
