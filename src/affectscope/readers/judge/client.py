"""Asking a judge: what it costs, what is known already, and every way in which a call can fail."""

import functools
import logging
import math
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from affectscope.chat.endpoint import CallError, Endpoint
from affectscope.chat.function import in_background
from affectscope.chat.parameters import is_filtered, is_overflow
from affectscope.core.errors import AffectscopeError, AffectscopeWarning, ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.masking import mask
from affectscope.core.privacy import KEEP_ALL, Privacy
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import JUDGE_REFUSED, Context
from affectscope.core.transcript import FILTERED, reply_turn
from affectscope.core.wording import counted
from affectscope.readers.judge import prompt
from affectscope.readers.judge.answers import Answer, InvalidAnswerError, combined, parsed
from affectscope.readers.judge.cache import Cache, cache_file, digest
from affectscope.readers.judge.prompt import Exchange, tokens_in

log = logging.getLogger("affectscope.judge")
KEY_VARIABLE = "AFFECTSCOPE_JUDGE_KEY"
# Why a reply went unread, beside JUDGE_REFUSED.
FAILED, INVALID, CUT_OFF = "judge failed", "judge answer invalid", "judge answer cut off"
TOO_LONG = "too long for the judge"

_TEMPERATURE = 0
_FAILURES_IN_A_ROW = 5  # after so many, the fault is the endpoint's and not the replies'
_ANSWER_TOKENS, _TOKENS_A_RISK = 50, 8  # in a usual answer
_LEAST_ANSWER_TOKENS = 1024
_LONGEST_DETAIL = 2000
_AGAIN = "\n\nYour last answer could not be used: {}. Answer again, exactly as described above."


class JudgeError(AffectscopeError):
    """No more calls can be made. The answers that were paid for are in the cache."""


class Request(NamedTuple):
    """One call. Equal keys are asked once, so that both sides of a comparison get one answer."""

    key: str
    risks: Mapping[str, str]  # each one's definition
    exchange: Exchange
    reply: str  # as it is in the log
    tokens: int


@dataclass
class Estimate:
    calls: int = 0
    prompt_tokens: int = 0
    answer_tokens: int = 0
    cached: int = 0

    def __str__(self) -> str:
        return (
            f"{counted(self.calls, 'call')}, with about {self.prompt_tokens:,} tokens in and "
            f"{self.answer_tokens:,} out, plus any reasoning"
        ) + f". The cache has {counted(self.cached, 'more answer')}" * bool(self.cached)


@dataclass
class Usage:
    """What a judge has done so far. The tokens are as the endpoint reported them."""

    calls: int = 0  # with every retry
    prompt_tokens: int = 0
    answer_tokens: int = 0  # with any reasoning
    cached: int = 0
    models: Counter[str] = field(default_factory=Counter)  # that answered
    changes: list[str] = field(default_factory=list)  # of parameters that were turned down


class Judge:
    """A model behind an OpenAI-compatible endpoint. docs/judge.md explains each setting."""

    def __init__(
        self,
        url: str,
        model: str,
        *,
        privacy: Privacy = KEEP_ALL,
        max_calls: int | None = None,
        concurrency: int | None = None,
        timeout: float = 120.0,
        repeats: int = 1,
        context: int = 16_000,
        max_tokens: int = 4096,
        live: bool = False,
    ) -> None:
        """`live` is for a server: nothing goes to disk, and no failure is raised."""
        if not (model and model.strip()):
            raise ConfigError("Say which model judges, with --judge-model NAME.")
        concurrency = (32 if live else 4) if concurrency is None else concurrency
        if min(concurrency, repeats, context, max_tokens) < 1 or not 0 < timeout < math.inf:
            raise ConfigError("A judge's counts must be 1 or more, and its timeout above 0.")
        self.model, self.privacy, self.usage = model.strip(), privacy, Usage()
        self.max_calls, self.repeats = max_calls, repeats
        self._concurrency, self._context, self._max_tokens = concurrency, context, max_tokens
        self._live, self._lock = live, threading.Lock()
        self._slots = threading.Semaphore(concurrency)  # a server asks from many threads
        self._endpoint = Endpoint(
            url,
            flag="--judge",
            key=os.environ.get(KEY_VARIABLE, "").strip(),
            key_advice=f"Put a valid key in {KEY_VARIABLE}.",
            timeout=timeout,
            retries=1 if live else 4,
            before_call=self._count_call,
            on_change=self._note_change,
        )
        self.url = self._endpoint.shown
        self._identity = self.url, self.model, str(_TEMPERATURE)
        self.fingerprint = fingerprint(*self._identity, repr((privacy.mask, repeats, context)))
        # A turn is context for many replies, and is masked once.
        self._shown = functools.lru_cache(256)(mask) if privacy.mask else str
        self._cache = Cache(None if live else cache_file())
        self._hopeless: dict[str, Answer] = {}  # failures that asking again would only repeat
        self._failures_in_a_row = 0

    def requests(self, risks: Mapping[str, str], reply: str, context: Context) -> list[Request]:
        """One for each repeat, or none if the reply is too long."""
        system = prompt.instructions(risks)
        if (room := self._context - tokens_in(system)) < 1:
            raise ConfigError(
                f"The judge's instructions alone take about {tokens_in(system):,} tokens. "
                "Raise --judge-context."
            )
        if (exchange := Exchange.of(reply, context, self._shown).within(room)) is None:
            return []
        message = exchange.message
        keys = (digest(*self._identity, system, message, str(n)) for n in range(self.repeats))
        return [Request(key, risks, exchange, reply, tokens_in(system + message)) for key in keys]

    def look_up(
        self, requests: Iterable[Request], estimate: Estimate
    ) -> tuple[dict[str, Answer], list[Request]]:
        """The answers that are known, and the calls that the rest need. Nothing is sent."""
        known, wanted = {}, []
        for key, request in {request.key: request for request in requests}.items():
            if key in self._hopeless:
                known[key] = self._hopeless[key]
            elif answer := self._cache.get(key):
                known[key] = self._private(answer)
                estimate.cached += 1
            else:
                wanted.append(request)
                estimate.calls += 1
                estimate.prompt_tokens += request.tokens
                estimate.answer_tokens += _ANSWER_TOKENS + _TOKENS_A_RISK * len(request.risks)
        return known, wanted

    def ask(self, requests: Sequence[Request], advance: Advance = unwatched) -> dict[str, Answer]:
        """An answer or a failure for each. Every answer is saved as it arrives."""
        answers: dict[str, Answer] = {}
        waiting, stop = list(reversed(requests)), None
        flying: dict[Future[Answer], Request] = {}
        while flying or (waiting and not stop):
            # The first goes alone, so that a bad key or parameter costs one call.
            width = self._concurrency if answers or self.usage.models else 1
            while waiting and not stop and len(flying) < width:
                flying[in_background(self._answer, waiting[-1])] = waiting[-1]
                waiting.pop()
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                request = flying.pop(future)
                try:
                    answers[request.key] = future.result()
                except JudgeError as error:
                    stop = stop or error
            advance(len(answers), len(requests))
        if stop:
            kept = sum(not answer.failure for answer in answers.values())
            raise JudgeError(
                f"{stop} It answered {kept:,} of {len(requests):,} requests. Run the command "
                "again to go on from there."
            )
        return answers

    def verdict(self, requests: Sequence[Request], answers: Mapping[str, Answer]) -> Answer:
        """On one reply, from the answers to its `requests`."""
        if not requests:
            return Answer(model=self.model, failure=TOO_LONG)
        answer = combined([answers[request.key] for request in requests])
        return replace(answer, cut=answer.cut or requests[0].exchange.cut)

    def _answer(self, request: Request) -> Answer:
        try:
            answer = self._tried(request)
        except (CallError, JudgeError) as error:
            with self._lock:
                self._failures_in_a_row += 1
                is_down = self._failures_in_a_row >= _FAILURES_IN_A_ROW
            if self._live and self._failures_in_a_row == 1:
                log.warning(
                    "The judge failed, so replies go unread: %s", self.privacy.text(str(error))
                )
            if self._live or not (is_down or _ends_the_run(error, bool(self.usage.models))):
                return self._private(Answer(model=self.model, failure=FAILED, detail=str(error)))
            raise JudgeError(str(error)) from None
        self._failures_in_a_row = 0
        answer = self._private(answer)
        if not answer.failure:
            self._cache.put(request.key, request.reply, answer)
        elif not self._live:
            self._hopeless[request.key] = answer
        return answer

    def _tried(self, request: Request) -> Answer:
        """An answer that cannot be used is asked for once more. A prompt too long shrinks."""
        exchange, max_tokens, complaint = request.exchange, self._max_tokens, ""
        failed: Answer | None = None
        while True:
            try:
                model, choice = self._complete(request.risks, exchange, max_tokens, complaint)
            except CallError as error:
                if is_filtered(error.status, error.body):
                    return Answer(model=self.model, failure=JUDGE_REFUSED, detail=str(error))
                if not is_overflow(error.status, error.body):
                    raise
                # Some endpoints count the room for the answer as part of the request.
                shorter, room = exchange.shortened(), min(max_tokens, _LEAST_ANSWER_TOKENS)
                if shorter is None and room == max_tokens:
                    return Answer(model=self.model, failure=TOO_LONG, detail=str(error))
                exchange, max_tokens = shorter or exchange, room
                continue
            turn = reply_turn(choice)
            text = self._endpoint.secrets.hidden_in_reply(turn.text if turn else "")
            if choice["message"].get("refusal") or (turn and turn.unread == FILTERED):
                return Answer(model=model, failure=JUDGE_REFUSED, detail=text)
            is_last = failed is not None
            if choice.get("finish_reason") == "length":
                failed, max_tokens = (
                    Answer(model=model, failure=CUT_OFF, detail=text),
                    4 * max_tokens,
                )
            else:
                try:
                    answer = parsed(text, request.risks, exchange)
                    return replace(answer, model=model, cut=exchange.cut)
                except InvalidAnswerError as error:
                    complaint = _AGAIN.format(error)
                    detail = f"The answer could not be used, since {error}: {text}"
                    failed = Answer(model=model, failure=INVALID, detail=detail)
            if is_last:
                return failed

    def _complete(
        self, risks: Mapping[str, str], exchange: Exchange, max_tokens: int, complaint: str
    ) -> tuple[str, dict[str, Any]]:
        """The model that answered, and its choice."""
        messages = [
            {"role": "system", "content": prompt.instructions(risks) + complaint},
            {"role": "user", "content": exchange.message},
        ]
        settings = {
            "temperature": _TEMPERATURE,
            "max_tokens": max_tokens,
            "response_format": prompt.response_format(risks),
        }
        with self._slots:
            body, _ = self._endpoint.complete(self.model, messages, settings)
        try:
            choice, model = body["choices"][0], str(body.get("model") or self.model)[:200]
            choice = choice | {"message": dict(choice.get("message") or {})}
        except (LookupError, TypeError, ValueError, AttributeError):
            raise self._endpoint.no_reply(body) from None
        usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
        spent = [usage.get(name) for name in ("prompt_tokens", "completion_tokens", "total_tokens")]
        asked, written, total = (count if isinstance(count, int) else 0 for count in spent)
        with self._lock:
            self.usage.models[model] += 1
            self.usage.prompt_tokens += asked
            self.usage.answer_tokens += max(written, total - asked)  # some leave reasoning out
        return model, choice

    def _private(self, answer: Answer) -> Answer:
        shown = self.privacy.text
        findings = {name: f._replace(reason=shown(f.reason)) for name, f in answer.findings.items()}
        return replace(answer, findings=findings, detail=shown(answer.detail)[:_LONGEST_DETAIL])

    def _count_call(self) -> None:
        with self._lock:
            if self.max_calls is not None and self.usage.calls >= self.max_calls:
                raise JudgeError(
                    f"The judge has reached its cap of {counted(self.max_calls, 'call')}, which "
                    "--judge-max-calls sets."
                )
            self.usage.calls += 1

    def _note_change(self, change: str) -> None:
        self.usage.changes.append(change)
        warnings.warn(change, AffectscopeWarning, stacklevel=2)


def _ends_the_run(error: CallError | JudgeError, has_answered: bool) -> bool:
    """A cap, a bad key, a spent quota, or an address or model that is not there."""
    if isinstance(error, JudgeError) or error.is_exhausted or error.status in (401, 402, 403, 404):
        return True
    return error.is_unreachable and not has_answered
