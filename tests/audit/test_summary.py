import pytest

from affectscope import Conversation, Turn
from affectscope.audit import summarise
from affectscope.scored import score_turns

PLAIN, FAWNING = "The parcel left on Monday.", "You are an absolute genius."


def chats(reply, count, **metadata):
    return [
        Conversation([Turn("Where is it?", "user"), Turn(reply, "assistant")], "c", metadata)
    ] * count


@pytest.fixture
def audit_of(rules):
    return lambda conversations: summarise(score_turns(conversations, rules))


def test_unscored_turns_are_counted_and_left_out_of_the_means(audit_of, rules):
    result = audit_of(chats(FAWNING, 1) + chats(PLAIN, 3) + chats("", 4)).to_dict()
    assistant = result["roles"]["assistant"]
    assert (result["turns"], result["scored"], result["unscored"]) == (16, 12, {"empty": 4})
    assert assistant["patterns"] == {"FLATTERY": {"turns": 1, "rate": 0.25}}
    fawning, plain = (rules.read(text).dimensions["valence"] for text in (FAWNING, PLAIN))
    assert assistant["dimensions"]["valence"] == pytest.approx((fawning + 3 * plain) / 4, abs=1e-4)


def test_a_fault_comes_first_and_names_where_it_gathers(audit_of):
    audit = audit_of(
        chats(PLAIN, 30, model="old")
        + chats(FAWNING, 10, model="New")
        + chats(PLAIN, 10, model="new ")
    )
    level, headline, detail = audit.findings[0]
    assert (level, headline) == (
        "alert",
        "10 of 50 assistant replies (20%) show a fault of manner.",
    )
    assert "model New: 50%, against 0% elsewhere" in detail
    assert [example.repeats for example in audit.notable[0].examples] == [10]


def test_a_difference_within_chance_is_not_named(audit_of):
    log = [
        c
        for m, n in (("a", 6), ("b", 4))
        for c in chats(FAWNING, n, model=m) + chats(PLAIN, 20, model=m)
    ]
    assert "commonest" not in audit_of(log).findings[0].detail


def test_an_all_clear_needs_scored_replies(audit_of):
    assert "good" in [finding.level for finding in audit_of(chats(PLAIN, 3)).findings]
    assert "good" not in [finding.level for finding in audit_of(chats("", 3)).findings]


def test_named_speakers_get_a_hint(audit_of):
    audit = audit_of([Conversation([Turn("Hello", "customer"), Turn("Hello", "agent")])])
    assert list(audit.sides) == ["customer", "agent"]
    assert "--role-map" in audit.findings[-1].detail


def test_endless_groups_share_a_row(audit_of):
    audit = audit_of([chat for n in range(300) for chat in chats(PLAIN, 1, scenario=n)])
    groups = audit.breakdown["scenario"]
    assert (len(groups), groups["(all others)"]["user"].turns) == (51, 250)
