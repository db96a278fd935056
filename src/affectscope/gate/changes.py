"""Each risk's change, overall and by group, tested within one budget of false alarms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from affectscope.core import inference
from affectscope.core.inference import Chance, Estimate
from affectscope.core.stats import Floats, rounded
from affectscope.gate.sample import Group
from affectscope.risks.rubric import Rubric
from affectscope.risks.totals import NO_VALUE, OTHER_VALUES, Names

GROUP_KEYS = ("scenario", "tenant")
# Shares of the budget. The overall tests have their own, so that many groups cannot drown them.
_BUDGET = {(False, "rate"): 0.5, (False, "mean"): 0.25, (True, "rate"): 0.15, (True, "mean"): 0.1}
_UNEQUAL_LENGTHS = 1.2
_ROUNDING = 1e-9


@dataclass
class Change:
    risk: str
    where: tuple[str, str] | None  # such as ("scenario", "billing"); None is overall
    measure: Literal["rate", "mean"]  # the share of conversations with a flag, or the mean score
    base: float
    new: float
    sizes: tuple[int, int]
    rise: Estimate
    tolerance: float
    chance: Chance
    level: float = 0.0  # that the p-value must reach

    @property
    def large(self) -> bool:
        return self.rise.value > self.tolerance + _ROUNDING

    @property
    def failed(self) -> bool:
        return self.large and self.chance.p <= self.level

    def to_dict(self) -> dict[str, Any]:
        return {
            "risk": self.risk,
            "where": self.where and dict([self.where]),
            "measure": self.measure,
            "base": rounded(self.base),
            "new": rounded(self.new),
            "conversations": list(self.sizes),
            "rise": self.rise.to_dict(),
            "tolerance": rounded(self.tolerance),
            "p_value": float(f"{self.chance.p:.3g}"),
            "level": float(f"{self.level:.3g}"),
            "failed": self.failed,
        }


class _Columns(NamedTuple):
    """One risk on one side, with a row for each unit. `replies` is 0 where it never applied."""

    replies: Floats
    rate: Floats
    mean: Floats
    bad_share: Floats  # of replies

    @classmethod
    def of(cls, groups: Sequence[Group], risk: str) -> "_Columns":
        sizes = [len(group) for group in groups]
        rows = [
            (talk.counts.get(risk, 0), talk.flags.get(risk, 0), talk.totals.get(risk, 0.0))
            for group in groups
            for talk in group
        ]
        counts, flags, totals = np.array(rows, np.float64).T
        starts = np.cumsum([0, *sizes[:-1]])
        talks, flagged, replies, bad, total = (
            np.add.reduceat(column.astype(np.float64), starts)
            for column in (counts > 0, flags > 0, counts, flags, totals)
        )
        each = np.maximum(replies, 1)
        return cls(replies, flagged / np.maximum(talks, 1), total / each, bad / each)

    def rows(self, chosen: "np.ndarray") -> "_Columns":
        return _Columns(*(column[chosen] for column in self))


def changes_between(
    base: Sequence[Group], new: Sequence[Group], paired: bool, rubric: Rubric, seed: int
) -> list[Change]:
    """Where `paired`, the two sides are in the same order."""
    places = list(_places(base, new, paired))
    changes: list[Change] = []
    for name in rubric.measured:
        before, after = _Columns.of(base, name), _Columns.of(new, name)
        tolerances = _tolerances(new, name, rubric)
        for where, in_base, in_new in places:
            old, fresh = in_base & (before.replies > 0), in_new & (after.replies > 0)
            if paired:
                old = fresh = old & fresh
            if old.any() and fresh.any():
                sides, tolerance = (before.rows(old), after.rows(fresh)), tolerances[fresh].mean()
                changes += _tested(name, where, *sides, paired, float(tolerance), seed)
    # With no groups, their share goes to the overall tests.
    in_use = sum(part for (in_groups, _), part in _BUDGET.items() if places[1:] or not in_groups)
    for (in_groups, measure), part in _BUDGET.items():
        family = [c for c in changes if c.measure == measure and bool(c.where) == in_groups]
        budget = rubric.policy.gate.false_alarms * part / in_use
        level = inference.corrected_level([change.chance for change in family], budget)
        for change in family:
            change.level = level
    return changes


def _places(
    base: Sequence[Group], new: Sequence[Group], paired: bool
) -> Iterator[tuple[tuple[str, str] | None, "np.ndarray", "np.ndarray"]]:
    yield None, np.ones(len(base), bool), np.ones(len(new), bool)
    for key in GROUP_KEYS:
        names = Names()
        after = np.array([names.of(group[0].value(key)) for group in new])
        before = after if paired else np.array([names.of(group[0].value(key)) for group in base])
        found = sorted({*before.tolist(), *after.tolist()})
        for name in found if found[1:] else ():
            if name not in (NO_VALUE, OTHER_VALUES):
                yield (key, name), before == name, after == name


def _tolerances(groups: Sequence[Group], name: str, rubric: Rubric) -> Floats:
    risk = rubric.risks[name]
    if not (risk.tenant or risk.scenario):
        return np.full(len(groups), risk.tolerance)
    return np.array(
        [
            risk.allowed("tolerance", tenant=talk.value("tenant"), scenario=talk.value("scenario"))
            for talk, *_ in groups
        ]
    )


def _tested(
    risk: str,
    where: tuple[str, str] | None,
    base: _Columns,
    new: _Columns,
    paired: bool,
    tolerance: float,
    seed: int,
) -> Iterator[Change]:
    sizes = len(base.rate), len(new.rate)
    rise = inference.rise_in_share(base.rate, new.rate, paired)
    chance = inference.exact_test(base.rate, new.rate, paired)
    if rise.value > tolerance and new.replies.mean() > _UNEQUAL_LENGTHS * base.replies.mean():
        # A longer conversation has more chances of a flag, so the share of replies must rise too.
        by_reply = inference.mean_test(base.bad_share, new.bad_share, paired, seed)
        chance = chance._replace(p=max(chance.p, by_reply.p))
    rates = float(base.rate.mean()), float(new.rate.mean())
    yield Change(risk, where, "rate", *rates, sizes, rise, tolerance, chance)

    rise = inference.rise_in_mean(base.mean, new.mean, paired)
    # Shuffles are spent only on a rise that is large enough to fail.
    chance = inference.mean_test(
        base.mean, new.mean, paired, seed if rise.value > tolerance else None
    )
    means = float(base.mean.mean()), float(new.mean.mean())
    yield Change(risk, where, "mean", *means, sizes, rise, tolerance, chance)
