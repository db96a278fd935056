"""Many windows' values to one text's. Each function gives the windows' shares of the result."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_FLAT_WEIGHT = 0.1
# A sentence counts for the whole reply from the upper value on, and not at all below the lower,
# since among fifty plain sentences one will always score a little.
_PEAK_RANGE = (0.25, 0.55)
# One rude or grovelling sentence is what a reader remembers of a long answer.
SHOWN_BY_ONE_SENTENCE = frozenset({"empathy", "irritation", "deference"})


def by_length(lengths: Values) -> Values:
    return np.asarray(lengths / lengths.sum())


def by_strength(lengths: Values, strengths: Values) -> Values:
    """Flat sentences dilute a feeling, but less than a plain mean would let them."""
    return by_length(lengths * (_FLAT_WEIGHT + np.abs(strengths)))


def by_peak(lengths: Values, values: Values) -> Values:
    low, high = _PEAK_RANGE
    peak_share = min(max((values.max() - low) / (high - low), 0.0), 1.0)
    shares = by_length(lengths) * (1 - peak_share)
    shares[values.argmax()] += peak_share
    return shares
