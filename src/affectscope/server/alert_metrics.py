"""Drift and alerts, for Prometheus. No tenant is a label, since any log can name a new one."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge

_KINDS = ("step", "slide", "limit")


class AlertMetrics:
    """The alerts' gauges are the store's counts, so replicas agree: take `max`, not `sum`."""

    def __init__(self, registry: CollectorRegistry, risks: Iterable[str]) -> None:
        own: dict[str, Any] = {"namespace": "affectscope", "registry": registry}
        by = ["risk", "kind"]
        self._alerts = {
            "open": Gauge("alerts_open", "Alerts that nobody has acknowledged.", by, **own),
            "acknowledged": Gauge("alerts_acknowledged", "And not yet resolved.", by, **own),
        }
        self._labels = set(product(risks, _KINDS))
        self.checked = Gauge("drift_last_check_timestamp_seconds", "0 before the first.", **own)
        self.failures = Counter("drift_check_failures", "Checks that did not finish.", **own)
        self.watched = Gauge("drift_series_watched", "Series judged for change.", **own)
        self.thin = Gauge("drift_series_thin", "Series with too little data.", **own)
        self.pending = Gauge("webhook_pending", "Messages not yet delivered.", **own)
        self.attempts = Counter("webhook_attempts", "Calls of the webhook.", ["outcome"], **own)
        for outcome in ("delivered", "failed"):
            self.attempts.labels(outcome)

    def count(self, alerts: Mapping[tuple[str, str, str], int]) -> None:
        """By state, risk and kind. The rest are 0, so that a rule has a series to look at."""
        self._labels |= {(risk, kind) for _, risk, kind in alerts}
        for (state, gauge), (risk, kind) in product(self._alerts.items(), self._labels):
            gauge.labels(risk, kind).set(alerts.get((state, risk, kind), 0))
