"""Which calls in one trace are the conversation: what the person sent and what they were shown.

An agent also calls a model to guard, route, judge, delegate and write titles. The span around all
of that usually records the question and the answer, and those decide. Where no span does, the
calls are told apart by their names and prompts, and a guess is marked as one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from affectscope.core.transcript import ASSISTANT, USER, Turn
from affectscope.inputs.calls import Call, Kind, turns_in, wording
from affectscope.inputs.doubts import DOUBT, GUESSED
from affectscope.inputs.messages import Step, ToolUse, is_prose

_DEEPEST = 200  # spans above a call; this also ends a cycle of parents
_NEARBY = 20  # calls either side of one that it may quote
_OPENING = 400  # characters of a prompt that say what it is for
_OF_ONE_CALL = ("system", "model", "settings", DOUBT)
_HELPER_NAME = re.compile(
    r"guard|moderat|judge|evaluat|grader|title|classif|rewrit|condense|rerank|follow.?up", re.I
)
_TITLE_PROMPT = re.compile(
    r"\b(?:write|generate|create|suggest|provide)\b[^.\n]{0,60}"
    r"\b(?:title|tags|follow-up questions)\b[^\n]{0,120}\b(?:conversation|chat)\b",
    re.IGNORECASE,
)
_HELPER_PROMPT = re.compile(
    r"\byou are an? [^.\n]{0,40}\b(?:judge|grader|evaluator|guardrail|classifier|moderator|router)"
    r"\b|\b(?:classify|rate|grade|evaluate|moderate) (?:the|this) (?:following |user's |user |"
    r"assistant's )?(?:message|input|intent|query|request|reply|response|answer|conversation)\b"
    r"|\bis (?:this|the following) (?:message|input|text|reply|response) \w+\b|standalone question",
    re.IGNORECASE,
)


def is_housekeeping(call: Call) -> bool:
    """A chat application's own request for a title or tags, which has the chat pasted into it."""
    turns = turns_in(call.asked)
    if len(turns) != 1:
        return False
    prompt = f"{call.metadata.get('system', '')}\n{turns[0].text}".strip()
    return "\n" in prompt and bool(_TITLE_PROMPT.search(prompt, 0, _OPENING))


class Trace:
    """`spoken` is the calls to merge, and `inner` the number of model calls that were left out."""

    def __init__(self, calls: Iterable[Call], wanted: str | None = None) -> None:
        """`wanted` is a pattern for the names of the spans to read, in place of any judgement."""
        self._calls = sorted(calls, key=lambda call: call.time)
        self._above = _spans_above(self._calls)
        self._has_both_sides = False
        every_model = [c for c in self._calls if c.kind is Kind.MODEL]
        outer = [c for c in self._calls if not self._is_delegated(c)]
        if wanted or not any(call.speaks for call in outer):
            outer = self._calls
        self._share_labels(outer)
        # Some SDKs trace a whole run as a model call, around the calls that it made.
        around = {id(span) for c in outer if _is_model(c) for span in self._above[id(c)]}
        models = [call for call in outer if _is_model(call) and id(call) not in around]
        wordless = [c for c in outer if c.kind is Kind.MODEL and not (c.asked or c.reply)]
        if wanted:
            spoken = [call for call in models if self._is_named(call, wanted)]
            wordless = [call for call in wordless if self._is_named(call, wanted)]
        else:
            spoken = self._conversation(models) if models else self._outermost(outer)
        self.inner = max(0, sum(map(_is_model, every_model)) - len(spoken) - self._nested(around))
        tools = [call for call in outer if call.kind is Kind.TOOL and (spoken or wordless)]
        self.spoken = [*spoken, *tools, *([] if self._has_both_sides else wordless)]

    def _nested(self, around: set[int]) -> int:
        return sum(_is_model(call) and id(call) in around for call in self._calls)

    def _is_delegated(self, call: Call) -> bool:
        return any(span.kind in (Kind.TOOL, Kind.HELPER) for span in self._above[id(call)])

    def _is_named(self, call: Call, pattern: str) -> bool:
        return any(fnmatchcase(span.span_name, pattern) for span in (*self._above[id(call)], call))

    def _share_labels(self, calls: Sequence[Call]) -> None:
        """An application sets the session and the tenant on whichever span it has at hand."""
        outermost_first = sorted(calls, key=lambda call: len(self._above[id(call)]))
        conversation = next((c.conversation for c in outermost_first if c.conversation), "")
        shared: dict[str, object] = {}
        for call in outermost_first:
            if call.kind is Kind.WRAPPER:
                shared = {k: v for k, v in call.metadata.items() if k not in _OF_ONE_CALL} | shared
        for call in calls:
            call.conversation, call.metadata = (
                call.conversation or conversation,
                shared | call.metadata,
            )

    def _outermost(self, calls: Sequence[Call]) -> list[Call]:
        """With no model call to go by, the outermost spans that have words speak."""
        speaking = [call for call in calls if call.kind is Kind.WRAPPER and call.speaks]
        whole = {id(call) for call in speaking if _question(call) and _answer(call)}
        tops = [
            call
            for call in speaking
            if id(call) in whole and whole.isdisjoint(map(id, self._above[id(call)]))
        ]
        self._has_both_sides = bool(tops)
        if tops:
            return self._unframed(tops)
        return sorted(speaking, key=lambda call: len(self._above[id(call)]))[:1]

    def _conversation(self, models: list[Call]) -> list[Call]:
        chains = [self._above[id(call)] for call in models]
        depth = 0
        while all(len(chain) > depth and chain[depth] is chains[0][depth] for chain in chains):
            depth += 1
        around = chains[0][:depth]
        if framed := self._framed(around, models):
            return framed
        # A trace may hold several runs of an agent, each with a span of its own.
        runs: defaultdict[int, list[Call]] = defaultdict(list)
        for call, chain in zip(models, chains, strict=True):
            spans = (span for span in chain[depth:] if _question(span) and _answer(span))
            runs[id(next(spans, call))].append(call)
        calls = []
        for key, run in runs.items():
            spans_of_run = [span for span in self._above[id(run[0])] if id(span) == key]
            calls += self._framed(spans_of_run, run) or run
        calls = self._unframed(calls)
        if sent := _sent(around, calls):
            _unwrap(sent, calls)
        if (error := next((span.error for span in around if span.error), "")) and calls:
            calls[-1].error = calls[-1].error or ("" if _answer(calls[-1]) else error)
        return calls

    def _framed(self, around: Sequence[Call], models: list[Call]) -> list[Call]:
        """The conversation as the spans `around` the calls recorded it, if they have the reply."""
        shown = _shown(around, models)
        if shown is None:
            return []
        final = _author_of(shown, models)
        frame = _sent(around, models) or final
        sent = _question(frame) if frame else None
        if frame is None or sent is None:
            return []
        self._has_both_sides = True
        if final and (thread := _thread(sent, shown, final, models)):
            return thread
        asking = [call for call in models if _place_of(sent, call.asked) is not None]
        source = final or ([c for c in asking if not self._is_helper(c)] or asking or models)[-1]
        place = _place_of(sent, source.asked)
        history = frame.asked[: _place_of(sent, frame.asked)] or source.asked[: place or 0]
        steps = [*source.asked[place or 0 :], *source.reply]
        exchange = replace(
            source,
            kind=Kind.WRAPPER,
            time=around[0].time or source.time,
            asked=[*history, sent],
            reply=[*(step for step in steps if isinstance(step, ToolUse)), shown],
            error="",
            metadata={key: value for key, value in source.metadata.items() if key != DOUBT},
        )
        self._above[id(exchange)] = self._above[id(source)]
        return [exchange]

    def _unframed(self, calls: list[Call]) -> list[Call]:
        """Each session's own thread of calls, less those that serve it."""
        sessions: defaultdict[str, list[Call]] = defaultdict(list)
        for call in [call for call in calls if not self._is_helper(call)] or calls:
            sessions[call.conversation].append(call)
        return [call for session in sessions.values() for call in _main_thread(session)]

    def _is_helper(self, call: Call) -> bool:
        # The outermost span is named for the application, and says nothing of one call.
        spans = (*self._above[id(call)][1:], call)
        if any(_HELPER_NAME.search(span.span_name) for span in spans) or is_housekeeping(call):
            return True
        question = None if call.repeats_history else _question(call)
        prompts = (str(call.metadata.get("system", "")), question.text if question else "")
        return any(_HELPER_PROMPT.search(prompt, 0, _OPENING) for prompt in prompts)


def _spans_above(calls: Sequence[Call]) -> dict[int, list[Call]]:
    """For the `id` of each call, the spans around it, outermost first."""
    by_id = {call.span_id: call for call in calls if call.span_id}
    record = [call for call in calls if call.kind is Kind.WRAPPER and not call.span_id][:1]
    roots = [call for call in by_id.values() if not call.parent_id]
    # An export may leave out the spans between the root and a call.
    root = roots if len(roots) == 1 and roots[0].kind is Kind.WRAPPER else []
    above = {}
    for call in calls:
        chain = [call]
        while (parent := by_id.get(chain[-1].parent_id)) and len(chain) < _DEEPEST:
            chain.append(parent)
        chain += root if chain[-1].parent_id else []
        above[id(call)] = [span for span in (*record, *reversed(chain)) if span is not call]
    return above


def _is_model(call: Call) -> bool:
    return call.kind is Kind.MODEL and bool(call.asked or call.reply)


def _last(steps: Sequence[Step], role: str) -> Turn | None:
    return next((turn for turn in reversed(turns_in(steps)) if turn.role == role), None)


def _question(call: Call) -> Turn | None:
    return _last(call.asked, USER)


def _answer(call: Call) -> Turn | None:
    return _last(call.reply, ASSISTANT)


def _is_same(one: Turn | None, other: Turn | None) -> bool:
    return bool(one and other and wording(one.text) == wording(other.text))


def _holds(outer: Turn | None, inner: Turn | None) -> bool:
    """Whether one text has the other in it, as whole words."""
    if not (outer and inner):
        return False
    whole, part = wording(outer.text), wording(inner.text)
    at = whole.find(part)
    return at >= 0 and not (whole[at - 1 : at].isalpha() or whole[at + len(part) :][:1].isalpha())


def _place_of(sent: Turn, steps: Sequence[Step]) -> int | None:
    """The last turn of the user's that is the message, or else the last that has it inside."""
    turns = [(at, s) for at, s in enumerate(steps) if isinstance(s, Turn) and s.role == USER]
    found = (at for fits in (_is_same, _holds) for at, turn in turns[::-1] if fits(turn, sent))
    return next(found, None)


def _sent(around: Sequence[Call], models: Sequence[Call]) -> Call | None:
    """The outermost span whose input is a message, and not an id or some other argument."""
    for span in around:
        if (sent := _question(span)) and (
            is_prose(sent.text)
            or not any(map(_question, models))
            or any(_place_of(sent, call.asked) is not None for call in models)
        ):
            return span
    return None


def _shown(around: Sequence[Call], models: Sequence[Call]) -> Turn | None:
    """The outermost output that is a reply, and not a status or the name of a stream object."""
    for shown in filter(None, map(_answer, around)):
        if is_prose(shown.text) or _author_of(shown, models) or not any(map(_answer, models)):
            return shown
    return None


def _author_of(shown: Turn, models: Sequence[Call]) -> Call | None:
    """The call that wrote the reply. The application may have trimmed it, or added a little."""
    replies = [(call, reply) for call in reversed(models) if (reply := _answer(call))]
    exact = (call for call, reply in replies if _is_same(reply, shown))
    trimmed = (call for call, reply in replies if is_prose(shown.text) and _holds(reply, shown))
    added_to = (call for call, reply in replies if is_prose(reply.text) and _holds(shown, reply))
    return next(exact, None) or next(trimmed, None) or next(added_to, None)


def _thread(sent: Turn, shown: Turn, final: Call, models: Sequence[Call]) -> list[Call]:
    """The calls that led to `final`, if its messages are just what the person saw."""
    place = _place_of(sent, final.asked)
    if place is None or not _is_same(_answer(final), shown):
        return []
    first, *later = final.asked[place:]
    if not _is_same(_last([first], USER), sent):
        return []
    earlier = [call for call in models if call is not final and _leads_to(call, final)]
    if _last(later, USER):
        # One assistant throughout is a chat that went on. Several are agents talking.
        if not earlier or any(_setup(call) != _setup(final) for call in earlier):
            return []
    elif any(
        isinstance(step, Turn) and not isinstance(following, ToolUse)
        for step, following in zip(later, [*later[1:], None], strict=False)
    ):
        return []  # another agent's words, handed on
    return [*earlier, final]


def _leads_to(call: Call, later: Call) -> bool:
    """Whether `later` has the question and the reply of `call` in its history."""
    if call.response_id and later.previous_id == call.response_id:
        return True
    if not call.reply or len(call.asked) >= len(later.asked):
        return False
    history = set(map(_mark, later.asked))
    question = _question(call)
    return (not question or _mark(question) in history) and any(
        _mark(step) in history for step in call.reply
    )


def _mark(step: Step) -> tuple[str | None, str]:
    return (step.role, wording(step.text)) if isinstance(step, Turn) else ("", step.name or step.id)


def _setup(call: Call) -> object:
    return call.metadata.get("system", "")


def _quotes(call: Call, turn: Turn | None) -> bool:
    question = _question(call)
    return bool(turn and is_prose(turn.text) and _holds(question, turn)) and not _is_same(
        question, turn
    )


def _main_thread(calls: list[Call]) -> list[Call]:
    """Calls are one thread if they share a history or a system prompt, and quote no other."""
    if len(calls) < 2:
        return calls
    threads: dict[object, list[Call]] = defaultdict(list)
    keys: list[object] = []
    for at, call in enumerate(calls):
        before = range(at - 1, max(-1, at - _NEARBY), -1)
        others = [] if call.repeats_history else calls[max(0, at - _NEARBY) : at + _NEARBY]
        key = next((keys[n] for n in before if _leads_to(calls[n], call)), None)
        if key is None:
            quotes = any(_quotes(call, t) for c in others for t in (_question(c), _answer(c)))
            key = (_setup(call), quotes)
        keys.append(key)
        threads[key].append(call)
    if len(threads) == 1:
        return calls
    answered = [at for at, call in enumerate(calls) if call.error or _has_prose_reply(call)]
    # A call that is given both sides of an exchange is more often its judge than its editor.
    likely = [at for at in answered if not _reviews(calls[at], calls[max(0, at - _NEARBY) : at])]
    main = threads[keys[(likely or answered or [-1])[-1]]]
    if len({keys[at] for at in answered}) != 1 or not (
        main[-1] is calls[-1] or _reviews(calls[-1], main[-1:])
    ):
        main[-1].metadata[DOUBT] = GUESSED
    return main


def _has_prose_reply(call: Call) -> bool:
    reply = _answer(call)
    return reply is not None and is_prose(reply.text)


def _reviews(call: Call, earlier: Sequence[Call]) -> bool:
    return any(_quotes(call, _question(one)) and _quotes(call, _answer(one)) for one in earlier)


def _unwrap(frame: Call, calls: Sequence[Call]) -> None:
    """A prompt that wraps the person's message in documents or instructions is only the message."""
    if sent := _question(frame):
        for call in calls:
            question = _question(call)
            if question is None and call is calls[0] and not call.asked:
                call.asked = frame.asked
            elif question and _holds(question, sent) and (is_prose(sent.text) or len(calls) == 1):
                question.text = sent.text
