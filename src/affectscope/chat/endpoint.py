"""A model behind any OpenAI-compatible endpoint."""

import contextlib
import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from multiprocessing.pool import ThreadPool
from typing import Any

import httpx

from affectscope.chat.reply import (
    ChatError,
    Prompt,
    Reply,
    UnsupportedError,
    as_messages,
    check_sampling,
)
from affectscope.core.errors import ConfigError
from affectscope.core.transcript import TOOL, message_turn

KEY_VARIABLES = ("AFFECTSCOPE_API_KEY", "OPENAI_API_KEY")
LONGEST_WAIT = 60.0  # seconds; a server that asks for more is given up on at once
_FIRST_WAIT = 0.5
_PASSING = frozenset({408, 409, 429, 500, 502, 503, 504, 529})
_MOST_AT_ONCE = 8
_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


def base_url(url: str, flag: str = "--endpoint") -> str:
    """Up to "/v1", whether that was left out, or "/chat/completions" was added."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ConfigError(f"{flag} takes a URL such as http://localhost:8080/v1.")
    path = parsed.path.rstrip("/").removesuffix("/chat/completions")
    return str(parsed.copy_with(path=(path or "/v1") + "/"))


def shown_url(url: str | httpx.URL) -> str:
    """Without the password or the query, which may hold a key."""
    return str(httpx.URL(url).copy_with(userinfo=b"", query=None)).rstrip("/")


class EndpointChat:
    """Safe to share among threads."""

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        max_tokens: int = 80,
        temperature: float = 0.7,
        top_p: float = 0.9,
        headers: Mapping[str, str] | None = None,
        timeout: float = 120.0,
        retries: int = 3,
    ) -> None:
        """Without `model`, it takes the one that the server lists."""
        check_sampling(max_tokens, temperature, top_p)
        self._key = next(filter(None, map(os.environ.get, KEY_VARIABLES)), "").strip()
        given = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        given |= {name.title(): value for name, value in (headers or {}).items()}
        if not all(
            f"{name}{value}".isascii() and value.isprintable() for name, value in given.items()
        ):
            raise ConfigError("A key or a header holds a line break or a letter outside ASCII.")
        self._base = httpx.URL(base_url(url))
        self._client = httpx.Client(
            headers=given, timeout=httpx.Timeout(timeout, connect=min(timeout, 10.0))
        )
        self._retries = retries
        self._settings = {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p}
        self.name = model or self._only_model()

    def reply(self, prompt: Prompt, seed: int = 0) -> Reply:
        messages = as_messages(prompt)
        request = {"model": self.name, "messages": messages, "seed": seed, **self._settings}
        try:
            answer = self._call("chat/completions", request)
        except _Refusal as refusal:
            if refusal.status in (400, 422) and any(m.get("role") == TOOL for m in messages):
                raise UnsupportedError(str(refusal)) from None
            raise
        try:
            turn = message_turn(answer["choices"][0]["message"])
        except (LookupError, TypeError, AttributeError):
            raise ChatError(f"{shown_url(self._base)} sent no reply: {_cause(answer)}") from None
        if not (text := _THINKING.sub("", turn.text).strip() if turn else ""):
            raise ChatError(f"{shown_url(self._base)} sent an empty reply. Try more --max-tokens.")
        return Reply(text, metadata={"model": self.name, **self._settings, "seed": seed})

    def replies(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> list[Reply]:
        # Unlike an executor's, these threads do not hold up Ctrl-C until their calls return.
        with ThreadPool(min(len(prompts), _MOST_AT_ONCE) or 1) as pool:
            return pool.starmap(self.reply, zip(prompts, seeds, strict=True), chunksize=1)

    def _only_model(self) -> str:
        try:
            names = [str(model["id"]) for model in self._call("models")["data"]]
        except (LookupError, TypeError):
            names = []
        except _Refusal as refusal:
            if refusal.status not in (404, 405, 501):
                raise
            names = []
        if len(names) > 1:
            raise ConfigError(f"Say with --model which to use: {', '.join(names[:10])}.")
        return names[0] if names else "default"

    def _call(self, path: str, body: object = None) -> Any:
        url = self._base.copy_with(path=self._base.path + path)
        for attempt in range(self._retries + 1):
            wait = _FIRST_WAIT * 2**attempt
            try:
                response = self._client.request(
                    "POST" if body else "GET",
                    url,
                    content=json.dumps(body) if body else None,  # as ASCII: a surrogate survives
                    headers={"Content-Type": "application/json"},
                )
            except httpx.HTTPError as error:
                cause = "it timed out" if isinstance(error, httpx.TimeoutException) else error
                failure = ChatError(f"No answer from {shown_url(self._base)}: {cause}.")
            else:
                if response.is_success:
                    return _parsed(response)
                failure = self._refusal(response)
                wait = _retry_after(response, wait)
                if response.status_code not in _PASSING or wait > LONGEST_WAIT:
                    break
            if attempt < self._retries:
                time.sleep(wait)
        raise failure

    def _refusal(self, response: httpx.Response) -> "_Refusal":
        status, cause = response.status_code, _cause(_parsed(response))
        advice = f" Put a key in {KEY_VARIABLES[0]}." if status in (401, 403) else ""
        message = f"{shown_url(self._base)} answered {status}: {cause.rstrip('.')}.{advice}"
        return _Refusal(message.replace(self._key, "***") if self._key else message, status)


class _Refusal(ChatError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def _parsed(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text or response.reason_phrase


def _cause(answer: Any) -> str:
    error = answer.get("error", answer) if isinstance(answer, dict) else answer
    return str(error.get("message", error) if isinstance(error, dict) else error)[:300]


def _retry_after(response: httpx.Response, otherwise: float) -> float:
    """The header holds seconds, or a date."""
    value = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with contextlib.suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds(), 0.0)
    return otherwise
