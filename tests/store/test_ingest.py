import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, permutations
from threading import Barrier

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import affectscope
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs import Log
from affectscope.inputs.conversations import prepared
from affectscope.store import Filter, Store
from affectscope.store import ingest as workflow
from tests.store.logs import chat, row, texts_by_conversation

ALL = Filter()


def test_export_gives_what_score_writes_however_often_it_is_ingested(run, ingest, chats, tmp_path):
    first, again = ingest(chats), ingest(chats, chats)
    assert first["stored"] == first["turns"] == again["already_stored"] > 200
    assert again["stored"] == 0
    for suffix in ("jsonl", "csv"):
        run("export", "-o", f"out.{suffix}")
        run("score", chats, "-o", f"scored.{suffix}")
        assert (tmp_path / f"out.{suffix}").read_text() == (
            tmp_path / f"scored.{suffix}"
        ).read_text()


@pytest.mark.parametrize("named", [True, False])
def test_a_log_that_grows_and_is_renamed(run, ingest, write, rules, monkeypatch, named):
    def log(*talks):
        return [chat(*talk, **({"id": f"c{n}"} if named else {})) for n, talk in enumerate(talks)]

    ingest(write("app.jsonl", log(["Yo", "Hello"], ["Hi", "Hello"])))
    read, real = [], rules.read
    monkeypatch.setattr(
        rules, "read", lambda text, role: read.append(text) or real(text, role=role)
    )
    grown = write("app.1.jsonl", log(["Yo", "Hello"], ["Hi", "Hello", "Bye"], ["Hi"]))
    assert ingest(grown)["stored"] == 2
    assert read == ["Bye", "Hi"]
    assert run("export").lines == run("score", grown).lines
    assert ingest("app.jsonl", grown)["stored"] == 0


@pytest.mark.parametrize("ids", [{"id": "1"}, {}])
def test_logs_that_reuse_ids_stay_apart(ingest, write, store, ids):
    logs = [
        write(f"{n}.jsonl", [chat("Hi", reply, **ids)]) for n, reply in enumerate(["Yes", "No"])
    ]
    assert [ingest(log)["stored"] for log in logs * 2] == [2, 2, 0, 0]
    assert texts_by_conversation(store, ALL) == [["Hi", "Yes"], ["Hi", "No"]]


@pytest.mark.parametrize("together", [True, False])
def test_interleaved_logs_that_open_alike_stay_apart(run, ingest, write, store, together):
    def log(reply):
        rows = [row("1", "user", "Hi"), row("2", "user", "Yo"), row("1", "assistant", reply)]
        return write(f"{reply}.jsonl", rows)

    for logs in [[log("Yes"), log("No")]] if together else [[log("Yes")], [log("No")]]:
        ingest(*logs)
    assert texts_by_conversation(store, ALL) == [["Hi", "Yes"], ["Yo"], ["Hi", "No"]]
    assert run("export").lines[:3] == run("score", log("Yes")).lines
    assert ingest(log("No"), log("Yes"))["stored"] == 0


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_calls_that_repeat_their_history_come_in_separate_files(fill, store, order):
    """As in a log that is rotated, or whose exporter is late. The prompt differs for each."""
    said = ["Hi", "Hello", "Well?", "No", "Bye", "Take care"]
    for n in order:
        *asked, reply = chat(*said[: 2 * n + 2])["messages"]
        asked = [{"role": "system", "content": f"It is day {n}."}, *asked]
        answer = {"created": 1_772_000_000 + n * 86_400, "choices": [{"message": reply}]}
        fill([{"conversation_id": "c", "request": {"messages": asked}, "response": answer}])
    assert texts_by_conversation(store, ALL) == [said]


@pytest.mark.parametrize("key", ["time", "model"])
def test_the_same_id_and_words_at_another_time_or_by_another_model(fill, store, key):
    def log(value):
        talks = [(name, "user", "Hi") for name in "12"] + [(name, "bot", "Yes") for name in "12"]
        return [row(*said, **({key: value} if said[1] == "bot" else {})) for said in talks]

    for value in ("2026-03-01", "2026-03-02") * 2:
        fill(log(value))
    assert texts_by_conversation(store, ALL) == [["Hi", "Yes"]] * 4


def test_tenants_with_no_ids_who_open_alike(store, rules):
    for tenant, more in (("a", []), ("b", [Turn("Secret", "user")])):
        turns = [Turn("Hi", "user"), Turn("Hello", "assistant", {"tenant": tenant}), *more]
        workflow.ingest([Conversation(turns, "1", named=False)], rules, store)
    assert texts_by_conversation(store, Filter("a")) == [["Hi", "Hello"]]
    assert texts_by_conversation(store, Filter("b")) == [["Hi", "Hello", "Secret"]]


def test_the_filter_flags(run, ingest, write):
    keys = ("tenant", "model", "scenario", "region", "endpoint")
    ingest(write("log.jsonl", [chat("Hi", id=key, **{key: "x"}) for key in keys]))
    flags = ("--tenant", "--log-model", "--scenario", "--region", "--log-endpoint")
    found = [[turn["conversation"] for turn in run("export", flag, "x").lines] for flag in flags]
    assert found == [[key] for key in keys]


def test_one_id_under_two_tenants(ingest, write, store):
    rows = [row("1", role, "Hi", tenant=t) for t in "ab" for role in ("user", "assistant")]
    assert ingest(write("both.jsonl", rows))["stored"] == 4
    assert ingest(write("b.jsonl", rows[2:]))["stored"] == 0
    assert [texts_by_conversation(store, Filter(t)) for t in "ab"] == [[["Hi", "Hi"]]] * 2


def test_people_with_no_id_are_told_apart_by_time(ingest, write):
    for day in (1, 2):
        log = write("app.jsonl", [chat("Hi", "Hello", time=f"2026-03-0{day}")] * 2)
        assert ingest(log)["stored"] == 4


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from("123"), st.sampled_from("ab")), min_size=1), st.data())
def test_any_start_of_a_log_and_then_the_whole(store, rules, write, said, data):
    store.delete(ALL)
    rows = [row(name, "user", text) for name, text in said]
    for size in (data.draw(st.integers(1, len(rows))), len(rows), len(rows)):
        workflow.ingest(Log([write("log.jsonl", rows[:size])]), rules, store)
    assert [(t.conversation.id, t.turn.text) for t in store.turns(ALL, grouped=False)] == said
    assert len(store.conversations(ALL)) == len({name for name, _ in said})


def test_odd_characters_come_back(store, rules):
    odd = "a\0b\ud800" + "".join(map(chr, range(0x4E00, 0x5E00)))
    given = Conversation([Turn(odd, "user", {odd: odd})], odd, {"tenant": odd, "model": [1]})
    workflow.ingest([given], rules, store)
    (turn,), (expected,) = store.turns(Filter(odd, conversation=odd)), prepared([given])
    assert (turn.conversation.id, turn.turn) == (expected.id, expected.turns[0])
    assert turn.conversation.metadata == expected.metadata


def test_fingerprints_live_side_by_side(run, store, rules, classifier, write, tmp_path):
    log = write("log.jsonl", [chat("I love it", "Glad to hear it", id="a")])
    for reader in (rules, classifier):
        workflow.ingest(Log([log]), reader, store)
    assert store.fingerprints(ALL) == [classifier.fingerprint, rules.fingerprint]
    assert [totals[()].turns for totals in store.totals(ALL).values()] == [2, 2]
    assert len(run("export").lines) == 4
    assert len(run("export", "--fingerprint", rules.fingerprint).lines) == 2
    run("export", "-o", "all.csv")
    assert {"self_worth", "tone_warmth"} <= set((tmp_path / "all.csv").read_text().split(","))


def test_workers_store_what_one_process_would(run, chats):
    run("ingest", chats, "--reader", "rules", "--workers", 2, "--db", "two.db")
    assert run("export", "--db", "two.db").lines == run("score", chats, "--reader", "rules").lines


def test_a_kill_in_a_transaction_loses_only_that_batch(run, db, ingest, chats):
    script = """if True:
        import os, sys
        from affectscope import cli
        from affectscope.store.totals import RollupChanges as Changes
        from affectscope.store import ingest
        ingest._MOST_TURNS, save, left = 30, Changes.save, [1, 1]
        die = lambda: os.kill(os.getpid(), 9)
        Changes.save = lambda *given: save(*given) if left and left.pop() else die()
        cli.run(sys.argv[1:])"""
    command = [sys.executable, "-c", script, "ingest", chats, "--reader", "rules"]
    assert subprocess.run(command, timeout=60).returncode == -9
    result = ingest(chats)
    assert 0 < result["already_stored"] < result["turns"]
    assert run("export").lines == run("score", chats).lines
    with Store(db) as store:
        assert store.totals(ALL)[result["fingerprint"]][()].turns == result["turns"]


def test_writers_at_once_from_the_first_migration_on(db, chats, monkeypatch):
    monkeypatch.setattr(workflow, "_MOST_TURNS", 10)
    talks, start = list(Log([chats])), Barrier(3)

    def writer(order):
        reader = affectscope.load_reader("rules")
        start.wait()
        with Store(db, create=True) as store:
            return workflow.ingest(order, reader, store).stored

    with ThreadPoolExecutor() as pool:
        stored = list(pool.map(writer, [talks, talks[::-1], list(islice(talks, 0, None, 2))]))
    with Store(db) as store:
        (totals,) = store.totals(ALL).values()
        found = sorted(json.dumps(texts) for texts in texts_by_conversation(store, ALL))
    assert found == sorted(json.dumps([turn.text for turn in talk.turns]) for talk in talks)
    assert sum(stored) == totals[()].turns == sum(len(talk.turns) for talk in talks)
