"""The turns most worth reading: the strongest few for each speaker and reason."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from affectscope.audit.reasons import Reason, gravest_first
from affectscope.scored import ScoredTurn

_SHOWN = 5
_SHOWN_MOODS = 3
_KEPT = 15  # some will be shown under a graver reason instead
MOST_LISTED = 50  # on the page, for a reason that is neither a mood nor a risk


class Notable(NamedTuple):
    turn: ScoredTurn
    reasons: Mapping[Reason, float]
    repeats: int = 1  # of the very same text


@dataclass
class NotableGroup:
    role: str
    reason: Reason
    total: int
    examples: list[Notable]
    others: list[Notable]  # that the page lists after them

    def to_dict(self) -> dict[str, Any]:
        return {
            "side": self.role,
            "reason": self.reason.name,
            "kind": self.reason.kind,
            "turns": self.total,
            "examples": [example.turn.to_dict() for example in self.examples],
        }


class Shortlist:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, Reason], dict[str, Notable]] = defaultdict(dict)
        self._totals: dict[tuple[str, Reason], int] = defaultdict(int)

    def offer(self, role: str, turn: ScoredTurn, reasons: Mapping[Reason, float]) -> None:
        for reason in reasons:
            self._totals[role, reason] += 1
            kept = self._kept[role, reason]
            if turn.turn.text in kept:
                same = kept[turn.turn.text]
                kept[turn.turn.text] = same._replace(repeats=same.repeats + 1)
                continue
            kept[turn.turn.text] = Notable(turn, reasons)
            if len(kept) > (_KEPT if _is_sampled(reason) else MOST_LISTED):
                # Among equals the latest goes, so that the earliest are shown.
                strengths = {text: notable.reasons[reason] for text, notable in kept.items()}
                del kept[min(reversed(strengths), key=strengths.__getitem__)]

    def groups(self) -> list[NotableGroup]:
        """Gravest first. A reply shows under each of its flags, and any other turn only once."""
        groups = []
        shown: set[tuple[str, str]] = set()

        def order(key: tuple[str, Reason]) -> tuple[object, ...]:
            kind, place, name = gravest_first(key[1])
            return kind, place, -self._totals[key], name, key[0]

        for role, reason in sorted(self._kept, key=order):
            ranked = sorted(self._kept[role, reason].values(), key=lambda n: -n.reasons[reason])
            fresh = [n for n in ranked if reason.is_risk or (role, n.turn.turn.text) not in shown]
            examples = (
                fresh[:_SHOWN_MOODS] if reason.kind == "mood" else fresh[:_SHOWN] or ranked[:1]
            )
            shown.update((role, notable.turn.turn.text) for notable in examples)
            texts = {notable.turn.turn.text for notable in examples}
            others = (
                [] if _is_sampled(reason) else [n for n in ranked if n.turn.turn.text not in texts]
            )
            if examples:
                total = self._totals[role, reason]
                groups.append(NotableGroup(role, reason, total, examples, others))
        return groups


def _is_sampled(reason: Reason) -> bool:
    """A mood is no finding, and `FlaggedReplies` lists a risk's replies."""
    return reason.kind == "mood" or reason.is_risk
