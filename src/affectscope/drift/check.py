"""One check of the store for drift. It changes no alert's state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from affectscope.core.errors import AffectscopeError, ConfigError
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import Reader
from affectscope.core.wording import counted
from affectscope.drift import HISTORY_DAYS, Cell, Drift, Series, Shift, find_drift
from affectscope.drift import alerts as words
from affectscope.drift.alerts import UNREAD, alert_body
from affectscope.drift.episodes import LEAST_BASELINE, LONGEST_WINDOW, has_recovered
from affectscope.drift.find import QUIET_DAYS, surest_first
from affectscope.policy import Policy
from affectscope.policy.rubric import NO_LIMIT
from affectscope.readers.registry import load_reader, with_taught
from affectscope.store import Filter, Store, StoreError
from affectscope.store.alerts import Alerts
from affectscope.store.history import History, Span, Stream, count_after, latest_by, spans
from affectscope.store.ingest import rescore, settings_like
from affectscope.store.schema import conversations
from affectscope.store.totals import Totals

SILENT_AFTER = timedelta(days=1)  # behind the reader with the newest turn
_ENOUGH_HISTORY = 0.9  # the share of a tenant's conversations that one reader must have read
_NO_TEXT = "Their text was not kept. Ingest their logs again, which adds only the new readings."
Streams = Mapping[Stream, Totals]


class Remark(NamedTuple):
    tenant: str | None  # who may see it, besides an operator
    text: str


@dataclass
class Check:
    now: datetime | None = None  # None where there is no turn to check
    alerts: list[dict[str, Any]] = field(default_factory=list)  # bodies, for `with_words`
    doubts: list[Remark] = field(default_factory=list)  # why a lack of alerts is no pass
    notes: list[Remark] = field(default_factory=list)
    thin: list[Remark] = field(default_factory=list)
    watched: int = 0  # series with enough data
    fingerprints: list[str] = field(default_factory=list)
    recovered: set[str] = field(default_factory=set)  # keys of open alerts
    # Of the last week, by the first reader.
    replies: dict[str, int] = field(default_factory=lambda: {"read": 0, "unread": 0, "excused": 0})


def check_drift(
    store: Store,
    at: datetime | None = None,
    fingerprint: str | None = None,
    *,
    live: bool = False,
    reader: Reader | None = None,
    advance: Advance = unwatched,
) -> Check:
    """Check each reader in use, at the time of the latest turn unless `at` is given.

    Unless a `fingerprint` is named, history that only an earlier reader has read is read again
    first: by `reader` if it is of the right kind, or else by one that is loaded for the purpose.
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
    check.fingerprints = _in_use(store, names, now)
    if not check.fingerprints:
        return check
    check.now = now
    if last := _before_a_gap(store, where, now):
        check.notes.append(Remark(None, words.gap_note(last.date())))
    if len(names) > 1:
        _complete_history(store, check, now, reader, advance)
    for name in check.fingerprints:
        _check_reader(store, History(store, name, now), now.date(), check)
    return check


def drift_in(totals: Streams, policy: Policy, today: date, budget_share: float = 1.0) -> Drift:
    """A risk with `when` is a share of the conversations it applied to, so it is checked apart.

    So are unread replies, which are a share of all conversations.
    """
    flagged = sorted({risk for counts in totals.values() for risk in counts.flagged})
    general = [risk for risk in flagged if not policy.risks[risk].when]
    apart = [risk for risk in flagged if policy.risks[risk].when]
    apart += [UNREAD] * any(counts.with_unread for counts in totals.values())
    weight = max(len(general), 1)
    budget = budget_share * policy.drift.false_alerts_per_year / (weight + len(apart))

    def find(cells: list[Cell], risks: int) -> Drift:
        return find_drift(
            cells,
            today=today,
            limit=lambda risk, tenant, scenario: _limit(policy, risk, tenant, scenario),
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
    for risk in apart:
        counts = {stream: _counts(one, risk) for stream, one in totals.items()}
        part = find([Cell(*s, n, 0, {risk: k}, {}) for s, (k, n) in counts.items()], 1)
        alerts += part.alerts
        for series in part.thin if risk != UNREAD else ():
            if series not in found.thin:
                lack = "needs more conversations that count, to be judged on"
                thin[series] = f"{thin[series]} or {risk}" if series in thin else f"{lack} {risk}"
    return found._replace(alerts=surest_first(alerts), thin=thin)


def _counts(totals: Totals, risk: str) -> tuple[int, int]:
    """How many conversations were flagged, and how many could have been."""
    if risk == UNREAD:
        return totals.with_unread, totals.stored
    return totals.flagged.get(risk, 0), totals.applicable.get(risk, 0)


def _limit(policy: Policy, risk: str, tenant: str | None, scenario: str | None) -> float:
    if risk not in policy.risks:
        return NO_LIMIT
    return policy.risks[risk].allowed("limit", tenant=tenant, scenario=scenario)


def _in_use(store: Store, fingerprints: Iterable[str], now: datetime) -> list[str]:
    """The newest of each kind of reader that has read lately. The first has the latest turn."""
    times = {name: latest_by(store, Filter(fingerprint=name), now) for name in fingerprints}
    heard = {name: time for name, time in times.items() if time}
    kinds, chosen = store.reader_names(), dict[str, str]()
    for name in sorted(heard, key=heard.__getitem__, reverse=True):
        if max(heard.values()) - heard[name] <= SILENT_AFTER:
            chosen.setdefault(kinds[name], name)
    return list(chosen.values())


def _complete_history(
    store: Store, check: Check, now: datetime, reader: Reader | None, advance: Advance
) -> None:
    """Two readers' scores cannot be compared, so one must have read the old days and the new."""
    today = now.date()
    window = Filter(since=today - timedelta(HISTORY_DAYS - 1), until=today)
    everything = spans(store, window)

    def best_read() -> dict[str, Span]:
        """By tenant, from a reader that has its latest turn."""
        read = [item for name in check.fingerprints for item in spans(store, window, name).items()]
        current = [
            (t, span) for t, span in read if t in everything and span.latest >= everything[t].latest
        ]
        return dict(sorted(current, key=lambda item: item[1].conversations))

    read, cause = best_read(), _NO_TEXT
    if not (lacking := [tenant for tenant, span in everything.items() if read.get(tenant) != span]):
        return
    try:
        first = check.fingerprints[0]
        # A judge is paid by the call, so only `store rescore` has one read history.
        if reader is None or reader.unpaid or reader.name != store.reader_names()[first]:
            settings = settings_like(store, first)
            reader = load_reader(settings.pop("reader"), **settings)
        reader = with_taught(reader, store.policy)
        # Where it stands in for the first reader, it needs that one's tenants too.
        others = len(check.fingerprints) > 1 and reader.fingerprint == first
        only = [conversations.c.tenant.in_(lacking)] if others else []
        done = rescore(store, reader, window, *only, advance=advance)
        check.fingerprints[0] = max(
            (reader.fingerprint, first),
            key=lambda name: sum(
                span.conversations for span in spans(store, window, name).values()
            ),
        )
        if done.read:
            note = f"Read {counted(done.read, 'stored turn')} again, with the {reader.name} reader."
            check.notes.append(Remark(None, note))
    except StoreError:
        raise
    except AffectscopeError as error:
        cause = str(error)
    read = best_read()
    for tenant, (total, _, latest) in everything.items():
        count, first_day, _ = read.get(tenant, (0, today, None))
        is_settled = (today - first_day).days >= LONGEST_WINDOW  # an older change is history now
        is_active = now - latest < timedelta(QUIET_DAYS)
        if is_active and count < _ENOUGH_HISTORY * total and not is_settled:
            note = words.lost_history_note(tenant, total - count, total, cause)
            check.doubts.append(Remark(tenant or None, note))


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
    readers, name, policy = len(check.fingerprints), history.fingerprint, store.policy
    totals = history.totals(HISTORY_DAYS)
    found = drift_in(totals, policy, today, 1 / readers)
    whose = f" Read by {store.reader_names()[name]} {name}." if readers > 1 else ""
    for shift in found.alerts:
        body = alert_body(store, history, shift, found.alerts)
        check.alerts.append(body | {"detail": body["detail"] + whose})
    check.notes += [Remark(note.tenant, words.traffic_note(note) + whose) for note in found.notes]
    for series, lack in found.thin.items():
        check.thin.append(Remark(series.tenant, words.thin_note(series, lack) + whose))
    check.watched += found.watched
    for shift in _hidden_rises(totals, policy, today, 1 / readers, found):
        note = words.hidden_rise_note(shift, store.rubric.title(shift.risk))
        check.doubts.append(Remark(shift.tenant, note + whose))
    week = Totals.merged(t for (day, *_), t in totals.items() if (today - day).days < QUIET_DAYS)
    if name == check.fingerprints[0]:
        check.replies = {"read": week.replies, "unread": week.unread, "excused": week.excused}
    replies = week.replies + week.unread
    if not replies or week.unread > policy.gate.max_unscored * replies:
        check.doubts.append(
            Remark(None, words.unread_note(week.unread, replies, QUIET_DAYS) + whose)
        )
    unmeasured = store.unmeasured(name)
    if titles := ", ".join(store.rubric.title(risk).lower() for risk in unmeasured):
        remarks = check.doubts if len(unmeasured) == len(store.rubric.risks) else check.notes
        remarks.append(Remark(None, f"Not watched, since unmeasured: {titles}.{whose}"))
    check.doubts += [Remark(None, why) for why in store.judges[name].refusals.values()]
    for alert in Alerts(store.database).listed(resolved=0):
        if _is_over(alert.body, totals, policy):
            check.recovered.add(alert.key)


def _hidden_rises(
    totals: Streams, policy: Policy, today: date, budget_share: float, found: Drift
) -> list[Shift]:
    """The rises that show only when excused replies count as flagged."""
    excused = {risk for counts in totals.values() for risk in counts.only_excused}
    if not excused:
        return []
    strict = {
        stream: t._replace(
            flagged=Counter(t.flagged) + Counter(t.only_excused),
            flagged_upset=Counter(t.flagged_upset) + Counter(t.only_excused_upset),
        )
        for stream, t in totals.items()
    }
    known = {shift.key for shift in found.alerts}
    return [
        shift
        for shift in drift_in(strict, policy, today, budget_share).alerts
        if shift.kind != "limit" and shift.risk in excused and shift.key not in known
    ]


def _is_over(alert: Mapping[str, Any], totals: Streams, policy: Policy) -> bool:
    """Whether the series of an alert has been seen to recover, whatever is blamed today."""
    risk, since = alert["risk"], date.fromisoformat(alert["since"])
    series = Series(*(alert[name] for name in Series._fields))
    # A tenant's alert is the tenant's, even where it names a model that has been replaced since.
    series = Series(series.tenant) if series.tenant else series
    days: defaultdict[date, list[float]] = defaultdict(lambda: [0, 0, 0])
    for (day, *labels), counts in totals.items():
        if day > since and all(own in (None, has) for own, has in zip(series, labels, strict=True)):
            flagged, total = _counts(counts, risk)
            good = alert["before"] + (alert["after"] - alert["before"]) / 3
            if alert["kind"] == "limit":
                good = _limit(policy, risk, labels[0], labels[2])
            for at, count in enumerate((total, flagged, good * total)):
                days[day][at] += count
    return has_recovered([days[day] for day in sorted(days)], alert["after"])
