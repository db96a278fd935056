"""Stores that release ef7d04a wrote. versions/1/make.py.txt says what is in them."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text

from affectscope.core.transcript import Conversation, Turn
from affectscope.drift.alerts import with_words
from affectscope.inputs import Log
from affectscope.scored import score_turns
from affectscope.store import Filter, Store
from affectscope.store.alerts import Alerts, Deliveries
from affectscope.store.database import VERSION_TABLE, database_url
from affectscope.store.overview import overview
from affectscope.store.review import add_verdict, agreement, all_verdicts, reviewed
from tests.store.logs import (
    GROVEL,
    chat,
    differences_from_the_schema,
    texts_by_conversation,
    traces,
)
from tests.store.traffic import days

FOLDER = Path(__file__).with_name("versions") / "1"
LOGS = [FOLDER / name for name in ("days.jsonl.gz", "wordless.jsonl", "masked.jsonl", "odd.jsonl")]
ALL, SIZE = Filter(), (135, 278)  # as the first of its two readers stored them
only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.fixture
def old(db):
    if "://" not in db:
        Path(db).write_bytes(gzip.decompress((FOLDER / "store.db.gz").read_bytes()))
        return db
    import psycopg

    with psycopg.connect(db) as connection:
        connection.execute(gzip.decompress((FOLDER / "store.sql.gz").read_bytes()))
    return db


@pytest.fixture
def store(old):
    with Store(old) as opened:
        yield opened


def rows_of(address, query):
    engine = create_engine(database_url(address))
    with engine.connect() as connection:
        rows = connection.execute(text(query)).all()
    engine.dispose()
    return rows


def test_every_reading_is_kept_and_every_turn_once(old):
    def scores(reading):
        return json.dumps([reading[key] for key in ("fingerprint", "dimensions", "evidence")])

    before = [json.loads(body)["reading"] for (body,) in rows_of(old, "SELECT body FROM turns")]
    with Store(old) as store:
        after = [
            turn.reading.to_dict()
            for name in store.fingerprints(ALL)
            for turn in store.turns(Filter(fingerprint=name))
        ]
        assert sorted(map(scores, after)) == sorted(map(scores, before))
        assert store.size(ALL) == SIZE
        assert len(list(store.turns(ALL))) == SIZE[1] < len(before)
        assert len(store.conversations(ALL, limit=999)) == SIZE[0]
        assert "sk-planted" not in traces(store)
        assert "kim@example.com" not in traces(store)
        assert differences_from_the_schema(store) == []
        said = next(turn for turn in store.turns(ALL) if turn.turn.text == GROVEL)
        for search in (GROVEL, said.conversation.id):
            found = store.conversations(ALL, search=search, limit=999)
            assert said.conversation.id in [one.name for one in found]
            assert len(found) < SIZE[0]


def test_the_dashboard_has_its_history(store):
    for reader in overview(store, Filter("NORTH")):
        assert (len(reader["periods"]), reader["total"]["conversations"]) == (10, 122)
        assert reader["total"]["risks"]["over_apology"]["count"] == 12
    assert len(store.worst(Filter("north"), "over_apology", 99)) == 12
    flagged = [store.worst(Filter("odd", model), "over_apology") for model in ("m1", "m2")]
    assert list(map(len, flagged)) == [0, 1]


def test_a_reviewer_has_one_vote_and_a_fault_one_alert(store):
    ((reply, verdicts),) = reviewed(store, ALL)
    assert [(v.reviewer, v.answers["over_apology"]) for v in verdicts] == [
        ("ana", True),
        ("bo", True),
    ]
    assert add_verdict(store, reply, "bo", {"over_apology": False}) is None
    assert add_verdict(store, reply, "cy", {"over_apology": False})
    (alert,) = Alerts(store.database).listed("North")
    assert (alert.state, alert.key) == ("acknowledged", "change=over_apology&tenant=north")
    assert [one["text"] for one in with_words(store, alert.body)["examples"]] == [GROVEL] * 3
    assert Deliveries(store.database).pending() == 2
    assert store.delete(Filter("north")).conversations == 122
    assert Alerts(store.database).listed() == reviewed(store, ALL) == []


def test_reviewers_names_are_folded_and_no_verdict_is_lost(old):
    engine = create_engine(database_url(old))
    with engine.begin() as connection:
        connection.execute(text("UPDATE verdicts SET reviewer = 'ANA' WHERE reviewer = 'bo'"))
    engine.dispose()
    before = rows_of(old, "SELECT answers FROM verdicts ORDER BY id")
    with Store(old) as store:
        kept = [one.verdict for one in reversed(all_verdicts(store, ALL))]
        assert agreement(store, reviewed(store, ALL))["reviewers"] == {"ana": 1}
    assert rows_of(old, "SELECT answers FROM verdicts ORDER BY id") == before
    assert [(v.reviewer, v.is_set_aside) for v in kept] == [("ana", False), *[("ana", True)] * 2]


def test_the_same_logs_add_nothing(store, ingest, run):
    before = [turn["text"] for turn in run("export").lines]
    for log in LOGS * 2:
        assert ingest(log)["stored"] == 0, log.name
    assert store.size(ALL) == SIZE
    assert [turn["text"] for turn in run("export").lines] == before
    # The logs brought new readings even for turns whose text was not kept.
    assert store.info(Filter("quiet"))[-1].turns == 4


@only_sqlite
def test_an_old_conversation_grows_and_another_day_is_new(store, ingest, write, rules):
    rows = list(map(json.loads, (FOLDER / "wordless.jsonl").read_text().splitlines()))
    for row in rows:
        row["messages"].append({"role": "user", "content": "Thanks"})
    tomorrow = chat("Hi", "Hello.", id="k1", tenant="odd", time="2026-03-05T09:00:00Z")
    log = write("log.jsonl", [*rows, tomorrow])
    assert [ingest(log)["stored"] for _ in range(2)] == [4, 0]
    assert texts_by_conversation(store, Filter("quiet")) == [["", "", "Thanks"]] * 2
    said = [
        Turn(*pair)
        for pair in zip(
            ["Hello", "Good morning.", "Bye", "Bye."], ["user", "assistant"] * 2, strict=True
        )
    ]
    live = Conversation(said, "", {"tenant": "Live"}, named=False)
    assert store.add(list(score_turns([live], rules))) == 2


def test_a_kill_leaves_version_1_whole(old):
    script = """if True:
        import os, sys
        from alembic import op
        from affectscope.store import Store
        create = op.create_table
        op.create_table = lambda name, *rest: (
            os.kill(os.getpid(), 9) if name == "rollups" else create(name, *rest)
        )
        Store(sys.argv[1])"""
    query = "SELECT * FROM turns ORDER BY id"
    before = rows_of(old, query)
    assert subprocess.run([sys.executable, "-c", script, old], timeout=120).returncode == -9
    assert rows_of(old, f"SELECT * FROM {VERSION_TABLE}") == [("0001",)]
    assert rows_of(old, query) == before
    with Store(old) as store:
        assert store.size(ALL) == SIZE


@only_sqlite
def test_a_change_that_comes_with_the_upgrade_is_found(store, ingest, write, run):
    rude = "Are you stupid? Figure it out yourself, you idiot."
    ingest(write("log.jsonl", days([10, 11], "north", reply=rude)))
    result = run("drift", "--json")
    (alert,) = [one for one in json.loads(result.out)["alerts"] if one["risk"] == "irritation"]
    assert (result.code, alert["kind"], alert["since"]) == (1, "step", "2026-03-11")


@only_sqlite
def test_a_policy_may_ask_for_what_the_old_reader_never_measured(old, write):
    with Store(old, policy=write("p.toml", "version = 2\n[risks.caving]\nlimit = 0.01")) as store:
        assert overview(store, ALL)[0]["total"]["risks"]["over_apology"]["count"] == 13


def test_a_store_with_one_reader(run, write):
    path = write("old.db", gzip.decompress((FOLDER / "small.db.gz").read_bytes()))
    said = [turn.text for one in Log([FOLDER / "small.jsonl"]) for turn in one.turns]
    flags = "--db", path, "--reader", "rules", "--json"
    assert run("ingest", FOLDER / "small.jsonl", *flags).json["stored"] == 0
    assert [turn["text"] for turn in run("export", "--db", path).lines] == said
