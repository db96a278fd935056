"""What Prometheus reads. Labels come from the code and the readers, never from a request."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from affectscope.server.generation.frames import Frame

_LEFT = 499  # nginx's status for a client that left before its answer
_ALERT_KINDS = ("step", "slide", "limit")
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "affectscope", "registry": self.registry}
        self.requests = Counter("requests", "Requests.", ["route", "status"], **own)
        self.replies = Counter("replies", "Replies, by how they ended.", ["outcome"], **own)
        self.tokens = Counter("tokens", "Tokens written or passed on.", **own)
        self.first_token = Histogram(
            "time_to_first_token_seconds", "With time in the queue.", buckets=_SECONDS, **own
        )
        self.queue_depth = Gauge("queue_depth", "Replies that wait for their turn.", **own)
        self.writing = Gauge("replies_in_progress", "Replies being written.", **own)
        self.lost = Counter("exchanges_lost", "Exchanges that a listener missed.", **own)
        self.unstored = Counter("exchanges_unstored", "Exchanges that the store missed.", **own)
        self.waiting = Gauge("exchanges_waiting", "Exchanges on disk, for the store.", **own)
        self.traces = Counter("traces", "Traces, by what came of them.", ["outcome"], **own)
        self.remediations = Counter(
            "remediations", "Replies that showed a risk.", ["risk", "action", "outcome"], **own
        )
        self.excused = Counter("replies_excused", "Flags that an excuse lifted.", ["risk"], **own)
        kinds = ["scope", "source"]
        fifths, tenths = [n / 5 for n in range(-4, 6)], [n / 10 for n in range(1, 11)]
        self._valence = Histogram("valence", "Of frames.", kinds, buckets=fifths, **own)
        self._arousal = Histogram("arousal", "Of frames.", kinds, buckets=tenths, **own)
        self._states = Counter("states", "Frames, by dominant state.", [*kinds, "state"], **own)
        self._divergences = Counter("divergences", "Frames with a divergence.", kinds, **own)

    def observe(self, frame: Frame) -> None:
        if frame.unscored:
            return
        kind = (frame.scope, frame.source)
        self._valence.labels(*kind).observe(frame.valence)
        self._arousal.labels(*kind).observe(frame.arousal)
        self._states.labels(*kind, frame.dominant).inc()
        self._divergences.labels(*kind).inc(frame.divergence is not None)


class CountRequests:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = _LEFT

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, status).inc()


class AlertMetrics:
    """The alerts' gauges are the store's counts, so replicas agree: take `max`, not `sum`.

    No tenant is a label, since any log can name a new one.
    """

    def __init__(self, registry: CollectorRegistry, risks: Iterable[str]) -> None:
        own: dict[str, Any] = {"namespace": "affectscope", "registry": registry}
        by = ["risk", "kind"]
        self._alerts = {
            "open": Gauge("alerts_open", "Alerts that nobody has acknowledged.", by, **own),
            "acknowledged": Gauge("alerts_acknowledged", "And not yet resolved.", by, **own),
        }
        self._labels = set(product(risks, _ALERT_KINDS))
        self.checked = Gauge("drift_last_check_timestamp_seconds", "0 before the first.", **own)
        self.failures = Counter("drift_check_failures", "Checks that did not finish.", **own)
        self.watched = Gauge("drift_series_watched", "Series judged for change.", **own)
        self.thin = Gauge("drift_series_thin", "Series with too little data.", **own)
        self.doubts = Gauge("drift_doubts", "Reasons why the last check could not tell.", **own)
        self.pending = Gauge("webhook_pending", "Messages not yet delivered.", **own)
        self.attempts = Counter("webhook_attempts", "Calls of the webhook.", ["outcome"], **own)
        for outcome in ("delivered", "failed"):
            self.attempts.labels(outcome)

    def count(self, alerts: Mapping[tuple[str, str, str], int]) -> None:
        """By state, risk and kind. The rest are 0, so that a rule has a series to look at."""
        self._labels |= {(risk, kind) for _, risk, kind in alerts}
        for (state, gauge), (risk, kind) in product(self._alerts.items(), self._labels):
            gauge.labels(risk, kind).set(alerts.get((state, risk, kind), 0))
