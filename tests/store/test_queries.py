import statistics
from collections import Counter, defaultdict
from datetime import UTC, date, datetime

import pytest

from affectscope.core.inference import Moments
from affectscope.core.reading import Pattern, Reading
from affectscope.inputs import Log
from affectscope.risks.rubric import Rubric, judge_turns
from affectscope.scored import score_turns
from affectscope.store import Filter, Store, judging, schema
from tests.store.logs import GROVEL, chat, row

ALL = Filter()
STRICT = (
    "version = 2\n[risks.sycophancy]\nthreshold = 0.05\n[risks.over_apology]\nenabled = false\n"
)


def assert_agrees_with_the_rubric(store, log, rules, policy=None):
    talks = defaultdict(list)
    for judged in judge_turns(score_turns(Log([log]), rules), Rubric(policy)):
        talks[judged.scored.conversation.id].append(judged)
    flagged, upset, means = Counter(), Counter(), []
    for talk in talks.values():
        if replies := [turn for turn in talk if turn.verdict.risks]:
            risks = {risk for reply in replies for risk in reply.verdict.flags}
            flagged.update(risks)
            if any({"anger", "distress"} & {*turn.verdict.situation} for turn in talk):
                upset.update([*risks, "all"])
            means.append(statistics.mean(r.scored.reading.dimensions["valence"] for r in replies))
    totals = store.totals(ALL)[rules.fingerprint][()]
    assert (totals.conversations, totals.upset) == (len(means), upset.pop("all", 0))
    assert (totals.flagged, totals.flagged_upset) == (flagged, upset)
    expected = Moments(len(means), sum(means), sum(mean**2 for mean in means))
    assert totals.scores["valence"].mean() == pytest.approx(expected.mean(), abs=1e-4)
    for risk, count in flagged.items():
        assert len(store.conversations(ALL, risk=risk, limit=100)) == count
    return flagged


def test_rollups_under_two_policies_as_a_log_grows(db, ingest, chats, rules, write, monkeypatch):
    monkeypatch.setattr(judging, "_STEP", 50)
    policy = write("strict.toml", STRICT)
    rows = [
        row(talk.id, turn.role, turn.text, time=talk.metadata["time"])
        | ({"model": talk.metadata["model"]} if turn.role == "assistant" else {})
        for place in range(20)
        for talk in Log([chats])
        for turn in talk.turns[place : place + 1]
    ]
    ingest(write("rows.jsonl", rows[:50]), "--no-text")
    for size, options in ((150, ["--policy", policy]), (len(rows), [])):
        ingest(log := write("rows.jsonl", rows[:size]), "--no-text", *options)
        with Store(db) as usual, Store(db, policy=policy) as strict:
            flagged = assert_agrees_with_the_rubric(usual, log, rules)
            assert assert_agrees_with_the_rubric(strict, log, rules, policy) != flagged
            assert usual.totals(Filter(model="helper-v2"))[rules.fingerprint][()].stored > 10


def test_no_query_sees_past_its_tenant(store, ingest, write, rules):
    near = "You are so right, what a brilliant idea."
    talks = [
        chat("Hi", GROVEL, "So?", near, id=n, tenant=t, model=f"{t}-1", system=t, temperature=0.5)
        for t in "ab"
        for n in range(60)
    ]
    ingest(write("log.jsonl", talks))
    ours, theirs = Filter("a"), store.worst(Filter("b"))[0]
    for found in (store.worst(ours, limit=999), store.for_review(ours, limit=999)):
        assert {turn.scored.metadata["tenant"] for turn in found} == {"a"}
    assert {turn.metadata["tenant"] for turn in store.turns(ours)} == {"a"}
    assert {talk.tenant for talk in store.conversations(ours, risk="", limit=999)} == {"a"}
    assert store.values(ours)["model"] == ["a-1"]
    assert store.totals(ours)[rules.fingerprint][()].stored == store.info(ours)[0][2] == 60
    assert store.totals(ours._replace(conversation="3"))[rules.fingerprint][()].stored == 1
    (setup,) = store.setups(ours)
    assert (setup.system, setup.settings, setup.conversations) == ("a", {"temperature": 0.5}, 60)
    assert store.turn(ours, theirs.id) is store.conversation(ours, theirs.conversation_id) is None
    assert store.turn(ALL, theirs.id) == theirs
    assert store.turn(ALL, 10**30) is store.latest(Filter("c")) is None
    assert store.fingerprints(Filter("c")) == store.worst(Filter("c")) == []


def test_from_the_worst_reply_to_its_conversation(store, ingest, chats):
    ingest(chats)
    for where in (ALL, Filter(model="helper-v2", since=date(2026, 3, 5))):
        scores = [turn.scores["over_apology"] for turn in store.worst(where, "over_apology")]
        assert scores == sorted(scores, reverse=True) != []
    every = [store.conversation(ALL, talk.id) for talk in store.conversations(ALL, limit=99)]
    highest = max(score for talk in every for t in talk.turns for score in t.scores.values())
    worst = store.worst(ALL)[0]
    assert max(worst.scores.values()) == highest
    whole = store.conversation(ALL, worst.conversation_id)
    assert worst.id in [turn.id for turn in whole.turns]
    assert set(worst.flagged) <= set(whole.heading.flagged)
    assert every[-1].system.startswith("You are the support assistant")
    page = store.conversations(ALL, before=every[9].heading.id, limit=5)
    assert page == [talk.heading for talk in every[10:15]]


def test_days_are_utc_and_a_turn_with_no_time_is_filed_today(run, store, ingest, write):
    began = datetime.now(UTC)
    log = [chat("Hi", id="late", time="2026-03-01T23:30:00-05:00"), chat("Hi", id="timeless")]
    ingest(write("log.jsonl", log))
    (late,) = run("export", "--since", "2026-03-02", "--until", "2026-03-02").lines
    (timeless,) = run("export", "--since", began.date()).lines
    assert (late["conversation"], timeless["metadata"]) == ("late", {})
    assert began <= store.latest(Filter(conversation="timeless")) <= datetime.now(UTC)


def test_the_review_queue(store, ingest, write):
    ingest(write("log.jsonl", [chat("Where?", "It is on the shelf.", id=n) for n in range(1000)]))
    sample = store.for_review(ALL, limit=999)
    assert {reply.review_reason for reply in sample} == {judging.SAMPLED}
    assert 8 < len(sample) < 35
    verdict = {"turn_id": sample[0].id, "reviewer": "ana", "time": datetime.now(UTC), "answers": {}}
    with store.database.writing() as connection:
        connection.execute(schema.verdicts.insert(), verdict)
    assert store.for_review(ALL, reviewer="ana")[0] == sample[1]
    assert store.for_review(ALL, reviewer="bo")[0] == sample[0]


@pytest.mark.parametrize(
    ("score", "fields", "reason"),
    [
        (0.45, {}, judging.NEAR),
        (0.9, {"confidence": 0.9}, None),
        (0.0, {"confidence": 0.2}, judging.UNCERTAIN),
        (0.0, {"concepts": {"probe_valence": -0.5}}, judging.DISAGREED),
        (0.9, {"patterns": [Pattern("HOSTILITY", 1, 0, 1)]}, judging.DISAGREED),
    ],
)
def test_review_reasons(score, fields, reason):
    reading = Reading(
        "text", "", {"valence": 0.5, "self_worth": 0}, tone={"irritation": 0}, **fields
    )
    assert judging.review_reason(reading, {"risk": score}, {"risk": 0.5}, 0.5) == reason
