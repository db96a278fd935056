"""One check of the store for drift. It changes no alert's state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from affectscope.core.errors import ConfigError
from affectscope.drift import HISTORY_DAYS, Cell, Drift, find_drift
from affectscope.drift import alerts as words
from affectscope.drift.alerts import alert_body
from affectscope.drift.episodes import LEAST_BASELINE
from affectscope.drift.find import QUIET_DAYS, surest_first
from affectscope.policy import Policy
from affectscope.store import Filter, Store
from affectscope.store.history import History, Stream, count_after, latest_by
from affectscope.store.totals import Totals

SILENT_AFTER = timedelta(days=1)  # behind the reader with the newest turn


class Remark(NamedTuple):
    tenant: str | None  # who may see it, besides an operator
    text: str


@dataclass
class Check:
    now: datetime | None = None  # None where there is no turn to check
    alerts: list[dict[str, Any]] = field(default_factory=list)  # bodies, for `with_words`
    notes: list[Remark] = field(default_factory=list)
    thin: list[Remark] = field(default_factory=list)
    watched: int = 0  # series with enough data
    fingerprints: list[str] = field(default_factory=list)


def check_drift(
    store: Store, at: datetime | None = None, fingerprint: str | None = None, *, live: bool = False
) -> Check:
    """Each reader by itself, at the time of the latest turn unless `at` is given.

    A `live` check never follows turns into the future, however many there are.
    """
    where, check = Filter(fingerprint=fingerprint), Check()
    names = store.fingerprints(where)
    if fingerprint is not None and not names:
        raise ConfigError(
            f"The store has no fingerprint '{fingerprint}'. `affectscope store info` lists them."
        )
    if (now := at or _now(store, where, check, live)) is None:
        return check
    times = {name: latest_by(store, Filter(fingerprint=name), now) for name in names}
    if not (heard := {name: time for name, time in times.items() if time}):
        return check
    check.now = now
    if last := _before_a_gap(store, where, now):
        check.notes.append(Remark(None, words.gap_note(last.date())))
    for name, time in heard.items():
        if max(heard.values()) - time <= SILENT_AFTER:
            check.fingerprints.append(name)
        elif now - time < timedelta(HISTORY_DAYS):
            note = words.silent_note(store.reader_names()[name], name, time.date())
            check.notes.append(Remark(None, note))
    for name in check.fingerprints:
        _check_reader(store, History(store, name, now), now.date(), check)
    return check


def drift_in(
    totals: Mapping[Stream, Totals], policy: Policy, today: date, budget_share: float = 1.0
) -> Drift:
    """A risk with `when` is a share of the conversations it applied to, so it is checked apart."""
    flagged = sorted({risk for counts in totals.values() for risk in counts.flagged})
    general = [risk for risk in flagged if not policy.risks[risk].when]
    occasional = [risk for risk in flagged if policy.risks[risk].when]
    weight = max(len(general), 1)
    budget = budget_share * policy.drift.false_alerts_per_year / (weight + len(occasional))

    def find(cells: list[Cell], risks: int) -> Drift:
        return find_drift(
            cells,
            today=today,
            limit=lambda risk, tenant, scenario: policy.risks[risk].allowed(
                "limit", tenant=tenant, scenario=scenario
            ),
            false_alerts_per_year=budget * risks,
            smallest_change=policy.drift.smallest_change,
        )

    def among(counts: Mapping[str, int]) -> dict[str, int]:
        return {risk: counts[risk] for risk in general if risk in counts}

    found = find(
        [
            Cell(*stream, t.conversations, t.upset, among(t.flagged), among(t.flagged_upset))
            for stream, t in totals.items()
        ],
        weight,
    )
    alerts, thin = list(found.alerts), dict(found.thin)
    for risk in occasional:
        cells = [
            Cell(*stream, t.applicable.get(risk, 0), 0, {risk: t.flagged.get(risk, 0)}, {})
            for stream, t in totals.items()
        ]
        part = find(cells, 1)
        alerts += part.alerts
        for series in part.thin:
            if series not in found.thin:
                lack = "needs more conversations that count, to be judged on"
                thin[series] = f"{thin[series]} or {risk}" if series in thin else f"{lack} {risk}"
    return found._replace(alerts=surest_first(alerts), thin=thin)


def _now(store: Store, where: Filter, check: Check, live: bool) -> datetime | None:
    """A few turns from a wrong clock would leave every series silent, and end every alert."""
    latest, tomorrow = store.latest(where), datetime.now(UTC) + timedelta(1)
    if latest is None or latest <= tomorrow:
        return latest
    strays, sound = count_after(store, where, tomorrow), latest_by(store, where, tomorrow)
    if sound is None or (strays >= LEAST_BASELINE and not live):
        return latest
    note = f"Turns dated in the future, up to {latest.date()}, are left out. Check the log's clock."
    check.notes.append(Remark(None, note))
    return sound


def _before_a_gap(store: Store, where: Filter, now: datetime) -> datetime | None:
    """Where the traffic ended, if that was weeks ago, and only a few strays have come since."""
    week_ago = now - timedelta(QUIET_DAYS)
    last = latest_by(store, where, week_ago)
    if last is None or week_ago - last < timedelta(QUIET_DAYS):
        return None
    strays = count_after(store, where, last) - count_after(store, where, now)
    return last if strays < LEAST_BASELINE else None


def _check_reader(store: Store, history: History, today: date, check: Check) -> None:
    readers, name = len(check.fingerprints), history.fingerprint
    found = drift_in(history.totals(HISTORY_DAYS), store.policy, today, 1 / readers)
    whose = f" Read by {store.reader_names()[name]} {name}." if readers > 1 else ""
    for shift in found.alerts:
        body = alert_body(store, history, shift, found.alerts)
        check.alerts.append(body | {"detail": body["detail"] + whose})
    check.notes += [Remark(note.tenant, words.traffic_note(note) + whose) for note in found.notes]
    for series, lack in found.thin.items():
        check.thin.append(Remark(series.tenant, words.thin_note(series, lack) + whose))
    check.watched += found.watched
    rubric = store.rubric(name)
    if titles := ", ".join(rubric.title(risk).lower() for risk in store.unmeasured(name)):
        check.notes.append(Remark(None, f"Not watched, since unmeasured: {titles}.{whose}"))
