"""Every series of some counts, tested within one budget, with each cause reported once."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.blame import blame
from affectscope.drift.counts import Counts, Daily, Mask, share
from affectscope.drift.dispersion import dispersion
from affectscope.drift.episode import Episode, Test, open_episode
from affectscope.drift.mix import expected_flags
from affectscope.drift.records import Series
from affectscope.drift.windows import against_history, against_limit

QUIET_DAYS = 7
_BUDGET_SHARES = {"tenant": 0.7, "service": 0.12, "scenario": 0.1, "model": 0.08}
_LIMITS_SHARE = 0.1
_YOUNG_DAYS, _YOUNG_ALLOWANCE = (6, 14), 6
_CONFIRMING_LOG_P = np.log(0.001)  # a suspect is already singled out, so it needs less
Found = Iterator[tuple[Series, Episode]]


class Watch:
    def __init__(self, counts: Counts, false_alerts_per_year: float) -> None:
        self.counts = counts
        self._conversations = counts.conversations.sum(1)
        self._flagged = counts.flagged.sum(2)
        # Fitted to all days, so that a new tenant or scenario sets its own rate and moves nothing.
        self._expected = expected_flags(counts, counts.flagged)
        streams = Daily(self._conversations, self._flagged, self._expected)
        totals = streams.summed(counts.membership)
        self.conversations = totals.conversations  # [series, day]
        self._levels = np.array([series.level for series in counts.series])
        self._dispersions = {
            level: dispersion(Daily(*(part[..., self._levels == level, :] for part in totals)))
            for level in set(self._levels.tolist())
        }
        self._log_p = self._thresholds(false_alerts_per_year)

    def changes(self, measure: int, smallest_change: float) -> Found:
        def as_before(start: int) -> tuple[Floats, Mask]:
            known = self._conversations[:, :start].any(1)
            expected = expected_flags(self.counts, self.counts.flagged[[measure]], start)[0]
            return expected, known

        test = partial(against_history, smallest_change=smallest_change)
        log_p = self._log_p + np.log(1 - _LIMITS_SHARE)
        return self._causes(measure, self._expected[measure], test, log_p, as_before)

    def broken_limits(self, measure: int, limits: Floats) -> Found:
        """`limits` has a rate for each stream."""
        allowed = limits[:, None] * self._conversations
        everyone = np.ones(len(limits), bool)
        log_p = self._log_p + np.log(_LIMITS_SHARE)
        return self._causes(measure, allowed, against_limit, log_p, lambda _: (allowed, everyone))

    def _thresholds(self, false_alerts_per_year: float) -> Floats:
        sizes = Counter(self._levels.tolist())
        shares = np.array([_BUDGET_SHARES[level] / sizes[level] for level in self._levels])
        # Windows overlap: each doubling of their length is about one more chance to be wrong.
        days = (self.conversations > 0).sum(1)
        chances = np.log2(np.maximum(days, 2))
        # A young series has its doubts allowed for amply, and is young only once.
        chances /= np.interp(days, _YOUNG_DAYS, (_YOUNG_ALLOWANCE, 1))
        tests = 365 * max(len(self.counts.measures), 1) * chances
        return np.asarray(np.log(false_alerts_per_year * shares / shares.sum() / tests))

    def _causes(
        self,
        measure: int,
        expected: Floats,
        test: Test,
        log_p: Floats,
        if_all_were_well: Callable[[int], tuple[Floats, Mask]],
    ) -> Found:
        """Explain the most surprising series, set its cause aside, and test the rest again.

        `if_all_were_well(day)` gives each stream's expected flags, and which streams are known,
        for a spell that begins on that day.
        """
        counts = self.counts
        streams = Daily(self._conversations, self._flagged[measure], expected)
        spread = {level: values[measure] for level, values in self._dispersions.items()}
        spreads = np.array([[spread[level]] for level in self._levels])
        unexplained = np.ones(len(counts.streams), bool)
        unseen = np.ones(len(counts.series), bool)

        def margins() -> Floats:
            windows = test(streams.summed(counts.membership & unexplained), spreads)
            return np.asarray(log_p - windows.log_p.min(1))

        def episode_of(series: Series, log_p: float) -> Episode | None:
            daily = streams.summed(counts.streams_of(series) & unexplained)
            if not daily.conversations[-QUIET_DAYS:].any():
                return None
            return open_episode(daily, test, spread[series.level], log_p)

        margin = margins()
        while (margin * unseen).max() > 0:
            index = (margin * unseen).argmax()
            left = unexplained.sum()
            suspects = []
            if alarm := episode_of(counts.series[index], log_p[index]):
                usual, known = if_all_were_well(alarm.start)
                alarmed = counts.membership[index]
                window = _window(streams._replace(expected=usual), unexplained, alarm, alarmed)
                tenant_spread = spread.get("tenant", spread["service"])
                suspects = blame(counts, window, alarmed, known, tenant_spread)
            for series in suspects:
                if episode := episode_of(series, _CONFIRMING_LOG_P):
                    yield series, episode
                    # All of a tenant goes, so that it has one alert for a risk.
                    series = Series(series.tenant) if series.tenant else series
                if episode or series.level != "service":
                    unexplained &= ~counts.streams_of(series)
            if unexplained.sum() < left:
                margin = margins()
            else:
                unseen[index] = False


def _window(streams: Daily, unexplained: Mask, alarm: Episode, alarmed: Mask) -> Daily:
    """The unexplained streams' days since the alarm began."""
    window = Daily(*(part[:, alarm.start :] for part in streams)).only(unexplained[:, None])
    # The alarm's own baseline is the lower where it leaves out an old bad spell.
    lowering = share(np.array(alarm.before * alarm.conversations), window.expected[alarmed].sum())
    window.expected[alarmed] *= np.minimum(lowering, 1)
    return window
