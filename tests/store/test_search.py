"""The index of words, on both databases."""

import sys

import pytest
from sqlalchemy import event, text

from affectscope.store import Filter, search
from affectscope.store.listing import Listing
from tests.store.logs import chat, everything_in, traces
from tests.store.traffic import moment

ALL = Filter()
only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def found(store, words, where=ALL):
    return sorted(one.name for one in store.conversations(where, search=words))


def test_a_search_is_an_id_or_the_words_of_one_turn_and_never_syntax(store, fill):
    fill(
        [
            chat("My REFUND is late, near the Café.", "Not or and.", id="Ab-12", tenant="a"),
            chat("The refund came.", "It was late.", id="x", tenant="b"),
            chat("我想退款。", "x" * 5000, id="%", tenant="b"),
            chat("Hi", id="q" * 300, tenant="a"),
        ]
    )
    expected = {
        "refund": ["Ab-12", "x"],
        " late  Refund ": ["Ab-12"],
        "CAFE\u0301": ["Ab-12"],
        "退款": ["%"],
        "x" * 400: ["%"],
        "ab-12": ["Ab-12"],
        "ab": ["Ab-12"],
        "%": ["%"],
        '"refund': ["Ab-12", "x"],
        "NOT OR AND": ["Ab-12"],
        "refund -late": ["Ab-12"],
        "refund OR came": [],
        "ref*": [],
        "words:refund": [],
        "refund | !came')--": ["x"],
        "_": [],
        "\0\ud800": [],
    }
    assert {words: found(store, words) for words in expected} == expected
    assert len(found(store, "q" * 300)) == 1
    assert found(store, "refund", Filter("b")) == ["x"]
    assert store.page(Filter("b"), Listing(search="café"), 9, None, None) == ([], 0)


def test_a_match_names_its_turn_and_quotes_it_as_the_conversation_grows(store, fill):
    late = "So. " * 100 + "The Zebra ran, and a zebra hid." + " So." * 100
    fill([chat("Hi", "Zebras?", id="1")])
    fill([chat("Hi", "Zebras?", "Yes", late, id="1")])
    (one,), total = store.page(ALL, Listing(search="zebra"), 9, None, None)
    before, *runs, after = one.match["quote"]
    assert (total, one.match["turn"], runs) == (1, 3, ["Zebra", " ran, and a ", "zebra"])
    assert (before[0], after[-1], len(before + after) < 240) == ("…", "…", True)


@pytest.mark.parametrize(("flag", "kept"), [("--mask", ["c-7"]), ("--no-text", [])])
def test_it_holds_no_more_than_the_text(store, ingest, write, flag, kept):
    ingest(write("log.jsonl", [chat("Write to quagga@example.com", "No", id="c-7")]), flag)
    assert (found(store, "quagga"), found(store, "write"), found(store, "c-7")) == (
        [],
        kept,
        ["c-7"],
    )
    assert "uagga" not in traces(store)


def many(tenant, word, day):
    time = moment(day).isoformat()
    return [
        chat(f"{n}{word} shared", id=f"{day}-{n}", tenant=tenant, time=time) for n in range(300)
    ]


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_deleted_words_leave_the_file(store, fill, how, monkeypatch):
    monkeypatch.setattr(search, "_PAGES_AT_ONCE", 1)
    for day in range(3):  # so that the index has several segments
        fill(many("a", "quagga", day) + many("b", "okapi", day + 10))
    assert len(found(store, "7quagga")) == 3
    store.delete(Filter("a")) if how == "delete" else store.prune(moment(5))
    assert (found(store, "7quagga"), len(found(store, "7okapi shared"))) == ([], 3)
    assert "uagga" not in traces(store)
    assert len(everything_in(store)["turn_words"]) == 900


@only_sqlite
def test_a_deletion_that_was_killed_is_finished_by_the_next(store, fill, monkeypatch):
    fill(many("a", "quagga", 0) + many("b", "okapi", 0))
    with monkeypatch.context() as patch:
        patch.setattr(search, "purge", lambda _: sys.exit())
        with pytest.raises(SystemExit):
            store.delete(Filter("a"))
    assert "uagga" in traces(store)
    assert store.delete(Filter("a")) == (0, 0)
    assert "uagga" not in traces(store)
    with store.database.writing() as connection:
        connection.execute(
            text("INSERT INTO word_index(word_index, rank) VALUES('integrity-check', 1)")
        )


def test_a_search_scans_no_turns(store, fill):
    fill(many("a", "quagga", 0))
    asked, plans = [], []

    def note(connection, cursor, statement, parameters, *_):
        asked.extend([(statement, parameters)] * ("turn_words" in statement))

    event.listen(store.database._engine, "before_cursor_execute", note)
    store.page(Filter("a"), Listing(search="7quagga"), 50, None, None)
    event.remove(store.database._engine, "before_cursor_execute", note)
    with store.database.reading() as connection:
        explain = "EXPLAIN QUERY PLAN "
        if not store.database.is_file:
            explain = "EXPLAIN "
            connection.execute(text("SET LOCAL enable_seqscan = off"))  # a small table favours one
        for statement, parameters in asked:
            plans.append(str(connection.exec_driver_sql(explain + statement, parameters).all()))
    assert sum("word_index" in plan for plan in plans) >= 2  # the page, and its total
    assert not any(scan in str(plans) for scan in ("SCAN turn", "Seq Scan on turn"))
