"""The server's hold on the store. It opens late and again, so that chat never depends on it."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator

from affectscope.server.metrics import Metrics
from affectscope.server.settings import Settings
from affectscope.server.wire import log
from affectscope.store import Privacy, Store, StoreError
from affectscope.store.database import UnreachableError

_SLOW_FAILURE = 1.0  # seconds
_PRUNE_EVERY = 3600


class Storage:
    """A store that can never work, such as a newer version's, is refused at once."""

    def __init__(self, address: str, settings: Settings, metrics: Metrics) -> None:
        self.privacy = settings.privacy or Privacy()
        self._address, self._policy, self._metrics = address, settings.policy, metrics
        self._store: Store | None = None
        self._failure, self._next_try = "", 0.0
        self._unstored: Counter[str | None] = Counter()
        self._opening, self._counting = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        with contextlib.suppress(UnreachableError):
            self._opened()
        self._pruner = threading.Thread(target=self._prune, name="retention", daemon=True)
        self._pruner.start()

    def _opened(self) -> Store:
        with self._opening:
            if time.monotonic() < self._next_try:
                raise UnreachableError(self._failure)
            if self._store is None:
                with self._watched():
                    self._store = Store(self._address, create=True, policy=self._policy)
            return self._store

    @contextlib.contextmanager
    def using(self) -> Iterator[Store]:
        """The open store, or `StoreError`. It may block, so call it off the event loop."""
        store = self._opened()
        with self._watched():
            yield store

    def count_unstored(self, tenant: str | None) -> None:
        with self._counting:
            self._unstored[tenant] += 1
        self._metrics.unstored.inc()

    def unstored(self, tenant: str | None) -> int:
        """Exchanges since the server started. None is every tenant."""
        with self._counting:
            return self._unstored.total() if tenant is None else self._unstored[tenant]

    def close(self) -> None:
        self._closed.set()
        self._pruner.join()
        if self._store:
            self._store.close()

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        """The start and the end of an outage are logged, once each."""
        began = time.monotonic()
        try:
            yield
        except UnreachableError as error:
            if not self._failure:
                log.warning("%s Chat goes on, and is not recorded.", error)
            self._failure, spent = str(error), time.monotonic() - began
            # Or each exchange in the queue would wait out a timeout of its own.
            self._next_try = time.monotonic() + min(spent, 10) if spent > _SLOW_FAILURE else 0.0
            raise
        if self._failure:
            self._failure = ""
            log.warning("The store answers again.")

    def _prune(self) -> None:
        while cutoff := self.privacy.cutoff:
            wait = 60
            with contextlib.suppress(StoreError), self.using() as store:
                store.prune(cutoff)
                wait = _PRUNE_EVERY
            if self._closed.wait(wait):
                return
