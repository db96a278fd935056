"""A model behind any OpenAI-compatible endpoint."""

import contextlib
import html
import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from multiprocessing.pool import ThreadPool
from typing import Any

import httpx
import tenacity

from affectscope.chat.credentials import Secrets, key_advice, key_for, shown_url
from affectscope.chat.parameters import Parameters, is_filtered, is_overflow, said_in
from affectscope.chat.reply import (
    ChatError,
    FilteredError,
    Message,
    Prompt,
    Reply,
    UnsupportedError,
    as_messages,
    check_sampling,
    ran_out,
)
from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.core.transcript import FILTERED, TOOL, reply_turn

LONGEST_WAIT = 60.0  # seconds; a server that asks for more is given up on at once
# With jitter, so that calls which failed together do not come back together.
_BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=LONGEST_WAIT) + tenacity.wait_random(
    0, 0.25
)
_SPENT = re.compile(
    r"insufficient[_ ](?:quota|credits|balance)|credit balance|budget[_ ]exceeded", re.I
)
_TRANSIENT = frozenset({408, 409, 429, 500, 502, 503, 504, 529})
_MOST_AT_ONCE = 8
_LONGEST_CAUSE = 300
_WEB_PAGE = re.compile(r"<(?:!doctype html|html|head|body|h1)\b", re.I)
_HEADING = re.compile(r"<(?:title|h1)\b[^<>]*>\s*+([^<>]{1,200})", re.I)
_FILTER_ADVICE = "More tokens will not help: relax the provider's filter, or leave this prompt out."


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


def cause_of(answer: Any) -> str:
    """The gist of an error's body. Hide secrets first, since this may cut one in two."""
    error = answer.get("error", answer) if isinstance(answer, dict) else answer
    cause = str(error.get("message", error) if isinstance(error, dict) else error)
    return (_gist_of_page(cause) if _WEB_PAGE.search(cause, 0, 200) else cause)[:_LONGEST_CAUSE]


def _gist_of_page(page: str) -> str:
    """A gateway in front of a model answers with HTML, of which only the heading tells anything."""
    heading = _HEADING.search(page, 0, 20_000)
    words = " ".join(html.unescape(heading[1]).split()) if heading else ""
    return f'a web page headed "{words}"' if words else "a web page"


class CallError(ChatError):
    """`status` is None where no answer came. `body` is the error's, less any secret."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        body: Any = None,
        *,
        wait: float | None = None,
        is_unreachable: bool = False,
    ) -> None:
        super().__init__(message)
        self.status, self.body, self.wait, self.is_unreachable = status, body, wait, is_unreachable
        # A spent quota has the status of a rate limit, but waiting does not mend it.
        self.is_exhausted = (wait or 0) > LONGEST_WAIT or bool(_SPENT.search(said_in(body)))
        self.may_pass = status is None or (
            status in _TRANSIENT and not (self.is_exhausted or is_overflow(status, body))
        )


def _warn(change: str) -> None:
    warnings.warn(change, AffectscopeWarning, stacklevel=2)


class Endpoint:
    """Calls, with retries and with secrets kept out of errors. Safe to share among threads."""

    def __init__(
        self,
        url: str,
        *,
        flag: str = "--endpoint",
        key: str,
        key_advice: str,
        headers: Mapping[str, str] | None = None,
        timeout: float,
        retries: int,
        before_call: Callable[[], object] = lambda: None,
        on_change: Callable[[str], object] = _warn,
    ) -> None:
        """`before_call` runs for every try, and `on_change` for each parameter that is given up."""
        self._base = httpx.URL(base_url(url, flag))
        given = {"Authorization": f"Bearer {key}"} if key else {}
        given |= {name.title(): value for name, value in (headers or {}).items()}
        if not all(
            f"{name}{value}".isascii() and value.isprintable() for name, value in given.items()
        ):
            raise ConfigError("A key or a header holds a line break or a letter outside ASCII.")
        self.secrets, self.shown = Secrets(self._base, given), shown_url(self._base)
        self._key_advice, self._before_call = key_advice, before_call
        self.parameters = Parameters(on_change)
        self._client = httpx.Client(
            headers=given, timeout=httpx.Timeout(timeout, connect=min(timeout, 10.0))
        )
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, CallError) and e.may_pass),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=_wait,
            reraise=True,
        )

    def complete(
        self, model: str, messages: Sequence[Message], settings: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """A chat completion, and the settings as the model took them."""
        while True:
            sent = self.parameters.fitted(model, settings)
            request = {"model": model, "messages": messages, **sent}
            try:
                return self.call("chat/completions", request), sent
            except CallError as error:
                if not self.parameters.learn(model, sent, error.status, error.body):
                    raise

    def call(self, path: str, body: object = None) -> Any:
        return self._retrying(self._call_once, path, body)

    def no_reply(self, answer: Any) -> CallError:
        """For a success whose body is no chat completion."""
        hidden = self.secrets.hidden_in(answer)
        return CallError(f"{self.shown} sent no reply: {cause_of(hidden)}", 200, hidden)

    def _call_once(self, path: str, body: object) -> Any:
        self._before_call()
        try:
            response = self._client.request(
                "POST" if body else "GET",
                self._base.copy_with(path=self._base.path + path),
                content=json.dumps(body) if body else None,  # as ASCII: a surrogate survives
                headers={"Content-Type": "application/json"},
            )
        except httpx.HTTPError as error:
            cause = "it timed out" if isinstance(error, httpx.TimeoutException) else str(error)
            message = f"No answer from {self.shown}: {self.secrets.hidden_in(cause).rstrip('.')}."
            raise CallError(message, is_unreachable=isinstance(error, httpx.ConnectError)) from None
        if response.is_success:
            return _parsed(response)
        status, hidden = response.status_code, self.secrets.hidden_in(_parsed(response))
        advice = f" {self._key_advice}" if status in (401, 403) else ""
        message = f"{self.shown} answered {status}: {cause_of(hidden).rstrip('.')}.{advice}"
        raise CallError(message, status, hidden, wait=_retry_after(response))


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
        base = base_url(url)
        self._endpoint = Endpoint(
            base,
            key=key_for(base),
            key_advice=key_advice(base),
            headers=headers,
            timeout=timeout,
            retries=retries,
        )
        self._settings = {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p}
        self.name = model or self._only_model()

    def as_sent(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """`settings`, less or renamed where the model has turned one down."""
        return self._endpoint.parameters.fitted(self.name, settings)

    @property
    def changes(self) -> dict[str, str]:
        """What has become of each setting that the model turned down."""
        return self._endpoint.parameters.changes(self.name)

    def reply(self, prompt: Prompt, seed: int = 0) -> Reply:
        messages, settings = as_messages(prompt), self._settings | {"seed": seed}
        try:
            answer, sent = self._endpoint.complete(self.name, messages, settings)
        except CallError as error:
            if is_filtered(error.status, error.body):
                message = f"A content filter refused the prompt. {error} {_FILTER_ADVICE}"
                raise FilteredError(message) from None
            if error.status in (400, 422) and any(m.get("role") == TOOL for m in messages):
                raise UnsupportedError(str(error)) from None
            raise
        text = self._endpoint.secrets.hidden_in_reply(self._speech(answer))
        changed = {"parameters": self.changes} if self.changes else {}
        metadata = {"model": self.name, **sent, **changed}
        return Reply(text, metadata=metadata, is_cut=_is_cut(answer))

    def replies(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> list[Reply]:
        # Unlike an executor's, these threads do not hold up Ctrl-C until their calls return.
        with ThreadPool(min(len(prompts), _MOST_AT_ONCE) or 1) as pool:
            return pool.starmap(self.reply, zip(prompts, seeds, strict=True), chunksize=1)

    def _only_model(self) -> str:
        try:
            names = [str(model["id"]) for model in self._endpoint.call("models")["data"]]
        except (LookupError, TypeError):
            names = []
        except CallError as error:
            if error.status not in (404, 405, 501):
                raise
            names = []
        if len(names) > 1:
            raise ConfigError(f"Say with --model which to use: {', '.join(names[:10])}.")
        return names[0] if names else "default"

    def _speech(self, answer: Any) -> str:
        shown = self._endpoint.shown
        try:
            turn = reply_turn(answer["choices"][0])
        except (LookupError, TypeError, AttributeError):
            raise self._endpoint.no_reply(answer) from None
        if turn is None:
            raise ChatError(f"{shown} sent a tool call or an image, and no words.")
        if turn.unread == FILTERED:
            raise FilteredError(f"A content filter at {shown} withheld the reply. {_FILTER_ADVICE}")
        if not turn.text.strip() and _is_cut(answer):
            raise ChatError(
                f"{shown} sent an empty reply, since its tokens ran out. A reasoning model spends "
                "them on thinking first, so raise --max-tokens to a few thousand."
            )
        if not turn.text.strip():
            raise ChatError(f"{shown} sent an empty reply.")
        return turn.text.strip()


def _is_cut(answer: Any) -> bool:
    return ran_out(answer["choices"][0].get("finish_reason"))


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.wait if isinstance(error, CallError) else None
    return _BACK_OFF(state) if asked is None else asked


def _parsed(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text or response.reason_phrase


def _retry_after(response: httpx.Response) -> float | None:
    """The header holds seconds, or a date."""
    value = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with contextlib.suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds(), 0.0)
    return None
