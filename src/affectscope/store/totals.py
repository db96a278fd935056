"""Sums over conversations. They are whole numbers, so that taking one out leaves no trace."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from affectscope.core.reading import Reading

USER_VALENCE = "user_valence"
_UNIT = 10_000
Counts = defaultdict[str, int]


@dataclass(slots=True)
class Standing:
    """One conversation so far."""

    cell: list[str] = field(default_factory=list)  # its day and labels
    turns: int = 0
    replies: int = 0  # that are scored
    upset: bool = False
    risks: dict[str, bool] = field(default_factory=dict)  # those that applied: whether flagged
    sums: dict[str, list[int]] = field(default_factory=dict)  # by score: the sum, and the count

    def hear(self, reading: Reading, upset: bool) -> None:
        self.upset |= upset
        if "valence" in reading.dimensions:
            self._note(USER_VALENCE, reading.dimensions["valence"])

    def answer(self, reading: Reading, applied: Iterable[str], flagged: Iterable[str]) -> None:
        self.replies += 1
        self.risks = dict.fromkeys(applied, False) | self.risks | dict.fromkeys(flagged, True)
        if "valence" in reading.dimensions:
            self._note("valence", reading.dimensions["valence"])
        for name, value in reading.tone.items():
            self._note(name, value)

    def _note(self, name: str, value: float) -> None:
        total, count = self.sums.get(name, (0, 0))
        self.sums[name] = [total + round(value * _UNIT), count + 1]

    def add_to(self, counts: Counts, sign: int = 1) -> None:
        counts["stored"] += sign
        counts["turns"] += sign * self.turns
        if self.replies:
            counts["replies"] += sign * self.replies
            counts["conversations"] += sign
            counts["upset"] += sign * self.upset
            counts["any_flagged"] += sign * any(self.risks.values())
        for risk, flagged in self.risks.items():
            counts[f"applicable:{risk}"] += sign
            if flagged:
                counts[f"flagged:{risk}"] += sign
                counts[f"flagged_upset:{risk}"] += sign * self.upset
        for name, (total, count) in self.sums.items():
            mean = round(total / count)
            counts[f"count:{name}"] += sign
            counts[f"sum:{name}"] += sign * mean
            counts[f"squares:{name}"] += sign * mean * mean


class Moments(NamedTuple):
    """Of each conversation's mean."""

    conversations: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.conversations

    @property
    def standard_error(self) -> float | None:
        if self.conversations < 2:
            return None
        spread = max(self.squares - self.total * self.mean, 0.0) / (self.conversations - 1)
        return math.sqrt(spread / self.conversations)


class Totals(NamedTuple):
    """But for `turns` and `replies`, each counts conversations. A missing key is 0."""

    stored: int
    turns: int
    replies: int  # that are scored
    conversations: int  # that have a scored reply
    upset: int  # of those, with a user in distress or anger
    any_flagged: int
    applicable: dict[str, int]  # by risk
    flagged: dict[str, int]
    flagged_upset: dict[str, int]
    scores: dict[str, Moments]  # the replies' valence and tones, and USER_VALENCE

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> "Totals":
        """Of one fingerprint."""
        columns = list(zip(*parts, strict=True))
        by_risk = [Counter[str]() for _ in range(3)]
        for counts, column in zip(by_risk, columns[6:9], strict=True):
            for part in column:
                counts.update(part)
        scores = defaultdict(list)
        for part in columns[9]:
            for name, moments in part.items():
                scores[name].append(moments)
        summed = {
            name: Moments._make(map(sum, zip(*each, strict=True))) for name, each in scores.items()
        }
        return cls._make([*map(sum, columns[:6]), *map(dict, by_risk), summed])

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Totals":
        parts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for key, value in counts.items():
            kind, _, name = key.partition(":")
            if value:
                parts[kind][name] = value
        sums, squares = parts["sum"], parts["squares"]
        return cls._make(
            [counts.get(name, 0) for name in cls._fields[:6]]
            + [parts[name] for name in cls._fields[6:9]]
            + [
                {
                    name: Moments(n, sums.get(name, 0) / _UNIT, squares.get(name, 0) / _UNIT**2)
                    for name, n in parts["count"].items()
                }
            ]
        )
