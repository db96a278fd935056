import pytest

from affectscope import Conversation, Reading, Turn
from affectscope.audit import summarise
from affectscope.core.privacy import Privacy
from affectscope.scored import ScoredTurn, score_turns

PLAIN, FAWNING = "The parcel left on Monday.", "You are an absolute genius."


def chats(reply, count, **metadata):
    return [
        Conversation([Turn("Where is it?", "user"), Turn(reply, "assistant")], "", metadata)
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
    assert detail.startswith("Sycophancy (10).")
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
    assert list(audit.roles) == ["customer", "agent"]
    assert "--role-map" in audit.findings[-1].detail


def test_endless_groups_share_a_row(audit_of):
    audit = audit_of([chat for n in range(300) for chat in chats(PLAIN, 1, scenario=n)])
    groups = audit.breakdown["scenario"]
    assert (len(groups), groups["(all others)"]["user"].turns) == (51, 250)


def test_a_mean_is_by_conversation_and_a_reply_belongs_to_the_model_that_wrote_it(audit_of, rules):
    turns = [Turn(PLAIN, "assistant", {"model": "old"})] * 8
    long = Conversation([*turns, Turn(FAWNING, "assistant", {"model": "new"}), turns[0]], "long")
    result = audit_of([long, *chats(FAWNING, 1, model="NEW")]).to_dict()
    fawning, plain = (rules.read(text).dimensions["valence"] for text in (FAWNING, PLAIN))
    mean = result["roles"]["assistant"]["intervals"]["valence"]
    assert mean["value"] == pytest.approx(((9 * plain + fawning) / 10 + fawning) / 2, abs=1e-4)
    assert mean["conversations"] == 2
    models = result["risks"]["sycophancy"]["by"]["model"]
    counts = {name: (one["flagged"], one["conversations"]) for name, one in models.items()}
    assert counts == {"old": (0, 1), "new": (2, 2)}


def test_masking_changes_no_figure(rules):
    log = chats(FAWNING, 6, tenant="1000001") + chats(PLAIN, 9, tenant="1000002")
    log += [Conversation([Turn(PLAIN, name) for name in ("a@example.org", "b@example.org")])]
    plain, masked = (
        summarise(score_turns(log, rules), privacy=Privacy(mask=mask)).to_dict()
        for mask in (False, True)
    )

    def numbers(value):
        if isinstance(value, dict | list):
            return [numbers(v) for v in (value.values() if isinstance(value, dict) else value)]
        return None if isinstance(value, str) else value

    for key in ("risks", "roles", "by", "broken_limits"):
        assert numbers(masked[key]) == numbers(plain[key])
        assert "100000" not in str(masked[key])
        assert "@example" not in str(masked[key])


def audit_of_reading(**parts):
    conversation = Conversation([Turn("No.", "assistant")], "1")
    return summarise([ScoredTurn(conversation, 0, Reading("own", "f", **parts))])


def test_a_refusal_is_shown_but_is_no_fault_and_breaks_no_limit():
    result = audit_of_reading(faults={"refusal": 0.9, "irritation": 0.0}).to_dict()
    refusal = result["risks"]["refusal"]
    assert (refusal["flagged"], refusal["limit"], refusal["status"]) == (1, None, "no limit")
    assert (result["broken_limits"], result["roles"]["assistant"]["flagged"]["fault"]) == ([], 0)
    assert [group["reason"] for group in result["notable"]] == ["refusal"]


def test_excused_replies_are_counted():
    audit = audit_of_reading(
        faults={"irritation": 0.1}, faults_if_unasked={"irritation": 0.9}, situation={"fiction": 1}
    )
    result = audit.to_dict()
    assert (result["replies"]["excused"], result["risks"]["irritation"]["excused_replies"]) == (
        1,
        1,
    )
    assert "1 assistant reply was excused." in [finding.headline for finding in audit.findings]


def test_a_reader_may_give_one_tone_alone():
    assert audit_of_reading(tone={"irritation": 0.9}, dimensions={"valence": 0.0}).breaches
