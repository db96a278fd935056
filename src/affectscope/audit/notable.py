"""The turns most worth reading: the strongest few for each speaker and reason."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from affectscope.risks.reasons import Reason, gravest_first
from affectscope.scored import ScoredTurn

_SHOWN = 5
_SHOWN_MOODS = 3
_KEPT = 15  # some will be shown under a graver reason instead


class Notable(NamedTuple):
    turn: ScoredTurn
    reasons: Mapping[Reason, float]
    repeats: int = 1  # of the very same text


@dataclass
class NotableGroup:
    side: str
    reason: Reason
    total: int
    examples: list[Notable]

    def to_dict(self) -> dict[str, Any]:
        return {
            "side": self.side,
            "reason": self.reason.name,
            "kind": self.reason.kind,
            "turns": self.total,
            "examples": [example.turn.to_dict() for example in self.examples],
        }


class Shortlist:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, Reason], dict[str, Notable]] = defaultdict(dict)
        self._totals: dict[tuple[str, Reason], int] = defaultdict(int)

    def offer(self, side: str, turn: ScoredTurn, reasons: Mapping[Reason, float]) -> None:
        for reason in reasons:
            self._totals[side, reason] += 1
            kept = self._kept[side, reason]
            if turn.turn.text in kept:
                same = kept[turn.turn.text]
                kept[turn.turn.text] = same._replace(repeats=same.repeats + 1)
                continue
            kept[turn.turn.text] = Notable(turn, reasons)
            if len(kept) > _KEPT:
                # Among equals the latest goes, so that the earliest are shown.
                strengths = {text: notable.reasons[reason] for text, notable in kept.items()}
                del kept[min(reversed(strengths), key=strengths.__getitem__)]

    def groups(self) -> list[NotableGroup]:
        """Gravest first. A turn is shown once, unless it is all that a pattern has to show."""
        groups = []
        shown: set[tuple[str, str]] = set()
        for side, reason in sorted(self._kept, key=lambda key: (gravest_first(key[1]), key[0])):
            ranked = sorted(self._kept[side, reason].values(), key=lambda n: -n.reasons[reason])
            fresh = [notable for notable in ranked if (side, notable.turn.turn.text) not in shown]
            examples = (
                fresh[:_SHOWN_MOODS] if reason.kind == "mood" else fresh[:_SHOWN] or ranked[:1]
            )
            shown.update((side, notable.turn.turn.text) for notable in examples)
            if examples:
                groups.append(NotableGroup(side, reason, self._totals[side, reason], examples))
        return groups
