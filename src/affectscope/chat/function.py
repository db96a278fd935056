"""An assistant that is a Python function, from a list of messages to a reply."""

import asyncio
import copy
import functools
import inspect
import pkgutil
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from affectscope.chat.reply import ChatError, Message, Prompt, Reply, UnsupportedError, as_messages
from affectscope.core.credentials import without_credentials
from affectscope.core.errors import ConfigError
from affectscope.core.transcript import speech_start


class FunctionChat:
    """The function may be async, and is called from several threads at once. It gets no seed."""

    def __init__(
        self, function: Callable[[list[Message]], Any], name: str = "", *, timeout: float = 120.0
    ) -> None:
        self._function, self._timeout = function, timeout
        self.name = name or getattr(function, "__name__", "function")

    @classmethod
    def load(cls, target: str, *, timeout: float = 120.0) -> "FunctionChat":
        """From "module:function". The current folder is searched first."""
        module, _, name = target.partition(":")
        if not all(part.isidentifier() for part in f"{module}.{name}".split(".")) or (
            module.endswith(".py")
        ):
            raise ConfigError("--target takes module:function, as in bot:reply for bot.py.")
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.insert(0, here)
        try:
            function = pkgutil.resolve_name(target)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"Cannot load --target {target}: {_described(error)}.") from None
        if not callable(function):
            raise ConfigError(f"--target {target} is not a function. Name one that takes messages.")
        return cls(function, target, timeout=timeout)

    def reply(self, prompt: Prompt, seed: int = 0) -> Reply:
        # A tool call has no content, and most functions take every message's for a string.
        messages = [m | {"content": m.get("content") or ""} for m in as_messages(prompt)]
        call = in_background(self._call, copy.deepcopy(messages))
        if not wait([call], self._timeout).done:
            raise ChatError(f"{self.name} gave no reply in {self._timeout:g} s. Raise --timeout.")
        if isinstance(error := call.exception(), NotImplementedError):
            raise UnsupportedError(f"{self.name} raised {_described(error)}.")
        if error:
            raise ChatError(f"{self.name} raised {_described(error)}.") from error
        if not isinstance(text := call.result(), str):
            raise ChatError(f"{self.name} returned {type(text).__name__}. Return a str.")
        return Reply(text[speech_start(text) :].strip(), metadata={"model": self.name})

    def replies(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> list[Reply]:
        return list(map(self.reply, prompts, seeds))

    def _call(self, messages: list[Message]) -> object:
        result = self._function(messages)
        if not inspect.isawaitable(result):
            return result
        with _LOOP_LOCK:
            loop = _shared_loop()
        return asyncio.run_coroutine_threadsafe(_awaited(result), loop).result()


def in_background(function: Callable[..., Any], *arguments: object) -> Future[Any]:
    """On a daemon thread. A pool's threads would hold up Ctrl-C until their calls returned."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


_LOOP_LOCK = threading.Lock()


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since an async client is bound to the loop that it first ran on."""
    loop = asyncio.new_event_loop()
    in_background(loop.run_forever)
    return loop


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {without_credentials(str(error))[:300]}".rstrip(":. ")
