"""Intervals and one-sided tests, for values that are independent of each other."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from affectscope.core.reading import SIGNED_DIMENSIONS
from affectscope.core.stats import Floats, rounded

Z = NormalDist().inv_cdf(0.975)
_SHUFFLES = 20_000
_MOST_SHUFFLED = 1000  # values; the mean of more than these is as good as normal
_WORTH_SHUFFLING = 0.05  # a larger p is far from any corrected level


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def to_dict(self) -> dict[str, float | None]:
        return {name: rounded(value) for name, value in self._asdict().items()}


class Chance(NamedTuple):
    """A one-sided test, with what it would risk if nothing had changed."""

    p: float
    ceiling: float = 1.0  # the chance of a rise over the tolerance, at most
    steps: Floats | None = None  # of an exact test: the p of each such rise, from the least

    def false_alarm(self, level: float) -> float:
        """The chance that it finds a rise over the tolerance, with a p of at most `level`."""
        if self.steps is None:
            return min(level, self.ceiling)
        reached = int(self.steps.searchsorted(level, "right"))
        return float(self.steps[reached - 1]) if reached else 0.0


@functools.lru_cache(maxsize=1024)
def t_value(freedom: float) -> float:
    """Student's 97.5% point."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def t_tails(t: float, freedom: float) -> float:
    """The chance that Student's t lies beyond ±t."""
    from scipy.special import stdtr

    return float(2 * stdtr(freedom, -abs(t)))


def share(count: float, total: int) -> Estimate:
    """Wilson's interval, which is not empty at a count of 0."""
    return _wilson(count / total, Z * Z / total)


def _wilson(value: float, weight: float) -> Estimate:
    """Every p with (value - p)² <= weight * p * (1 - p)."""
    middle = (value + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * value * (1 - value) + weight * weight / 4) / (1 + weight)
    return Estimate(value, max(middle - reach, 0.0), min(middle + reach, 1.0))


@dataclass(slots=True)
class Moments:
    """The one definition of a mean and its interval, in constant memory.

    Add one value for each conversation: the mean over its own turns. Turns of one conversation are
    too alike to count as separate evidence, and a long one must not outweigh many short ones.
    """

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    @property
    def value(self) -> float:
        return self.total / self.count

    def mean(self, floor: float = -math.inf, ceiling: float = math.inf) -> Estimate:
        """Student's interval. On a bounded scale it leans away from the nearer end, as Wilson's
        does, since scores that are mostly near one end have a long tail towards the other.
        """
        value = self.value
        if self.count < 2:
            return Estimate(value, floor, ceiling)
        variance = (self.squares - self.total * value) / (self.count - 1)
        if variance < 1e-12:
            return Estimate(value, value, value)
        reach = t_value(self.count - 1) * math.sqrt(variance / self.count)
        span = ceiling - floor
        if math.isinf(span) or not floor < value < ceiling:
            return Estimate(value, value - reach, value + reach)
        place = (value - floor) / span
        _, low, high = _wilson(place, (reach / span) ** 2 / (place * (1 - place)))
        return Estimate(value, floor + span * low, floor + span * high)

    def mean_score(self, name: str) -> Estimate:
        """`mean` on the scale of a dimension, a tone or a risk, such as "user_valence"."""
        return self.mean(-1.0 if name.removeprefix("user_") in SIGNED_DIMENSIONS else 0.0, 1.0)


def rise_in_share(base: Floats, new: Floats, paired: bool) -> Estimate:
    """Newcombe's interval, from the two sides' own."""
    before, after = share(float(base.sum()), len(base)), share(float(new.sum()), len(new))
    link = 0.0
    if paired and base.std() and new.std():
        together = float(np.mean(base * new)) - before.value * after.value
        link = max(together - 0.5 / len(base), min(together, 0.0)) / float(base.std() * new.std())

    def reach(first: float, second: float) -> float:
        return math.sqrt(max(first**2 + second**2 - 2 * link * first * second, 0.0))

    rise = after.value - before.value
    return Estimate(
        rise,
        rise - reach(after.value - after.low, before.high - before.value),
        rise + reach(after.high - after.value, before.value - before.low),
    )


def rise_in_mean(base: Floats, new: Floats, paired: bool) -> Estimate:
    """Student's interval, or Welch's. The values lie between 0 and 1."""
    rise, (error, freedom) = float(new.mean() - base.mean()), _error(base, new, paired)
    reach = t_value(freedom) * error if freedom else 2.0
    return Estimate(rise, max(rise - reach, -1.0), min(rise + reach, 1.0))


def _error(base: Floats, new: Floats, paired: bool) -> tuple[float, float]:
    if min(len(base), len(new)) < 2:
        return 0.0, 0.0
    samples = [new - base] if paired else [base, new]
    parts = [(float(sample.var(ddof=1)) / len(sample), len(sample) - 1) for sample in samples]
    variance = sum(part for part, _ in parts)
    spread = sum(part * part / freedom for part, freedom in parts)
    return math.sqrt(variance), variance * variance / spread if spread else parts[0][1]


def exact_test(base: Floats, new: Floats, paired: bool, tolerance: float = 0.0) -> Chance:
    """That flags became commoner: the sign test on pairs, and Fisher's on two samples."""
    total = int((new != base).sum() if paired else (new > 0).sum() + (base > 0).sum())
    if not total:
        return Chance(1.0, 0.0)
    from scipy import stats

    # Each outcome that the same totals allow, from the worst down.
    if paired:
        observed, counts = (new > base).sum(), np.arange(total, -1, -1)
        tails, rises = stats.binom.sf(counts - 1, total, 0.5), (2 * counts - total) / len(new)
    else:
        observed = (new > 0).sum()
        counts = np.arange(min(total, len(new)), max(total - len(base), 0) - 1, -1)
        weights = stats.hypergeom.logpmf(counts, len(base) + len(new), total, len(new))
        tails = np.minimum(np.exp(weights).cumsum(), 1.0)
        rises = counts / len(new) - (total - counts) / len(base)
    # Repeats of one scenario give fractions, and then a count does not say how large the rise is.
    is_whole = not ((base % 1).any() or (new % 1).any())
    steps = tails[rises > tolerance] if is_whole else tails
    return Chance(float(tails[counts[0] - observed]), steps=steps)


def mean_test(base: Floats, new: Floats, paired: bool, seed: int, tolerance: float = 0.0) -> Chance:
    """That the mean rose, by seeded shuffles. Where those add nothing, by the normal curve."""
    rise = float(new.mean() - base.mean())
    # Sorted, so that the order of a log changes nothing.
    values = np.sort((new - base)[new != base] if paired else np.concatenate([base, new]))
    if not len(values):
        return Chance(1.0, 0.0)
    if paired:
        error, greatest = float(np.linalg.norm(values)) / len(new), abs(values).sum() / len(new)
    else:
        error = float(values.std()) * math.sqrt(1 / len(base) + 1 / len(new))
        greatest = values[len(base) :].mean() - values[: len(base)].mean()
    if error <= 1e-12:
        return Chance(1.0, 0.0)
    normal = NormalDist().cdf(-rise / error)
    ceiling = math.exp(-((tolerance / error) ** 2) / 2) if greatest > tolerance else 0.0
    # Shuffles are spent only on a rise that could fail.
    if rise <= tolerance or len(values) > _MOST_SHUFFLED or normal > _WORTH_SHUFFLING:
        return Chance(normal, ceiling)
    random, values = np.random.default_rng(seed), values.astype(np.float32)
    if paired:
        signs = random.integers(0, 2, (_SHUFFLES, len(values)), np.int8) * 2 - 1
        rises = signs @ values / len(new)
    else:
        dealt = random.permuted(np.broadcast_to(values, (_SHUFFLES, len(values))), axis=1)
        rises = dealt[:, : len(new)].mean(1) - dealt[:, len(new) :].mean(1)
    reached = int((rises >= rise - 1e-6).sum())
    shuffled = (reached + 1) / (_SHUFFLES + 1)
    # Beyond every shuffle, only the curve can say how far.
    return Chance(shuffled if reached else min(shuffled, normal), ceiling)


def corrected_level(chances: Sequence[Chance], budget: float, highest: float) -> float:
    """The highest level at which the tests' chances of a false alarm add up to `budget` at most.

    It is Bonferroni's correction, but each test is charged only what it really risks. A risk that
    nothing was flagged for risks nothing, so adding one to a policy costs the others no power.
    """

    def is_within(level: float) -> bool:
        return sum(chance.false_alarm(level) for chance in chances) <= budget

    if is_within(highest):
        return highest
    low, high = budget / len(chances), highest
    for _ in range(20):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_within(middle) else (low, middle)
    return low


def enough_for(rate: float, rise: float, level: float) -> int:
    """Conversations a side that show such a rise four times in five."""
    higher = min(rate + rise, 1.0)
    reach = NormalDist().inv_cdf(1 - level) + NormalDist().inv_cdf(0.8)
    spread = max(rate * (1 - rate) + higher * (1 - higher), rise * (1 - rise))
    return math.ceil(reach * reach * spread / rise**2)
