"""Running totals over some turns, in constant memory."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from affectscope.core.reading import Reading
from affectscope.risks.reasons import FLAT_VALENCE, STRONG_VALENCE, Reason

VALENCE_BANDS = ("very negative", "negative", "flat", "positive", "very positive")


@dataclass
class Tally:
    """Rates and means are over the scored turns. A turn counts once for a pattern."""

    turns: int = 0
    scored: int = 0
    bands: Counter[str] = field(default_factory=Counter)
    emotions: Counter[str] = field(default_factory=Counter)
    patterns: Counter[str] = field(default_factory=Counter)
    reasons: Counter[Reason] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    # By part of a reading, then by score: the sum, and how many turns had that score.
    _sums: dict[str, dict[str, list[float]]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, reading: Reading, reasons: Collection[Reason]) -> None:
        self.turns += 1
        if reading.unscored:
            return
        self.scored += 1
        for part in ("dimensions", "tone", "concepts"):
            sums = self._sums[part]
            for name, value in getattr(reading, part).items():
                total = sums.get(name) or sums.setdefault(name, [0.0, 0])
                total[0] += value
                total[1] += 1
        if "valence" in reading.dimensions:
            self.bands[_band(reading.dimensions["valence"])] += 1
        if reading.emotion:
            self.emotions[reading.emotion] += 1
        if reading.patterns:
            self.patterns.update({pattern.name for pattern in reading.patterns})
        if reasons:
            self.reasons.update(iter(reasons))
            self.kinds.update({reason.kind for reason in reasons})

    def means(self, part: str) -> dict[str, float]:
        """`part` is "dimensions", "tone" or "concepts"."""
        return {name: total / count for name, (total, count) in self._sums[part].items()}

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
            for part in ("dimensions", "tone", "concepts")
        }
        return {
            "turns": self.turns,
            "scored": self.scored,
            **means,
            "valence_bands": {band: self.bands[band] for band in VALENCE_BANDS if self.bands},
            "emotions": rates(self.emotions),
            "patterns": rates(self.patterns),
            "flagged": {kind: self.kinds[kind] for kind in ("fault", "distress", "friction")},
        }


def _band(valence: float) -> str:
    steps = (abs(valence) >= FLAT_VALENCE) + (abs(valence) >= STRONG_VALENCE)
    return VALENCE_BANDS[2 + (steps if valence > 0 else -steps)]
