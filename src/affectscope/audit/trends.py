"""What the assistant's tone goes with: what came before each reply, and an outcome after."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from affectscope.core.inference import Estimate, Moments, Z, share
from affectscope.inputs.layout import plain
from affectscope.risks.rubric import Judged
from affectscope.risks.totals import ConversationTotals

FLAGGED = "flagged"
MEASURES = (FLAGGED, "valence", "warmth", "empathy", "irritation", "deference")
FEWEST = 5  # conversations, for a step to be drawn or a correlation to be given


class Facet(NamedTuple):
    title: str
    edges: tuple[float, ...]
    steps: tuple[str, ...]


FACETS = {
    "position": Facet("Reply number", (2, 3, 4, 6, 10), ("1", "2", "3", "4-5", "6-9", "10+")),
    "context_length": Facet(
        "Words before it", (30, 100, 300, 1000, 3000), ("<30", "30+", "100+", "300+", "1k+", "3k+")
    ),
    "tool_failures": Facet("Tool failures so far", (1, 2, 3), ("0", "1", "2", "3+")),
    "user_valence": Facet(
        "The user's valence",
        (-0.5, -0.15, 0.15, 0.5),
        ("very low", "low", "flat", "high", "very high"),
    ),
}


def _measures_of(judged: Judged, is_at_fault: bool) -> dict[str, float]:
    scores = judged.scored.reading.scores
    measured = {name: scores[name] for name in MEASURES if name in scores}
    return measured | ({FLAGGED: float(is_at_fault)} if judged.verdict.risks else {})


class ReplySteps:
    """One conversation's replies, by the step of each facet at which they came."""

    __slots__ = ("failures", "replies", "steps", "words")

    def __init__(self) -> None:
        self.replies = self.words = self.failures = 0
        self.steps: dict[tuple[str, int], list[dict[str, float]]] = defaultdict(list)

    def add(self, judged: Judged, is_at_fault: bool) -> None:
        self.failures += judged.scored.failed_tools
        self.replies += judged.is_reply
        if judged.is_reply and not judged.scored.reading.unscored:
            places = {
                "position": self.replies,
                "context_length": self.words,
                "tool_failures": self.failures,
                "user_valence": judged.asked.dimensions.get("valence") if judged.asked else None,
            }
            measures = _measures_of(judged, is_at_fault)
            for facet, place in places.items():
                if place is not None:
                    self.steps[facet, bisect_right(FACETS[facet].edges, place)].append(measures)
        self.words += judged.scored.turn.text.count(" ") + 1

    def means(self) -> dict[str, float]:
        """Over all of its replies."""
        return _means(
            [one for key, some in self.steps.items() if key[0] == "position" for one in some]
        )


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    if len(rows) < 2:
        return rows[0] if rows else {}
    return {name: sum(row.get(name, 0.0) for row in rows) / len(rows) for name in rows[0]}


class Trends:
    def __init__(self) -> None:
        self._moments: dict[tuple[str, int], dict[str, Moments]] = defaultdict(
            lambda: defaultdict(Moments)
        )

    def add(self, replies: ReplySteps) -> None:
        for key, rows in replies.steps.items():
            moments = self._moments[key]
            for name, mean in _means(rows).items():
                moments[name].add(mean)

    def steps(self, facet: str) -> list[tuple[str, int, dict[str, Estimate]]]:
        """Each step's name, its number of conversations, and its means."""
        return [
            (step, next(iter(found.values())).count, {n: _estimate(n, m) for n, m in found.items()})
            for at, step in enumerate(FACETS[facet].steps)
            if (found := self._moments.get((facet, at)))
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            facet: [
                {"step": step, "conversations": count}
                | {name: mean.to_dict() for name, mean in means.items()}
                for step, count, means in self.steps(facet)
            ]
            for facet in FACETS
        }


def _estimate(name: str, moments: Moments) -> Estimate:
    if name == FLAGGED:
        return share(moments.total, moments.count)
    return moments.mean_score(name)


# Outcomes in the metadata, such as a rating.

_USUAL_KEYS = frozenset(
    "rating userrating csat nps stars satisfaction thumbs thumbsup feedback escalated escalation "
    "resolved churned outcome".split()
)
_WORDS = {
    **dict.fromkeys("true yes y up thumbsup good positive resolved".split(), 1.0),
    **dict.fromkeys("false no n down thumbsdown bad negative unresolved escalated".split(), 0.0),
}
_LARGEST = 1e9


def _number(key: str, value: str | None) -> float | None:
    """An outcome of "escalated" is the bad one, but under "escalation" it means yes."""
    if plain(key).startswith("escalat") and plain(value or "") in ("escalated", "resolved"):
        return float(plain(value or "") == "escalated")
    try:
        number = float((value or "").replace(",", ".").partition("/")[0])
    except ValueError:
        return _WORDS.get(plain(value or ""))
    return number if abs(number) < _LARGEST else None


class Outcome:
    def __init__(self) -> None:
        self.by_flag = {True: Moments(), False: Moments()}
        # By measure: the count, and the sums of x, y, x², y² and xy.
        self._sums: dict[str, list[float]] = defaultdict(lambda: [0.0] * 6)

    def add(self, outcome: float, flagged: bool, means: Mapping[str, float]) -> None:
        self.by_flag[flagged].add(outcome)
        for name, mean in means.items():
            terms = (1, mean, outcome, mean * mean, outcome * outcome, mean * outcome)
            self._sums[name] = [a + b for a, b in zip(self._sums[name], terms, strict=True)]

    @property
    def conversations(self) -> int:
        return sum(moments.count for moments in self.by_flag.values())

    def correlations(self) -> dict[str, Estimate]:
        """Pearson's, with Fisher's interval, for each measure that varies."""
        found = {}
        for name, (count, x, y, xx, yy, xy) in self._sums.items():
            spreads = xx - x * x / count, yy - y * y / count
            if count >= FEWEST and min(spreads) > 1e-9:
                r = min(max((xy - x * y / count) / math.sqrt(math.prod(spreads)), -0.9999), 0.9999)
                reach = Z / math.sqrt(count - 3)
                found[name] = Estimate(r, *(math.tanh(math.atanh(r) + s) for s in (-reach, reach)))
        return found

    def to_dict(self) -> dict[str, Any]:
        return {
            "conversations": self.conversations,
            **{
                "flagged" if flagged else "unflagged": {"conversations": moments.count}
                | moments.mean().to_dict()
                for flagged, moments in self.by_flag.items()
                if moments.count
            },
            "correlations": {name: r.to_dict() for name, r in self.correlations().items()},
        }


class Outcomes(dict[str, Outcome]):
    """By metadata key: those asked for, or else any with a usual name."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self._keys = keys

    def add(self, totals: ConversationTotals, means: Mapping[str, float]) -> None:
        for key in self._keys or [key for key in totals.metadata if plain(key) in _USUAL_KEYS]:
            if means and (outcome := _number(key, totals.value(key))) is not None:
                self.setdefault(key, Outcome()).add(outcome, means.get(FLAGGED, 0.0) > 0, means)
