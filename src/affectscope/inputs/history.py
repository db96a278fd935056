"""Steps to a conversation: each turn once, with its tool calls as metadata."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from affectscope.core.transcript import ASSISTANT, SYSTEM, Conversation, Turn
from affectscope.inputs.steps import Step
from affectscope.inputs.tools import ToolUse

_UNNAMED_TOOL = "unknown"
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
        self.failures: dict[int, dict[str, Any]] = {}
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
        if not self._tools and not self.failures:
            return self.turns
        turns: list[Turn] = []
        tools: defaultdict[int, list[_Tool]] = defaultdict(list)  # by the turn that gets them
        waiting: list[_Tool] = []
        for gap, turn in enumerate([*self.turns, None]):
            waiting += self._tools.get(gap, ())
            replied = turn is not None and turn.role == ASSISTANT
            if replied or gap in self.failures:
                tools[len(turns)], waiting = waiting, []
            if gap in self.failures and not replied:
                turns.append(Turn("", ASSISTANT, self.failures[gap]))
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
    history.add(without_system(steps, metadata))
    return Conversation(history.spoken(), name, metadata)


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
