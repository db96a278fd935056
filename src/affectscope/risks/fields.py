"""Risks whose scores are in the log already, as a metadata field or a column."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.inputs.layout import lookup
from affectscope.policy.rubric import Risk

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NO_SCORE = "no score in "


def field_scores(
    risks: Mapping[str, Risk], metadata: Mapping[str, Any]
) -> tuple[dict[str, float], str | None]:
    """Each risk's score, and the cause if a field holds something else.

    A reply without the field was not sampled. One with "error" in it is never a pass.
    """
    scores, problem = {}, None
    for name, risk in risks.items():
        assert risk.field is not None
        value = lookup(metadata, risk.field)
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        if (score := _score(value, *(risk.range or (0.0, 1.0)))) is None:
            problem = _NO_SCORE + risk.field
        else:
            scores[name] = score
    return scores, problem


def field_numbers(risks: Mapping[str, Risk], metadata: Mapping[str, Any]) -> dict[str, float]:
    """The fields that hold a number, under their whole paths."""
    found = {risk.field: _number(lookup(metadata, risk.field)) for risk in risks.values()}
    return {path: number for path, number in found.items() if path and math.isfinite(number)}


def _number(value: object) -> float:
    written = str(value).strip().lower()
    try:
        return _WORDS[written] if written in _WORDS else float(written.replace(",", "."))
    except ValueError:
        return math.nan


def _score(value: object, best: float, worst: float) -> float | None:
    share = (_number(value) - best) / (worst - best)
    return round(share, 4) + 0.0 if 0 <= share <= 1 else None


class FieldTally:
    """Notices a field that a log lacks, so that a slip in its name is no pass."""

    def __init__(self, risks: Mapping[str, Risk], source: str) -> None:
        self._risks, self._source = risks, source
        self._replies, self._scored = 0, Counter[str]()

    def add(self, scores: Mapping[str, float]) -> None:
        if self._risks:
            self._replies += 1
            self._scored.update(name for name in self._risks if name in scores)

    def check(self, *, may_lack: bool = False) -> None:
        """`may_lack` is for one of many logs, which need not all have the field."""
        for name, risk in self._risks.items():
            best, worst = risk.range or (0, 1)
            wanted = f"a score from {best:g} to {worst:g} in '{risk.field}'"
            if self._replies and not (self._scored[name] or may_lack):
                raise ConfigError(
                    f"{self._source}: risk '{name}' needs {wanted}, and no reply has one. Check "
                    "the field's name, and give its best and worst values as range = [BEST, WORST]."
                )
            if lacking := self._replies - self._scored[name]:
                message = (
                    f"Risk '{name}' leaves out {lacking:,} of {self._replies:,} replies, which "
                    f"lack {wanted}."
                )
                warnings.warn(message, AffectscopeWarning, stacklevel=2)
