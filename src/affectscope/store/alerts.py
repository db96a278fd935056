"""An alert's life, and its messages for the webhook, each kept until it is delivered."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from affectscope.store.database import Database
from affectscope.store.records import label, short_text
from affectscope.store.schema import LARGEST_ID, alerts, deliveries

OPEN, ACKNOWLEDGED, RESOLVED = "open", "acknowledged", "resolved"
# An alert near its threshold comes and goes as a day grows, and would open again each time.
RESOLVES_AFTER = timedelta(days=1)
_lasting = alerts.c.resolved.is_(None)

LEASE = timedelta(minutes=2)  # after which a sender is taken for dead
_row = deliveries.c
_owed = _row.delivered.is_(None)


class Alert(NamedTuple):
    """`acknowledged` is by the clock. The other times are the data's."""

    id: int
    key: str
    fingerprint: str
    tenant: str | None
    state: str
    opened: datetime
    last_seen: datetime
    acknowledged: datetime | None
    acknowledged_by: str | None
    resolved: datetime | None
    body: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        own = self._asdict()
        body = own.pop("body")
        times = {key: at.isoformat() for key, at in own.items() if isinstance(at, datetime)}
        return own | times | dict(body)


class Alerts:
    """With `notify`, each change of state queues a delivery, in the same transaction."""

    def __init__(self, database: Database, *, notify: bool = False) -> None:
        self._database, self._notify = database, notify

    def record(
        self, bodies: Iterable[dict[str, Any]], now: datetime, recovered: Collection[str] = ()
    ) -> list[Alert]:
        """All that one check found, in the data up to `now`. Gives those it opened or resolved.

        An alert that goes unreported may only have lost its data, or be blamed on another series
        now. So it resolves only if its key is in `recovered`.
        """
        changed = []
        found = {body["key"]: body for body in reversed(list(bodies))}
        with self._database.writing() as connection:
            for alert in _select(connection, _lasting):
                if body := found.pop(alert.key, None):
                    if now >= alert.last_seen:
                        seen = {"last_seen": now, "fingerprint": body["fingerprint"]}
                        _update(connection, alert, body=body, **seen)
                elif alert.key in recovered and now - alert.last_seen >= RESOLVES_AFTER:
                    resolved = _update(connection, alert, state=RESOLVED, resolved=now)
                    self._announce(connection, "resolved", resolved)
                    changed.append(resolved)
            # A slow check must not bring back what a check of newer data has ended.
            for alert in _select(connection, alerts.c.resolved > now):
                found.pop(alert.key, None)
            for body in reversed(found.values()):
                named = {name: body[name] for name in ("fingerprint", "key", "tenant")}
                new = alerts.insert().values(state=OPEN, opened=now, last_seen=now, body=body)
                row = connection.execute(new.values(named).returning(alerts)).one()
                self._announce(connection, "opened", Alert._make(row))
                changed.append(Alert._make(row))
        return changed

    def acknowledge(self, number: int, who: str, tenant: str | None = None) -> Alert | None:
        """None if that tenant has no such alert. Only an open one changes."""
        if not 0 < number <= LARGEST_ID:
            return None
        with self._database.writing() as connection:
            alert = next(iter(_select(connection, alerts.c.id == number, *_of(tenant))), None)
            if alert and alert.state == OPEN:
                signed = {"acknowledged": datetime.now(UTC), "acknowledged_by": short_text(who)}
                alert = _update(connection, alert, state=ACKNOWLEDGED, **signed)
                self._announce(connection, "acknowledged", alert)
            return alert

    def listed(self, tenant: str | None = None, resolved: int = 20) -> list[Alert]:
        """The open ones, the acknowledged, and the last few resolved. The newest come first."""
        with self._database.reading() as connection:
            lasting = _select(connection, _lasting, *_of(tenant))
            ended = _select(connection, ~_lasting, *_of(tenant), limit=resolved)
        return sorted(lasting, key=lambda alert: alert.state != OPEN) + ended

    def counts(self) -> Counter[tuple[str, str, str]]:
        """Those that are not resolved, by state, risk and kind."""
        lasting = self.listed(resolved=0)
        return Counter((one.state, one.body["risk"], one.body["kind"]) for one in lasting)

    def _announce(self, connection: Connection, event: str, alert: Alert) -> None:
        if self._notify:
            payload = {"event": event, "alert": alert.to_dict()}
            due = datetime.now(UTC)
            connection.execute(
                deliveries.insert().values(alert_id=alert.id, payload=payload, next_try=due)
            )


def _of(tenant: str | None) -> list[Any]:
    return [] if tenant is None else [alerts.c.tenant == label(tenant)]


def _select(connection: Connection, *conditions: Any, limit: int | None = None) -> list[Alert]:
    query = select(alerts).where(*conditions).order_by(alerts.c.id.desc()).limit(limit)
    return list(map(Alert._make, connection.execute(query)))


def _update(connection: Connection, alert: Alert, **changes: Any) -> Alert:
    connection.execute(alerts.update().where(alerts.c.id == alert.id).values(changes))
    return alert._replace(**changes)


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
        self._set(delivery, next_try=next_try, last_error=short_text(cause))

    def _set(self, delivery: Delivery, **values: Any) -> None:
        with self._database.writing() as connection:
            connection.execute(deliveries.update().where(_row.id == delivery.id).values(values))
