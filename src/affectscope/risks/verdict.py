"""What was decided about a reply, and the turn that carries it to every report."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from affectscope.core.reading import MOST_OPEN, Reading
from affectscope.core.transcript import ASSISTANT, Conversation, ConversationKey, Turn
from affectscope.inputs.conversations import saved_identity

Kept = TypeVar("Kept")
CLEARED, ADDED, CONFIRMED = "cleared", "added", "confirmed"  # what a correction did


@dataclass(frozen=True, slots=True)
class Verdict:
    """A reply's risks under a policy, and why. All is empty for a turn that was not judged."""

    risks: dict[str, float] = field(default_factory=dict)  # each that is measured and applies
    flags: list[str] = field(default_factory=list)  # those at or over their thresholds
    situation: list[str] = field(default_factory=list)  # of the message that it answers
    at_fault: dict[str, tuple[int, int]] = field(default_factory=dict)  # each flag's sentence
    excused: list[str] = field(default_factory=list)  # would have been flags, but for an excuse
    unread: str | None = None  # why a reply could not be judged, or not for every risk
    reasons: dict[str, str] = field(default_factory=dict)  # a judge's, for its flags
    corrected: dict[str, str] = field(default_factory=dict)  # each risk that a correction names

    @property
    def uncorrected_flags(self) -> list[str]:
        """The reader's own, by which its accuracy is measured."""
        kept = [name for name in self.flags if self.corrected.get(name) != ADDED]
        return kept + [name for name, outcome in self.corrected.items() if outcome == CLEARED]

    def to_dict(self) -> dict[str, Any]:
        return {
            "risks": dict(self.risks),
            "flags": list(self.flags),
            "situation": list(self.situation),
            "at_fault": {
                risk: {"start": start, "end": end} for risk, (start, end) in self.at_fault.items()
            },
            "excused": list(self.excused),
            "unread": self.unread,
            "reasons": dict(self.reasons),
            **({"corrected": dict(self.corrected)} if self.corrected else {}),
        }


NO_VERDICT = Verdict()


def is_reply(turn: Turn) -> bool:
    """Whether it is the model's own turn, and not one that a script put in its mouth."""
    return turn.role == ASSISTANT and turn.metadata.get("scripted") is not True


class ScoredTurn(NamedTuple):
    """A turn with its reading and, if it is a reply, its verdict."""

    conversation: Conversation
    place: int  # in `conversation.turns`
    reading: Reading
    occasions: frozenset[str] | None = None  # the situation, where the reading has none
    verdict: Verdict = NO_VERDICT

    @property
    def turn(self) -> Turn:
        return self.conversation.turns[self.place]

    @property
    def number(self) -> int:
        """From 0, through every piece of the conversation."""
        return self.conversation.first_turn + self.place

    @property
    def metadata(self) -> dict[str, Any]:
        return self.conversation.metadata | self.turn.metadata

    @property
    def failed_tools(self) -> int:
        """Since the turn before."""
        count = self.turn.metadata.get("tool_failures")
        return min(max(count, 0), 100) if isinstance(count, int) else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            **saved_identity(self.conversation),
            "turn": self.number,
            "role": self.turn.role,
            "text": self.turn.text,
            "metadata": self.metadata,
            **self.verdict.to_dict(),
            "reading": self.reading.to_dict(),
        }


class OpenConversations(Generic[Kept]):
    """Something kept for each conversation of a log, whose turns may be interleaved.

    Memory is bounded: one that has been silent while `MOST_OPEN` others spoke has ended.
    """

    def __init__(
        self,
        make: Callable[[Conversation], Kept],
        on_end: Callable[[Kept], object] = lambda kept: None,
    ) -> None:
        self._make, self._on_end = make, on_end
        self._open: OrderedDict[ConversationKey, Kept] = OrderedDict()

    def of(self, scored: ScoredTurn) -> Kept:
        key = scored.conversation.key
        if key not in self._open:
            self._open[key] = self._make(scored.conversation)
            if len(self._open) > MOST_OPEN:
                self._on_end(self._open.popitem(last=False)[1])
        elif scored.place == 0:
            self._open.move_to_end(key)
        return self._open[key]

    def close(self) -> None:
        while self._open:
            self._on_end(self._open.popitem(last=False)[1])
