"""Messages for the webhook. Each is kept until it is delivered."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select

from affectscope.store.database import Database
from affectscope.store.filters import label
from affectscope.store.schema import deliveries

LEASE = timedelta(minutes=2)  # after which a sender is taken for dead
_row = deliveries.c
_owed = _row.delivered.is_(None)


class Delivery(NamedTuple):
    id: int
    payload: dict[str, Any]
    attempts: int  # before this one


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pending(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(select(func.count()).where(_owed)) or 0

    def claim(self, now: datetime, *, due_by: datetime) -> Delivery | None:
        """One that is due, which nobody else gets during the lease. An alert's go in order."""
        firsts = select(func.min(_row.id)).where(_owed).group_by(_row.alert_id)
        due = select(_row.id, _row.payload, _row.attempts).order_by(_row.next_try, _row.id)
        due = due.where(_row.id.in_(firsts), _row.next_try <= due_by).limit(1)
        with self._database.reading() as connection:  # mostly none is, so writers are not held up
            if connection.execute(due).first() is None:
                return None
        with self._database.writing() as connection:
            if (row := connection.execute(due).first()) is None:
                return None
            claimed = deliveries.update().where(_row.id == row.id)
            connection.execute(claimed.values(next_try=now + LEASE, attempts=row.attempts + 1))
            return Delivery._make(row)

    def delivered(self, delivery: Delivery, now: datetime) -> None:
        self._set(delivery, delivered=now, last_error=None)

    def failed(self, delivery: Delivery, cause: str, next_try: datetime) -> None:
        self._set(delivery, next_try=next_try, last_error=label(cause))

    def _set(self, delivery: Delivery, **values: Any) -> None:
        with self._database.writing() as connection:
            connection.execute(deliveries.update().where(_row.id == delivery.id).values(values))
