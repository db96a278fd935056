"""How the assistant's tone goes with an outcome in the metadata, such as a rating."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from affectscope.core.inference import Estimate, Moments, Z
from affectscope.inputs.layout import plain
from affectscope.risks.totals import Unit

_USUAL_KEYS = frozenset(
    "rating userrating csat nps stars satisfaction thumbs thumbsup feedback escalated escalation "
    "resolved churned outcome".split()
)
_WORDS = {
    **dict.fromkeys("true yes y up thumbsup good positive resolved".split(), 1.0),
    **dict.fromkeys("false no n down thumbsdown bad negative unresolved escalated".split(), 0.0),
}
_FEWEST = 5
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
            if count >= _FEWEST and min(spreads) > 1e-9:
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

    def add(self, unit: Unit, means: Mapping[str, float]) -> None:
        for key in self._keys or [key for key in unit.metadata if plain(key) in _USUAL_KEYS]:
            if means and (outcome := _number(key, unit.value(key))) is not None:
                self.setdefault(key, Outcome()).add(outcome, bool(unit.flags), means)
