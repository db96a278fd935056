import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import cycle

import pytest

from affectscope.core.transcript import Conversation, Turn
from affectscope.scored import score_turns
from affectscope.store import Filter, Privacy
from affectscope.store.live import pack
from tests.store.logs import texts_by_conversation, traces

ALL = Filter()


@pytest.fixture
def exchange(store, rules):
    def add(texts, response, name="", **options):
        roles = cycle(["user", "assistant"])
        turns = [Turn(text, next(roles)) for text in texts]
        turns[-1].metadata = {"response_id": response}
        scored = list(score_turns([Conversation(turns, name, {"tenant": "acme"})], rules))
        return store.add(scored[-2:], **options)

    return add


@pytest.mark.parametrize("name", ["", "c1"])
def test_repeated_history_is_stored_once(exchange, store, name):
    added = [exchange("abcdef"[:size], size, name) for size in (2, 2, 4, 6, 4)]
    assert added == [2, 0, 2, 2, 0]
    assert texts_by_conversation(store, ALL) == [list("abcdef")]
    assert [turn.number for turn in store.turns(ALL)] == list(range(6))


def test_two_people_who_open_alike_stay_two(exchange, store):
    for response, texts in enumerate(["ab", "ab", "abcd", "abxy"]):
        exchange(texts, response)
    assert sorted(texts_by_conversation(store, ALL)) == [list("abcd"), list("abxy")]


def test_a_second_try_and_a_shortened_history_add_only_what_is_new(exchange, store):
    for response, texts in enumerate(["ab", "abcd", "abcD", "cDef", "cDefgh"]):
        exchange(texts, response, "c1")
    assert texts_by_conversation(store, ALL) == [list("abcdDefgh")]


def test_history_that_was_never_seen_is_read_if_there_is_a_reader(exchange, rules):
    assert exchange("abcd", 1, "c1") == 2
    assert exchange("abcd", 2, "c2", reader=rules) == 4


def test_from_threads(exchange, store, rules):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda n: exchange("ab", n // 2), range(24))) == 24
    assert store.totals(ALL)[rules.fingerprint][()].stored == 12


def packed(privacy, tenant="Acme"):
    turns = [Turn("Mail ann@example.com", "user"), Turn("Yes", "assistant")]
    about = {"tenant": tenant, "time": datetime.now(UTC).isoformat()}
    return json.dumps(pack(Conversation(turns, "c1", about), {}, privacy))


@pytest.mark.parametrize("privacy", [Privacy(mask=True), Privacy(no_text=True)])
def test_a_packed_exchange_is_private_and_is_stored_once(store, rules, privacy):
    waiting = packed(privacy)
    assert "ann@" not in waiting
    assert [store.add_packed(json.loads(waiting), rules) for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("privacy", [Privacy(mask=True), Privacy(no_text=True)])
def test_an_exchange_that_waited_obeys_stricter_flags(store, rules, privacy):
    assert store.add_packed(json.loads(packed(Privacy())), rules, privacy) == 2
    assert "ann@" not in traces(store)


def test_an_exchange_that_waited_does_not_undo_a_deletion(store, rules):
    waiting = [packed(Privacy()), packed(Privacy(), "birch")]
    store.delete(Filter("acme"))
    waiting.append(packed(Privacy()))
    assert [store.add_packed(json.loads(one), rules) for one in waiting] == [0, 2, 2]
