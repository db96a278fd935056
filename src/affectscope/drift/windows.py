"""The two tests. Each judges every window that ends today, indexed by its first day."""

from typing import NamedTuple

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.counts import HISTORY_DAYS, Daily, onwards, share
from affectscope.drift.likelihood import log_tail

LEAST_BASELINE = 30  # conversations
_LONGEST_WINDOW = 45
_SHORT_BASELINE, _SHORT_BASELINE_BUDGET = 14, 0.1
_DAYS_OVER_LIMIT = 3
_LONG_TAIL = 0.8
_LOOKS_AT_TODAY = 4  # hourly checks of a growing day are about as many fresh chances


class Windows(NamedTuple):
    log_p: Floats
    usual: Floats  # flags for each expected flag, were all well
    first_day: Floats  # of the history that says so


def unevenness(conversations: Floats) -> Floats:
    """The share of one day's dispersion that is left in the window from each day."""
    return share(onwards(conversations**2), onwards(conversations) ** 2)


def against_history(daily: Daily, dispersion: Floats, smallest_change: float) -> Windows:
    whole = _against_baseline(daily, dispersion, smallest_change, HISTORY_DAYS)
    # A bad spell long ago lifts the whole history's rate, and would hide a relapse.
    short = _against_baseline(daily, dispersion, smallest_change, _SHORT_BASELINE)
    short = short._replace(log_p=short.log_p - np.log(_SHORT_BASELINE_BUDGET))
    return Windows(*np.where(short.log_p < whole.log_p, short, whole))


def against_limit(daily: Daily, dispersion: Floats) -> Windows:
    """Here the expected flags are those that the limit allows."""
    window = daily.onwards()
    limit = share(window.expected, window.conversations)
    spread = dispersion * unevenness(daily.conversations)
    over = daily.flagged > daily.expected
    lasting = over & (onwards(over.astype(float)) >= _DAYS_OVER_LIMIT)
    log_p = log_tail(window.flagged * lasting, window.conversations, limit, spread)
    return Windows(log_p, np.ones(log_p.shape), np.zeros(log_p.shape))


def _against_baseline(
    daily: Daily, dispersion: Floats, smallest_change: float, length: int
) -> Windows:
    days = np.arange(HISTORY_DAYS)
    first_days = np.maximum(days - length, 0)

    def earlier(totals: Floats) -> Floats:
        return totals[..., first_days] - totals

    window = daily.onwards()
    conversations, flagged, expected = map(earlier, window)
    # Half a flag is added, so that a spotless history does not make one flag impossible.
    past_rate = (flagged + 0.5) / (conversations + 1)
    usual = share(past_rate * conversations, expected)
    rate = usual * share(window.expected, window.conversations)
    past_unevenness = share(earlier(onwards(daily.conversations**2)), conversations**2)
    spread = dispersion * unevenness(daily.conversations)
    # Rates tend to vary by factors, with a longer tail than a beta's. That shows as far as
    # the days' differences outweigh the noise of counting.
    outweighs = spread * rate * window.conversations
    spread *= 1 + _LONG_TAIL * outweighs / (1 + outweighs)
    spread += dispersion * past_unevenness
    spread += 1 / ((conversations + 1) * past_rate * (1 - past_rate))
    matters = (
        (days >= HISTORY_DAYS - _LONGEST_WINDOW)
        & (daily.conversations > 0)
        & (conversations >= LEAST_BASELINE)
        & (share(window.flagged, window.conversations) - rate >= smallest_change)
    )
    log_p = log_tail(window.flagged * matters, window.conversations, rate, spread)
    log_p[..., -1] = np.minimum(log_p[..., -1] + np.log(_LOOKS_AT_TODAY), 0)
    return Windows(log_p, usual, first_days + np.zeros(log_p.shape))
