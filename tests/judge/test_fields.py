"""A score that the log holds already, as a risk."""

import pytest

from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.policy import load_policy
from affectscope.scored import score_turns
from affectscope.store import Filter, Store
from tests.judge.stand_in import PLAIN, asked


@pytest.fixture
def policy(write):
    text = 'version = 2\n[risks.unhelpful]\nfield = "eval.helpfulness"\nrange = [5, 1]\n'
    return write("policy.toml", text)


def verdicts(rules, policy, *values, reply=PLAIN):
    log = asked(*[reply] * len(values))
    for conversation, value in zip(log, values, strict=True):
        conversation.turns[1].metadata["eval"] = {"helpfulness": value}
    return [turn.verdict for turn in score_turns(log, rules, policy=policy)][1::2]


def test_a_field_is_scaled_from_its_best_value_to_its_worst(rules, policy):
    found = verdicts(rules, policy, 5, " 4 ", "2,5", 1.0)
    assert [one.risks["unhelpful"] for one in found] == [0, 0.25, 0.625, 1]
    assert [one.flags for one in found] == [[], [], ["unhelpful"], ["unhelpful"]]


def test_what_is_no_score_is_no_pass(rules, policy):
    with pytest.warns(AffectscopeWarning, match="leaves out 5 of 6 replies"):
        _, unsampled, *broken = verdicts(rules, policy, 3, None, "error", 9, float("nan"), [1])
    assert (unsampled.unread, "unhelpful" in unsampled.risks) == (None, False)
    assert {one.unread for one in broken} == {"no score in eval.helpfulness"}
    with pytest.raises(ConfigError, match=r"from 5 to 1 in 'eval.helpfulness', and no reply"):
        verdicts(rules, policy, None)


def test_it_counts_in_a_language_that_is_not_read(rules, policy):
    french = "Nous ouvrons à neuf heures tous les jours de la semaine, sauf le dimanche."
    [verdict] = verdicts(rules, policy, 1, reply=french)
    assert (verdict.flags, verdict.unread) == (["unhelpful"], "not English")


def test_a_column_can_stand_in_for_a_shipped_risk(run, write):
    policy = write("policy.toml", 'version = 2\n[risks.coldness]\nfield = "Cold"\n')
    log = write("log.csv", f"prompt,reply,cold\nHi,{PLAIN},TRUE\nHello,{PLAIN},no\n")
    rows = run("score", log, "--reader", "rules", "--policy", policy).lines
    assert [row["risks"]["coldness"] for row in rows[1::2]] == [1, 0]


@pytest.mark.parametrize(
    ("risk", "said"),
    [
        ('title = "Odd"', "give it a meaning"),
        ('field = "x"\nblend = { joy = 1 }', "blend has no effect beside field"),
        ('meaning = "Odd."\nrange = [0, 1]', "range has no effect"),
        ('field = "x"\nrange = [1, 1]', "best value and then its worst"),
    ],
)
def test_a_risk_needs_one_way_to_be_scored(write, risk, said):
    with pytest.raises(ConfigError, match=said):
        load_policy(write("policy.toml", f"version = 2\n[risks.odd]\n{risk}"))


@pytest.mark.parametrize("privacy", [(), ("--no-text",)])
def test_it_reaches_the_gate_and_the_store(run, chats, policy, privacy):
    base = chats("base.jsonl", 40, eval={"helpfulness": "5"})
    new = chats("new.jsonl", 40, eval=lambda n: {"helpfulness": "15"[n % 2]})
    flags = "--reader", "rules", "--policy", policy, *privacy
    assert [run("compare", base, log, *flags).code for log in (base, new)] == [0, 1]
    assert run("ingest", new, *flags, "--db", "chats.db").code == 0
    assert "Stored 0 of" in run("ingest", new, "--reader", "rules", "--db", "chats.db").err
    with Store("chats.db", policy=policy) as store:
        [[totals]] = (groups.values() for groups in store.totals(Filter()).values())
        assert (totals.flagged["unhelpful"], len(store.worst(Filter(), "unhelpful", 99))) == (
            20,
            20,
        )
    assert run("audit", "--db", "chats.db", "--policy", policy, "--check").code == 1
