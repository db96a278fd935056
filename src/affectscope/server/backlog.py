"""Exchanges that wait on disk for the store: a private JSON file for each, oldest first."""

import contextlib
import hashlib
import json
import os
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from affectscope.core.labels import fold_label
from affectscope.store.database import database_url, shown

VERSION = 1  # in each file's name, so that a server leaves a newer one's files alone
_SUFFIX = f".v{VERSION}.json"
_BLOCK = 4096  # what even the smallest file takes of a disk
_ABANDONED = 60  # seconds after which a half-written file is a killed server's


class Waiting(NamedTuple):
    path: Path
    size: int
    tenant: str  # hashed
    written: float

    @classmethod
    def at(cls, path: Path) -> "Waiting":
        stat, tenant = path.stat(), path.name.partition("-")[2].partition("-")[0]
        return cls(path, _on_disk(stat.st_size), tenant, stat.st_mtime)


def usual_folders(address: str) -> list[Path]:
    """Beside a SQLite file. Else, and where that cannot be written, with the user's own state."""
    url = database_url(address)
    file = Path(shown(url)).resolve() if url.drivername == "sqlite" else None
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    own = Path(state, "affectscope", f"backlog-{_hashed(str(file or shown(url)))}")
    return [file.with_name(f"{file.name}.backlog"), own] if file else [own]


class Backlog:
    """It reads all its folders, and writes to the first that it can. Safe to share among threads.

    Servers may share a folder: each takes up what is there when it starts, and storing an
    exchange twice is harmless.
    """

    def __init__(self, folders: Sequence[Path], most_bytes: int) -> None:
        self.folders, self._most_bytes = folders, most_bytes
        self._lock = threading.Lock()
        self._waiting: deque[Waiting] = deque()
        self._by_tenant: Counter[str] = Counter()
        self._bytes = 0
        found: list[Path] = []
        for folder in folders:
            for path in folder.glob("*.part"):
                with contextlib.suppress(OSError):
                    if path.stat().st_mtime < time.time() - _ABANDONED:
                        path.unlink()
            found += folder.glob(f"*{_SUFFIX}")
        for path in sorted(found, key=lambda path: path.name):
            with contextlib.suppress(OSError):
                self._note(Waiting.at(path))

    def __len__(self) -> int:
        return len(self._waiting)

    def count(self, tenant: str | None) -> int:
        """None is every tenant."""
        return len(self) if tenant is None else self._by_tenant[_hashed(fold_label(tenant))]

    def add(self, exchange: dict[str, Any], tenant: str | None) -> None:
        """Raises `OSError` where there is no room or no place."""
        content = json.dumps(exchange).encode()
        if self._bytes + _on_disk(len(content)) > self._most_bytes:
            raise OSError(f"It is full, at {self._most_bytes:,} bytes. See --max-backlog.")
        name = f"{time.time_ns():020}-{_hashed(fold_label(tenant))}-{secrets.token_hex(4)}{_SUFFIX}"
        *preferred, last = self.folders
        for folder in preferred:
            with contextlib.suppress(OSError):
                return self._note(_written(folder / name, content))
        last.parent.mkdir(parents=True, exist_ok=True)
        return self._note(_written(last / name, content))

    def oldest(self) -> Waiting | None:
        with self._lock:
            return self._waiting[0] if self._waiting else None

    def remove(self, waiting: Waiting) -> None:
        with contextlib.suppress(OSError):
            waiting.path.unlink()
        with self._lock:
            if waiting in self._waiting:
                self._waiting.remove(waiting)
                self._by_tenant[waiting.tenant] -= 1
                self._bytes -= waiting.size

    def prune(self, cutoff: datetime) -> None:
        while (waiting := self.oldest()) and waiting.written < cutoff.timestamp():
            self.remove(waiting)

    def _note(self, waiting: Waiting) -> None:
        with self._lock:
            self._waiting.append(waiting)
            self._by_tenant[waiting.tenant] += 1
            self._bytes += waiting.size


def _written(path: Path, content: bytes) -> Waiting:
    path.parent.mkdir(0o700, exist_ok=True)
    draft = path.with_suffix(".part")
    try:
        draft.touch(0o600)
        draft.write_bytes(content)
        return Waiting.at(draft.rename(path))
    finally:
        draft.unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
