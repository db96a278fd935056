"""One check for drift."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.counts import CALM, HISTORY_DAYS, UPSET, count_risks, count_traffic
from affectscope.drift.episode import Episode
from affectscope.drift.records import Cell, Drift, Kind, Series, Shift
from affectscope.drift.watch import QUIET_DAYS, Watch
from affectscope.drift.windows import LEAST_BASELINE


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
