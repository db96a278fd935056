"""An alert's life. Writers take turns, so it opens once however many servers check."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from affectscope.store.database import Database
from affectscope.store.filters import label
from affectscope.store.schema import LARGEST_ID, alerts, deliveries

OPEN, ACKNOWLEDGED, RESOLVED = "open", "acknowledged", "resolved"
# An alert near its threshold comes and goes as a day grows, and would open again each time.
RESOLVES_AFTER = timedelta(days=1)
_lasting = alerts.c.resolved.is_(None)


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

    def record(self, bodies: Iterable[dict[str, Any]], now: datetime) -> list[Alert]:
        """All that one check found, in the data up to `now`. Gives those it opened or resolved."""
        changed = []
        found = {(body["fingerprint"], body["key"]): body for body in bodies}
        with self._database.writing() as connection:
            for alert in _select(connection, _lasting):
                body = found.pop((alert.fingerprint, alert.key), None)
                if body and now >= alert.last_seen:
                    _update(connection, alert, last_seen=now, body=body)
                elif now - alert.last_seen >= RESOLVES_AFTER:
                    resolved = _update(connection, alert, state=RESOLVED, resolved=now)
                    self._announce(connection, "resolved", resolved)
                    changed.append(resolved)
            # A slow check must not bring back what a check of newer data has ended.
            for alert in _select(connection, alerts.c.resolved > now):
                found.pop((alert.fingerprint, alert.key), None)
            for body in found.values():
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
                signed = {"acknowledged": datetime.now(UTC), "acknowledged_by": label(who)}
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
