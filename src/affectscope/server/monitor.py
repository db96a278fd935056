"""The server's schedule: checks for drift, and sends what they raise. Every replica runs one."""

import contextlib
import threading
from collections.abc import Callable, Iterator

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


class Monitor:
    def __init__(
        self, storage: Storage, settings: Settings, metrics: Metrics, words: Reader
    ) -> None:
        """`words` reads history again, where only an earlier version of it has."""
        self._words = words
        self.latest = Check()  # this replica's own, for its notes and thin series
        self._storage, self._settings = storage, settings
        risks = [name for name, risk in settings.policy.risks.items() if risk.enabled]
        self._metrics = AlertMetrics(metrics.registry, [*risks, UNREAD])
        self._stopping = threading.Event()

    def alerts(self, store: Store) -> Alerts:
        return Alerts(store.database, notify=self._settings.webhook is not None)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Each job has a thread, so that a slow check or receiver holds up nothing else."""
        jobs = [(self._count, _POLL)]
        jobs += [(self._check, self._settings.drift_every)] if self._settings.drift_every else []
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
                self._metrics.failures.inc(job == self._check)
                # `Storage` logs an outage itself.
                if repr(error) != failure and not isinstance(error, UnreachableError):
                    trace = not isinstance(error, AffectscopeError)
                    log.error("Watching for drift failed: %s", error, exc_info=trace)
                failure = repr(error)
            self._stopping.wait(min(seconds, _RETRY) if failure else seconds)

    def _check(self, store: Store) -> None:
        check = check_drift(store, live=True, reader=self._words)
        kept = self.alerts(store)
        for alert in kept.record(check.alerts, check.now, check.recovered) if check.now else ():
            headline = one_line(alert.body["headline"], _LONGEST_HEADLINE)
            log.warning("Alert %d is %s: %s", alert.id, alert.state, headline)
        for doubt in check.doubts:
            if doubt not in self.latest.doubts:
                log.warning("%s", one_line(doubt.text, _LONGEST_HEADLINE))
        self.latest = check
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
