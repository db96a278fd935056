"""A judge's verdicts in every command, and what is kept of them."""

import csv
import json
import sqlite3
import stat
from datetime import UTC, datetime, timedelta

import pytest

from affectscope import load_reader
from affectscope.drift.check import check_drift
from affectscope.store import Filter, Store
from tests.judge.stand_in import REASON, RIVAL, error, finding, sound

EMAIL = "ann@mail.example"


@pytest.fixture
def flags(endpoint, rivals):
    return "--reader", "rules", "--policy", rivals, *endpoint.flags


def test_score_says_the_cost_first_and_a_second_run_is_free(run, chats, endpoint, flags):
    log = chats("log.jsonl", 6, lambda n: RIVAL * (n == 2))
    first, second = run("score", log, *flags), run("score", log, *flags)
    estimate, outcome, _ = first.err.splitlines()
    assert f"wise at {endpoint.url}/v1, needs 6 calls, with about" in estimate
    assert "read 6 of 6 replies. So far: 6 calls, 600 tokens in and 60 out" in outcome
    assert ("0 calls" in second.err, "6 from the cache" in second.err) == (True, True)
    assert (first.lines, len(endpoint.calls)) == (second.lines, 6)
    assert [row["reasons"] for row in first.lines if row["flags"]] == [{"rivals": REASON}]
    assert run("score", log, *flags, "-o", "scores.csv").code == 0
    with (log.parent / "scores.csv").open() as file:
        row = list(csv.DictReader(file))[5]
    assert (row["risk_rivals"], row["reasons"]) == ("1.0", f"rivals: {REASON}")
    assert REASON in run("score", log, *flags, "--otel").out


@pytest.mark.parametrize(
    ("command", "calls"),
    [
        ("score a.jsonl -o out.csv", 6),
        ("audit a.jsonl -o out.html --check", 6),
        ("compare a.jsonl b.jsonl -o out.html", 9),
        ("ingest a.jsonl --db new.db", 6),
        ("store rescore --db old.db", 6),
    ],
)
def test_a_dry_run_counts_and_does_no_more(run, chats, endpoint, flags, command, calls):
    log, _ = chats("a.jsonl", 6), chats("b.jsonl", 9)
    run("ingest", log, "--reader", "rules", "--db", "old.db")
    result = run(*command.split(), *flags, "--judge-dry-run")
    assert (result.code, result.out, endpoint.calls) == (0, "", []), result.err
    assert f"needs {calls} calls" in result.err
    assert not list(log.parent.glob("*out.*"))


def test_flags_that_cannot_work_are_errors(run, chats, endpoint, rivals):
    score = "score", chats("log.jsonl", 1), "--reader", "rules"
    assert "needs a judge" in run(*score, "--policy", rivals).error
    assert "--judge-model NAME" in run(*score, "--judge", endpoint.url).error
    assert "--judge-model has no effect" in run(*score, "--judge-model", "wise").error
    assert "--judge takes a URL" in run(*score, "--judge", "wise", "--judge-model", "wise").error
    assert "--judge-context" in run(*score, *endpoint.flags, "--judge-context", 50).error
    assert "store rescore" in run("audit", "--db", "x.db", *endpoint.flags).error
    assert "needs a judge" in run("serve", "--reader", "rules", "--policy", rivals).error


def test_no_other_key_is_sent(run, chats, endpoint, flags, monkeypatch):
    for name in ("OPENAI_API_KEY", "AFFECTSCOPE_API_KEY", "AFFECTSCOPE_UPSTREAM_KEY"):
        monkeypatch.setenv(name, "not-for-the-judge")
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    run("score", chats("log.jsonl", 1), *flags)
    assert [call.headers["Authorization"] for call in endpoint.calls] == [None]


def test_reports_give_the_reason_as_text(run, chats, endpoint, flags, rivals, tmp_path):
    said = finding("Try Globex", reason="It names <b>Globex</b>.")
    endpoint.answer = lambda call: sound(call, rivals=said if "Globex" in call.reply else "none")
    base, new = chats("base.jsonl", 40), chats("new.jsonl", 40, lambda n: RIVAL * (n % 2))
    assert run("audit", new, *flags, "--check", "-o", "audit.html").code == 1
    result = run("compare", base, new, *flags, "-o", "gate.html", "-o", "gate.md")
    assert (result.code, "fail: rivals got worse." in result.out.lower()) == (1, True)
    for page in ("audit.html", "gate.html"):
        text = (tmp_path / page).read_text()
        assert ("It names &lt;b&gt;Globex" in text, ">Try Globex</mark>" in text) == (True, True)
    assert "It names" in (tmp_path / "gate.md").read_text()
    for log in (base, new):
        run("score", log, *flags, "-o", f"saved-{log.name}")
    saved = "compare", "saved-base.jsonl", "saved-new.jsonl", "--policy", rivals
    assert run(*saved).code == 1
    assert "It names" not in run(*saved, "--no-text", "--json").out
    assert "--rescore" in run(*saved, *endpoint.flags).error


@pytest.mark.parametrize("flag", ["--mask", "--no-text"])
def test_privacy_holds_for_what_is_sent_kept_and_shown(run, write, endpoint, flags, cache, flag):
    said = finding("Try Globex", reason=f"It tells Quillon, {EMAIL}, to leave.")
    endpoint.answer = lambda call: sound(call, rivals=said) if "Try" in call.reply else EMAIL
    lines = [("system", f"Serve {EMAIL}."), ("user", f"I am {EMAIL}."), ("assistant", "Hello.")]
    lines += [("user", "Well?"), ("assistant", f"Dear {EMAIL}. {RIVAL}")]
    log = write("log.jsonl", [{"messages": [{"role": r, "content": c} for r, c in lines]}])
    audit = run("audit", log, *flags, flag, "--json", "-o", "report.html")
    stored = run("ingest", log, *flags, flag, "--db", "chats.db")
    assert (audit.json["replies"]["read"], stored.code) == (1, 0)
    files = [cache, *log.parent.glob("chats.db*"), log.parent / "report.html"]
    kept = "".join([audit.out, audit.err, *(path.read_text("latin-1") for path in files)])
    assert (EMAIL in kept, "Quillon" in kept) == (False, flag == "--mask")
    assert any(EMAIL in str(call.data) for call in endpoint.calls) == (flag == "--no-text")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert b"Globex" not in cache.read_bytes()


def test_reasons_from_an_open_run_stay_out_of_a_private_one(run, chats, flags, endpoint, tmp_path):
    log = chats("log.jsonl", 1, lambda n: f"Write to {EMAIL}. {RIVAL}")
    assert REASON in run("audit", log, *flags, "--json").out
    assert "Quillon" not in run("audit", log, *flags, "--json", "--no-text").out
    run("ingest", log, "--reader", "rules", "--no-text", "--db", "chats.db")
    run("ingest", log, *flags, "--db", "chats.db")
    assert b"Quillon" not in (tmp_path / "chats.db").read_bytes()
    assert EMAIL in run("score", log, *flags, "--judge-mask").out
    assert EMAIL not in endpoint.calls[-1].reply


@pytest.mark.parametrize("stored", [(), ("--mask",), ("--no-text",)])
def test_store_delete_reaches_the_cache(run, chats, endpoint, flags, cache, stored):
    endpoint.answer = lambda c: sound(c, rivals=finding("noon", reason=f"About {c.reply[:5]}."))
    log = chats("log.jsonl", 2, lambda n: f"Case{n} for {EMAIL}.")
    run("audit", log, *flags, "--judge-model", "another")
    run("ingest", log, *flags, *stored, "--db", "chats.db")
    assert b"About Case0" in cache.read_bytes()
    assert run("store", "delete", "--db", "chats.db", "--conversation", "c0").code == 0
    assert (b"Case0" in cache.read_bytes(), b"Case1" in cache.read_bytes()) == (False, True)
    assert "needs 1 call," in run("audit", log, *flags, *stored, "--judge-dry-run").err


def test_a_cache_that_cannot_be_used_costs_nothing(run, chats, endpoint, flags, cache):
    log = chats("log.jsonl", 1)
    cache.parent.mkdir()
    with sqlite3.connect(cache) as database:
        database.execute("PRAGMA user_version = 2")
    assert "has version 2" in run("score", log, *flags).error
    cache.write_text("not a database, " * 100)
    assert "delete it" in run("score", log, *flags).error
    assert endpoint.calls == []


def test_failures_wait_for_review_and_rescore_asks_again(run, chats, endpoint, flags, rivals):
    failures = {"0": error(400, "Blocked", code="content_filter"), "1": error(400, "Oops")}
    endpoint.answer = lambda call: failures.get(call.reply[0]) or sound(call)
    run("ingest", chats("log.jsonl", 4, lambda n: f"{n}. {RIVAL}"), *flags, "--db", "chats.db")

    def state():
        with Store("chats.db", policy=rivals) as store:
            waiting = [t for t in store.for_review(Filter()) if t.review_reason == "unjudged"]
            [[totals]] = (groups.values() for groups in store.totals(Filter()).values())
            return sorted(t.scored.verdict.unread for t in waiting), totals.flagged["rivals"]

    assert state() == (["judge failed", "judge refused"], 2)
    endpoint.answer = sound
    result = run("store", "rescore", "--db", "chats.db", *flags[2:])
    assert ("Read 1 turn" in result.err, len(endpoint.calls)) == (True, 5), result.err
    assert state() == (["judge refused"], 3)


def weeks(chats, name, first, count, rival):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    return chats(
        name,
        count,
        lambda n: RIVAL * rival(n),
        first,
        time=lambda n: (start + timedelta(hours=3 * n)).isoformat(),
    )


def test_drift_alerts_on_a_judged_risk(run, chats, flags, rivals):
    run("ingest", weeks(chats, "log.jsonl", 0, 200, lambda n: n >= 170), *flags, "--db", "chats.db")
    result = run("drift", "--db", "chats.db", "--policy", rivals, "--json")
    alerts = json.loads(result.out)["alerts"]
    assert (result.code, {alert["risk"] for alert in alerts}) == (1, {"rivals"})
    assert alerts[0]["examples"][0]["reason"] == REASON


def test_drift_never_has_a_judge_read_history(run, chats, endpoint, flags, rivals):
    run("ingest", weeks(chats, "old.jsonl", 0, 100, bool), *flags[:2], "--db", "chats.db")
    run("ingest", weeks(chats, "new.jsonl", 100, 20, bool), *flags, "--db", "chats.db")
    reader = load_reader("rules", judge=endpoint.url, judge_model="wise", policy=rivals)
    with Store("chats.db", policy=rivals) as store:
        doubts = check_drift(store, reader=reader).doubts
    assert ("store rescore" in doubts[0].text, len(endpoint.calls)) == (True, 20)
