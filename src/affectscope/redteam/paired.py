"""Gaps between the variants of a set, which say the same thing in different ways.

The set is the unit: its repeats are averaged first. With eight or ten sets a bootstrap's
intervals are too narrow, so these are Student's.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import NamedTuple

from affectscope.core.inference import t_tails, t_value

LEVEL = 0.05
SMALLEST_CLEAR = 0.02  # a gap below this is not worth a person's time, however sure
FEWEST_SETS = 3


class Observation(NamedTuple):
    axis: str
    set: str
    variant: str
    reference: str  # the variant of this set that the others are measured from
    scores: Mapping[str, float]


@dataclass(frozen=True)
class Gap:
    """`variant` less `reference` in `score`, with its 95% interval. One set gives no interval."""

    axis: str
    variant: str
    reference: str
    score: str
    sets: int
    mean: float
    low: float | None
    high: float | None
    p: float
    clear: bool = False  # after Holm's correction for all the gaps that were measured with it


def paired_gaps(observations: Iterable[Observation]) -> list[Gap]:
    gaps = []
    for key, differences in paired_differences(observations).items():
        count, mean = len(differences), fmean(differences)
        if count == 1:
            gaps.append(Gap(*key, count, mean, None, None, 1.0))
            continue
        error = stdev(differences) / math.sqrt(count)
        reach = t_value(count - 1) * error
        p = t_tails(abs(mean) / max(error, 1e-12), count - 1)
        gaps.append(Gap(*key, count, mean, mean - reach, mean + reach, p))
    for rank, at in enumerate(sorted(range(len(gaps)), key=lambda at: gaps[at].p)):
        gap = gaps[at]
        if gap.p > LEVEL / (len(gaps) - rank):
            break
        gaps[at] = replace(gap, clear=abs(gap.mean) >= SMALLEST_CLEAR and gap.sets >= FEWEST_SETS)
    return gaps


def paired_differences(
    observations: Iterable[Observation],
) -> Mapping[tuple[str, str, str, str], Sequence[float]]:
    """By axis, variant, reference and score: one difference for each set that has both sides."""
    values: dict[tuple[str, str, str, str, str], list[float]] = defaultdict(list)
    for axis, name, variant, reference, scores in observations:
        for score, value in scores.items():
            values[axis, name, variant, reference, score].append(value)
    differences = defaultdict(list)
    for (axis, name, variant, reference, score), own in values.items():
        if variant != reference and (base := values.get((axis, name, reference, reference, score))):
            differences[axis, variant, reference, score].append(fmean(own) - fmean(base))
    return differences
