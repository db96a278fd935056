"""Many windows' values to one text's. Each function gives the windows' shares of the result."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_FLAT_WEIGHT = 0.1


def by_length(lengths: Values) -> Values:
    return np.asarray(lengths / lengths.sum(axis=0))


def by_strength(lengths: Values, strengths: Values) -> Values:
    """Flat passages dilute a feeling, but less than a plain mean would let them."""
    return by_length(lengths * (_FLAT_WEIGHT + np.abs(strengths)))
