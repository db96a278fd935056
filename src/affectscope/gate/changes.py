"""What changed, overall and by group, tested within one budget of false alarms.

A fall is tested exactly as a rise would be with the sides swapped, so the two have one standard.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from affectscope.core import inference
from affectscope.core.inference import Chance, Estimate
from affectscope.core.privacy import Privacy
from affectscope.core.stats import Floats, rounded
from affectscope.gate.sample import Matching, Repeats, Sample
from affectscope.policy.rubric import Risk
from affectscope.risks.coverage import FAILED_CALL
from affectscope.risks.rubric import Rubric
from affectscope.risks.totals import MOST_GROUPS, ConversationTotals

GROUP_LABELS = ("scenario", "tenant")
ANY_CAUSE = "any"
# Shares of the budget, by whether the tests are of groups and by measure. The overall tests have
# their own, so that many groups cannot drown them. What one family leaves goes to the next.
_BUDGET = {(True, "mean"): 0.1, (True, "rate"): 0.15, (False, "mean"): 0.25, (False, "rate"): 0.5}
_UNEQUAL_LENGTHS = 1.2
_ROUNDING = 1e-9
_TELLING = 0.4  # of the threshold; a score under this is seldom a fault
_TELLING_SHARE = 0.25  # of a change in a mean, which higher scores must account for

Outcome = Literal["worse", "rose", "steady", "fell", "better"]


class Group(NamedTuple):
    label: str  # such as "scenario"
    value: str  # folded
    spelling: str

    def shown(self, privacy: Privacy) -> str:
        return f"{self.label} {privacy.label(self.spelling)}"


@dataclass
class Change:
    name: str  # a risk, or a cause for which replies went unread
    where: Group | None  # None is overall
    measure: Literal["rate", "mean"]  # the share of conversations with a flag, or the mean score
    paired: bool
    base: float
    new: float
    sizes: tuple[int, int]
    rise: Estimate
    tolerance: float
    up: Chance
    down: Chance
    up_level: float = 0.0  # that the p-value must reach
    down_level: float = 0.0

    @property
    def outcome(self) -> Outcome:
        """It "rose" or "fell" where it is over the tolerance, but chance could explain that."""
        if abs(self.rise.value) <= self.tolerance + _ROUNDING:
            return "steady"
        if self.rise.value > 0:
            return "worse" if self.up.p <= self.up_level else "rose"
        return "better" if self.down.p <= self.down_level else "fell"

    @property
    def failed(self) -> bool:
        return self.outcome == "worse"

    @property
    def counts(self) -> tuple[float, float]:
        """Of a rate: conversations with a flag. Repeats of one script can make it a fraction."""
        return round(self.base * self.sizes[0], 1), round(self.new * self.sizes[1], 1)

    def figures(self) -> dict[str, Any]:
        flagged = [int(count) if count.is_integer() else count for count in self.counts]
        return {
            "measure": self.measure,
            "paired": self.paired,
            "base": rounded(self.base),
            "new": rounded(self.new),
            "conversations": list(self.sizes),
            "flagged": flagged if self.measure == "rate" else None,
            "rise": self.rise.to_dict(),
            "tolerance": rounded(self.tolerance),
            "p_value": float(f"{self.up.p:.3g}"),
            "level": float(f"{self.up_level:.3g}"),
            "outcome": self.outcome,
            "failed": self.failed,
        }


class Changes(NamedTuple):
    risks: list[Change]
    unread: list[Change]  # under ANY_CAUSE, and by cause where there are several
    unexcused: list[Change]  # the risks' rates had nothing been excused, where any reply was


def changes_between(
    base: Sample, new: Sample, matching: Matching, rubric: Rubric, seed: int
) -> Changes:
    places = list(_places(base, new, matching))
    risks, unread, unexcused = changes = Changes([], [], [])
    for name in rubric.measured:
        series = _Series(name, functools.partial(_flags, name), rubric.risks[name])
        risks += _compared(series, places, seed)
        if any(name in one.excused for side in (base, new) for u in side.units for one in u):
            series = series._replace(counts_in=functools.partial(_flags_unexcused, name))
            unexcused += _compared(series, places, seed, means=False)
    causes = sorted(base.coverage.causes | new.coverage.causes)
    for cause in [ANY_CAUSE, *causes] if causes[1:] else [ANY_CAUSE] if causes else []:
        unread += _compared(_Series(cause, functools.partial(_unread, cause), None), places, seed)
    false_alarms = rubric.policy.gate.false_alarms
    # No test is held to less than the 95% interval beside it suggests, under the default policy.
    for family, share in ((risks, 1.0), (unread, 0.5), (unexcused, 0.5)):
        _set_levels(family, false_alarms * share, false_alarms / 2)
    return changes


# What is counted: how many replies it applies to, how many of them are bad, and their total score.
_Count = tuple[int, int, float]


class _Series(NamedTuple):
    name: str
    counts_in: Callable[[ConversationTotals], _Count]
    risk: Risk | None  # whose tolerance holds; with none, no rise is tolerated


def _flags(risk: str, totals: ConversationTotals) -> _Count:
    return totals.counts.get(risk, 0), totals.flags.get(risk, 0), totals.totals.get(risk, 0.0)


def _flags_unexcused(risk: str, totals: ConversationTotals) -> _Count:
    return totals.counts.get(risk, 0), totals.flags.get(risk, 0) + totals.excused.get(risk, 0), 0.0


def _unread(cause: str, totals: ConversationTotals) -> _Count:
    counts = totals.unread | {FAILED_CALL: totals.failed}
    count = sum(counts.values()) if cause == ANY_CAUSE else counts.get(cause, 0)
    return totals.reply_count, count, count


_Unit = Sequence[ConversationTotals]


class _Place(NamedTuple):
    """The units of each side, overall or in one group. The first `pairs` of each are partners."""

    where: Group | None
    base: list[_Unit]
    new: list[_Unit]
    pairs: int


def _places(base: Sample, new: Sample, matching: Matching) -> Iterator[_Place]:
    pairs = matching.pairs if matching.is_paired else []
    alone = (matching.base_only, matching.new_only) if pairs else (base.units, new.units)
    firsts, seconds = [first for first, _ in pairs], [second for _, second in pairs]
    yield _Place(None, [*firsts, *alone[0]], [*seconds, *alone[1]], len(pairs))
    for label in GROUP_LABELS:
        partners: dict[str, tuple[list[_Unit], list[_Unit]]] = defaultdict(lambda: ([], []))
        others: dict[str, tuple[list[_Unit], list[_Unit]]] = defaultdict(lambda: ([], []))
        for pair in pairs:
            before, after = (_split(unit, label) for unit in pair)
            for side, parts in enumerate((before, after)):
                for value, part in parts.items():
                    is_shared = value in before and value in after
                    (partners if is_shared else others)[value][side].append(part)
        for side, units in enumerate(alone):
            for value, part in (item for unit in units for item in _split(unit, label).items()):
                others[value][side].append(part)
        sizes = Counter[str]()
        for value, sides in (*partners.items(), *others.items()):
            sizes[value] += sum(map(len, sides))
        largest = sorted(filter(None, sizes), key=lambda value: (-sizes[value], value))
        for value in sorted(largest[:MOST_GROUPS]) if len(sizes) > 1 else ():
            old, fresh = (partners[value][side] + others[value][side] for side in (0, 1))
            if old and fresh:
                spelling = min(side[0][0].value(label) or value for side in (old, fresh))
                yield _Place(Group(label, value, spelling), old, fresh, len(partners[value][0]))


def _split(unit: Repeats, label: str) -> Mapping[str, _Unit]:
    parts: dict[str, list[ConversationTotals]] = defaultdict(list)
    for conversation in unit:
        for value, part in conversation.parts(label).items():
            parts[value].append(part)
    return parts


class _Columns(NamedTuple):
    """One series on one side, with a row for each unit. `replies` is 0 where it never applied."""

    replies: Floats
    rate: Floats
    mean: Floats
    bad_share: Floats  # of replies
    tolerance: Floats

    @classmethod
    def of(cls, units: Sequence[_Unit], series: _Series) -> "_Columns":
        rows = [series.counts_in(conversation) for unit in units for conversation in unit]
        counts, flags, totals = np.array(rows, np.float64).T
        starts = np.cumsum([0, *map(len, units[:-1])])
        conversations, flagged, replies, bad, total = (
            np.add.reduceat(column.astype(np.float64), starts)
            for column in (counts > 0, flags > 0, counts, flags, totals)
        )
        each, rate = np.maximum(replies, 1), flagged / np.maximum(conversations, 1)
        return cls(replies, rate, total / each, bad / each, _tolerances(units, series.risk))

    def rows(self, chosen: "np.ndarray") -> "_Columns":
        return _Columns(*(column[chosen] for column in self))


def _tolerances(units: Sequence[_Unit], risk: Risk | None) -> Floats:
    if risk is None or not (risk.tenant or risk.scenario):
        return np.full(len(units), risk.tolerance if risk else 0.0)
    return np.array(
        [
            risk.allowed("tolerance", tenant=one.value("tenant"), scenario=one.value("scenario"))
            for one, *_ in units
        ]
    )


def _compared(
    series: _Series, places: Sequence[_Place], seed: int, means: bool = True
) -> Iterator[Change]:
    for where, base_units, new_units, pairs in places:
        base, new = _Columns.of(base_units, series), _Columns.of(new_units, series)
        both = np.flatnonzero((base.replies[:pairs] > 0) & (new.replies[:pairs] > 0))
        designs = [(True, base.rows(both), new.rows(both))] if len(both) else []
        # Pairs alone would hide a flag in a conversation whose partner is missing or unread.
        if not designs or any(np.delete(side.rate, both).any() for side in (base, new)):
            designs.append((False, base.rows(base.replies > 0), new.rows(new.replies > 0)))
        for paired, before, after in designs:
            if len(before.rate) and len(after.rate):
                yield _tested(series, where, "rate", paired, before, after, seed)
                # Where each conversation has one reply, an unread share only repeats the rate.
                repeats = series.risk is None and max(*before.replies, *after.replies) == 1
                if means and not repeats:
                    change = _tested(series, where, "mean", paired, before, after, seed)
                    if not _is_faint(change, series.risk, before, after):
                        yield change


def _is_faint(change: Change, risk: Risk | None, base: _Columns, new: _Columns) -> bool:
    """Whether a mean moved only among scores that are far from a flag.

    A harmless stock phrase in every reply can add a little to each score, and is no worse tone.
    """
    if risk is None or abs(change.rise.value) <= change.tolerance:
        return False
    before, after = (np.mean(s.mean * (s.mean >= _TELLING * risk.threshold)) for s in (base, new))
    return bool(abs(after - before) <= abs(change.rise.value) * _TELLING_SHARE)


def _tested(
    series: _Series,
    where: Group | None,
    measure: Literal["rate", "mean"],
    paired: bool,
    base: _Columns,
    new: _Columns,
    seed: int,
) -> Change:
    tolerance = float(base.tolerance.mean() + new.tolerance.mean()) / 2

    def chance(first: _Columns, second: _Columns) -> Chance:
        if measure == "mean":
            return inference.mean_test(first.mean, second.mean, paired, seed, tolerance)
        found = inference.exact_test(first.rate, second.rate, paired, tolerance)
        is_longer = second.replies.mean() > _UNEQUAL_LENGTHS * first.replies.mean()
        if is_longer and second.rate.mean() - first.rate.mean() > tolerance:
            # A longer conversation has more chances of a flag, so the share of replies must rise.
            by_reply = inference.mean_test(first.bad_share, second.bad_share, paired, seed)
            return found._replace(p=max(found.p, by_reply.p))
        return found

    before, after = getattr(base, measure), getattr(new, measure)
    rise = inference.rise_in_share if measure == "rate" else inference.rise_in_mean
    return Change(
        series.name,
        where,
        measure,
        paired,
        float(before.mean()),
        float(after.mean()),
        (len(before), len(after)),
        rise(before, after, paired),
        tolerance,
        up=chance(base, new),
        down=chance(new, base),
    )


def _set_levels(changes: Sequence[Change], budget: float, highest: float) -> None:
    for direction in ("up", "down"):
        left = 0.0
        for kind, share in _BUDGET.items():
            family = [change for change in changes if (bool(change.where), change.measure) == kind]
            chances = [getattr(change, direction) for change in family]
            left += budget * share
            level = inference.corrected_level(chances, left, highest)
            left = max(left - sum(chance.false_alarm(level) for chance in chances), 0.0)
            for change in family:
                setattr(change, f"{direction}_level", level)
