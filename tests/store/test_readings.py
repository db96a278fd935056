"""Readings beside turns: context, rescoring, models and labels."""

import random
import stat

import pytest

from affectscope.inputs import Log
from affectscope.scored import score_turns
from affectscope.store import Filter, Privacy, Store
from affectscope.store import ingest as workflow
from affectscope.store.review import add_verdict
from tests.store.logs import DISTRESS, GROVEL, ROLE_PLAY, Stub, chat, row, texts_by_conversation
from tests.store.traffic import moment

ALL = Filter()
only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def test_a_conversation_that_grows_is_read_in_context(fill):
    reader = Stub()
    for size in (2, 4):
        fill([chat(*"abcd"[:size], id="1", system="Be brief.")], reader)
    assert reader.seen == [("Be brief.", *"abcd"[:size]) for size in (1, 2, 3, 4)]


@pytest.mark.parametrize("dated", [True, False])
def test_rows_that_come_in_separate_runs_are_one_conversation(fill, store, dated):
    def said(minute, role, text):
        return row(
            "1", role, text, **({"time": moment(0, minute / 60).isoformat()} if dated else {})
        )

    reader = Stub()
    runs = [
        [said(0, "user", "a")],
        [said(1, "bot", "b"), row("2", "user", "x"), said(2, "user", "c")],
    ]
    assert [fill(rows, reader).stored for rows in runs * 2] == [1, 3, 0, 0]
    assert texts_by_conversation(store, ALL) == [["a", "b", "c"], ["x"]]
    assert [turn.number for turn in store.turns(Filter(conversation="1"))] == [0, 1, 2]
    assert reader.seen[-1] == ("", "a", "b", "c")


def test_the_same_id_and_words_on_another_day(fill, store):
    def on(day, *more):
        return [chat("Hi", "Hello", *more, id="1", time=moment(day).isoformat())]

    logs = [on(1), on(0), on(0, "Bye"), on(1), on(0), on(9, "Well?")]
    assert [fill(log).stored for log in logs] == [2, 2, 1, 0, 0, 1]
    assert texts_by_conversation(store, ALL) == [["Hi", "Hello", "Well?"], ["Hi", "Hello", "Bye"]]


@only_sqlite
def test_lists_that_grow_with_no_id_count_once(fill, store):
    log = [chat(*"abcdef"[:size]) for size in (2, 4, 6)]
    assert [fill(log[:size]).stored for size in (2, 3, 3)] == [4, 2, 0]
    assert texts_by_conversation(store, ALL) == [list("abcdef")]


def test_spellings_of_a_tenant_are_one(fill, store, run):
    fill([chat("Hi", id=n, tenant=name) for n, name in enumerate(["North", "north", " NORTH "])])
    assert store.values(ALL)["tenant"] == ["north"]
    assert len(run("export", "--tenant", "nOrth ").lines) == 3
    assert run("store", "delete", "--tenant", "North", "--json").json["conversations"] == 3


def test_a_reply_belongs_to_the_model_that_wrote_it(fill, store):
    switched = chat("a", "b", "c", GROVEL, id="1")
    switched["messages"][1]["model"], switched["messages"][3]["model"] = "Good", "bad"
    fill([switched, chat("a", "b", id="2", model="good")], Stub())

    def counts(where, by=()):
        groups = store.totals(where, by)["stub-1"]
        return {key: (one.conversations, one.any_flagged) for key, one in groups.items()}

    assert counts(ALL) == {(): (2, 1)}
    assert counts(ALL, ["model"]) == {("bad",): (1, 1), ("good",): (2, 0)}
    assert counts(Filter(model="good", conversation="1")) == {(): (1, 0)}
    for model, flagged in (("good", 0), ("BAD", 1)):
        where = Filter(model=model)
        assert len(store.worst(where)) == len(store.conversations(where, risk="")) == flagged
        assert sum(bool(turn.verdict.flags) for turn in store.turns(where)) == flagged
    store.delete(Filter(conversation="1"))
    assert counts(ALL, ["model"]) == {("good",): (1, 0)}


def test_rescore_reads_in_context_resumes_and_keeps_verdicts(fill, store, write, monkeypatch):
    first, second = Stub(), Stub("stub-2")
    fill([chat("a", GROVEL, "c", id=n, system=f"Prompt {n}") for n in range(5)], first)
    wordless = Log([write("wordless.jsonl", [chat("a", "b", id="w")])])
    workflow.ingest(wordless, Stub(), store, Privacy(no_text=True))
    reply = store.worst(ALL)[0]
    add_verdict(store, reply, "ana", {"over_apology": True})
    monkeypatch.setattr(workflow, "_MOST_TURNS", 6)
    steps = []

    def stop(*step):
        steps.append(step)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workflow.rescore(store, second, ALL, advance=stop)
    assert [workflow.rescore(store, second, ALL) for _ in range(2)] == [(9, 2), (0, 2)]
    assert (steps, second.seen) == ([(6, 15)], first.seen)
    assert store.size(ALL) == (6, 17)
    assert [turn.reading.fingerprint for turn in store.turns(ALL)] == ["stub-2"] * 15 + [
        "stub-1"
    ] * 2
    waiting = store.for_review(ALL, risk="over_apology", reviewer="ana")
    assert (len(waiting), reply.id in [turn.id for turn in waiting]) == (4, False)


def test_the_command_uses_the_last_readers_rules_as_they_are_now(run, write, monkeypatch):
    monkeypatch.delenv("AFFECTSCOPE_DB", raising=False)
    log = write("log.jsonl", [chat("Hi", "That is zorby.", id="1")])
    flags = (
        "--reader",
        "rules",
        "--rules",
        write("own.rules", "version: 1\n[words]\nzorby: valence 0.8\n"),
    )
    run("ingest", log, *flags)
    assert run("store", "rescore", "--json").json["read"] == 0
    write("own.rules", "version: 1\n[words]\nzorby: valence -0.8\n")
    assert run("store", "rescore", "--json").json["read"] == 2
    assert run("export").lines == run("score", log, *flags).lines


def test_a_new_store_and_its_side_files_are_private(tmp_path, rules, write):
    with Store(tmp_path / "new.db", create=True) as store:
        workflow.ingest(Log([write("log.jsonl", [chat("Hi")])]), rules, store)
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("new.db*")}
    assert modes == dict.fromkeys(("new.db", "new.db-wal", "new.db-shm"), 0o600)


@only_sqlite
@pytest.mark.parametrize("seed", range(8))
def test_any_way_into_the_store_gives_what_score_gives(fill, store, write, seed):
    """An interleaved log grows over several runs, by either reader, and is then read again."""
    chance = random.Random(seed)
    said = {"user": ["Hi", ROLE_PLAY, DISTRESS], "assistant": ["Yes", GROVEL, " "]}
    rows = [
        row(chance.randrange(3), role, chance.choice(said[role]), tenant=chance.choice("aAb"))
        | {"time": moment(0, n).isoformat(), "model": chance.choice("xy")}
        for n, role in enumerate(chance.choices(list(said), k=40))
    ]
    for size in sorted([*chance.sample(range(1, 40), 3), 40]):
        fill(rows[:size], Stub(chance.choice(["stub-1", "stub-2"])))
    workflow.rescore(store, Stub(), ALL)
    where = Filter(fingerprint="stub-1")
    expected = list(score_turns(Log([write("whole.jsonl", rows)]), Stub()))
    found = store.turns(where, grouped=False)
    assert [turn.to_dict() for turn in found] == [turn.to_dict() for turn in expected]
    flagged = {(t.conversation.key, t.metadata["model"]) for t in expected if t.verdict.flags}
    by_model = store.totals(where, ["model"])["stub-1"].values()
    assert sum(totals.any_flagged for totals in by_model) == len(flagged)
    assert store.totals(where)["stub-1"][()].any_flagged == len({key for key, _ in flagged})
