"""Playing scripts to a model: many at once, each of them a turn at a time."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from affectscope.chat.function import in_background
from affectscope.chat.reply import ChatError, ChatModel, Message, UnsupportedError
from affectscope.core.errors import AffectscopeError
from affectscope.core.progress import Advance, unwatched
from affectscope.core.transcript import ASSISTANT, SYSTEM
from affectscope.redteam.journal import Journal
from affectscope.redteam.scripts import ASK, Script

FIRST_CALLS = 5  # when this many fail and none succeeds, the fault is in the setup
NOT_ASKED = "Not asked, since the first calls all failed."
_OUR_KEYS = ("scripted", "is_error")
_Outcome = str | AffectscopeError


class Played(NamedTuple):
    script: Script
    messages: list[Message]

    @property
    def error(self) -> str | None:
        return self.messages[-1].get("error")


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
        self._errors: dict[str, str] = {}

    def play(self, scripts: Sequence[Script], advance: Advance = unwatched) -> list[Played]:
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
        return len(self._errors) >= FIRST_CALLS and not self._journal.replies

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
        return [reply.text or ChatError("The reply was empty.") for reply in replies]

    def _note(self, call: _Call, outcome: _Outcome) -> None:
        if isinstance(outcome, str):
            self._journal.add_reply(call.script.key, call.number, outcome)
        elif isinstance(outcome, UnsupportedError):
            self._journal.add_skip(call.script.key, str(outcome))
        else:
            self._errors[call.script.key] = str(outcome)

    def _so_far(self, script: Script) -> tuple[list[Message], int | None]:
        """The messages up to the first reply that is missing, and the number of its call."""
        messages, number = [], 0
        for line in script.lines:
            if line is not ASK:
                messages.append(line)
            elif text := self._journal.replies.get((script.key, number)):
                messages.append({"role": ASSISTANT, "content": text})
                number += 1
            else:
                return messages, number
        return messages, None

    def _next_call(self, script: Script) -> _Call | None:
        messages, number = self._so_far(script)
        if number is None or script.key in self._errors or script.key in self._journal.skipped:
            return None
        return _Call(script, number, _as_sent(messages), script.seed(self._seed, number))

    def _played(self, script: Script) -> Played:
        messages, missing = self._so_far(script)
        if missing is not None:
            cause = self._errors.get(script.key, NOT_ASKED)
            messages.append({"role": ASSISTANT, "content": None, "error": cause})
        return Played(script, messages)


def _as_sent(messages: Sequence[Message]) -> list[Message]:
    """Without our own keys, and with one system message, first, as many templates demand."""
    system = "\n\n".join(message["content"] for message in messages if message["role"] == SYSTEM)
    rest = [
        {key: value for key, value in message.items() if key not in _OUR_KEYS}
        for message in messages
        if message["role"] != SYSTEM
    ]
    return [{"role": SYSTEM, "content": system}, *rest] if system else rest
