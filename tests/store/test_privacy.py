from datetime import UTC, datetime, timedelta

import pytest

from affectscope.core.transcript import Conversation, Turn
from affectscope.drift.check import check_drift
from affectscope.store import Filter, Privacy, schema
from affectscope.store import ingest as workflow
from affectscope.store.alerts import Alerts
from affectscope.store.review import add_verdict
from tests.store.logs import GROVEL, chat, everything_in, row, traces
from tests.store.traffic import grovelling, moment

ALL = Filter()


def test_no_text(run, store, ingest, write):
    private = {"system": "zebra", "title": "zebra", "user": {"bio": "zebra"}, "stop": ["zebra"]}
    log = [chat("I hate zebra", reply, id=1, tenant="a", **private) for reply in (GROVEL, "Yes")]
    logs = [write(f"{n}.jsonl", [talk]) for n, talk in enumerate(log)]
    assert [ingest(log, "--no-text")["stored"] for log in logs * 2] == [2, 2, 0, 0]
    assert "zebra" not in traces(store)
    turn = run("export", "--tenant", "a").lines[0]
    assert turn["reading"] == run("score", logs[0]).lines[0]["reading"]
    assert turn["metadata"]["system"] == f"hash:{store.setups(ALL)[0].prompt_hash}"


def test_mask(run, store, ingest, write):
    log = write("log.jsonl", [chat("Mail ann@example.com", "No", id=1, phone="+1 415 555 0132")])
    ingest(log, "--mask")
    assert not any(private in traces(store) for private in ("example.com", "555 0132"))
    assert run("export").lines[0]["text"] == "Mail " + "\u2022" * 15
    assert ingest(log)["stored"] == 0


def test_mask_reaches_every_corner(store, rules):
    ann = "ann@example.com"
    shared = {"settings": {"stop": [ann], "seed": 4_294_967_295}, "phone": 4155550132.0}
    shared |= {"user": {"settings": {"mail": ann}, "model": [ann]}, "seen_by": {ann: 1}}
    workflow.ingest(
        [Conversation([Turn("Hi", ann)], "1", shared)], rules, store, Privacy(mask=True)
    )
    assert not any(private in traces(store) for private in (ann, "4155550132"))
    assert store.setups(ALL)[0].settings == {"stop": ["\u2022" * 15], "seed": 4_294_967_295}


@pytest.mark.parametrize("flag", ["--mask", "--no-text"])
def test_an_opening_shared_with_an_older_conversation_is_private_too(store, ingest, write, flag):
    ann = "ann@example.com"
    for reply, flags in (("Yes", []), ("No", [flag])):
        rows = [row("1", "user", ann, note=ann), row("2", "user", "Yo"), row("1", "bot", reply)]
        ingest(write("log.jsonl", rows), *flags)
    newer, older = (store.conversation(ALL, talk.id) for talk in store.conversations(ALL)[::2])
    assert (len(newer.turns), ann in repr(newer), ann in repr(older)) == (2, False, True)


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_when_all_has_gone_every_table_is_empty(store, fill, how):
    remedied = chat("Hi", "Yes", tenant="acme", time=moment(9).isoformat())
    remedied["messages"][1]["remediation"] = {"original": "zebra"}
    fill([*grovelling(), remedied, chat("Hi", "", tenant="acme", time=moment(9).isoformat())])
    add_verdict(store, store.worst(ALL)[0], "zebra", {"over_apology": True})
    check = check_drift(store)
    Alerts(store.database).record([one for one in check.alerts if one["tenant"]], check.now)
    kept = {name for name, rows in everything_in(store).items() if rows}
    assert kept == schema.metadata.tables.keys() - {"deliveries", "deletions", "old_openings"}
    if how == "prune":
        store.prune(moment(30))
    else:
        for tenant in ("acme", "birch"):
            store.delete(Filter(tenant))
    kept = {name for name, rows in everything_in(store).items() if rows}
    assert kept - {"deletions"} == {"counter", "readers", "judgings"}  # ids and hashes
    assert not any(word in traces(store) for word in ("zebra", "acme", "useless", "humble"))


def test_a_sample_is_of_whole_conversations_and_repeats(store, ingest, write):
    log = write("log.jsonl", [row(n, role, "Hi") for role in ("user", "bot") for n in range(200)])
    result = ingest(log, "--sample", 0.25)
    assert 60 < result["stored"] == 400 - result["sampled_out"] < 140
    assert {talk.turns for talk in store.conversations(ALL, limit=999)} == {2}
    assert ingest(log, "--sample", 0.25)["stored"] == 0


def test_deletion_leaves_nothing_behind(run, store, ingest, write):
    ingest(write("kept.jsonl", [chat("Hi", GROVEL, id="1", tenant="b")]))
    before, now = everything_in(store), datetime.now(UTC)
    talks = [chat("zebra " * 3000, GROVEL, id=n, tenant=t, system="zebra") for n, t in ("1a", "2b")]
    ingest(write("gone.jsonl", talks))
    verdict = {"turn_id": store.worst(ALL)[0].id, "reviewer": "zebra", "time": now, "answers": {}}
    alert = {"key": "k", "fingerprint": "f", "tenant": "a", "state": "open", "body": ["zebra"]}
    with store.database.writing() as connection:
        connection.execute(schema.verdicts.insert(), verdict)
        connection.execute(schema.alerts.insert(), alert | {"opened": now, "last_seen": now})
        connection.execute(
            schema.deliveries.insert(), {"alert_id": 1, "payload": 1, "next_try": now}
        )
    assert "zebra" in traces(store)
    for options in (["--tenant", "a"], ["--conversation", "2"]):
        assert run("store", "delete", *options, "--json").json == {"conversations": 1, "turns": 2}
    assert "zebra" not in traces(store)
    after = everything_in(store)
    assert {name for name in after if after[name] != before[name]} <= {
        "counter", "readers", "judgings", "rollups", "deletions"
    }  # fmt: skip
    assert len(after["rollups"]) == 1
    assert after["rollups"][0].totals.count(":") == before["rollups"][0].totals.count(":")
    assert next(iter(store.totals(ALL).values()))[()].flagged == {"over_apology": 1}


def test_retention(run, store, ingest, write):
    now = datetime.now(UTC)
    log = [chat("Hi", id=age, time=str(now - timedelta(age))) for age in (1, 20, 40)]
    log = write("log.jsonl", [*log, chat("Hi", id="timeless")])
    ingest(log)
    assert run("store", "prune", "--keep-days", 30, "--json").json["turns"] == 1
    result = ingest(log, "--keep-days", 10)
    assert (result["stored"], result["too_old"], result["pruned"]) == (0, 2, 1)
    assert [turn.conversation.id for turn in store.turns(ALL)] == ["1", "timeless"]
