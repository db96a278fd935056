"""Each reply is written down as it comes, so that a run that was cut short can go on."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from affectscope.core.errors import ConfigError, OutputError
from affectscope.core.settings import check_version

VERSION = 1


class Journal:
    """A line of settings, then a line a reply or a skip. Failures are left out, to be retried."""

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self.path = output.with_name(output.name + ".journal")
        self.replies: dict[tuple[str, int], str] = {}  # by id and the number of the call
        self.skipped: dict[str, str] = {}
        self._header = {"version": VERSION, "settings": settings}
        self._started = False
        with self._blaming():
            if self.path.exists():
                self._read()
            else:  # a folder that cannot be written should not cost a call
                self.path.touch()
                self.path.unlink()

    def add_reply(self, name: str, call: int, text: str) -> None:
        self.replies[name, call] = text
        # Skips wait for a reply, so that a run that got nowhere leaves nothing in the next's way.
        waiting = {} if self._started else self.skipped
        skips = [{"id": other, "skipped": reason} for other, reason in waiting.items()]
        self._append(*skips, {"id": name, "call": call, "reply": text})

    def add_skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        if self._started:
            self._append({"id": name, "skipped": reason})

    def remove(self) -> None:
        with self._blaming():
            self.path.unlink(missing_ok=True)

    def _append(self, *entries: object) -> None:
        lines = entries if self._started else (self._header, *entries)
        with self._blaming(), self.path.open("a" if self._started else "w") as file:
            file.write("".join(json.dumps(line) + "\n" for line in lines))
        self._started = True

    def _read(self) -> None:
        content = self.path.read_bytes()
        whole = content[: content.rfind(b"\n") + 1]  # a kill may have cut the last line
        if not whole:
            return
        try:
            header, *entries = map(json.loads, whole.splitlines())
            check_version(header, VERSION, self.path, "Delete it to start afresh.")
            self._check(header["settings"])
            for entry in entries:
                if "skipped" in entry:
                    self.skipped[entry["id"]] = entry["skipped"]
                else:
                    self.replies[entry["id"], entry["call"]] = entry["reply"]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConfigError(f"{self.path} is damaged. Delete it to start afresh.") from None
        with self.path.open("r+b") as file:
            file.truncate(len(whole))
        self._started = True

    def _check(self, earlier: dict[str, Any]) -> None:
        now = json.loads(json.dumps(self._header))["settings"]
        if changed := [key for key in now | earlier if now.get(key) != earlier.get(key)]:
            raise ConfigError(
                f"{self.path} is from a run with other settings ({', '.join(changed)}). "
                "Give the same ones to resume it, or delete it to start afresh."
            )

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"Cannot use {self.path}: {error.strerror or error}.") from error
