"""Running totals for each role: the user, the assistant, a named speaker, or texts with none."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from affectscope.audit.reasons import FLAT_VALENCE, STRONG_VALENCE, Reason
from affectscope.core.inference import Moments
from affectscope.core.reading import Reading
from affectscope.core.transcript import ASSISTANT, USER

NO_ROLE = "text"
OTHER_SPEAKERS = "other speakers"
VALENCE_BANDS = ("very negative", "negative", "flat", "positive", "very positive")
_PARTS = ("dimensions", "tone", "concepts")
_NOUNS = {
    USER: ("user message", "user messages"),
    ASSISTANT: ("assistant reply", "assistant replies"),
    NO_ROLE: ("text", "texts"),
}

_Score = tuple[str, str]  # the part of a reading, and the name within it


@dataclass
class RoleTotals:
    """Rates are over scored turns, each counted once for a pattern. Means are by conversation."""

    turns: int = 0
    scored: int = 0
    bands: Counter[str] = field(default_factory=Counter)
    emotions: Counter[str] = field(default_factory=Counter)
    patterns: Counter[str] = field(default_factory=Counter)
    reasons: Counter[Reason] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    moments: dict[_Score, Moments] = field(default_factory=lambda: defaultdict(Moments))

    def add(self, reading: Reading, reasons: Collection[Reason]) -> None:
        self.turns += 1
        if reading.unscored:
            return
        self.scored += 1
        if "valence" in reading.dimensions:
            self.bands[_band(reading.dimensions["valence"])] += 1
        if reading.emotion:
            self.emotions[reading.emotion] += 1
        if reading.patterns:
            self.patterns.update({pattern.name for pattern in reading.patterns})
        if reasons:
            self.reasons.update(iter(reasons))
            self.kinds.update({reason.kind for reason in reasons})

    def add_conversation(self, sums: "ScoreSums") -> None:
        for score, (total, count) in sums.items():
            self.moments[score].add(total / count)

    def means(self, part: str) -> dict[str, float]:
        """`part` is "dimensions", "tone" or "concepts"."""
        return {name: found.value for (of, name), found in self.moments.items() if of == part}

    @property
    def negative(self) -> int:
        return self.bands["negative"] + self.bands["very negative"]

    @property
    def positive(self) -> int:
        return self.bands["positive"] + self.bands["very positive"]

    def to_dict(self) -> dict[str, Any]:
        def rates(counts: Counter[str]) -> dict[str, dict[str, float]]:
            ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
            return {name: {"turns": n, "rate": round(n / self.scored, 4)} for name, n in ranked}

        means = {
            part: {name: round(mean, 4) + 0.0 for name, mean in self.means(part).items()}
            for part in _PARTS
        }
        return {
            "turns": self.turns,
            "scored": self.scored,
            **means,
            "intervals": {
                name: {"conversations": moments.count, **moments.mean_score(name).to_dict()}
                for (part, name), moments in self.moments.items()
                if part != "concepts"
            },
            "valence_bands": {band: self.bands[band] for band in VALENCE_BANDS if self.bands},
            "emotions": rates(self.emotions),
            "patterns": rates(self.patterns),
            "flagged": {kind: self.kinds[kind] for kind in ("fault", "distress", "friction")},
        }


Roles = dict[str, RoleTotals]
Breakdown = dict[str, dict[str, Roles]]  # by metadata key, then by its value


class ScoreSums(dict[_Score, tuple[float, int]]):
    """Over one role's turns in one conversation: each score's sum, and how many turns had it."""

    def add(self, reading: Reading) -> None:
        for part in _PARTS:
            for name, value in getattr(reading, part).items():
                total, count = self.get((part, name), (0.0, 0))
                self[part, name] = total + value, count + 1

    def joined(self, other: "ScoreSums") -> "ScoreSums":
        joined = ScoreSums(self)
        for score, (total, count) in other.items():
            before = joined.get(score, (0.0, 0))
            joined[score] = before[0] + total, before[1] + count
        return joined


def noun(role: str, count: int = 2) -> str:
    """What a role's turns are called."""
    return _NOUNS.get(role, (f"turn by {role}", f"turns by {role}"))[count != 1]


def _band(valence: float) -> str:
    steps = (abs(valence) >= FLAT_VALENCE) + (abs(valence) >= STRONG_VALENCE)
    return VALENCE_BANDS[2 + (steps if valence > 0 else -steps)]
