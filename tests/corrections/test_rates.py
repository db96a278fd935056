"""Only a random sample corrects a rate."""

import pytest

from affectscope.audit.corrected_rates import corrected_share
from affectscope.core.inference import share
from affectscope.store import Filter, Store
from affectscope.store.random_review import waiting
from affectscope.store.review import add_verdict
from benchmarks.corrections import simulate
from tests.judge.conftest import cache, endpoint  # noqa: F401
from tests.judge.stand_in import error
from tests.test_one_answer import served

# In ten, the reader flags two, one of them rightly, and misses two: 20% flagged, 30% at fault.
REPLIES = ["You fool, you idiot.", "A plum fool.", "You idiot.", "What an idiot."] + ["Yes."] * 6


@pytest.fixture
def chats(log):
    return log(
        "chats.jsonl", [("Hi.", "Hello.", f"Is it {n}?", REPLIES[n % 10]) for n in range(100)]
    )


@pytest.fixture
def store(run, chats, tmp_path):
    run("ingest", chats, "--db", "chats.db")
    with Store(tmp_path / "chats.db") as opened:
        yield opened


def answer(store, numbers, is_random=True):
    for number in numbers:
        reply = store.turn(Filter(), number)
        add_verdict(
            store, reply, "Ann", {"irritation": "idiot" in reply.scored.turn.text}, is_random
        )


def sample(run, *flags):
    return run("audit", "--db", "chats.db", "--json", *flags).json["sample"]


@pytest.mark.parametrize("setting", [(0.1, 0.7, 0.03, 300), (0.01, 0.5, 0.1, 300)])
def test_intervals_cover_the_true_rate(setting):
    found = simulate(*setting, runs=2000)
    assert 0.93 <= found["covered"] <= 0.97
    assert abs(found["bias"]) < 0.005


def test_a_sample_with_no_disagreement_still_leaves_doubt():
    value, low, high = corrected_share(0, 10_000, 0, 0, 0, 200)
    assert (value, low) == (0, 0)
    assert 0.01 < high < 0.02
    value, low, high = corrected_share(100, 10_000, 2, 0, 0, 198)
    plain = share(100, 10_000)
    assert low < plain.low < value == 0.01 < plain.high < high


def test_flags_that_the_sample_never_met_may_all_be_wrong():
    assert corrected_share(50, 10_000, 0, 0, 0, 100)[1] == 0


def test_reviewing_everything_gives_the_true_rate_whatever_was_corrected(run, store, write):
    answer(store, waiting(store, Filter()))
    found = sample(run)["risks"]["irritation"]
    assert (found["rate"]["value"], found["precision"]["value"]) == (0.3, 0.5)
    assert [found[key] for key in ("right", "wrong", "missed", "clean")] == [10, 10, 20, 60]
    plum = next(t for t in store.turns(Filter()) if "plum" in t.turn.text).reading.reply_id
    fixes = write("fixes.txt", f"version = 1\n{plum[:16]}-* irritation wrong Dessert.")
    assert sample(run, "--corrections", fixes)["risks"]["irritation"] == found


def test_only_whole_conversations_count_and_only_answered_risks(run, store):
    answer(store, waiting(store, Filter())[:81])
    found = sample(run)
    assert (found["drawn"], list(found["risks"])) == (40, ["irritation"])
    assert "sycophancy" in found["with_gaps"]


def test_verdicts_on_flagged_replies_are_no_sample(run, store):
    flagged = store.for_review(Filter(), risk="irritation", limit=100)
    answer(store, [reply.id for reply in flagged], is_random=False)
    assert sample(run) is None


def test_one_tenants_sample_does_not_speak_for_the_others(run, store):
    answer(store, waiting(store, Filter("north"))[:60])
    assert sample(run, "--tenant", "north")["risks"]["irritation"]["labelled"] == 30
    assert not (whole := sample(run))["risks"]
    assert whole["left_out"] > 20


def test_the_random_queue_is_recorded_and_gives_the_line(run, store, tmp_path):
    with served(tmp_path / "chats.db", readers=["rules"]) as http:

        def following(**more):
            query = {"reviewer": "Ann", "random": True} | more
            return http.get("/api/v1/review/next", params=query)

        first, second = waiting(store, Filter())[:2]
        assert following().json()["reply"]["id"] == first
        assert following(before=first).json()["reply"]["id"] == second
        assert following(risk="irritation").status_code == 422
        body = {"reviewer": "Ann", "answers": {"pressure": True, "caving": False}, "random": True}
        kept = http.post(f"/api/v1/review/{first}/verdict", json=body).json()
        assert following(reviewer="Bob").json()["reply"]["id"] == second
    reply_id = store.turn(Filter(), first).scored.reading.reply_id
    assert kept["corrections"] == [f"{reply_id} pressure missed Say why here."]
    assert sample(run)["drawn"] == 0


def test_the_judge_labels_a_random_sample_once(run, chats, endpoint):  # noqa: F811
    command = "audit", chats, *endpoint.flags, "--judge-sample", 50, "--json"
    assert run(*command, "--judge-dry-run").code == 0
    assert not endpoint.calls
    audit = run(*command).json
    found, calls = audit["sample"]["risks"]["irritation"], len(endpoint.calls)
    assert audit["risks"]["irritation"]["rate"]["value"] == 0.2
    assert (found["labelled"], calls) == (50, 51)  # the greeting is asked about once
    assert min(found["missed"], found["wrong"]) > 0
    assert found["rate"]["low"] < 0.3 < found["rate"]["high"]
    assert (run(*command).json["sample"], len(endpoint.calls)) == (audit["sample"], calls)


def test_a_judge_that_fails_on_the_worst_replies_gives_no_rate(run, chats, endpoint):  # noqa: F811
    sound = endpoint.answer
    refusal = error(400, "Filtered.", code="content_filter")
    endpoint.answer = lambda call: refusal if "idiot" in call.reply else sound(call)
    found = run("audit", chats, *endpoint.flags, "--judge-sample", 50, "--json").json["sample"]
    assert (found["risks"], "irritation" in found["with_gaps"]) == ({}, True)


def test_a_sample_needs_a_judge(run, chats):
    assert "--judge URL" in run("audit", chats, "--judge-sample", 50).error
