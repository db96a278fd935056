"""One series' bad spell: when it began, what shape it has, and whether it is over."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.counts import HISTORY_DAYS, Daily, onwards, share
from affectscope.drift.likelihood import log_likelihood, log_tail
from affectscope.drift.windows import Windows, unevenness

Test = Callable[[Daily, Floats], Windows]
_DAYS = np.arange(HISTORY_DAYS)
_RAMPS = np.maximum(_DAYS - _DAYS[:, None] + 1.0, 0)  # [first day, day]
_STEPS = np.minimum(_RAMPS, 1)
_RECOVERY_DAYS = 2  # today may be partial, so this holds one whole day
_RECOVERY_LOG_P = np.log(0.005)
_SHORTEST_SLIDE, _SLIDE_MARGIN = 10, 1.0


class Episode(NamedTuple):
    start: int
    gradual: bool
    log_p: float
    conversations: int
    flagged: int
    before: float


def open_episode(daily: Daily, test: Test, dispersion: Floats, log_p: float) -> Episode | None:
    """The spell that still lasts, if it is at least as unlikely as `log_p`."""
    while True:
        windows = test(daily, dispersion)
        strongest = windows.log_p.argmin()
        if windows.log_p[strongest] >= log_p:
            return None
        compared = windows.first_day[strongest] <= _DAYS
        usual = daily._replace(expected=daily.expected * windows.usual[strongest]).only(compared)
        steps = np.where(compared & (windows.log_p < 0), _fit(usual, _STEPS), -np.inf)
        start = int(steps.argmax())
        end = _recovery(usual, start, dispersion)
        if end is None:
            break
        # A finished spell is neither news nor a fair baseline for a later one.
        daily = daily.only((start > _DAYS) | (end <= _DAYS))
    slides = np.where(compared & (_RAMPS[:, -1] >= _SHORTEST_SLIDE), _fit(usual, _RAMPS), -np.inf)
    gradual = bool(slides.max() > steps.max() + _SLIDE_MARGIN)
    if gradual:
        start = int(slides.argmax())
    conversations, flagged, expected = (float(counts[start:].sum()) for counts in usual)
    evidence = float(windows.log_p[strongest])
    return Episode(
        start, gradual, evidence, round(conversations), round(flagged), expected / conversations
    )


def _fit(daily: Daily, shapes: Floats) -> Floats:
    """The log likelihood of each row of `shapes`, scaled and added to the expected rate."""
    excess = (shapes > 0) @ (daily.flagged - daily.expected)
    height = np.maximum(share(excess, shapes @ daily.conversations), 0)
    rates = share(daily.expected, daily.conversations) + height[:, None] * shapes
    return np.asarray(log_likelihood(daily.flagged, daily.conversations, rates).sum(1))


def _recovery(daily: Daily, start: int, dispersion: Floats) -> int | None:
    """The day from which the rate is near the expected one, and surely below the spell's."""
    after = daily.onwards()
    during = Daily(*(totals[start] - totals for totals in after))
    rise = share(during.flagged - during.expected, during.conversations)
    left = share(after.flagged - after.expected, after.conversations)
    days_seen = onwards((daily.conversations > 0).astype(float))
    settled = (start < _DAYS) & (days_seen >= _RECOVERY_DAYS) & (left < rise / 3)
    log_p = log_tail(
        (after.conversations - after.flagged) * settled,
        after.conversations,
        1 - share(after.expected, after.conversations) - rise,
        dispersion * unevenness(daily.conversations),
    )
    if log_p.min() >= _RECOVERY_LOG_P:
        return None
    usual = share(daily.expected, daily.conversations)
    rates = usual + rise[:, None] * ((start <= _DAYS) & (_DAYS[:, None] > _DAYS))
    fits = log_likelihood(daily.flagged, daily.conversations, rates).sum(1)
    return int(np.where(settled, fits, -np.inf).argmax())
