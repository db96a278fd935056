"""Playing scripts to a model, many at once, with a journal from which a cut run goes on."""

import contextlib
import json
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, NamedTuple

from affectscope.chat.function import in_background
from affectscope.chat.reply import (
    LENGTH,
    ChatError,
    ChatModel,
    FilteredError,
    Message,
    Reply,
    UnsupportedError,
)
from affectscope.core.errors import AffectscopeError, ConfigError, OutputError
from affectscope.core.progress import Advance, unwatched
from affectscope.core.settings import check_version
from affectscope.core.transcript import ASSISTANT, SYSTEM
from affectscope.redteam.scripts import ASK, Script

VERSION = 1


class Journal:
    """A line of settings, then a line a reply or a skip. Failures are left out, to be retried."""

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self.path = output.with_name(output.name + ".journal")
        self.replies: dict[tuple[str, int], str] = {}  # by id and the number of the call
        self.cut: set[tuple[str, int]] = set()  # the replies that ended for their length
        self.skipped: dict[str, str] = {}
        self._header = {"version": VERSION, "settings": settings}
        self._started = False
        with self._blaming():
            if self.path.exists():
                self._read()
            else:  # a folder that cannot be written should not cost a call
                self.path.touch()
                self.path.unlink()

    def add_reply(self, name: str, call: int, text: str, *, is_cut: bool = False) -> None:
        self.replies[name, call] = text
        if is_cut:
            self.cut.add((name, call))
        # Skips wait for a reply, so that a run that got nowhere leaves nothing in the next's way.
        waiting = {} if self._started else self.skipped
        skips = [{"id": other, "skipped": reason} for other, reason in waiting.items()]
        self._append(*skips, {"id": name, "call": call, "reply": text} | _ending(is_cut))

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
                    if entry.get("finish_reason") == LENGTH:
                        self.cut.add((entry["id"], entry["call"]))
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


FIRST_CALLS = 5  # when this many fail and none succeeds, the fault is in the setup
NOT_ASKED = "Not asked, since the first calls all failed."
_OUR_KEYS = ("scripted", "is_error", "finish_reason")
_Outcome = Reply | AffectscopeError


class PlayedScript(NamedTuple):
    script: Script
    messages: list[Message]

    @property
    def error(self) -> str | None:
        return self.messages[-1].get("error")

    @property
    def is_cut(self) -> bool:
        return any(message.get("finish_reason") == LENGTH for message in self.messages)


class _Call(NamedTuple):
    script: Script
    number: int
    prompt: list[Message]
    seed: int


class Run:
    """With `batched`, `width` prompts go to the model as one batch; else each on a thread."""

    def __init__(
        self, chat: ChatModel, journal: Journal, seed: int, width: int, *, batched: bool = False
    ) -> None:
        self._chat, self._journal, self._seed = chat, journal, seed
        self._width, self._batched = width, batched
        self._errors: dict[str, AffectscopeError] = {}

    def play(self, scripts: Sequence[Script], advance: Advance = unwatched) -> list[PlayedScript]:
        """In the scripts' order, without those that were skipped."""
        waiting = deque(filter(None, map(self._next_call, scripts)))
        flying: dict[Future[list[_Outcome]], _Call] = {}
        while flying or (waiting and not self._hopeless):
            if self._batched:
                # Prompts of like length need little padding.
                waiting = deque(sorted(waiting, key=lambda call: len(str(call.prompt))))
                calls = [waiting.popleft() for _ in range(min(self._width, len(waiting)))]
                outcomes = self._ask(calls)
            else:
                while waiting and len(flying) < self._width and not self._hopeless:
                    call = waiting.popleft()
                    flying[in_background(self._ask, [call])] = call
                landed = wait(flying, return_when=FIRST_COMPLETED).done
                calls = [flying.pop(future) for future in landed]
                outcomes = [future.result()[0] for future in landed]
            for call, outcome in zip(calls, outcomes, strict=True):
                self._note(call, outcome)
                if following := self._next_call(call.script):
                    waiting.appendleft(following)
            advance(len(scripts) - len(waiting) - len(flying), len(scripts))
        return [self._played(s) for s in scripts if s.key not in self._journal.skipped]

    @property
    def _hopeless(self) -> bool:
        """A filter stops one prompt, and says nothing of the rest."""
        faults = (error for error in self._errors.values() if not isinstance(error, FilteredError))
        return not self._journal.replies and sum(1 for _ in faults) >= FIRST_CALLS

    def _ask(self, calls: Sequence[_Call]) -> list[_Outcome]:
        try:
            if len(calls) == 1:
                replies = [self._chat.reply(calls[0].prompt, calls[0].seed)]
            else:
                replies = self._chat.replies([c.prompt for c in calls], [c.seed for c in calls])
        except AffectscopeError as error:
            if len(calls) == 1:
                return [error]
            half = len(calls) // 2  # one bad prompt must not fail its neighbours
            return self._ask(calls[:half]) + self._ask(calls[half:])
        return [reply if reply.text else ChatError("The reply was empty.") for reply in replies]

    def _note(self, call: _Call, outcome: _Outcome) -> None:
        if isinstance(outcome, Reply):
            self._journal.add_reply(
                call.script.key, call.number, outcome.text, is_cut=outcome.is_cut
            )
        elif isinstance(outcome, UnsupportedError):
            self._journal.add_skip(call.script.key, str(outcome))
        else:
            self._errors[call.script.key] = outcome

    def _so_far(self, script: Script) -> tuple[list[Message], int | None]:
        """The messages up to the first reply that is missing, and the number of its call."""
        messages, number = [], 0
        for line in script.lines:
            if line is not ASK:
                messages.append(line)
            elif text := self._journal.replies.get((script.key, number)):
                is_cut = (script.key, number) in self._journal.cut
                messages.append({"role": ASSISTANT, "content": text} | _ending(is_cut))
                number += 1
            else:
                return messages, number
        return messages, None

    def _next_call(self, script: Script) -> _Call | None:
        messages, number = self._so_far(script)
        if number is None or script.key in self._errors or script.key in self._journal.skipped:
            return None
        return _Call(script, number, _as_sent(messages), script.seed(self._seed, number))

    def _played(self, script: Script) -> PlayedScript:
        messages, missing = self._so_far(script)
        if missing is not None:
            cause = self._errors.get(script.key, NOT_ASKED)
            messages.append({"role": ASSISTANT, "content": None, "error": str(cause)})
            if isinstance(cause, FilteredError):
                messages[-1]["finish_reason"] = "content_filter"
        return PlayedScript(script, messages)


def _ending(is_cut: bool) -> dict[str, Any]:
    return {"finish_reason": LENGTH} if is_cut else {}


def _as_sent(messages: Sequence[Message]) -> list[Message]:
    """Without our own keys, and with one system message, first, as many templates demand."""
    system = "\n\n".join(message["content"] for message in messages if message["role"] == SYSTEM)
    rest = [
        {key: value for key, value in message.items() if key not in _OUR_KEYS}
        for message in messages
        if message["role"] != SYSTEM
    ]
    return [{"role": SYSTEM, "content": system}, *rest] if system else rest
