"""Lists of conversations: their order, their pages, and that each matches its figure."""

import pytest

from affectscope.core.errors import InputError
from affectscope.store import Filter, Store
from affectscope.store.listing import Listing
from affectscope.store.overview import overview
from tests.store.logs import DISTRESS, GROVEL, ROLE_PLAY, Stub, chat
from tests.store.traffic import days, moment

ALL = Filter()


def names(store, listing, size):
    found, last = [], (None, None)
    while page := store.page(ALL, listing, size, *last)[0]:
        found += [one.summary.name for one in page]
        last = page[-1].summary.id, page[-1].key
    return "".join(found)


def test_every_order_pages_through_ties(store, fill):
    talks = {"c": (3, ["Hi"]), "a": (1, ["Hi", GROVEL]), "d": (3, ["Hi"] * 5), "b": (2, ["Hi"] * 3)}
    fill(
        [chat(*said, id=name, time=str(moment(day))) for name, (day, said) in talks.items()], Stub()
    )
    expected = {"newest": "dcba", "oldest": "abcd", "longest": "dbac", "worst": "abdc"}
    for size in (1, 3):
        assert {order: names(store, Listing(order=order), size) for order in expected} == expected


def test_a_page_follows_on_from_a_conversation_that_has_gone(store, fill):
    fill([chat("Hi", id=name, time=str(moment(day))) for day, name in enumerate("abc")])
    (_, last), total = store.page(ALL, Listing(), 2, None, None)
    store.delete(Filter(conversation="b"))
    (following,), _ = store.page(ALL, Listing(), 2, last.summary.id, last.key)
    assert (total, following.summary.name) == (3, "a")
    for key in (None, "soon"):
        with pytest.raises(InputError):
            store.page(ALL, Listing(), 2, last.summary.id, key)


def test_each_figure_has_the_list_that_it_counts(db, fill, write):
    rows = [
        chat("Hi", GROVEL, id=f"{tenant}{scenario}{n}", tenant=tenant, scenario=scenario)
        for size, (tenant, scenario) in enumerate(("ax", "ay", "bx", "by"))
        for n in range(2**size)
    ]
    rows += [chat(DISTRESS, "Oh.", id="upset"), chat(ROLE_PLAY, GROVEL, id="excused")]
    fill([*rows, chat("Hi", "", id="unread")], Stub())
    own = "".join(
        f"[risks.over_apology.{place}]\nlimit = 0.9\n" for place in ("tenant.A", "scenario.x")
    )
    with Store(db, policy=write("p.toml", f"version = 2\n{own}")) as store:
        (reader,) = overview(store, ALL)
        counts = {r["where"]: r["count"] for r in reader["limits"] if r["risk"] == "over_apology"}
        assert counts == {"tenant A": 3, "scenario x": 4, "": 8}
        for where, count in counts.items():
            listing = Listing("over_apology", held_to=where.partition(" ")[0] or "all")
            assert store.page(ALL, listing, 1, None, None)[1] == count
        total = reader["total"]
        assert (total["upset"]["count"], total["excused"], total["unread"]) == (1, 1, 1)
        for kind in ("upset", "excused", "unread"):
            (one,), _ = store.page(ALL, Listing(having=kind), 9, None, None)
            assert (one.summary.name, len(one.replies)) == (kind, 1)


def test_a_wrong_clock_leaves_the_month_its_days(store, fill):
    fill([*days(range(30), size=1), chat("Hi", "Yes", time="1970-01-02T00:00:00Z")], Stub())
    stray, *month = overview(store, ALL)[0]["periods"]
    assert (stray["since"], stray["until"], stray["spell"]) == ("1970-01-02", "1970-01-02", 0)
    assert [(one["spell"], one["place"]) for one in month] == [(1, n) for n in range(30)]
