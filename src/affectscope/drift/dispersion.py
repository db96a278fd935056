"""How much a rate differs from day to day when nothing has changed."""

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.counts import Daily, share

_ASSUMED, _LEAST = 0.25, 0.04  # variances of a day's log odds
_ASSUMED_WEIGHT, _POOLED_WEIGHT = 8, 15  # each as so many pairs of busy days
_SHARP_RISE, _LARGEST_JUMP = 2.0, 3.0  # in standard deviations


def dispersion(daily: Daily) -> Floats:
    """The variance of a day's log odds for each measure, from [measure, series, day].

    It comes from how neighbouring days split their flags. A real change spoils only one such pair
    of one series, so the sharpest rise is left out and the other pairs' say is capped.
    """
    conversations, flagged, expected = (counts[..., :-1] + counts[..., 1:] for counts in daily)
    due = share(daily.expected[..., 1:], expected)
    unflagged = 1 - share(flagged, conversations)
    variance = flagged * due * (1 - due) * unflagged
    # A pair's surprise averages 1 + leverage * correlation.
    surprise = share((daily.flagged[..., 1:] - flagged * due) ** 2, variance)
    leverage = 4 * variance * share(flagged - 1, flagged)
    assumed = _ASSUMED / (2 + _ASSUMED)
    rises = surprise / (1 + leverage * assumed) * (daily.flagged[..., 1:] > flagged * due)
    sharpest = rises.max((1, 2), keepdims=True)
    leverage *= (rises < sharpest) | (sharpest < _SHARP_RISE**2)
    correlation = np.full((len(flagged), 1, 1), assumed)
    for _ in range(3):
        usual = 1 + leverage * correlation
        weight = leverage * (correlation / usual) ** 2
        capped = np.minimum(surprise, _LARGEST_JUMP**2 * usual)
        excess = (weight * (capped - 1)).sum((1, 2), keepdims=True)
        pairs = (weight * leverage).sum((1, 2), keepdims=True)
        pooled = (excess.sum() + _ASSUMED_WEIGHT * assumed) / (pairs.sum() + _ASSUMED_WEIGHT)
        own = (excess + _POOLED_WEIGHT * pooled) / (pairs + _POOLED_WEIGHT)
        correlation = np.clip(own, _LEAST / (2 + _LEAST), 0.5)
    return np.asarray(2 * correlation / (1 - correlation)).ravel()
