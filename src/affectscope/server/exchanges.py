"""The one place through which every finished exchange passes, off the path of the stream."""

import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from affectscope.server.wire import log

_MOST_WAITING = 1000


@dataclass(frozen=True)
class Exchange:
    tenant: str | None
    messages: list[dict[str, Any]]
    model: str | None
    settings: dict[str, Any]  # the rest of the request: temperature, seed, metadata…
    reply: str
    endpoint: str
    time: datetime  # when it was asked, in UTC
    labels: dict[str, str] = field(default_factory=dict)  # as `labels_of` gives them
    metadata: dict[str, Any] = field(default_factory=dict)  # stored with the reply


class Exchanges:
    """Listeners are called in order on one thread. One that is slow or fails costs no reply."""

    def __init__(self, on_lost: Callable[[], object]) -> None:
        self.listeners: list[Callable[[Exchange], object]] = []
        self.on_overflow: list[Callable[[Exchange], object]] = []  # called on the event loop
        self._on_lost = on_lost
        self._waiting: queue.Queue[Exchange | None] = queue.Queue(_MOST_WAITING)
        self._thread = threading.Thread(target=self._deliver, name="exchanges", daemon=True)
        self._thread.start()

    def publish(self, exchange: Exchange) -> None:
        try:
            self._waiting.put_nowait(exchange)
        except queue.Full:
            self._on_lost()
            for listener in self.on_overflow:
                listener(exchange)

    def close(self) -> None:
        """Returns once all that waited is delivered."""
        self._waiting.put(None)
        self._thread.join()

    def _deliver(self) -> None:
        for exchange in iter(self._waiting.get, None):
            for listener in self.listeners:
                try:
                    listener(exchange)
                except Exception:
                    log.exception("A listener failed on an exchange.")
                    self._on_lost()
