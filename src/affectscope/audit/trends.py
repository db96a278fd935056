"""The assistant's tone against what came before each reply."""

from bisect import bisect_right
from collections import defaultdict
from typing import Any, NamedTuple

from affectscope.core.inference import Estimate, Moments, share
from affectscope.risks.rubric import Judged

FLAGGED = "flagged"
MEASURES = (FLAGGED, "valence", "warmth", "empathy", "irritation", "deference")
FEWEST = 5  # conversations in a step, for it to be drawn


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


def measures_of(judged: Judged) -> dict[str, float]:
    scores = judged.scored.reading.scores
    measured = {name: scores[name] for name in MEASURES if name in scores}
    return measured | ({FLAGGED: float(bool(judged.flagged))} if judged.scores else {})


class Trail:
    """One conversation's replies, by the step of each facet at which they came."""

    __slots__ = ("failures", "replies", "steps", "words")

    def __init__(self) -> None:
        self.replies = self.words = self.failures = 0
        self.steps: dict[tuple[str, int], list[dict[str, float]]] = defaultdict(list)

    def add(self, judged: Judged) -> None:
        self.failures += judged.scored.failed_tools
        self.replies += judged.is_reply
        if judged.is_reply and not judged.scored.reading.unscored:
            places = {
                "position": self.replies,
                "context_length": self.words,
                "tool_failures": self.failures,
                "user_valence": judged.asked.dimensions.get("valence") if judged.asked else None,
            }
            measures = measures_of(judged)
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

    def add(self, trail: Trail) -> None:
        for key, rows in trail.steps.items():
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
    return moments.mean(-1.0 if name == "valence" else 0.0, 1.0)
