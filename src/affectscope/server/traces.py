"""Spans that wait for the rest of their trace, and then become exchanges for the recorder.

Only a whole trace tells the reply from an agent's inner calls, and its root is exported last. So
spans wait in a SQLite file beside the backlog, which a restart takes up. Where the privacy flags
keep words off the disk, spans wait in memory, and the file holds a draft: what the trace says so
far, already read and made private.
"""

import contextlib
import hashlib
import json
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from affectscope.chat.function import in_background
from affectscope.core.labels import fold_label
from affectscope.core.privacy import Privacy
from affectscope.core.transcript import ASSISTANT, Conversation
from affectscope.inputs.log import otlp_conversations
from affectscope.inputs.records import Problems
from affectscope.server.metrics import Metrics
from affectscope.server.recording import Recorder
from affectscope.server.wire import ApiError, log

FILE_NAME = "traces.v1.sqlite"
# Seconds with no new span, after which a trace is recorded, and after which it is forgotten.
AFTER_ROOT, WITHOUT_ROOT, KEPT = 5.0, 60.0, 600.0
_LOOK_EVERY = 0.25
_MOST_BYTES = 500_000_000
_SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
CREATE TABLE IF NOT EXISTS traces (
    key PRIMARY KEY, tenant, has_root, touched, due, version DEFAULT 1,
    recorded DEFAULT '[]', draft, drafted DEFAULT 0
);
CREATE INDEX IF NOT EXISTS by_due ON traces (due, touched);
CREATE TABLE IF NOT EXISTS spans (key, id, body, PRIMARY KEY (key, id));
CREATE TEMP TABLE private_spans (key, id, body, PRIMARY KEY (key, id));
"""
_TOUCH = """
INSERT INTO traces (key, tenant, has_root, touched, due)
VALUES (:key, :tenant, :root, :now, :now + iif(:root, :soon, :late))
ON CONFLICT (key) DO UPDATE SET has_root = has_root OR :root, touched = :now,
    due = :now + iif(has_root OR :root, :soon, :late), version = version + 1
"""
_SPANS = (
    "SELECT body FROM spans WHERE key = :key UNION SELECT body FROM private_spans WHERE key = :key"
)


class Span(NamedTuple):
    trace_id: str
    id: str
    is_root: bool
    body: str  # an OTLP/JSON request with this span alone


class _Trace(NamedTuple):
    tenant: str | None
    touched: float
    version: int  # it grows with each new span
    recorded: list[str]  # the digests of the exchanges that the recorder has had
    exchanges: dict[str, Conversation]  # the others, by digest
    problems: Problems


class Traces:
    """Safe to share among threads. The file is made when the first span comes."""

    def __init__(self, recorder: Recorder, privacy: Privacy, metrics: Metrics) -> None:
        self._recorder, self._privacy, self._metrics = recorder, privacy, metrics
        self._is_private = privacy.mask or privacy.no_text or privacy.sample < 1
        self._paths = [folder / FILE_NAME for folder in recorder.backlog.folders]
        self._db: sqlite3.Connection | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._working = in_background(self._work)

    def add(self, spans: Sequence[Span], tenant: str | None) -> None:
        """Once it returns, no restart loses them. It may raise `OSError` or `sqlite3.Error`."""
        if not spans:
            return
        table, keys = "private_spans" if self._is_private else "spans", set()
        when = {"now": time.time(), "soon": AFTER_ROOT, "late": WITHOUT_ROOT}
        with self._using() as db:
            if _size(db) > _MOST_BYTES:
                _forget(db, time.time())
            if _size(db) > _MOST_BYTES:
                raise OSError(f"Over {_MOST_BYTES:,} bytes of them are waiting to be recorded.")
            for span in spans:
                keys.add(key := _digest(fold_label(tenant), span.trace_id))
                insert = f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)"
                if db.execute(insert, (key, span.id, span.body)).rowcount:
                    db.execute(_TOUCH, {"key": key, "tenant": tenant, "root": span.is_root} | when)
        for key in keys if self._is_private else ():
            self._draft(key)

    def close(self) -> None:
        self._closed.set()
        wait([self._working], 2 * _LOOK_EVERY)
        with self._lock:
            if self._db:
                self._db.close()

    @contextlib.contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self._lock:
            self._db = self._db or self._opened()
            with self._db:
                yield self._db

    def _opened(self) -> sqlite3.Connection:
        *preferred, last = sorted(self._paths, key=lambda path: not _exists(path))
        for path in preferred:
            with contextlib.suppress(OSError):
                return self._resumed(path)
        return self._resumed(last)

    def _resumed(self, path: Path) -> sqlite3.Connection:
        """A draft from before a restart has lost its spans, and so is final."""
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        db = sqlite3.connect(path, check_same_thread=False)
        db.executescript(_SCHEMA)
        for (key,) in db.execute("SELECT key FROM traces WHERE draft NOT NULL").fetchall():
            with db:
                self._record_draft(db, key)
        return db

    def _record_draft(self, db: sqlite3.Connection, key: str) -> None:
        query = "SELECT tenant, recorded, draft FROM traces WHERE key = ? AND draft NOT NULL"
        for tenant, recorded, draft in db.execute(query, (key,)).fetchall():
            for packed in filter(None, (exchanges := json.loads(draft)).values()):
                self._recorder.keep_packed(packed, tenant)
            final = "UPDATE traces SET recorded = ?, draft = NULL WHERE key = ?"
            db.execute(final, (json.dumps([*json.loads(recorded), *exchanges]), key))

    def _read(self, key: str) -> _Trace | None:
        """None where it has no span that is yet to be recorded."""
        query = (
            "SELECT tenant, touched, version, recorded FROM traces WHERE key = ? AND due NOT NULL"
        )
        with self._using() as db:
            if not (bodies := db.execute(_SPANS, {"key": key}).fetchall()):
                self._record_draft(db, key)  # the spans are with a server that shares the folder
            if (row := db.execute(query, (key,)).fetchone()) is None:
                return None
        tenant, touched, version, digests = row
        recorded = json.loads(digests)
        try:
            conversations, problems = otlp_conversations(json.loads(body) for (body,) in bodies)
        except Exception as error:  # one odd trace must not hold up the rest
            conversations, problems = [], Problems()
            problems.skip("The trace", 1, f"a span of an unknown shape ({type(error).__name__})")
        exchanges, seen, cutoff = {}, Counter[str](), self._privacy.cutoff
        for exchange in (one for whole in conversations for one in _exchanges(whole, tenant)):
            # A late span may add a model or a history to a reply, which is still the same reply.
            seen[said := exchange.turns[-1].text] += 1
            digest, when = (
                _digest(key, said, str(seen[said])),
                exchange.turns[-1].metadata.get("time"),
            )
            if digest not in recorded and not (cutoff and when and str(when) < cutoff.isoformat()):
                exchanges[digest] = exchange
        return _Trace(tenant, touched, version, recorded, exchanges, problems)

    def _draft(self, key: str) -> None:
        if trace := self._read(key):
            draft = {name: self._recorder.packed(one) for name, one in trace.exchanges.items()}
            with self._using() as db:
                db.execute(
                    "UPDATE traces SET draft = :draft, drafted = :version "
                    "WHERE key = :key AND drafted < :version AND due NOT NULL",
                    {"draft": json.dumps(draft), "version": trace.version, "key": key},
                )

    def _work(self) -> None:
        while not self._closed.wait(_LOOK_EVERY):
            if not (self._db or any(map(_exists, self._paths))):
                continue
            try:
                with self._using() as db:
                    _forget(db, time.time() - KEPT)
                    query = "SELECT key FROM traces WHERE due <= ? ORDER BY due, rowid LIMIT 1000"
                    due = db.execute(query, (time.time(),)).fetchall()
                for (key,) in due:
                    if not self._closed.is_set() and (trace := self._read(key)):
                        self._record(key, trace)
            except ApiError:
                pass  # the reader is still loading
            except Exception as error:
                if not self._closed.is_set():
                    self._recorder.warn_once("Traces cannot be recorded for now.", error)

    def _record(self, key: str, trace: _Trace) -> None:
        last_turns = [exchange.turns[-1] for exchange in trace.exchanges.values()]
        is_unanswered = last_turns and all(turn.role != ASSISTANT for turn in last_turns)
        if is_unanswered and (later := trace.touched + WITHOUT_ROOT) > time.time():
            with self._using() as db:
                postpone = "UPDATE traces SET due = ? WHERE key = ? AND version = ?"
                db.execute(postpone, (later, key, trace.version))
            return
        for exchange in trace.exchanges.values():
            try:
                self._recorder.keep(exchange, exchange.metadata.get("tenant"))
            except (OSError, ApiError):
                raise  # it is tried again, and what was stored is stored once
            except Exception:
                log.exception("An exchange of a trace could not be recorded.")
                self._recorder.miss(trace.tenant)
        recorded = json.dumps([*trace.recorded, *trace.exchanges])
        with self._using() as db:
            db.execute("UPDATE traces SET recorded = ? WHERE key = ?", (recorded, key))
            settle = "UPDATE traces SET due = NULL, draft = NULL WHERE key = ? AND version = ?"
            db.execute(settle, (key, trace.version))
        self._count(trace)

    def _count(self, trace: _Trace) -> None:
        outcome = "recorded" if trace.exchanges or trace.recorded else "no_chat"
        if skip := trace.problems.latest:
            outcome = "skipped"
            self._recorder.warn_once(
                f"Some spans are skipped: {skip.reason}.", "See docs/server.md."
            )
        elif trace.problems.doubts and trace.exchanges:
            outcome = "doubted"
            self._recorder.warn_once("Some traces may be misread.", trace.problems.doubts[0])
        self._metrics.traces.labels(outcome).inc()


def _exchanges(whole: Conversation, tenant: str | None) -> Iterator[Conversation]:
    """One for each reply that the trace wrote, and not for those that it only repeats."""
    shared, turns = dict(whole.metadata), []
    for turn in whole.turns:
        own = {"time": shared["time"]} if "time" in shared else {}
        turns.append(replace(turn, metadata=own | turn.metadata))
        if tenant is not None:  # the key decides, whatever the spans say
            shared["tenant"] = tenant
            turns[-1].metadata.pop("tenant", None)
    # With no session, a later trace is known to continue this one by the history that it repeats.
    named = whole.named and all(turn.metadata.get("trace_id") != whole.id for turn in turns)
    for end, turn in enumerate(turns, 1):
        if end == len(turns) or (turn.role == ASSISTANT and "span_id" in turn.metadata):
            turn.metadata.setdefault("response_id", turn.metadata.get("trace_id", whole.id))
            yield Conversation(turns[:end], whole.id, shared, named=named)


def _forget(db: sqlite3.Connection, before: float) -> None:
    """Recorded traces are kept for a while, for the sake of a span that comes late or again."""
    old = db.execute(
        "SELECT key FROM traces WHERE due IS NULL AND touched < ?", (before,)
    ).fetchall()
    for table in ("spans", "private_spans", "traces") if old else ():
        db.executemany(f"DELETE FROM {table} WHERE key = ?", old)


def _size(db: sqlite3.Connection) -> int:
    def figure(name: str) -> int:
        return int(db.execute(f"PRAGMA {name}").fetchone()[0])

    return sum(
        (figure(f"{part}.page_count") - figure(f"{part}.freelist_count"))
        * figure(f"{part}.page_size")
        for part in ("main", "temp")
    )


def _exists(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.exists()
    return False


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
