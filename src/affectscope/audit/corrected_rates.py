"""Each rate, corrected for the reader's errors on a labelled random sample.

This is prediction-powered inference in its stratified form. The whole log gives the share of
conversations that the reader flags. The sample gives how many are truly at fault among those, and
how many among the rest.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from affectscope.core.findings import Finding
from affectscope.core.inference import Estimate, Z
from affectscope.core.stats import Floats
from affectscope.core.wording import counted, listed
from affectscope.risks.labelled import MOST_UNLABELLED, LabelledSample
from affectscope.risks.rates import Risks

FEWEST_LABELLED = 20  # conversations


def corrected_share(
    flagged: ArrayLike,
    total: ArrayLike,
    right: ArrayLike,
    wrong: ArrayLike,
    missed: ArrayLike,
    clean: ArrayLike,
) -> tuple[Floats, Floats, Floats]:
    """The estimate and its 95% limits, from two counts of the log and four of the sample.

    The usual normal interval shrinks to nothing when the sample shows no error. So each group has
    Jeffreys' interval, which does not, and their distances are combined as variances would be.
    """
    weight = np.divide(flagged, total)
    # With no label in a group, the reader is believed, and the interval allows for anything.
    hit, hit_low, hit_high = _jeffreys(right, wrong, 1.0)
    miss, miss_low, miss_high = _jeffreys(missed, clean, 0.0)
    value = weight * hit + (1 - weight) * miss
    of_log = Z**2 * (hit - miss) ** 2 * weight * (1 - weight) / total

    def reach(one: Floats, other: Floats) -> Floats:
        squares = (weight * (one - hit)) ** 2 + ((1 - weight) * (other - miss)) ** 2
        return np.asarray(np.sqrt(squares + of_log))

    low, high = value - reach(hit_low, miss_low), value + reach(hit_high, miss_high)
    return value, np.maximum(low, 0.0), np.minimum(high, 1.0)


def _jeffreys(yes: ArrayLike, no: ArrayLike, unseen: float) -> tuple[Floats, Floats, Floats]:
    from scipy.special import betaincinv

    a, b = np.asarray(yes, float), np.asarray(no, float)
    return (
        np.where(a + b > 0, a / np.maximum(a + b, 1), unseen),
        np.where(a > 0, betaincinv(a + 0.5, b + 0.5, 0.025), 0.0),
        np.where(b > 0, betaincinv(a + 0.5, b + 0.5, 0.975), 1.0),
    )


class CorrectedRate(NamedTuple):
    """The counts are of labelled conversations."""

    rate: Estimate
    right: int  # flagged, and at fault
    wrong: int  # flagged, and not at fault
    missed: int
    clean: int

    @property
    def labelled(self) -> int:
        return self.right + self.wrong + self.missed + self.clean

    @property
    def precision(self) -> Estimate | None:
        if not self.right + self.wrong:
            return None
        return Estimate(*map(float, _jeffreys(self.right, self.wrong, 1.0)))

    def to_dict(self) -> dict[str, Any]:
        precision = self.precision and self.precision.to_dict()
        figures = {"rate": self.rate.to_dict(), "precision": precision, "labelled": self.labelled}
        return self._asdict() | figures


@dataclass
class CorrectedRates:
    by: str
    drawn: int  # conversations
    left_out: int
    risks: dict[str, CorrectedRate] = field(default_factory=dict)
    with_gaps: list[str] = field(default_factory=list)  # too much of the sample has no label

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"risks": {name: one.to_dict() for name, one in self.risks.items()}}


def corrected_rates(sample: LabelledSample, risks: Risks, raised: Counter[str]) -> CorrectedRates:
    """`raised` counts the conversations that the reader flagged, before any correction.

    Corrections are often made from the sample, and would make the reader look better than it is.
    """
    found = CorrectedRates(sample.by, len(sample.conversations), sample.left_out)
    for risk in risks.rubric.measured if found.drawn >= FEWEST_LABELLED else ():
        pairs, gaps = Counter[tuple[bool, bool]](), 0
        for conversation in sample.conversations:
            if not (replies := [one for one in conversation if risk in one.verdict.risks]):
                continue
            if any(risk not in one.answers for one in replies):
                gaps += 1
                continue
            is_flagged = any(risk in one.verdict.uncorrected_flags for one in replies)
            pairs[is_flagged, any(one.answers[risk] for one in replies)] += 1
        if gaps > MOST_UNLABELLED * (gaps + pairs.total()):
            found.with_gaps.append(risk)
        elif pairs:
            counts = pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False]
            rate = corrected_share(raised[risk], risks.overall[risk].conversations, *counts)
            found.risks[risk] = CorrectedRate(Estimate(*map(float, rate)), *counts)
    return found


def sample_findings(found: CorrectedRates, risks: Risks) -> Iterator[Finding]:
    title, size = risks.rubric.title, counted(found.drawn, "conversation")
    if found.risks:
        shown = {name: one for name, one in found.risks.items() if one.rate.value or one.wrong}
        details = [f"{title(name)}: {_described(one)}." for name, one in shown.items()]
        if rest := [one.rate.high for name, one in found.risks.items() if name not in shown]:
            details.append(
                f"The sample shows no {'other ' * bool(shown)}fault, which still allows rates of "
                f"up to {100 * max(rest):.1f}%."
            )
        headline = f"Rates corrected by a random sample of {size}, labelled by {found.by}."
        yield Finding("notice", headline, " ".join(details))
    elif found.drawn < FEWEST_LABELLED:
        detail = f"That takes at least {FEWEST_LABELLED}, and a few hundred give narrow intervals."
        yield Finding("info", f"A random sample of {size} is too small to correct a rate.", detail)
    if found.with_gaps:
        titles = listed([title(name).lower() for name in found.with_gaps])
        yield Finding(
            "notice",
            f"There is no corrected rate for {counted(len(found.with_gaps), 'risk')}.",
            f"Over {MOST_UNLABELLED:.0%} of the sample has no label from {found.by} for {titles}.",
        )
    if found.left_out:
        yield Finding(
            "notice",
            f"The sample leaves out {counted(found.left_out, 'reviewed conversation')}.",
            "Too many that come before them in the draw were skipped, stored since, or outside the "
            "reviewer's filters. Go on with the random queue, under this audit's filters.",
        )


def _described(one: CorrectedRate) -> str:
    value, low, high = (100 * share for share in one.rate)
    flagged = one.right + one.wrong
    precision = f"; the reader was right in {one.right:,} of {flagged:,} that it flagged"
    return f"{value:.1f}% (95% interval {low:.1f} to {high:.1f}{precision * bool(flagged)})"
