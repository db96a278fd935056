"""The statistics of one series: is it worse than before or than its limit, and since when?"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.counts import HISTORY_DAYS, Daily, onwards, share

_SURE = 1e-4  # no rate is taken to lie nearer than this to 0 or 1

_ASSUMED, _LEAST = 0.25, 0.04  # variances of a day's log odds
_ASSUMED_WEIGHT, _POOLED_WEIGHT = 8, 15  # each as so many pairs of busy days
_SHARP_RISE, _LARGEST_JUMP = 2.0, 3.0  # in standard deviations

LEAST_BASELINE = 30  # conversations
LONGEST_WINDOW = 45
_SHORT_BASELINE, _SHORT_BASELINE_BUDGET = 14, 0.1
_DAYS_OVER_LIMIT = 3
_LONG_TAIL = 0.8
_LOOKS_AT_TODAY = 4  # hourly checks of a growing day are about as many fresh chances

Test = Callable[[Daily, Floats], "Windows"]
_DAYS = np.arange(HISTORY_DAYS)
_RAMPS = np.maximum(_DAYS - _DAYS[:, None] + 1.0, 0)  # [first day, day]
_STEPS = np.minimum(_RAMPS, 1)
_RECOVERY_DAYS = 2  # today may be partial, so this holds one whole day
_RECOVERY_LOG_P = np.log(0.005)
_SHORTEST_SLIDE, _SLIDE_MARGIN = 10, 1.0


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
    # SciPy's own tail is one minus a sum, which is slow, and rounds to zero where alerts lie.
    from scipy.special import betaln

    k, n, a, b = flagged[far], conversations[far], (rate * size)[far], ((1 - rate) * size)[far]
    first = betaln(k + a, n - k + b) - betaln(a, b) - betaln(k + 1, n - k + 1)
    # Later terms shrink at least this fast, so a geometric series bounds them at any volume.
    ratio = (n - k) * (k + np.maximum(a, 1)) / ((k + 1) * (np.maximum(n - k - 1, 0) + b))
    result[far] = first - np.log(n + 1) - np.log(np.maximum(1 - ratio, 1 / (n - k + 1)))
    return np.minimum(result, 0)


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
        (days >= HISTORY_DAYS - LONGEST_WINDOW)
        & (daily.conversations > 0)
        & (conversations >= LEAST_BASELINE)
        & (share(window.flagged, window.conversations) - rate >= smallest_change)
    )
    log_p = log_tail(window.flagged * matters, window.conversations, rate, spread)
    log_p[..., -1] = np.minimum(log_p[..., -1] + np.log(_LOOKS_AT_TODAY), 0)
    return Windows(log_p, usual, first_days + np.zeros(log_p.shape))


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


def has_recovered(days: Sequence[Sequence[float]], bad_rate: float) -> bool:
    """Whether the last days are as good as they should be, and surely better than `bad_rate`.

    Each day has its conversations, its flagged ones, and the most flagged ones that are good.
    """
    from scipy.special import bdtr

    seen = np.array([day for day in reversed(days) if day[0]]).reshape(-1, 3)
    conversations, flagged, good = seen.cumsum(0)[_RECOVERY_DAYS - 1 :].T  # windows that end today
    if not len(flagged) or flagged[0] > (good[0] + bad_rate * conversations[0]) / 2:
        return False
    chance = bdtr(flagged, conversations.astype(int), bad_rate)
    # A limit that has been raised above the bad rate needs no proof.
    is_sure = (chance < np.exp(_RECOVERY_LOG_P)) | (good >= bad_rate * conversations)
    return bool((is_sure & (flagged <= good)).any())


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
