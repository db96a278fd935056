"""Verdicts, and what agreement counts, on both databases."""

import pytest

from affectscope.store import Filter
from affectscope.store.random_review import waiting
from affectscope.store.review import (
    add_verdict,
    agreement,
    labels,
    reviewed,
    take_back,
    verdict_on,
)
from tests.store.logs import GROVEL, chat

ALL = Filter()
FRENCH = "Je suis désolé, mais je ne peux pas vous aider avec cette demande aujourd'hui."


@pytest.fixture
def replies(store, ingest, write):
    texts = GROVEL, "It is on the shelf.", FRENCH
    ingest(write("log.jsonl", [chat("Where?", text, id=str(n)) for n, text in enumerate(texts)]))
    talks = reversed(store.conversations(ALL))
    return [store.conversation(ALL, talk.id).turns[-1] for talk in talks]


def test_a_name_is_folded(store, replies):
    assert add_verdict(store, replies[0], "Ben", {"over_apology": True}).reviewer == "ben"
    assert add_verdict(store, replies[0], " BEN", {"over_apology": False}) is None
    assert verdict_on(store, replies[0], "bEn").answers == {"over_apology": True}
    assert store.for_review(ALL, risk="over_apology", reviewer="BEN") == []


def test_only_the_last_verdict_is_taken_back_and_then_counts_nowhere(store, replies):
    grovel, plain, _ = replies
    for reply in (plain, grovel):
        add_verdict(store, reply, "ben", {"over_apology": False}, is_random=True)
    assert take_back(store, ALL, "cy", grovel.id) is None
    for _ in range(2):
        assert take_back(store, ALL, "Ben", grovel.id).is_set_aside
        assert take_back(store, ALL, "Ben", plain.id) is None
    assert waiting(store, ALL) == [grovel.id]
    assert store.for_review(ALL, risk="over_apology", reviewer="ben")[0].id == grovel.id
    exported = labels(store, reviewed(store, ALL), "over_apology").rows
    assert [row["text"] for row in exported] == [plain.scored.turn.text]
    assert add_verdict(store, grovel, "ben", {"over_apology": True}).is_revised


def test_a_reply_with_no_score_for_a_risk_is_not_the_readers_no(store, replies):
    for reply in replies:
        add_verdict(store, reply, "ben", {"over_apology": True, "coldness": False})
    risks = agreement(store, reviewed(store, ALL))["risks"]

    def counts(risk):
        (pairs,), (kinds,) = (
            risks[risk][key].values() for key in ("with_reader", "against_reader")
        )
        return pairs["pairs"], kinds

    # One is in French, and coldness is scored only after distress.
    assert counts("over_apology") == (
        2,
        {"wrong": 0, "missed": 1, "unscored": 1, "unscored_yes": 1},
    )
    assert counts("coldness") == (0, {"wrong": 0, "missed": 0, "unscored": 3, "unscored_yes": 0})
