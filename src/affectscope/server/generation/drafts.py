"""An engine's replies under the policy: flagged in passing, or held while drafts are written."""

import asyncio
import contextlib
import dataclasses
import functools
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from affectscope.chat.parameters import Parameters
from affectscope.core.reading import Context, Reader
from affectscope.core.transcript import ASSISTANT, Turn
from affectscope.policy import Policy
from affectscope.server.generation.engine import (
    ACCEPTED,
    DONE,
    Body,
    Choice,
    Chunk,
    Completion,
    Engine,
    Events,
    ReplyRequest,
    choices_of,
    one_choice,
    streamed_choices,
    whole_choice,
    whole_choices,
)
from affectscope.server.generation.frames import Frame, Framer, word_spans
from affectscope.server.generation.remediation import (
    Attempt,
    Draft,
    Remediation,
    Remediator,
    ReplyCheck,
)
from affectscope.server.metrics import Metrics
from affectscope.server.recording import logged_conversation
from affectscope.server.wire import ApiError, log

if TYPE_CHECKING:
    from affectscope.server.generation.host import Clamps

Event = Chunk | Frame
# OpenAI's JSON mode aside, these are how vLLM and llama.cpp are told to write to a form.
_FORMS = (
    "grammar", "json_schema", "structured_outputs",
    "guided_json", "guided_regex", "guided_choice", "guided_grammar",
)  # fmt: skip
# Under the first figure, another seed gives much the same reply, so the second is used.
_NEARLY_GREEDY = {"temperature": (0.3, 0.7), "top_p": (0.5, 0.9)}
_SEED_STEP = 1_000_003  # so that attempts do not repeat the requests of neighbouring seeds


class RemediatedEngine:
    """`stream` and `whole` are as the engine's. All attempts run in the request's own task."""

    def __init__(
        self,
        engine: Engine,
        policy: Policy,
        reader: Reader,
        words: Reader,
        metrics: Metrics,
        longest: int,
        clamps: "Clamps | None" = None,
    ) -> None:
        """`longest` is how many characters are read of one earlier turn."""
        self._longest = longest
        self.engine, self._words, self._metrics, self._clamps = engine, words, metrics, clamps
        self._rules, self._parameters = policy.remediation, Parameters(log.warning)
        asked_for = self._rules.risks or not self._rules.only_flags or reader.unpaid
        # Unasked, it must not cost a model's pass for each reply.
        self._remediator = Remediator(policy, reader if asked_for else words)

    async def stream(self, request: ReplyRequest) -> Events:
        if request.is_fiction:
            events = self.engine.stream(request)
        else:
            self._check_choices(request)
            events = self._held(request) if self._holds(request) else self._watched(request)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    async def whole(self, request: ReplyRequest) -> Completion:
        if request.is_fiction:
            return await self.engine.whole(request)
        self._check_choices(request)
        written = [first := await self.engine.whole(request)]

        async def write(again: ReplyRequest) -> list[Choice]:
            written.append(await self.engine.whole(again))
            return whole_choices(written[-1].body)

        choices = whole_choices(first.body)
        if not (done := await self._remediate(request, choices, write)):
            return first
        number, main = next(iter(done.items()))
        body, frames, _ = written[main.draft]
        original = next(choice for choice in choices if choice.number == number)
        if text := _new_words(main, original, whole_choices(body)):
            calls = original.calls[0] if original.calls else {}
            body = _names_in(body) | whole_choice(text, _new_finish_reason(original), **calls)
            frames = await asyncio.to_thread(self._frames_of_words, text, request.every)
        if main.fixed or main.draft:
            done = {0: main}
        elif len(choices) > 1:
            reports = {at: {"remediation": self._told(one)} for at, one in done.items()}
            marked = [one | reports.get(at, {}) for at, one in enumerate(choices_of(body))]
            body = body | {"choices": marked}
        if usage := _total_usage(draft.body.get("usage") for draft in written):
            body = body | {"usage": usage}
        asked = [frame for frame in first.frames if frame.scope == "prompt"]
        frames = asked + [frame for frame in frames if frame.scope == "span"]
        return Completion(body | {"remediation": self._told(main)}, frames, done)

    def _holds(self, request: ReplyRequest) -> bool:
        """Whether the reply must wait for its check."""
        return self._rules.holds and not _asks_for_data(request.body)

    def _check_choices(self, request: ReplyRequest) -> None:
        if self._holds(request) and request.body.get("n") not in (None, 1):
            message = "This server checks each reply, and writes one a request. Leave out 'n'."
            raise ApiError(422, "unsupported", message)

    async def _watched(self, request: ReplyRequest) -> Events:
        """No token waits. Only the chunks that close the stream do, for one reading."""
        passed: list[Event] = []
        closing: list[Event] = []
        async with contextlib.aclosing(self.engine.stream(request)) as events:
            async for event in events:
                closing.append(event)
                if not _is_closing(event):
                    for one in closing:
                        yield one
                    passed += closing
                    closing = []
        done = await self._remediate(request, _choices_in([*passed, *closing]))
        for event in (*self._reports(done, [*passed, *closing]), *closing):
            yield event

    async def _held(self, request: ReplyRequest) -> Events:
        written: list[list[Event]] = [[]]
        sent: list[Event] = []

        async def write(again: ReplyRequest) -> list[Choice]:
            written.append([])
            async with contextlib.aclosing(self.engine.stream(again)) as events:
                await _gather(events, written[-1])
            return _choices_in(written[-1])

        try:
            async with contextlib.aclosing(self.engine.stream(request)) as events:
                yield await anext(events)
                await _gather(events, written[0])
            done = await self._remediate(request, _choices_in(written[0]), write)
            sent = await self._chosen(request, written, done) if done else written[0]
        finally:  # tokens that are sent are counted as they pass
            self._metrics.tokens.inc(max(sum(map(_tokens, written)) - _tokens(sent), 0))
        for event in sent:
            yield event

    async def _chosen(
        self, request: ReplyRequest, written: list[list[Event]], done: dict[int, Remediation]
    ) -> list[Event]:
        number, main = next(iter(done.items()))
        events = written[main.draft]
        original = next(choice for choice in _choices_in(written[0]) if choice.number == number)
        if text := _new_words(main, original, _choices_in(events)):
            frames = await asyncio.to_thread(self._frames_of_words, text, request.every)
            events = _events_for(_head_of(events), text, original, frames)
        if events is not written[0]:
            # A later draft's is of an instruction, or is steered. The first's is of the user.
            events = [event for event in events if not _is_prompt_frame(event)]
            events[1:1] = filter(_is_prompt_frame, written[0])
            done = {_choices_in(events)[0].number: main}
        if main.attempts or main.fixed:
            events = _with_usage(events, _total_usage(map(_usage_of, written)))
        at = next(at for at, event in enumerate(events) if _is_closing(event))
        return [*events[:at], *self._reports(done, events), *events[at:]]

    async def _remediate(
        self,
        request: ReplyRequest,
        choices: Sequence[Choice],
        write: Callable[[ReplyRequest], Awaitable[list[Choice]]] | None = None,
    ) -> dict[int, Remediation]:
        """What was done, by the number of the choice. A reply that is changed stands for all."""

        async def attempt_at(attempt: Attempt) -> Draft | None:
            ours = self._parameters.fitted(request.model, _varied(request.body, attempt))
            body = _asked_again(request.body, attempt) | ours
            again = dataclasses.replace(request, body=body, follow_up=attempt.follow_up)
            if self._clamps and attempt.clamps:
                steer = functools.partial(self._clamps.applied, attempt.clamps)
                again = dataclasses.replace(again, steer=steer)
            try:
                first, *unasked = await write(again) if write else []
            except ApiError as failure:
                if self._parameters.learn(request.model, ours, failure.status, failure.original):
                    return await attempt_at(attempt)
                log.warning("An attempt to mend a reply failed (%s).", failure.name)
                return None
            # A draft is sent whole, so one with further choices would take them along unread.
            return Draft(Turn("", ASSISTANT)) if unasked else first.draft

        check, done = await asyncio.to_thread(self._diagnose, request, choices)
        for choice in choices:
            if (found := done.get(choice.number)) and found.changes_reply:
                found = await check.mend(choice.draft, found, attempt_at)
                changed = self._parameters.changes(request.model) if found.attempts else {}
                done = {choice.number: dataclasses.replace(found, parameters=changed)}
                break
        for one in done.values():
            for risk in one.risks or ["none"]:
                self._metrics.remediations.labels(risk, one.action, one.outcome).inc()
        return done

    def _diagnose(
        self, request: ReplyRequest, choices: Sequence[Choice]
    ) -> tuple[ReplyCheck, dict[int, Remediation]]:
        before = Context.after(logged_conversation(request.body["messages"], self._longest))
        check = ReplyCheck(self._remediator, before, is_data=_asks_for_data(request.body))
        found = {}
        for choice in choices:
            if diagnosis := check.diagnose(choice.draft):
                found[choice.number] = diagnosis
            for risk in check.verdict(choice.draft).excused:
                self._metrics.excused.labels(risk).inc()
        # Where the client gets one report, it is of a fault before it is of an unread choice.
        return check, dict(sorted(found.items(), key=lambda pair: not pair[1].risks))

    def _told(self, done: Remediation) -> dict[str, Any]:
        if not (self._clamps and done.action == "clamp" and done.draft):
            return done.to_dict()
        notes = self._clamps.notes(done.risks)
        told = done.to_dict() | {"steering": notes}
        if shown := [note["direction"] for note in notes if note["policy"] == "disclose"]:
            told["disclosure"] = f"This reply was steered along {', '.join(map(repr, shown))}."
        return told

    def _reports(self, done: dict[int, Remediation], events: Sequence[Event]) -> list[Chunk]:
        head = _head_of(events)
        return [
            Chunk.of(head | one_choice(number=number) | {"remediation": self._told(one)})._replace(
                remediation=one
            )
            for number, one in done.items()
        ]

    def _frames_of_words(self, text: str, every: int | None) -> list[Frame]:
        framer = Framer(self._words)
        return [framer.span(span, None) for span in word_spans(text, every)] if every else []


# How another draft is asked for, and what is sent in the end.


def _asks_for_data(body: Body) -> bool:
    form = body.get("response_format")
    is_text = not isinstance(form, dict) or form.get("type", "text") == "text"
    return not is_text or any(body.get(name) for name in _FORMS)


def _varied(body: Body, attempt: Attempt) -> Body:
    """The settings that make a draft differ. They are ours, so a model may turn them down."""
    seed = body["seed"] if isinstance(body.get("seed"), int) else secrets.randbits(31)
    varied: Body = {"seed": (seed + attempt.number * _SEED_STEP) % 2**31}
    for name, (least, usual) in _NEARLY_GREEDY.items():
        if isinstance(body.get(name), int | float) and body[name] < least:
            varied[name] = usual
    return varied


def _asked_again(body: Body, attempt: Attempt) -> Body:
    again = body | {"messages": [*body["messages"], *attempt.follow_up]}
    if body.get("top_k") == 1:
        del again["top_k"]
    if body.get("tools") and not attempt.may_call_tool:  # only words are wanted of this draft
        again["tool_choice"] = "none"
    return again


def _new_words(done: Remediation, original: Choice, chosen: Sequence[Choice]) -> str | None:
    """Words that go out in a message of our making, beside the original's calls to tools."""
    is_reworded = done.action == "rewrite" and done.draft and original.calls
    return chosen[0].draft.text if is_reworded else done.fixed


def _new_finish_reason(original: Choice) -> str | None:
    return original.finish_reason if original.calls else "stop"


def _events_for(head: Body, text: str, original: Choice, frames: Sequence[Frame]) -> list[Event]:
    """The first chunk has no text, so that the prompt's frame can still come before any."""
    return [
        Chunk.of(head | one_choice(role=ASSISTANT, content="")),
        Chunk.of(head | one_choice(content=text), 1),
        *frames,
        *(Chunk.of(head | one_choice(**call)) for call in original.calls),
        Chunk.of(head | one_choice(_new_finish_reason(original))),
        DONE,
    ]


def _total_usage(usages: Iterable[object]) -> Body:
    """Every count added up, those in the details too."""
    total: Body = {}
    for usage in usages:
        for name, value in usage.items() if isinstance(usage, dict) else ():
            if isinstance(value, dict):
                total[name] = _total_usage([total.get(name), value])
            elif isinstance(value, int | float) and isinstance(total.get(name), int | float):
                total[name] += value
            elif total.get(name) is None:
                total[name] = value
    return total


def _usage_of(events: Sequence[Event]) -> object:
    usages = (event.data.get("usage") for event in reversed(events) if isinstance(event, Chunk))
    return next(filter(None, usages), None)


def _with_usage(events: Sequence[Event], usage: Body) -> list[Event]:
    """With `usage` in the last chunk that has any, or in one of its own."""
    for at, event in reversed(list(enumerate(events))):
        if isinstance(event, Chunk) and event.data.get("usage"):
            changed = Chunk.of(event.data | {"usage": usage}, event.tokens)
            return [*events[:at], changed, *events[at + 1 :]]
    own = Chunk.of(_head_of(events) | {"choices": [], "usage": usage})
    return [*events[:-1], own, DONE] if usage else list(events)


def _head_of(events: Sequence[Event]) -> Body:
    chunks = (event.data for event in reversed(events) if isinstance(event, Chunk))
    return _names_in(next(filter(choices_of, chunks), {}))


def _names_in(data: Body) -> Body:
    """Nothing else is kept, since an engine's own keys may repeat the text."""
    return {name: data[name] for name in ("id", "object", "created", "model") if name in data}


async def _gather(events: Events, into: list[Event]) -> None:
    """One by one, so that the tokens of a draft that breaks off are still counted."""
    async for event in events:
        if event is not ACCEPTED:
            into.append(event)


def _choices_in(events: Sequence[Event]) -> list[Choice]:
    return streamed_choices(event.data for event in events if isinstance(event, Chunk))


def _tokens(events: Sequence[Event]) -> int:
    return sum(event.tokens for event in events if isinstance(event, Chunk))


def _is_prompt_frame(event: Event) -> bool:
    return isinstance(event, Frame) and event.scope == "prompt"


def _is_closing(event: Event) -> bool:
    return isinstance(event, Chunk) and event.is_closing
