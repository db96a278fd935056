"""Live traffic on its way into the store. Chat never waits for it, nor fails with it.

A reply that was sent becomes an `Exchange`. `Exchanges` hands it to the `Recorder` on another
thread, which stores it at once if it can, and otherwise leaves it in the `Backlog` until it can.
"""

import contextlib
import json
import math
import queue
import threading
import time
import uuid
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from affectscope.chat.function import in_background
from affectscope.core.errors import ConfigError
from affectscope.core.labels import fold_label
from affectscope.core.reading import Context, Reader, Reading, in_order
from affectscope.core.transcript import ASSISTANT, TOO_LONG, Conversation, Turn, as_conversation
from affectscope.inputs.conversations import cleaned
from affectscope.inputs.formats.openai import parse
from affectscope.inputs.layout import Layout, settings_in
from affectscope.inputs.records import UnusableRecordError
from affectscope.risks.rubric import Rubric, context_turns, judge_next
from affectscope.scored import ScoredTurn
from affectscope.server.backlog import Backlog, Waiting, usual_folders
from affectscope.server.metrics import Metrics
from affectscope.server.settings import Limits, Settings
from affectscope.server.wire import ApiError, log
from affectscope.store import Store, StoreError
from affectscope.store.database import UnreachableError
from affectscope.store.live import pack

_MOST_IN_MEMORY = 1000  # exchanges that wait for the reader
_REMEMBERED_READINGS = 4096
_FROM_MESSAGES = ("tool_calls", "tool_failures", "unread")
_STAND_IN = {"role": ASSISTANT, "content": "The reply."}
# Of one history, so many times the longest turn is read, with so many characters added a turn.
_LONGEST_TURNS, _PER_TURN = 10, 200
# In seconds.
_FIRST_OPENING = 10.0  # after this, the server starts without its store
_STORE_TIMEOUT = 3.0  # after this, an exchange goes to the backlog
_SLOW_FAILURE, _RETRY, _PRUNE_EVERY = 1.0, 0.5, 3600
_LAST_READING, _LAST_WRITING = 4.0, 6.5  # after the server is told to stop


@dataclass(frozen=True)
class Exchange:
    tenant: str | None
    messages: list[dict[str, Any]]
    model: str | None
    settings: dict[str, Any]  # the rest of the request: temperature, seed, metadata…
    reply: Turn  # as it was sent; its metadata is stored with it
    endpoint: str
    time: datetime  # when it was asked, in UTC
    labels: dict[str, str] = field(default_factory=dict)  # as `labels_of` gives them

    def conversation(self, longest: int = Limits.prompt) -> Conversation:
        """The history and the reply, as a log of the same messages would give them."""
        # The stand-in picks up what a log notes on a reply, such as the tools called before it.
        turns = (logged := logged_conversation([*self.messages, _STAND_IN], longest)).turns
        _mark_unread(turns[:-1], longest)
        for turn in turns:
            # A message's other keys are the client's, and must not refile it.
            kept = {key: turn.metadata[key] for key in _FROM_MESSAGES if key in turn.metadata}
            turn.metadata = kept | {"time": self.time.isoformat()}
        turns[-1].text = self.reply.text
        turns[-1].metadata |= {"response_id": uuid.uuid4().hex} | self.reply.metadata
        metadata: dict[str, Any] = self.labels | {
            "tenant": self.tenant,
            "model": self.model,
            "endpoint": self.endpoint,
            "system": Context.after(logged).system,
            "settings": settings_in(self.settings),
        }
        name = metadata.pop("conversation", "")
        if self.reply.failed and not name:
            # A retry finds its conversation by its last stored reply, which must stay the last.
            replies = (at for at, turn in enumerate(turns[:-1]) if turn.role == ASSISTANT)
            turns = turns[max(replies, default=-1) + 1 :]
        shared = {key: value for key, value in metadata.items() if value}
        made_up = f"live-{uuid.uuid4().hex[:12]}"
        return cleaned(Conversation(turns, name or made_up, shared, named=bool(name)))


def logged_conversation(
    messages: Sequence[Mapping[str, Any]], longest: int | None = None
) -> Conversation:
    """A request's messages as a log would give them. Of a text over `longest`, the ends stay."""
    whole = _parsed(messages)
    if longest:
        for turn in whole.turns:
            turn.text = _ends(turn.text, longest)
        for metadata in (whole.metadata, *(turn.metadata for turn in whole.turns)):
            if isinstance(system := metadata.get("system"), str):
                metadata["system"] = _ends(system, longest)
    return whole


def _ends(text: str, longest: int) -> str:
    """A question comes before what is pasted, or after it. The result is still over `longest`."""
    half = longest // 2 + 1
    return text if len(text) <= longest else f"{text[:half]}\n[…]\n{text[-half:]}"


def _mark_unread(history: Sequence[Turn], longest: int) -> None:
    """A turn that was shortened has no score, and nor has the start of a very long history."""
    left = max(longest, Limits.prompt) * _LONGEST_TURNS
    for turn in reversed(history):
        left -= len(turn.text) + _PER_TURN
        if not turn.unread and (left < 0 or len(turn.text) > longest):
            turn.metadata["unread"] = TOO_LONG


def _as_context(turn: Turn) -> Turn:
    """What is left of a long turn still tells what the reply answers."""
    return replace(turn, metadata={}) if turn.unread == TOO_LONG else turn


def _parsed(messages: Sequence[Mapping[str, Any]]) -> Conversation:
    with contextlib.suppress(UnusableRecordError):
        parsed = parse({"messages": list(messages)}, Layout(), "messages")
        if isinstance(parsed, Conversation):
            return parsed
    return as_conversation(messages)


class Exchanges:
    """Listeners are called in order on one thread. One that is slow or fails costs no reply."""

    def __init__(self, on_lost: Callable[[], object]) -> None:
        self.listeners: list[Callable[[Exchange], object]] = []
        self.on_overflow: list[Callable[[Exchange], object]] = []  # called on the event loop
        self._on_lost = on_lost
        self._waiting: queue.Queue[Exchange | None] = queue.Queue()
        self._thread = threading.Thread(target=self._deliver, name="exchanges", daemon=True)
        self._thread.start()

    def publish(self, exchange: Exchange) -> None:
        if self._waiting.qsize() < _MOST_IN_MEMORY:
            self._waiting.put(exchange)
            return
        self._on_lost()
        for listener in self.on_overflow:
            listener(exchange)

    def close(self) -> None:
        """Returns once all that waited is delivered, or there is no more time."""
        self._waiting.put(None)
        self._thread.join(_LAST_WRITING)
        if self._thread.is_alive():
            log.error("Exchanges that there was no time to record: %d.", self._waiting.qsize())

    def _deliver(self) -> None:
        for exchange in iter(self._waiting.get, None):
            for listener in self.listeners:
                try:
                    listener(exchange)
                except Exception:
                    log.exception("A listener failed on an exchange.")
                    self._on_lost()


class Storage:
    """The store, opened late and again. One that can never work stops the start."""

    def __init__(self, address: str, settings: Settings) -> None:
        self.privacy = settings.privacy
        self._address, self._policy = address, settings.policy
        self._store: Store | None = None
        self._failure, self._next_try = "", 0.0
        self._opening, self._closed = threading.Lock(), threading.Event()
        if wait([opening := in_background(self._opened)], _FIRST_OPENING).done:
            with contextlib.suppress(UnreachableError):
                opening.result()
        self._pruning = in_background(self._prune)

    @contextlib.contextmanager
    def using(self) -> Iterator[Store]:
        """The open store, or `StoreError`. It may block, so call it off the event loop."""
        store = self._opened()
        with self._watched():
            yield store

    def close(self) -> None:
        self._closed.set()
        wait([self._pruning], _SLOW_FAILURE)
        if self._store:
            self._store.close()

    def _opened(self) -> Store:
        with self._opening:
            if time.monotonic() < self._next_try:
                raise UnreachableError(self._failure)
            if self._store is None:
                with self._watched():
                    self._store = Store(self._address, create=True, policy=self._policy)
            return self._store

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        """The start and the end of an outage are logged, once each."""
        began = time.monotonic()
        try:
            yield
        except UnreachableError as error:
            if not self._failure:
                log.warning("%s Chat goes on, and its exchanges wait on disk.", error)
            self._failure, spent = str(error), time.monotonic() - began
            # Or each caller would wait out a timeout of its own.
            self._next_try = time.monotonic() + min(spent, 10) if spent > _SLOW_FAILURE else 0.0
            raise
        if self._failure:
            self._failure = ""
            log.warning("The store answers again.")

    def _prune(self) -> None:
        done = 0
        while cutoff := self.privacy.cutoff:
            pause = 60
            with contextlib.suppress(StoreError), self.using() as store:
                store.prune(cutoff, rewrite=done % 24 == 0)  # writers wait for it, so once a day
                pause, done = _PRUNE_EVERY, done + 1
            if self._closed.wait(pause):
                return


class Recorder:
    def __init__(
        self, storage: Storage, settings: Settings, reader: Callable[[], Reader], metrics: Metrics
    ) -> None:
        """`reader` raises `ApiError` while its model is loading."""
        self._storage, self._privacy, self._reader = storage, storage.privacy, reader
        self._rubric, self._metrics = Rubric(settings.policy), metrics
        folders = [settings.backlog] if settings.backlog else usual_folders(settings.db or "")
        self.backlog = Backlog(folders, settings.limits.backlog)
        self._longest = settings.limits.prompt
        metrics.waiting.set_function(self.backlog.__len__)
        self._readings: OrderedDict[int, Reading] = OrderedDict()
        self._remembering = threading.Lock()
        self._unstored: Counter[str] = Counter()
        self._counting, self._closed = threading.Lock(), threading.Event()
        self._deadline = math.inf
        self._troubles: set[str] = set()
        self._draining = in_background(self._drain)

    def record(self, exchange: Exchange) -> None:
        try:
            self.keep(exchange.conversation(self._longest), exchange.tenant)
        except Exception as error:
            self.miss(exchange.tenant)
            if not isinstance(error, OSError):
                raise
            self.warn_once("Exchanges are being lost, since the backlog cannot take them.", error)

    def keep(self, conversation: Conversation, tenant: str | None) -> None:
        """Puts an exchange in the store or the backlog, or else raises `OSError`."""
        # While any wait, so must this one, or a conversation's turns would be out of order.
        is_stored = not self.backlog and self._stored_at_once(conversation)
        if not is_stored and (packed := self.packed(conversation)):
            self.backlog.add(packed, tenant)

    def keep_packed(self, packed: dict[str, Any], tenant: str | None) -> None:
        """As `keep`, for what `packed` gave."""
        try:
            self.backlog.add(packed, tenant)
        except OSError as full:
            try:
                with self._storage.using() as store:
                    store.add_packed(packed, self._reader(), self._privacy)
            except StoreError:
                raise full from None

    def miss(self, tenant: str | None) -> None:
        with self._counting:
            self._unstored[fold_label(tenant)] += 1
        self._metrics.unstored.inc()

    def unstored(self, tenant: str | None) -> int:
        """Exchanges lost since the server started. None is every tenant."""
        with self._counting:
            return self._unstored.total() if tenant is None else self._unstored[fold_label(tenant)]

    def hurry(self) -> None:
        """The server is stopping: what is not stored in a few seconds goes to disk unread."""
        self._deadline = min(self._deadline, time.monotonic() + _LAST_READING)

    def close(self) -> None:
        self._closed.set()
        wait([self._draining], _RETRY)
        if oldest := self.backlog.oldest():
            folder, count = oldest.path.parent, len(self.backlog)
            log.warning("Exchanges that wait in %s for the next start: %d.", folder, count)

    @property
    def _time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _stored_at_once(self, conversation: Conversation) -> bool:
        """A locked database holds a writer for a minute, so the writing is left to a thread."""

        def add() -> None:
            with self._storage.using() as store:
                store.add([reply], self._privacy, reader=self._reader())

        last = len(conversation.turns) - 1
        if not (reading := self._read(conversation, last).get(last)):
            return False
        reply = ScoredTurn(conversation, last, reading)
        try:
            in_background(add).result(min(_STORE_TIMEOUT, self._time_left))
        except (TimeoutError, StoreError):
            return False  # should it get through after all, the exchange is still stored once
        return True

    def packed(self, conversation: Conversation) -> dict[str, Any] | None:
        """Words that may not reach the disk are read now. Others can be read later."""
        is_private = self._privacy.mask or self._privacy.no_text
        readings = self._read(conversation, 0) if is_private else {}
        if not is_private and any(turn.unread == TOO_LONG for turn in conversation.turns):
            readings = self._read(conversation, len(conversation.turns) - 1)
        if self._privacy.no_text:
            reader = self._reader()
            unread = Reading(reader.name, reader.fingerprint, unscored="the server stopped")
            readings = dict.fromkeys(range(len(conversation.turns)), unread) | readings
        return pack(conversation, readings, self._privacy)

    def _read(self, conversation: Conversation, start: int) -> dict[int, Reading]:
        """The turns from `start` on, the latest first, for as long as there is time."""
        reader, readings = self._reader(), {}
        opening = Context(system=conversation.metadata.get("system", ""))
        contexts = in_order(map(_as_context, conversation.turns), opening, context_turns(reader))
        for place, (_, before) in reversed(list(enumerate(contexts))[start:]):
            turn = conversation.turns[place]
            # Each call repeats its conversation's history.
            said = ((one.role, one.text, one.unread) for one in (*before.earlier, turn))
            key = hash((before.system, *said))
            if (reading := self._readings.get(key)) is None and self._time_left:
                [(reading, _)] = judge_next(reader, self._rubric, before, [turn])
            if reading is None:
                continue
            with self._remembering:
                readings[place] = self._readings[key] = reading
                self._readings.move_to_end(key)
                if len(self._readings) > _REMEMBERED_READINGS:
                    self._readings.popitem(last=False)
        return readings

    def _drain(self) -> None:
        while not self._closed.is_set():
            if cutoff := self._privacy.cutoff:
                self.backlog.prune(cutoff)
            if (waiting := self.backlog.oldest()) and self._is_done_with(waiting):
                self.backlog.remove(waiting)
            else:
                self._closed.wait(_RETRY)

    def _is_done_with(self, waiting: Waiting) -> bool:
        try:
            with self._storage.using() as store:
                packed = json.loads(waiting.path.read_bytes())
                store.add_packed(packed, self._reader(), self._privacy)
            self._troubles.clear()
        except FileNotFoundError:
            pass  # another server has stored it
        except (UnreachableError, ApiError):
            return False
        except (StoreError, ConfigError, OSError) as error:
            self.warn_once("The backlog cannot be stored for now.", error)
            return False
        except Exception as error:
            log.error("%s is damaged (%s), and is dropped.", waiting.path, type(error).__name__)
            self.miss(None)
        return True

    def warn_once(self, trouble: str, cause: object) -> None:
        if trouble not in self._troubles:
            self._troubles.add(trouble)
            log.error("%s %s", trouble, cause)
