"""How likely a count is."""

import math

import numpy as np

from affectscope.core.stats import Floats

_SURE = 1e-4  # no rate is taken to lie nearer than this to 0 or 1
_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def log_likelihood(flagged: Floats, conversations: Floats, rate: Floats) -> Floats:
    """The binomial's, less the term that does not depend on the rate."""
    rate = np.clip(rate, _SURE, 1 - _SURE)
    return np.asarray(flagged * np.log(rate) + (conversations - flagged) * np.log1p(-rate))


def log_tail(flagged: Floats, conversations: Floats, rate: Floats, spread: Floats) -> Floats:
    """The log of the beta-binomial chance of this many flags or more. All four have one shape.

    `spread` is the variance of the rate's log odds. The result is an upper bound that is tight
    in the far tail; for an ordinary count it is 0.
    """
    rate = np.clip(rate, _SURE, 1 - _SURE)
    size = 1 / np.maximum(spread * rate * (1 - rate), 1e-9)
    variance = conversations * rate * (1 - rate) * (size + conversations) / (size + 1)
    far = flagged - conversations * rate > 1.5 * np.sqrt(variance)
    result = np.zeros(far.shape)
    if not far.any():
        return result
    k, n, a, b = flagged[far], conversations[far], (rate * size)[far], ((1 - rate) * size)[far]
    first = _log_beta(k + a, n - k + b) - _log_beta(a, b) - _log_beta(k + 1, n - k + 1)
    # Later terms shrink at least this fast, so a geometric series bounds them at any volume.
    ratio = (n - k) * (k + np.maximum(a, 1)) / ((k + 1) * (np.maximum(n - k - 1, 0) + b))
    result[far] = first - np.log(n + 1) - np.log(np.maximum(1 - ratio, 1 / (n - k + 1)))
    return np.minimum(result, 0)


def _log_beta(a: Floats, b: Floats) -> Floats:
    return np.asarray(_log_gamma(a) + _log_gamma(b) - _log_gamma(a + b))
