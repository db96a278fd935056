"""The server's schedule: checks for drift, and sends what they raise. Every replica runs one."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from affectscope.core.errors import AffectscopeError
from affectscope.core.reading import Reader
from affectscope.core.safe import one_line
from affectscope.drift.alerts import UNREAD
from affectscope.drift.check import Check, check_drift
from affectscope.drift.webhook import deliver_due
from affectscope.server.metrics import AlertMetrics, Metrics
from affectscope.server.recording import Storage
from affectscope.server.settings import Settings
from affectscope.server.wire import log
from affectscope.store import Store
from affectscope.store.alerts import Alerts, Deliveries
from affectscope.store.database import UnreachableError

_POLL, _RETRY, _GRACE = 1.0, 30.0, 0.3  # seconds
_LONGEST_HEADLINE = 300
_LONGEST_REST = 300.0  # seconds that a new log waits for its check, while logs keep coming


class Schedule:
    """A check is due every so often, and soon after a log has been ingested."""

    def __init__(self, every: float) -> None:
        self._every, self._rest = every, _POLL
        self._last: float | None = None
        self.logs = 0  # as the store counted them before the last check

    def is_due(self, logs: int, now: float) -> bool:
        if self._last is None or now - self._last >= self._every:
            return True
        if now - self._last < self._rest:
            return False
        # Each look is a chance of a false alert, so a stream of small logs gets ever fewer.
        self._rest = min(2 * self._rest, _LONGEST_REST) if logs != self.logs else _POLL
        return logs != self.logs

    def done(self, logs: int, now: float) -> None:
        self.logs, self._last = logs, now


class Monitor:
    def __init__(
        self, storage: Storage, settings: Settings, metrics: Metrics, words: Reader
    ) -> None:
        """`words` reads history again, where only an earlier version of it has."""
        self._words = words
        self.latest = Check()  # this replica's own, for its notes and thin series
        self._checked: datetime | None = None
        self._has_failed = False
        self._schedule = Schedule(settings.drift_every)
        self._storage, self._settings = storage, settings
        risks = [name for name, risk in settings.policy.risks.items() if risk.enabled]
        self._metrics = AlertMetrics(metrics.registry, [*risks, UNREAD])
        self._stopping = threading.Event()

    def alerts(self, store: Store) -> Alerts:
        return Alerts(store.database, notify=self._settings.webhook is not None)

    def status(self, store: Store) -> dict[str, Any]:
        """Of this replica's checks."""
        every = self._settings.drift_every
        is_behind = self._checked is None or store.logs_ingested() != self._schedule.logs
        return {
            "checked": self._checked and self._checked.isoformat(),
            "check_every": every,
            "check_due": bool(every) and is_behind,
            "check_failed": self._has_failed,
        }

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Each job has a thread, so that a slow check or receiver holds up nothing else."""
        jobs, every = [(self._count, _POLL)], self._settings.drift_every
        jobs += [(self._check, min(every, _POLL))] if every else []
        jobs += [(self._deliver, _POLL)] if self._settings.webhook else []
        threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            for thread in threads:
                thread.join(_GRACE)

    def _repeat(self, job: Callable[[Store], None], seconds: float) -> None:
        failure = ""
        while not self._stopping.is_set():
            try:
                with self._storage.using() as store:
                    job(store)
                failure = ""
            except Exception as error:
                if job == self._check:
                    self._has_failed = True
                    self._metrics.failures.inc()
                # `Storage` logs an outage itself.
                if repr(error) != failure and not isinstance(error, UnreachableError):
                    trace = not isinstance(error, AffectscopeError)
                    log.error("Watching for drift failed: %s", error, exc_info=trace)
                failure = repr(error)
            is_retry = failure and job == self._check
            self._stopping.wait(min(self._settings.drift_every, _RETRY) if is_retry else seconds)

    def _check(self, store: Store) -> None:
        logs = store.logs_ingested()
        if not (self._has_failed or self._schedule.is_due(logs, time.monotonic())):
            return
        check = check_drift(store, live=True, reader=self._words)
        kept = self.alerts(store)
        for alert in kept.record(check.alerts, check.now, check.recovered) if check.now else ():
            headline = one_line(alert.body["headline"], _LONGEST_HEADLINE)
            log.warning("Alert %d is %s: %s", alert.id, alert.state, headline)
        for doubt in check.doubts:
            if doubt not in self.latest.doubts:
                log.warning("%s", one_line(doubt.text, _LONGEST_HEADLINE))
        self.latest, self._checked, self._has_failed = check, datetime.now(UTC), False
        self._schedule.done(logs, time.monotonic())
        self._metrics.doubts.set(len(check.doubts))
        self._metrics.watched.set(check.watched)
        self._metrics.thin.set(len(check.thin))
        self._metrics.checked.set_to_current_time()

    def _count(self, store: Store) -> None:
        self._metrics.count(self.alerts(store).counts())
        self._metrics.pending.set(Deliveries(store.database).pending())

    def _deliver(self, store: Store) -> None:
        webhook = self._settings.webhook
        for cause in deliver_due(store, webhook) if webhook else ():
            self._metrics.attempts.labels("failed" if cause else "delivered").inc()
            if cause:
                log.warning("The webhook failed (%s). The message will be sent again.", cause)
            if self._stopping.is_set():
                return
