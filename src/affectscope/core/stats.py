"""Scores with seeded intervals. Rows that belong together are resampled together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
RESAMPLES = 200


def resampled_weights(groups: Sequence[object], seed: int) -> Floats:
    """[resample, row]: how often each row's group was drawn. Row 0 is the sample itself."""
    _, group_of = np.unique(np.array(groups, str), return_inverse=True)
    count = int(group_of.max()) + 1
    draws = np.random.default_rng(seed).multinomial(count, [1 / count] * count, RESAMPLES)
    return np.vstack([np.ones(count), draws])[:, group_of]


def correlation(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """Pearson's r under each row of `weights`. It is NaN where either side does not vary."""
    shares = weights / weights.sum(1, keepdims=True)
    first, second = (values - (shares @ values)[:, None] for values in (scores, truth))
    with np.errstate(all="ignore"):
        spread = np.sqrt((shares * first**2).sum(1) * (shares * second**2).sum(1))
        return np.where(spread > 1e-12, (shares * first * second).sum(1) / spread, np.nan)


def auc(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """The chance that a true row outscores a false one, under each row of `weights`."""
    order = scores.argsort()
    ties = np.unique(scores[order], return_index=True)[1]
    true, false = (
        np.add.reduceat((weights * side)[:, order], ties, 1) for side in (truth, 1 - truth)
    )
    with np.errstate(all="ignore"):
        return np.asarray(
            (true * (false.cumsum(1) - false / 2)).sum(1) / true.sum(1) / false.sum(1)
        )


def with_interval(values: Floats) -> dict[str, float | None]:
    """The sample's own value, and the middle 95% of the resamples'. None stands for undefined."""
    usable = values[1:][np.isfinite(values[1:])]
    low, high = np.quantile(usable, [0.025, 0.975]) if len(usable) else (np.nan, np.nan)
    return {"score": rounded(values[0]), "low": rounded(low), "high": rounded(high)}


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float | None:
    ranked = ranks(first), ranks(second)
    return (
        rounded(correlation(*ranked, np.ones((1, len(ranked[0]))))[0]) if len(ranked[0]) else None
    )


def ranks(values: ArrayLike) -> Floats:
    """From 0 to 1, with ties at their mean."""
    _, place, counts = np.unique(np.asarray(values), return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[place] / max(len(place), 1))


def rounded(value: float) -> float | None:
    return round(float(value), 4) + 0.0 if np.isfinite(value) else None
