import json
from datetime import UTC, datetime, timedelta

import pytest

from affectscope.drift.check import check_drift
from affectscope.inputs import Log
from affectscope.policy import DEFAULT_FILE, Policy, load_policy
from affectscope.store import Filter, Privacy
from affectscope.store.history import History
from affectscope.store.ingest import ingest
from tests.store.logs import DISTRESS, GROVEL, REFUSAL, ROLE_PLAY, Stub, chat, everything_in, row
from tests.store.traffic import ASKED, PLAIN, days, grovelling, moment

only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.fixture
def drift(run):
    def found(*flags):
        result = run("drift", "--json", *flags)
        report = json.loads(result.out)
        assert result.code == (1 if report["alerts"] else 3 if report["cannot_tell"] else 0)
        return report

    return found


def test_an_alert_says_what_moved_and_what_else_changed(fill, drift, run, store):
    fill(grovelling())
    before = everything_in(store)
    (alert,) = drift()["alerts"]
    assert (alert["tenant"], alert["risk"], alert["kind"]) == ("acme", "over_apology", "step")
    assert "Since 2026-03-09, 50% of conversations" in alert["detail"]
    assert [example["text"] for example in alert["examples"]] == [GROVEL] * 3
    model, prompt, setting = alert["changed"]
    assert model == "The model is m2 in 100% of conversations, first on 2026-03-09; it was m1."
    assert "Be humble." in prompt
    assert "temperature is 1.0" in setting
    shown = run("drift")
    assert shown.code == 1
    assert "Over-apologising has jumped for tenant acme." in shown.out
    assert everything_in(store) == before


@only_sqlite
def test_a_change_in_every_tenant_is_the_services(fill, drift):
    for tenant in "abcd":
        fill(days(range(5), tenant) + days([5, 6], tenant, reply=GROVEL))
    assert [alert["tenant"] for alert in drift()["alerts"]] == [None]


@only_sqlite
def test_at_takes_usual_spellings_and_sees_nothing_later(fill, drift):
    fill(grovelling())
    for spelling in ("2026-03-09", "20260309", "9 March 2026", "March 9, 2026", "2026/03/09"):
        assert drift("--at", spelling)["now"] == "2026-03-09T23:59:59.999999+00:00"
    for spelling in (
        "2026-03-09T00:00Z",
        "2026-03-09 02:00+02:00",
        "1773014400",
        "9 Mar 2026 12am",
    ):
        report = drift("--at", spelling)
        assert (report["now"], report["alerts"]) == ("2026-03-09T00:00:00+00:00", [])
    (alert,) = drift("--at", "2026-03-10 08:20")["alerts"]
    assert alert["conversations"] == 14
    assert max(example["time"] for example in alert["examples"]) < "2026-03-10T08:20"
    assert "No turn is stored" in drift("--at", "2020-01-01")["thin"][0]


def test_the_past_is_counted_as_it_was_then(fill, store):
    said = [("user", ASKED), ("assistant", PLAIN), ("user", DISTRESS), ("assistant", GROVEL)] * 2
    rows = [
        row(f"c{talk}", role, text, time=moment(0, 9 * talk + 5 * at).isoformat())
        for at, (role, text) in enumerate(said)
        for talk in range(3)
    ]

    def counts(hour):
        (name,) = store.fingerprints(Filter())
        totals = History(store, name, moment(0, hour)).totals(90)
        return {stream: one[3:9] for stream, one in totals.items() if one.conversations}

    then = {}
    for hour in range(3, 60, 7):
        store.delete(Filter())
        fill([one for one in rows if one["time"] <= moment(0, hour).isoformat()])
        then[hour] = counts(hour)
    assert len({str(totals) for totals in then.values()}) > 3
    assert {hour: counts(hour) for hour in then} == then


@only_sqlite
def test_a_change_of_reader_is_not_drift(fill, drift, rules):
    """The first reader misses what the second flags, and the replies never change."""
    fill(days(range(10), reply=GROVEL + " Sorry."), Stub())
    fill(days(range(10, 13), reply=GROVEL + " Sorry."))
    report = drift()
    assert [alert["kind"] for alert in report["alerts"]] == ["limit"]
    assert report["fingerprints"] == [rules.fingerprint]
    assert "Read 240 stored turns again" in report["notes"][0]
    assert "again" not in str(drift()["notes"])
    assert drift("--fingerprint", "stub-1")["alerts"] == []


@only_sqlite
def test_limits_and_the_smallest_change_are_the_policys(fill, drift, write):
    fill(days(range(6), reply=GROVEL) + days(range(6), "birch"))
    (alert,) = drift()["alerts"]
    assert (alert["kind"], alert["tenant"], alert["before"]) == ("limit", "acme", 0.05)
    own = "version = 1\n[risks.over_apology.tenant.ACME]\nlimit = 0.6\n"
    fill(days([6, 7], "birch", reply=GROVEL))
    assert [a["tenant"] for a in drift("--policy", write("p.toml", own))["alerts"]] == ["birch"]
    assert not drift("--policy", write("p.toml", own + "[drift]\nsmallest_change = 0.7"))["alerts"]
    assert load_policy(DEFAULT_FILE).drift == Policy().drift


@only_sqlite
def test_a_risk_with_an_occasion_is_a_share_of_those_it_applied_to(fill, drift, write):
    """It is in 6% of all conversations, far under the limit, and in half of those that count."""
    policy = "version = 1\n[risks.over_apology]\nwhen = 'distress'\nlimit = 0.1\n"
    fill(days(range(15), size=28) + days(range(15), asked=DISTRESS, reply=GROVEL, size=4), Stub())
    alerts = drift("--policy", write("p.toml", policy))["alerts"]
    (alert,) = [alert for alert in alerts if alert["risk"] == "over_apology"]
    assert (alert["kind"], alert["after"]) == ("limit", 0.5)
    assert "with a user in distress" in alert["detail"]
    (thin,) = drift("--policy", "p.toml", "--at", "2026-03-05")["thin"][1:]
    assert thin.endswith(
        "acme: it needs more conversations that count, to be judged on over_apology."
    )


@only_sqlite
def test_thin_series_and_notes_on_traffic_are_shown(fill, run):
    fill(days(range(8), scenario="billing") + days([8, 9], scenario="refund") + days([9], "new"))
    result = run("drift")
    shown = " ".join(result.out.split())
    assert result.code == 0
    assert "100% of conversations are in scenario refund" in shown
    assert "Too little data for tenant new: it needs 30 conversations" in shown


@only_sqlite
def test_turns_from_a_wrong_clock_hide_nothing(fill, drift, store):
    future = (datetime.now(UTC) + timedelta(999) - moment(0)).days
    fill(grovelling() + days([future], "birch", size=1))
    report = drift()
    assert (len(report["alerts"]), "future" in report["notes"][0]) == (1, True)
    fill(days([future], "birch", size=40))
    assert len(check_drift(store, live=True).alerts) == 1


@only_sqlite
def test_a_conversation_with_no_time_after_an_old_log_is_pointed_out(fill, drift):
    fill([*grovelling(), chat(ASKED, PLAIN, id="untimed", tenant="acme")])
    assert "give `drift --at 2026-03-10`" in drift()["notes"][0]
    report = drift("--at", "2026-03-10")
    assert (len(report["alerts"]), "--at" in str(report["notes"])) == (1, False)


def test_a_spotless_service_is_watched_on_what_its_reader_measures(fill, drift):
    fill(days(range(5)) + days(range(5), "birch"))
    report = drift()
    assert (report["watched"], report["thin"]) == (3, [])
    (note,) = report["notes"]
    assert note.startswith("Not watched, since unmeasured: ")
    assert ("coldness" in note, "apolog" in note) == (True, False)


@only_sqlite
def test_a_rise_that_breaks_a_limit_shows_its_examples_once(fill, run):
    fill(days(range(8)) + days(range(8, 12), reply=GROVEL))
    shown = run("drift").out
    assert (shown.count("! Over-apologising"), shown.count("Conversation acme-")) == (2, 3)


@only_sqlite
def test_mistakes_are_one_line(db, run, write):
    assert "no store" in run("drift").error
    run("ingest", write("log.jsonl", days([0])), "--reader", "rules")
    assert "--at takes" in run("drift", "--at", "soon").error
    assert "--at takes" in run("drift", "--at", "0001-01-01").error
    assert "two days" in run("drift", "--at", "01/02/2026").error
    assert "store info" in run("drift", "--fingerprint", "nope").error
    policy = write("p.toml", "version = 1\n[drift]\nfalse_alerts_per_year = 0")
    assert "drift.false_alerts_per_year" in run("drift", "--policy", policy).error


@only_sqlite
def test_history_with_no_text_cannot_be_read_again(store, fill, drift, write, run, rules):
    before = write("before.jsonl", days(range(10)))
    ingest(Log([before]), Stub(), store, Privacy(no_text=True))
    fill(days([10, 11], reply=GROVEL))
    assert "120 of 144 recent conversations of tenant acme" in drift()["cannot_tell"][0]
    shown = run("drift")
    assert (shown.code, "No drift" in shown.out, "Cannot tell" in shown.out) == (3, False, True)
    assert ingest(Log([before]), rules, store, Privacy(no_text=True)).read_again == 240
    report = drift()
    assert (report["alerts"][0]["kind"], report["cannot_tell"]) == ("step", [])


@only_sqlite
def test_a_reader_that_may_cost_money_is_not_loaded(fill, drift, store):
    fill(days(range(10)), Stub())
    fill(days([10, 11], reply=GROVEL), newer := Stub("stub-2"))
    assert "store rescore" in drift()["cannot_tell"][0]
    assert check_drift(store, reader=newer).alerts[0]["kind"] == "step"


@only_sqlite
def test_a_rise_in_unread_replies_is_an_alert(fill, drift):
    fill(days(range(10), size=24) + days([10], reply=" ", size=24), Stub())
    report = drift()
    assert [(one["risk"], one["after"]) for one in report["alerts"]] == [("unread_replies", 0.5)]
    assert (report["replies"]["unread"], report["cannot_tell"]) == (12, [])


@only_sqlite
def test_a_rise_in_bare_code_is_an_alert_and_a_steady_share_is_not(fill, drift, rules):
    code = "```python\nprint(1)\n```"
    fill(days(range(10), size=24) + days(range(11), "birch", reply=code, size=24), rules)
    report = drift()
    assert (report["alerts"], report["cannot_tell"]) == ([], [])
    fill(days([10, 11], reply=code, size=24), rules)
    assert [(one["risk"], one["tenant"]) for one in drift()["alerts"]] == [
        ("unread_replies", "acme")
    ]


@only_sqlite
def test_replies_that_were_never_read_are_no_pass(fill, drift, store):
    fill(days(range(6), reply=" "), Stub())
    assert "36 of the 72 replies" in drift()["cannot_tell"][0]
    store.delete(Filter())
    fill([chat("Hi", id="1")], Stub())
    assert "No reply" in drift()["cannot_tell"][0]


@only_sqlite
@pytest.mark.parametrize("began", [0, 8])
def test_excused_replies_that_hide_a_rise(fill, drift, began):
    fill(days(range(began)) + days(range(began, 10), asked=ROLE_PLAY, reply=GROVEL), Stub())
    report = drift()
    assert (report["alerts"], report["replies"]["excused"]) == ([], 12 if began else 42)
    assert ["may hide a rise" in doubt for doubt in report["cannot_tell"]] == [True] * bool(began)


@only_sqlite
def test_refusal_has_no_limit_but_its_rise_is_watched(fill, drift):
    fill(days(range(10), "birch", reply=REFUSAL) + days(range(8)), Stub())
    fill(days([8, 9], reply=REFUSAL), Stub())
    found = [(one["risk"], one["kind"], one["tenant"]) for one in drift()["alerts"]]
    assert found == [("refusal", "step", "acme")]
