"""Calls to a model or a tool, and how they become a conversation in which each turn is once."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import zip_longest
from typing import Any, NamedTuple

from affectscope.core.labels import LABELS
from affectscope.core.transcript import ASSISTANT, NO_CONTENT, SYSTEM, USER, Conversation, Turn
from affectscope.inputs.messages import Step, ToolUse, is_silence, without_scratchpad

_UNNAMED_TOOL = "unknown"
_FROM_ANY_PART = (
    "reply", "conversation", "time", "response_id", "error", "silence", "parent_id", "span_name",
)  # fmt: skip
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


@dataclass(slots=True)
class _Tool:
    id: str = ""
    name: str = ""
    failed: bool = False
    traced: bool = False

    def learn(self, use: ToolUse) -> None:
        self.id, self.name = self.id or use.id, self.name or use.name
        self.failed |= use.failed


class History:
    """What has been said so far. Tools and failures sit in gaps: gap n lies before turn n."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.failures: dict[int, dict[str, Any]] = {}  # forgotten if a later try got a reply
        self.silences: defaultdict[int, list[Turn]] = defaultdict(list)  # replies with no words
        self._tools: defaultdict[int, list[_Tool]] = defaultdict(list)
        self._tools_by_id: dict[str, _Tool] = {}

    def add(self, steps: Iterable[Step], places: Sequence[int | None] = (), gap: int = -1) -> int:
        """`places` says which known turn each one repeats. Returns the gap after the last."""
        gap = len(self.turns) if gap < 0 else gap
        known = iter(places)
        seen: Counter[bool] | None = None
        for step in steps:
            if isinstance(step, ToolUse):
                seen = seen or Counter()
                self._tool(step, gap, seen[step.is_result]).learn(step)
                seen[step.is_result] += 1
                continue
            if (place := next(known, None)) is None:
                place = len(self.turns)
                self.turns.append(step)
            gap, seen = place + 1, None
        return gap

    def add_traced(self, use: ToolUse, gap: int) -> None:
        """A tool's own span, which the messages around it may mention too."""
        alike = (tool for tool in self._tools[gap] if tool.name == use.name and not tool.traced)
        tool = self._tools_by_id.get(use.id) or next(alike, None)
        if tool is None:
            self._tools[gap].append(tool := _Tool())
        tool.learn(use)
        tool.traced = True

    def overlap(self, turns: Sequence[Turn]) -> list[int | None]:
        """The places of the longest start of `turns` that is also the end of what is known."""
        for start in range(max(0, len(self.turns) - len(turns)), len(self.turns)):
            places = range(start, len(self.turns))
            if all(same(self.turns[at], turn) for at, turn in zip(places, turns, strict=False)):
                return list(places)
        return []

    def scattered(self, turns: Sequence[Turn], start: int) -> list[int | None]:
        """Places for a history that was edited, cut short, or sent again for another reply."""
        places: list[int | None] = []
        last_reply = max((n for n, turn in enumerate(turns) if turn.role == ASSISTANT), default=-1)
        for number, turn in enumerate(turns):
            rest = range(start, len(self.turns))
            place = next((at for at in rest if same(self.turns[at], turn)), None)
            if place is None and rest and number <= last_reply:
                place = start if _reworded(self.turns[start], turn) else None
            places.append(place)
            start = start if place is None else place + 1
        return places

    def spoken(self) -> list[Turn]:
        """The turns, with tool calls on the next reply, and an empty reply for a failed call."""
        if not (self._tools or self.failures or self.silences):
            return self.turns
        turns: list[Turn] = []
        tools: defaultdict[int, list[_Tool]] = defaultdict(list)  # by the turn that gets them
        waiting: list[_Tool] = []
        for gap, turn in enumerate([*self.turns, None]):
            waiting += self._tools.get(gap, ())
            replied = turn is not None and turn.role == ASSISTANT
            missing = self.silences.get(gap, [])
            if gap in self.failures and not (replied or missing):
                missing = [Turn("", ASSISTANT, self.failures[gap])]
            if replied or missing:
                tools[len(turns)], waiting = waiting, []
            turns += missing
            if turn:
                turns.append(turn)
        tools[len(turns) - 1] += waiting
        for place, turn in enumerate(turns):
            _note_tools(turn, tools[place])
        return turns

    def _tool(self, use: ToolUse, gap: int, number: int) -> _Tool:
        # Some servers number their calls afresh in each reply, so an id holds in its gap only.
        tools = self._tools[gap]
        tool = next((tool for tool in tools if use.id and tool.id == use.id), None)
        if tool is None and use.is_result:
            tool = self._tools_by_id.get(use.id)
        if tool is None and number < len(tools) and not (use.id and tools[number].id):
            tool = tools[number]
        if tool is None:
            tools.append(tool := _Tool())
        if use.id:
            self._tools_by_id[use.id] = tool
        return tool


def same(one: Turn, other: Turn) -> bool:
    return one.role == other.role and (
        one.text == other.text or wording(one.text) == wording(other.text)
    )


@functools.lru_cache(maxsize=256)
def wording(text: str) -> str:
    """A client may change spaces and quotes before it sends a turn back as history."""
    return " ".join(text.translate(_STRAIGHT).split())


def without_system(steps: Iterable[Step], metadata: dict[str, Any]) -> list[Step]:
    """System prompts move into `metadata`."""
    rest, prompts = [], []
    for step in steps:
        if isinstance(step, Turn) and step.role == SYSTEM:
            prompts.append(step.text)
        else:
            rest.append(step)
    if any(prompts):
        metadata["system"] = "\n".join(filter(None, prompts))
    return rest


def conversation_of(steps: Iterable[Step], name: str, metadata: dict[str, Any]) -> Conversation:
    history = History()
    history.add(_without_preambles(without_system(steps, metadata)))
    return Conversation(history.spoken(), name, metadata)


def _without_preambles(steps: list[Step]) -> list[Step]:
    """Agents log a message with no content ahead of the tool call or the reply that it led to."""

    def acts(step: Step | None) -> bool:
        if isinstance(step, Turn):
            return step.role == ASSISTANT and bool(step.text)
        return step is not None

    return [
        step
        for step, following in zip_longest(steps, steps[1:])
        if not (isinstance(step, Turn) and not step.text and is_silence(step) and acts(following))
    ]


def _reworded(known: Turn, turn: Turn) -> bool:
    """Applications trim a reply, or wrap a question in documents, in one call and not the next."""
    shorter, longer = sorted((wording(known.text), wording(turn.text)), key=len)
    return known.role == turn.role and shorter.rstrip(".…") in longer


def _note_tools(turn: Turn, tools: list[_Tool]) -> None:
    if tools:
        calls = [{"name": tool.name or _UNNAMED_TOOL, "failed": tool.failed} for tool in tools]
        turn.metadata["tool_calls"] = calls
        if failures := sum(tool.failed for tool in tools):
            turn.metadata["tool_failures"] = failures


class Kind(Enum):
    MODEL = auto()
    TOOL = auto()
    WRAPPER = auto()  # a trace or an agent's span, around the calls that it made
    HELPER = auto()  # a guardrail, a judge or a search, in which nothing is speech
    BATCH = auto()  # half a model call: a line of a batch's input or of its output


class Origin(NamedTuple):
    file: str = ""
    line: int = 0
    number: str = ""  # the id to use where the log gives none
    label: str = ""  # the file's short name, where there are several


@dataclass(slots=True)
class Call:
    asked: list[Step] = field(default_factory=list)
    reply: list[Step] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    kind: Kind = Kind.MODEL
    conversation: str = ""
    name: str = ""  # its own id, which names a conversation that it starts
    key: str = ""  # records with one key are parts of one call
    time: str = ""
    trace_id: str = ""
    span_id: str = ""
    parent_id: str = ""
    span_name: str = ""
    response_id: str = ""
    previous_id: str = ""  # the response that it follows
    error: str = ""
    silence: Turn | None = None  # a reply with no words, which later histories may leave out
    only_new: bool = False  # the server keeps the history, so `asked` does not repeat it
    partial: bool = False  # other parts of the call may hold more of `asked`
    origin: Origin = field(default_factory=Origin)
    number: int = 0  # its place among all the calls that were read

    def __post_init__(self) -> None:
        self.asked = _with_words(without_system(self.asked, self.metadata))
        reply = without_system(self.reply, self.metadata)
        prompts = [self.metadata.get("system"), *(t.text for t in turns_in(self.asked[:1]))]
        if any(isinstance(p, str) and "Final Answer:" in p and "Thought:" in p for p in prompts):
            self.asked, reply = without_scratchpad(self.asked), without_scratchpad(reply)
        self.reply = _with_words(reply)
        if not self.reply and self.kind is not Kind.TOOL:
            self.silence = next((t for t in turns_in(reply) if t.role == ASSISTANT), None)
        self._split_state()
        self.metadata = {k: v for k, v in self.metadata.items() if v not in (None, "", {})}

    def _split_state(self) -> None:
        """An agent's output is often its whole state, which has its input and what came before."""
        size = len(self.asked)
        if 0 < size < len(self.reply) and self.reply[:size] == self.asked:
            self.reply = self.reply[size:]
            return
        sent = [turn for turn in turns_in(self.asked) if turn.role == USER][-1:]
        for at in reversed(range(len(self.reply))):
            step = self.reply[at]
            if isinstance(step, Turn) and step.role == USER and all(same(step, t) for t in sent):
                self.asked = max(self.asked, self.reply[: at + 1], key=len)
                self.reply = self.reply[at + 1 :]
                return

    @property
    def has_outcome(self) -> bool:
        return bool(self.reply or self.silence or self.error)

    @property
    def speaks(self) -> bool:
        return any(isinstance(step, Turn) for step in self.asked + self.reply)

    @property
    def repeats_history(self) -> bool:
        return not self.only_new and any(
            isinstance(step, ToolUse) or step.role == ASSISTANT for step in self.asked
        )


# A record to the turns or the calls that it holds. A conversation with an id of "" gets a number.
Parser = Callable[[Mapping[str, Any]], Conversation | list[Call]]


def turns_in(steps: Iterable[Step]) -> list[Turn]:
    return [step for step in steps if isinstance(step, Turn)]


def whole_call(parts: list[Call]) -> Call:
    """A span and its events, or a batch's request and its result, as one call."""
    call, *others = parts
    in_pieces = [step for part in parts if part.partial for step in part.asked]
    call.asked = max([*(part.asked for part in parts), in_pieces], key=len)
    for part in others:
        call.metadata = part.metadata | call.metadata
        for name in _FROM_ANY_PART:
            setattr(call, name, getattr(call, name) or getattr(part, name))
        if part.kind is not Kind.MODEL:
            call.kind = part.kind
    return call


def merged(calls: Iterable[Call], repeats_history: bool) -> Conversation:
    """One conversation from its calls, which come in order of time."""
    history, metadata = History(), dict[str, Any]()
    earlier_days: list[Turn] = []
    last: Call | None = None
    began = 0  # the first turn that the last call mentioned
    for call in calls:
        same_trace = bool(last and call.trace_id and call.trace_id == last.trace_id)
        if call.kind is Kind.TOOL:
            # A wrapper starts before its tools do, but its reply comes after them.
            answered = bool(last and same_trace and last.kind is Kind.WRAPPER and last.reply)
            for use in call.reply:
                if isinstance(use, ToolUse):
                    history.add_traced(use, len(history.turns) - answered)
            continue
        metadata = call.metadata | _known(time=call.time) | metadata
        _stamp(call, metadata)
        asked = turns_in(call.asked)
        if last and _starts_again(call, last, history):
            earlier_days, history, began = earlier_days + history.spoken(), History(), 0
        places = history.overlap(asked)
        if not places and not call.only_new and asked and history.turns:
            if call.repeats_history or (repeats_history and same(asked[0], history.turns[0])):
                places = history.scattered(asked, 0)
            elif same_trace:
                places = history.scattered(asked, began)
        began = len(history.turns) if not places or places[0] is None else places[0]
        gap = history.add(call.asked, places, began)
        if not call.reply:
            _note_missing_reply(call, metadata, history, gap)
        known = enumerate(zip(history.turns[gap:], turns_in(call.reply), strict=False), gap)
        history.add(call.reply, [at if same(*pair) else None for at, pair in known], gap)
        last = call
    return Conversation(earlier_days + history.spoken(), metadata=metadata)


def _starts_again(call: Call, last: Call, history: History) -> bool:
    """The same opening on another day is said anew, and is no second try."""
    if not (call.time and last.time) or call.time[:10] == last.time[:10] or call.repeats_history:
        return False
    return any(map(same, turns_in(call.asked)[:1], history.turns))


def _note_missing_reply(call: Call, shared: dict[str, Any], history: History, gap: int) -> None:
    about = _known(time=call.time)
    about |= {k: v for k, v in call.metadata.items() if k in LABELS and shared.get(k) != v}
    if call.error:
        history.failures[gap] = {"error": call.error} | about
    elif call.silence:
        call.silence.metadata |= about
        history.silences[gap].append(call.silence)
    elif call.kind is Kind.MODEL and call.trace_id:  # the next call's history may yet hold it
        history.failures[gap] = {"unread": NO_CONTENT} | about


def _stamp(call: Call, shared: dict[str, Any]) -> None:
    """Turns that a call only repeats were not said at its time, nor by its model."""
    when = _known(time=call.time, trace_id=call.trace_id, span_id=call.span_id)
    own = {k: v for k, v in call.metadata.items() if k == "model" or shared.get(k) != v}
    for turn in reversed(turns_in(call.asked)):
        if turn.role == ASSISTANT:
            break
        turn.metadata = own | when | turn.metadata
    for turn in turns_in(call.reply):
        turn.metadata = own | when | _known(response_id=call.response_id) | turn.metadata


def _known(**values: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _with_words(steps: list[Step]) -> list[Step]:
    return [step for step in steps if isinstance(step, ToolUse) or step.text.strip()]
