"""One call to a model or a tool, and how a conversation's calls become its turns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from affectscope.core.transcript import ASSISTANT, Conversation, Turn
from affectscope.inputs.history import History, same, without_system
from affectscope.inputs.steps import Step
from affectscope.inputs.tools import ToolUse


class Kind(Enum):
    MODEL = auto()
    TOOL = auto()
    WRAPPER = auto()  # a trace or an agent's span: it speaks only if no model call in it does
    BATCH = auto()  # half a model call: a line of a batch's input or of its output


class Origin(NamedTuple):
    file: str = ""
    line: int = 0
    number: str = ""  # the id to use where the log gives none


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
    response_id: str = ""
    previous_id: str = ""  # the response that it follows
    error: str = ""
    only_new: bool = False  # the server keeps the history, so `asked` does not repeat it
    partial: bool = False  # other parts of the call may hold more of `asked`
    origin: Origin = field(default_factory=Origin)

    def __post_init__(self) -> None:
        self.asked = _with_words(without_system(self.asked, self.metadata))
        self.reply = _with_words(without_system(self.reply, self.metadata))
        # An agent's output is often its whole state, which starts with its input.
        size = len(self.asked)
        if 0 < size < len(self.reply) and self.reply[:size] == self.asked:
            self.reply = self.reply[size:]
        self.metadata = {k: v for k, v in self.metadata.items() if v not in (None, "", {})}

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
        for name in ("reply", "conversation", "time", "response_id", "error"):
            setattr(call, name, getattr(call, name) or getattr(part, name))
        if part.kind is not Kind.MODEL:
            call.kind = part.kind
    return call


def merged(calls: Iterable[Call], repeats_history: bool) -> Conversation:
    """One conversation from its calls, which come in order of time."""
    history, metadata = History(), dict[str, Any]()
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
        places = history.overlap(asked)
        if not places and not call.only_new and asked and history.turns:
            if call.repeats_history or (repeats_history and same(asked[0], history.turns[0])):
                places = history.scattered(asked, 0)
            elif same_trace:
                places = history.scattered(asked, began)
        began = len(history.turns) if not places or places[0] is None else places[0]
        gap = history.add(call.asked, places, began)
        if call.error and not call.reply:
            history.failures[gap] = _known(error=call.error, time=call.time)
        known = enumerate(zip(history.turns[gap:], turns_in(call.reply), strict=False), gap)
        history.add(call.reply, [at if same(*pair) else None for at, pair in known], gap)
        last = call
    return Conversation(history.spoken(), metadata=metadata)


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
