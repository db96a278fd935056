"""A judge's answers, kept so that each is paid for once.

The file holds hashes, labels, the offsets of quoted words and, privacy allowing, reasons. It holds
no judged text.
"""

import contextlib
import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from affectscope.core.cache import cache_folder
from affectscope.core.errors import ConfigError, OutputError
from affectscope.core.masking import mask
from affectscope.readers.judge.answers import Answer, Finding

VERSION = 1
_MOST_IN_MEMORY = 10_000
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, reply TEXT NOT NULL, body TEXT);
    CREATE INDEX IF NOT EXISTS answers_by_reply ON answers (reply);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


def cache_file() -> Path:
    return cache_folder() / "judge.sqlite"


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _reply_digest(text: str) -> str:
    """The same whether or not the text was masked, so that either form can have it deleted."""
    return digest(mask(text))


class Cache:
    """Safe to share among threads and processes. With no path it keeps the latest in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        with self._guarded():
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
            self._database = sqlite3.connect(
                path or ":memory:", timeout=60, check_same_thread=False
            )
            self._database.execute("PRAGMA secure_delete = ON")
            [(version,)] = self._database.execute("PRAGMA user_version")
            if version == 0:
                self._database.executescript(_SCHEMA)
        if version > VERSION:
            raise ConfigError(
                f"{path} has version {version}, and this affectscope reads version {VERSION}. "
                "Upgrade it, or set AFFECTSCOPE_CACHE to another folder."
            )

    def get(self, key: str) -> Answer | None:
        with self._guarded():
            row = self._database.execute("SELECT body FROM answers WHERE key = ?", [key]).fetchone()
        if row is None:
            return None
        findings, situation, model, cut = json.loads(row[0])
        return Answer(
            {name: Finding(*one) for name, one in findings.items()}, situation, model, cut
        )

    def put(self, key: str, reply: str, answer: Answer) -> None:
        body = json.dumps([answer.findings, answer.situation, answer.model, answer.cut])
        row = key, _reply_digest(reply), body
        with self._guarded(), self._database as database:
            last = database.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", row).lastrowid
            if last and not self._path:
                database.execute("DELETE FROM answers WHERE rowid <= ?", [last - _MOST_IN_MEMORY])

    def forget(self, replies: Iterable[tuple[str | None, str | None]]) -> int:
        """Delete all that any judge said of these replies, each known by its text or by a key."""
        delete = "DELETE FROM answers WHERE reply IN (?, (SELECT reply FROM answers WHERE key = ?))"
        rows = ((text and _reply_digest(text), key) for text, key in replies)
        with self._guarded(), self._database as database:
            return database.executemany(delete, rows).rowcount

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise OutputError(
                f"Cannot use the judge's cache, {self._path}: {cause}. Set AFFECTSCOPE_CACHE to "
                "another folder or, if the file is damaged, delete it."
            ) from error
