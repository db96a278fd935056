from datetime import date, timedelta

import numpy as np
import pytest

from affectscope.drift import Cell, Series, find_drift
from affectscope.drift.counts import Daily
from affectscope.drift.episodes import dispersion, log_tail

TENANTS, SCENARIOS = "abcde", ("billing", "refund", "setup")
RATES = {"grovel": 0.02, "flattery": 0.05, "pressure": 0.005, "threat": 0.0}


def day(number):
    return date(2026, 1, 1) + timedelta(number)


def simulate(days, change=lambda *_: None, *, seed=0, volume=40, wobble=0.3, tenants=TENANTS):
    """`change(day, tenant, scenario)` may give new values for the `usual` settings below."""
    random = np.random.default_rng(seed)
    cells = []
    for number in range(days):
        shared = random.normal(0, wobble, len(RATES))
        for tenant in tenants:
            factor = np.exp(shared + random.normal(0, wobble, len(RATES)) - wobble**2)
            for scenario in SCENARIOS:
                model = "large" if tenant in "ab" else "small"
                usual = {"model": model, "volume": 1, "upset": 0.15, "extra": 0, "upset_extra": 0}
                now = usual | (change(number, tenant, scenario) or {})
                mean = volume * now["volume"] / len(SCENARIOS)
                counts = random.poisson([mean * (1 - now["upset"]), mean * now["upset"]])
                rates = np.tile(factor * list(RATES.values()), (2, 1))
                rates[:, 0] += now["extra"], now["extra"] + now["upset_extra"]
                flags = random.binomial(counts[:, None], rates)
                by_risk = [dict(zip(RATES, row, strict=True)) for row in (flags.sum(0), flags[1])]
                place = day(number), tenant, now["model"], scenario
                cells.append(Cell(*place, counts.sum(), counts[1], *by_risk))
    return cells


def check(cells, number, limit=lambda *_: 1.0, **settings):
    return find_drift(cells, today=day(number), limit=limit, **settings)


def blamed(shifts):
    return [(shift.tenant, shift.model, shift.scenario) for shift in shifts]


def grovels(tenants, start, end=999, extra=0.26):
    return lambda d, tenant, _: tenant in tenants and start <= d < end and {"extra": extra}


def test_steady_traffic_raises_about_no_false_alerts():
    keys = set()
    for seed in range(2):
        cells = simulate(90, seed=seed, wobble=0.4)
        for number in range(90):
            keys |= {(seed, alert.key) for alert in check(cells, number, lambda *_: 0.1).alerts}
    assert len(keys) <= 2


def test_one_tenant_is_found_in_two_days_and_no_other_is_blamed():
    found = [
        blamed(check(simulate(32, grovels("c", 30), seed=seed), 31).alerts) for seed in range(20)
    ]
    assert found.count([("c", None, None)]) >= 19


def test_a_step_keeps_its_key_while_it_lasts_and_ends_two_days_after():
    cells = simulate(70, grovels("c", 40, 61))
    alerts = [check(cells, number).alerts for number in range(41, 61)]
    assert [[alert.key for alert in each] for each in alerts] == [["change=grovel&tenant=c"]] * 20
    last = alerts[-1][0]
    bad = [cell for cell in cells if cell.tenant == "c" and day(40) <= cell.day <= day(60)]
    assert (last.kind, last.since) == ("step", day(40))
    assert last.conversations == sum(cell.conversations for cell in bad)
    assert last.flagged == sum(cell.flagged["grovel"] for cell in bad)
    assert (last.before, last.after) == pytest.approx((0.02, 0.28), rel=0.35)
    assert not any(check(cells, number).alerts for number in range(62, 70))


@pytest.mark.parametrize("first", [(0, 30), (45, 55)])
def test_a_relapse_is_found_and_dated_apart_from_the_first_spell(first):
    cells = simulate(73, lambda *cell: grovels("c", *first)(*cell) or grovels("c", 70)(*cell))
    assert not check(cells, 69).alerts
    assert [(alert.tenant, alert.since) for alert in check(cells, 72).alerts] == [("c", day(70))]


def test_a_slow_slide():
    cells = simulate(90, lambda d, t, _: t == "b" and {"extra": max(d - 50, 0) / 40 * 0.13})
    assert blamed(check(cells, 80).alerts) == [("b", None, None)]
    [alert] = check(cells, 89).alerts
    assert alert.kind == "slide"
    assert day(42) <= alert.since <= day(62)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (lambda t, s: True, [(None, None, None)]),
        (lambda t, s: t in "ab", [(None, "large", None)]),
        (lambda t, s: s == "refund", [(None, None, "refund")]),
        (lambda t, s: t in "ac", [("a", None, None), ("c", None, None)]),
        (lambda t, s: t == "a" and s == "refund", [("a", None, "refund")]),
    ],
)
def test_blame_goes_to_what_changed(where, expected):
    cells = simulate(37, lambda d, t, s: d >= 30 and where(t, s) and {"extra": 0.4})
    assert sorted(blamed(check(cells, 36).alerts), key=str) == sorted(expected, key=str)


def test_a_second_cause_is_found_behind_the_first():
    cells = simulate(37, lambda d, t, _: d >= 30 and {"extra": 0.8 if t == "a" else 0.1})
    assert blamed(check(cells, 36).alerts) == [("a", None, None), (None, None, None)]


@pytest.mark.parametrize("culprit", "ac")
def test_a_huge_tenant_neither_hides_a_small_one_nor_spreads_its_blame(culprit):
    def change(d, tenant, scenario):
        return {"volume": 200 if tenant == "a" else 1} | (grovels(culprit, 30)(d, tenant, 0) or {})

    assert blamed(check(simulate(34, change), 33).alerts) == [(culprit, None, None)]


def test_a_switch_to_a_new_model_is_caught_through_the_tenant():
    cells = simulate(31, lambda d, t, _: t == "c" and d == 30 and {"model": "new", "extra": 0.5})
    drift = check(cells, 30)
    assert blamed(drift.alerts) == [("c", None, None)]
    assert list(drift.thin) == [Series(model="new")]
    assert "needs 30 conversations" in drift.thin[Series(model="new")]
    assert drift.watched == 1 + 5 + 2 + 3


def test_a_new_tenant_with_a_high_rate_is_no_change():
    cells = simulate(36, lambda d, t, _: t == "e" and {"volume": 3 * (d >= 30), "extra": 0.4})
    assert list(check(cells, 30).thin) == [Series("e")]
    assert not any(check(cells, number).alerts for number in range(30, 36))


@pytest.mark.parametrize(("history", "volume", "extra"), [(4, 40, 0.25), (1, 100, 0.58)])
def test_a_short_history_finds_a_large_step(history, volume, extra):
    cells = simulate(history + 2, grovels("a", history, extra=extra), volume=volume)
    assert blamed(check(cells, history + 1).alerts) == [("a", None, None)]


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.7), (0.7, 0.1)])
def test_more_or_fewer_upset_users_are_a_note(before, after):
    def change(d, tenant, _):
        return tenant == "c" and {"upset": after if d >= 30 else before, "upset_extra": 0.5}

    drift = check(simulate(35, change), 34)
    [note] = drift.notes
    assert not drift.alerts
    assert (note.kind, note.risk, note.tenant) == ("traffic", "upset_users", "c")
    assert (note.before, note.after) == pytest.approx((before, after), abs=0.08)


@pytest.mark.parametrize("earlier_volume", [0, 0.3])
def test_a_surge_in_a_hard_scenario_is_a_note(earlier_volume):
    def change(d, _, scenario):
        return scenario == "refund" and {"volume": 4 if d >= 30 else earlier_volume, "extra": 0.4}

    drift = check(simulate(35, change), 34)
    assert not drift.alerts
    assert [note.key for note in drift.notes] == ["traffic=scenario%3Arefund"]


def test_improvements_and_small_changes_raise_nothing():
    assert not check(simulate(35, grovels("c", 0, 30)), 34).alerts
    slight = simulate(50, grovels("c", 30, extra=0.015), volume=5000, wobble=0.05)
    assert not check(slight, 49).alerts
    assert blamed(check(slight, 49, smallest_change=0.01).alerts) == [("c", None, None)]


def test_a_limit_that_was_always_broken_until_it_is_mended():
    cells = simulate(32, grovels("c", 0, 30))
    [alert] = check(cells, 29, lambda *_: 0.1).alerts
    assert (alert.key, alert.before) == ("limit=grovel&tenant=c", 0.1)
    assert alert.since <= day(2)
    assert not check(cells, 29, lambda risk, tenant, _: 0.5 if tenant == "c" else 0.06).alerts
    assert not check(cells, 31, lambda *_: 0.1).alerts


def test_a_limit_needs_several_days():
    cells = simulate(24, grovels("c", 20, extra=0.7))
    kinds = [{a.kind for a in check(cells, d, lambda *_: 0.15).alerts} for d in (21, 23)]
    assert kinds == [{"step"}, {"step", "limit"}]


def test_missing_days_labels_and_keys():
    cells = [Cell(day(d), "", "", "", 100, 0, {}, {}) for d in (0, 3, 4, 9)]
    cells += [Cell(day(12), "", "", "", 20, 0, {"grovel": 6}, {})] * 2
    drift = check(cells, 13)
    [alert] = [alert.to_dict() for alert in drift.alerts]
    assert (alert["key"], alert["tenant"], alert["since"]) == ("change=grovel", None, "2026-01-13")
    assert (alert["conversations"], alert["flagged"], drift.watched) == (40, 12, 1)
    assert not check(cells, 11).alerts
    for idle in check(cells, 20), check([], 0):
        assert (idle.alerts, idle.watched) == ([], 0)
        assert "last 7 days" in idle.thin[Series()]


@pytest.mark.parametrize(
    "case", [(15, 80, 0.02, 0.3), (9, 40, 0.002, 2.2), (40, 40, 0.5, 0.2), (9e4, 1e6, 0.03, 0.05)]
)
def test_the_tail_is_a_close_upper_bound(case):
    betabinom = pytest.importorskip("scipy.stats").betabinom
    flagged, conversations, rate, spread = case
    terms = np.arange(flagged, conversations + 1)
    exact = betabinom.pmf(terms, conversations, 1 / spread / (1 - rate), 1 / spread / rate).sum()
    assert 0.999 <= np.exp(log_tail(*np.array(case)[:, None]))[0] / exact < 1.2


@pytest.mark.parametrize("variance", [0.1, 0.5])
def test_dispersion_is_recovered_though_one_tenant_changed(variance):
    random = np.random.default_rng(0)
    rates = 0.02 * random.gamma(1 / variance, variance, (1, 5, 90))
    rates[0, 0, 60:] *= 8
    conversations = np.full((5, 90), 2000)
    flagged = random.binomial(conversations, rates)
    daily = Daily(conversations, flagged, 0.02 * conversations[None])
    assert dispersion(daily)[0] == pytest.approx(variance, rel=0.3)
