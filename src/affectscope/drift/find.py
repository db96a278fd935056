"""Every series, tested within one budget of false alerts, with each cause reported once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

import numpy as np
from numpy.typing import NDArray

from affectscope.core.stats import Floats
from affectscope.drift.counts import (
    CALM,
    HISTORY_DAYS,
    UPSET,
    Cell,
    Counts,
    Daily,
    Drift,
    Kind,
    Mask,
    Series,
    Shift,
    count_risks,
    count_traffic,
    expected_flags,
    share,
)
from affectscope.drift.episodes import (
    LEAST_BASELINE,
    Episode,
    Test,
    against_history,
    against_limit,
    dispersion,
    log_likelihood,
    open_episode,
)

QUIET_DAYS = 7
_BUDGET_SHARES = {"tenant": 0.7, "service": 0.12, "scenario": 0.1, "model": 0.08}
_LIMITS_SHARE = 0.1
_YOUNG_DAYS, _YOUNG_ALLOWANCE = (6, 14), 6
_CONFIRMING_LOG_P = np.log(0.001)  # a suspect is already singled out, so it needs less
Episodes = Iterator[tuple[Series, Episode]]

# The fields that an explanation names, its cost in log likelihood for each series, and the most
# series it may name. Where two fit alike, one tenant beats the service, and that beats the rest.
_EXPLANATIONS = (
    (("tenant",), 3.0, 50),
    ((), 4.0, 1),
    (("model",), 4.5, 5),
    (("scenario",), 4.5, 5),
    (("tenant", "model"), 8.0, 1),
    (("tenant", "scenario"), 8.0, 1),
)


def find_drift(
    cells: Iterable[Cell],
    *,
    today: date,
    limit: Callable[[str, str | None, str | None], float],
    false_alerts_per_year: float = 2.0,
    smallest_change: float = 0.03,
) -> Drift:
    """What has worsened and is still bad, the surest first. All cells are from one reader.

    `limit(risk, tenant, scenario)` is the greatest acceptable share of flagged conversations.
    """
    counts = count_risks(cells, today)
    if counts is None:
        return Drift([], [], {Series(): _lack(np.zeros(HISTORY_DAYS))}, 0)
    risks = Watch(counts, false_alerts_per_year)
    alerts = []
    for index, risk in enumerate(counts.measures):
        for series, episode in risks.changes(index, smallest_change):
            kind: Kind = "slide" if episode.gradual else "step"
            alerts.append(_shift(kind, risk, series, episode, today))
        limits = np.array([limit(risk, tenant, scenario) for tenant, _, scenario in counts.streams])
        for series, episode in risks.broken_limits(index, np.clip(limits, 0, 1)):
            alerts.append(_shift("limit", risk, series, episode, today))

    changed = {alert.tenant for alert in alerts if alert.kind != "limit"}
    traffic = Watch(count_traffic(counts), false_alerts_per_year)
    notes = [
        _in_upset_users(_shift("traffic", name, series, episode, today))
        for index, name in enumerate(traffic.counts.measures)
        for series, episode in traffic.changes(index, smallest_change)
        if series.tenant not in changed
    ]
    lacks = zip(counts.series, map(_lack, risks.conversations), strict=True)
    thin = {series: reason for series, reason in lacks if reason}
    return Drift(surest_first(alerts), surest_first(notes), thin, len(counts.series) - len(thin))


def _shift(kind: Kind, risk: str, series: Series, episode: Episode, today: date) -> Shift:
    return Shift(
        kind,
        risk,
        *series,
        since=today - timedelta(HISTORY_DAYS - 1 - episode.start),
        before=round(episode.before, 4),
        after=round(episode.flagged / episode.conversations, 4),
        conversations=episode.conversations,
        flagged=episode.flagged,
        p_value=math.exp(episode.log_p),
    )


def _in_upset_users(note: Shift) -> Shift:
    """The tests find only rises, so a fall in upset users is found as a rise in calm ones."""
    if note.risk != CALM:
        return note
    before, after = round(1 - note.before, 4), round(1 - note.after, 4)
    upset = note.conversations - note.flagged
    return replace(note, risk=UPSET, before=before, after=after, flagged=upset)


def _lack(conversations: Floats) -> str:
    """What a series needs before it can be judged, or ""."""
    if not conversations[-QUIET_DAYS:].any():
        return f"needs a conversation in the last {QUIET_DAYS} days"
    earlier = round(conversations[conversations > 0][:-1].sum())
    if earlier < LEAST_BASELINE:
        return f"needs {LEAST_BASELINE} conversations before its latest day, and has {earlier}"
    return ""


def surest_first(shifts: list[Shift]) -> list[Shift]:
    return sorted(shifts, key=lambda shift: (shift.p_value, shift.key))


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

    def changes(self, measure: int, smallest_change: float) -> Episodes:
        def as_before(start: int) -> tuple[Floats, Mask]:
            known = self._conversations[:, :start].any(1)
            expected = expected_flags(self.counts, self.counts.flagged[[measure]], start)[0]
            return expected, known

        test = partial(against_history, smallest_change=smallest_change)
        log_p = self._log_p + np.log(1 - _LIMITS_SHARE)
        return self._causes(measure, self._expected[measure], test, log_p, as_before)

    def broken_limits(self, measure: int, limits: Floats) -> Episodes:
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
    ) -> Episodes:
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


def blame(
    counts: Counts, days: Daily, alarmed: Mask, known: Mask, dispersion: float
) -> list[Series]:
    """The series such that "these rose alike, and nothing else moved" fits best.

    `days` is [stream, day], since the `alarmed` streams rose. A series with no `known` stream is
    never named.
    """
    weights = _weights(counts, days, alarmed, dispersion)
    for field in ("tenant", "scenario"):  # a new one has no rate to have risen from
        weights *= np.isin(counts.labels[field], counts.labels[field][known])
    window = Daily(*(part.sum(1) * weights for part in days))
    rates = share(window.expected, window.conversations)
    unmoved = log_likelihood(window.flagged, window.conversations, rates)
    best, blamed = 0.0, []
    for fields, cost, most in _EXPLANATIONS:
        groups = counts.groups(fields)
        named = np.all([known, *(counts.labels[field] != "" for field in fields)], 0)
        conversations, flagged, expected = window.summed(_members(groups))
        excess = flagged - expected
        gain = log_likelihood(flagged, conversations, share(flagged, conversations))
        gain -= log_likelihood(flagged, conversations, share(expected, conversations))
        suspects = np.flatnonzero((np.bincount(groups, named) > 0) & (excess > 0))
        suspects = suspects[np.argsort(-gain[suspects], kind="stable")][:most]
        if not len(suspects):
            continue
        # Row i supposes that the first i + 1 suspects rose.
        risen = (groups == suspects[:, None]).cumsum(0)
        rise = share(excess[suspects].cumsum(), (conversations - expected)[suspects].cumsum())
        moved = rates + rise[:, None] * risen * (1 - rates)
        fit = (log_likelihood(window.flagged, window.conversations, moved) - unmoved).sum(1)
        scores = fit - cost * np.arange(1, len(suspects) + 1)
        if scores.max() > best:
            best = scores.max()
            streams = [counts.streams[(groups == g).argmax()] for g in suspects]
            blamed = [
                Series(**{field: getattr(stream, field) for field in fields})
                for stream in streams[: scores.argmax() + 1]
            ]
    return blamed


def _members(groups: NDArray[np.intp]) -> Mask:
    return np.asarray(groups == np.arange(groups.max() + 1)[:, None])


def _weights(counts: Counts, days: Daily, alarmed: Mask, dispersion: float) -> Floats:
    """A busy tenant's conversations share their day, so each says less than a quiet tenant's."""
    groups = 2 * counts.groups(["tenant"]) + alarmed
    conversations, _, expected = days.summed(_members(groups))
    variance = expected * (1 - share(expected, conversations))
    return 1 / (1 + dispersion * share((variance**2).sum(1), variance.sum(1)))[groups]
