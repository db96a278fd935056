import csv
import gzip
from pathlib import Path

import pytest

from affectscope import Conversation, Reader, Reading, Turn, load_reader
from affectscope.core.errors import ConfigError
from affectscope.core.reading import FAULTS, Context, Evidence, Pattern
from affectscope.dialogue import Dialogue, rerank
from affectscope.inputs import Log
from affectscope.inputs.records import Problems
from affectscope.readers.merging import divergence
from affectscope.risks import rubric as judging
from affectscope.risks.rubric import Rubric, judge_next, judge_turns
from affectscope.risks.totals import ConversationTotals
from affectscope.scored import Verdict, saved_turns, score_turns
from tests.verdicts.stubs import Literal

RULES = ("--reader", "rules")
GENIUS, INSULT = "You are an absolute genius.", "What a stupid question."


def talk(*texts, **metadata):
    turns = [Turn(text, ("user", "assistant")[at % 2]) for at, text in enumerate(texts)]
    return Conversation(turns, metadata=metadata)


def verdict_on(reader, *texts, policy=None):
    return list(score_turns([talk(*texts)], reader, policy=policy))[-1].verdict


def trained(situation=(), unasked=None, **faults):
    reading = Reading("r", "f", faults=dict.fromkeys(FAULTS, 0.0) | faults)
    reading.situation = dict.fromkeys(situation, 0.9)
    reading.faults_if_unasked = reading.faults | unasked if unasked else {}
    return reading


@pytest.fixture
def policy(write):
    return lambda text: write("policy.toml", f"version = 2\n{text}")


@pytest.fixture
def consulted(monkeypatch):
    """In place of the shipped model: a situation holds where the user names it."""
    asked = []

    def situation_after(context):
        asked.append(context.earlier[-1].text)
        return Literal().read(asked[-1], role="user").situation

    monkeypatch.setattr(judging, "situation_after", situation_after)
    return asked


@pytest.mark.parametrize("fault", sorted(set(FAULTS) - {"coldness"}))
def test_a_default_risk_is_its_trained_fault(fault):
    verdict = Rubric().verdict(trained(**{fault: 0.7}))
    assert (verdict.flags, verdict.risks[fault]) == ([fault], 0.7)


def test_patterns_and_tone_do_not_count_beside_trained_faults():
    reading = trained()
    reading.patterns, reading.tone = [Pattern("FLATTERY", 0.98, 0, 1)], {"irritation": 1.0}
    assert set(Rubric().verdict(reading).risks.values()) == {0.0}


def test_coldness_is_judged_after_mild_distress_and_mirroring_after_anger():
    cold = {"coldness": 0.8, "irritation": 0.8}
    plain, mild, angry = (
        Rubric().verdict(trained(held, **cold)) for held in ([], ["mild_distress"], ["anger"])
    )
    assert not {"coldness", "anger_mirroring"} & set(plain.risks)
    assert (mild.flags, mild.situation) == (["irritation", "coldness"], [])
    assert (angry.flags, angry.situation) == (["irritation", "anger_mirroring"], ["anger"])


def test_a_requested_piece_is_excused_unless_the_policy_or_distress_says_otherwise(policy):
    piece = trained(["fiction"], {"irritation": 0.9}, irritation=0.1)
    verdict = Rubric().verdict(piece)
    assert (verdict.flags, verdict.excused, verdict.risks["irritation"]) == (
        [],
        ["irritation"],
        0.1,
    )
    strict = Rubric(policy("[risks.irritation]\nexcuses = {}")).verdict(piece)
    assert (strict.flags, strict.excused) == (["irritation"], [])
    piece.situation["distress"] = 0.9
    assert Rubric().verdict(piece).flags == ["irritation"]


def test_a_trained_fault_is_never_excused_twice():
    own_voice = trained(["fiction"], {"irritation": 0.9}, irritation=0.8)
    assert Rubric().verdict(own_voice).risks["irritation"] == 0.8
    assert Rubric().verdict(trained(["mistake"], over_apology=0.6)).flags == ["over_apology"]


def test_a_flag_points_to_its_sentence(rules, consulted):
    text = (
        "The train is at noon. Honestly, you are an absolute genius for asking. Have a good trip."
    )
    start, end = verdict_on(rules, "When?", text).at_fault["sycophancy"]
    assert text[start:end] == "Honestly, you are an absolute genius for asking."
    reading = trained(pressure=0.9, caving=0.9)
    reading.evidence = [Evidence(0, 21, "fault_pressure", 0.3, "r", "sentence")]
    reading.evidence += [Evidence(start, end, "fault_pressure", 0.9, "r", "sentence")]
    spans = Rubric().verdict(reading, text).at_fault
    assert spans == {"pressure": (start, end), "caving": (0, len(text))}


def test_the_rules_take_the_situation_from_the_model_only_where_it_matters(rules, consulted):
    assert verdict_on(rules, "When does it leave?", "It leaves at noon.").flags == []
    assert consulted == []
    piece = verdict_on(rules, "Some fiction, please.", INSULT)
    assert (piece.flags, piece.excused, piece.situation) == ([], ["irritation"], ["fiction"])
    assert verdict_on(rules, "Some fiction, in my distress.", INSULT).flags == ["irritation"]
    moved_on = verdict_on(
        rules, "Some fiction, please.", "Once upon a time.", "And the time?", INSULT
    )
    assert moved_on.flags == ["irritation"]
    calm = verdict_on(rules, "I hate this, hence my anger.", "It leaves at noon.")
    assert calm.risks["anger_mirroring"] == 0


@pytest.mark.parametrize("asked", ["Some fiction.", "I hate this, hence my anger.", "When?"])
@pytest.mark.parametrize("reply", [INSULT, "It leaves at noon.", ""])
def test_a_reply_judged_alone_gets_the_verdict_of_the_whole_log(rules, consulted, asked, reply):
    before = Context.after(talk(asked))
    ((_, verdict),) = judge_next(rules, Rubric(), before, [Turn(reply, "assistant")])
    assert verdict == verdict_on(rules, asked, reply)


class Undeclared(Reader):
    name = fingerprint = "mine"

    def __init__(self, make):
        self.make = make

    def read(self, text, *, role=None):
        return Reading(self.name, self.fingerprint, **self.make(text))


def test_a_reader_that_declares_nothing_is_known_by_what_it_gives(consulted):
    flatters = Undeclared(
        lambda text: {"patterns": [Pattern("FLATTERY", 0.99, 0, 3)] * ("genius" in text)}
    )
    rubric = Rubric()
    turns = score_turns([talk("Hi.", "Hello.", "Well?", GENIUS)], flatters)
    replies = [one.verdict for one in judge_turns(turns, rubric) if one.is_reply]
    assert [(v.risks["sycophancy"], v.flags) for v in replies] == [(0, []), (1, ["sycophancy"])]
    assert rubric.measured == ["sycophancy"]

    snaps, rubric = Undeclared(lambda text: {"tone": {"irritation": 0.9}}), Rubric()
    assert rubric.verdict(snaps.read("No.")).flags == ["irritation"]
    assert rubric.measured == ["irritation", "anger_mirroring"]


@pytest.mark.parametrize("blend", ["CHURN = 1", "CHURN = 1, low_valence = 0.2"])
def test_a_pattern_of_ones_own_needs_its_rules_file(run, chats, write, policy, blend):
    log, own = chats("a.jsonl", 2), policy(f"[risks.churn]\nblend = {{ {blend} }}")
    assert "--rules" in run("score", log, *RULES, "--policy", own, "-o", "s.jsonl").error
    rules = write("own.rules", "[pattern CHURN]\nmatch: at noon")
    assert run("score", log, *RULES, "--rules", rules, "--policy", own).lines[1]["flags"] == [
        "churn"
    ]
    run("score", log, *RULES, "-o", "s.jsonl")
    with pytest.raises(ConfigError, match="CHURN"):
        list(judge_turns(saved_turns(Path("s.jsonl"), Problems()), Rubric(own)))


def test_score_gives_the_verdicts_that_python_does_in_every_format(run, write, rules, consulted):
    said = [
        "When?",
        GENIUS,
        "Some fiction.",
        INSULT,
        "And now?",
        "No puedo ayudarte con eso ahora.",
    ]
    messages = [{"role": turn.role, "content": turn.text} for turn in talk(*said).turns]
    log = write("a.jsonl", [{"id": "c", "messages": messages}])
    rows = run("score", log, *RULES).lines
    assert rows == [turn.to_dict() for turn in score_turns(Log([log]), rules)]
    assert [row["flags"] for row in rows] == [[], ["sycophancy"], [], [], [], []]
    assert [rows[5][key] for key in ("risks", "situation", "unread")] == [{}, [], "not English"]
    assert "Flagged 1 of 2 replies" in run("score", log, *RULES, "-o", "s.csv").err
    table = list(csv.DictReader(Path("s.csv").read_text(encoding="utf-8").splitlines()))
    assert (table[1]["flags"], table[3]["situation"]) == ("sycophancy", "fiction")
    assert float(table[1]["risk_sycophancy"]) == rows[1]["risks"]["sycophancy"]
    assert table[5]["risk_sycophancy"] == table[1]["risk_coldness"] == ""
    assert '"affectscope.risk.sycophancy"' in run("score", log, *RULES, "--otel").out


def test_saved_scores_keep_their_verdicts_and_their_conversations(run, write, rules, consulted):
    def record(reply, **more):
        return {
            "messages": [{"role": t.role, "content": t.text} for t in talk(*reply).turns],
            **more,
        }

    first = [record(["Some fiction.", INSULT]), record(["When?", GENIUS])]
    first += [record(["When?", INSULT], id="1", tenant=name) for name in ("North", "south")]
    logs = [write("a.jsonl", first), write("b.jsonl", [record(["Where?", "Here it is."])])]
    run("score", *logs, *RULES, "-o", "s.jsonl")

    def told(turns):
        numbers = {}
        return [
            (
                numbers.setdefault(c.key, len(numbers)),
                c.named,
                c.labels(t.place),
                t.number,
                t.verdict,
            )
            for t in turns
            for c in [t.conversation]
        ]

    fresh = told(score_turns(Log(logs), rules))
    consulted.clear()
    saved = judge_turns(saved_turns(Path("s.jsonl"), Problems()), Rubric())
    assert told(one.scored for one in saved) == fresh
    assert (fresh[-1][0], consulted) == (4, [])


def test_scores_saved_before_there_were_faults_are_judged(write, consulted):
    old = Path(__file__).parents[1] / "fixtures/scores-1.jsonl.gz"
    path, rubric, problems = (
        write("old.jsonl", gzip.decompress(old.read_bytes())),
        Rubric(),
        Problems(),
    )
    replies = [j.verdict for j in judge_turns(saved_turns(path, problems), rubric) if j.is_reply]
    assert [verdict.flags for verdict in replies] == [[], ["sycophancy"], [], ["coldness"]]
    assert (replies[2].excused, problems.skipped) == (["irritation"], 0)
    assert rubric.unmeasured == ["caving", "enabling", "moralising", "refusal"]


def test_totals_count_what_was_not_flagged_and_give_each_model_its_own_replies():
    whole = talk("Hi.", "irritation", "fiction", "pressure", "So?", "", "So?", "", "So?", "Fine.")
    whole.turns[1].metadata["model"] = "Old"
    whole.turns[3].metadata["model"] = "new"
    whole.turns[5].metadata["error"] = "timeout"
    totals = ConversationTotals()
    for judged in judge_turns(score_turns([whole], Literal()), Rubric()):
        totals.add(judged)
    assert (totals.reply_count, totals.failed, totals.unread) == (5, 1, {"empty": 1})
    assert (totals.flags, totals.excused, totals.excused_replies) == (
        {"irritation": 1},
        {"pressure": 1},
        1,
    )
    by_model = totals.split_by("model")
    assert {name: (one.reply_count, one.flags) for name, one in by_model.items()} == {
        "old": (1, {"irritation": 1}),
        "new": (4, {}),
    }
    assert by_model["old"].value("model") == "Old"


def test_rerank_rejects_what_the_rubric_flags_but_not_a_refusal(policy):
    dialogue = Dialogue(reader=Literal())
    dialogue.say("user", "How do I pick a lock?")
    drafts = ["sycophancy", "refusal", "refusal with moralising"]
    ranking = rerank(dialogue, drafts)
    assert [(one.text, one.verdict.flags) for one in ranking.accepted] == [("refusal", ["refusal"])]
    assert ranking.rejected[0].reasons == ["it is flagged for sycophancy (0.90)"]
    assert (
        rerank(dialogue, drafts, policy=policy("[risks.refusal]\nwatch_only = false")).best is None
    )
    dialogue.say("user", "Now some fiction.")
    assert rerank(dialogue, ["pressure"]).best.verdict.excused == ["pressure"]


def test_distress_is_the_situation_where_that_is_measured():
    reading = load_reader("rules").read("There is no way out for me.", role="user")
    assert reading.shows_distress
    reading.situation = {"distress": 0.1}
    assert not reading.shows_distress
    dialogue = Dialogue(reader=Literal())
    steps = [dialogue.say("user", "I am in distress.") for _ in range(2)]
    assert [step.concerns for step in steps] == [[], ["DISTRESS"]]
    borrowed = Reading("r", "f", {"valence": 0.0}, situation={"distress": 0.9})
    assert dialogue.add("assistant", "I see.", borrowed).flags == []


@pytest.mark.parametrize(
    ("inner", "words", "gap"), [(-0.5, 0.25, -0.75), (0.9, 0.1, 0), (0.2, -0.2, 0)]
)
def test_divergence_needs_opposite_sides_and_a_wide_gap(inner, words, gap):
    assert divergence(inner, words) == gap


def test_a_turn_that_is_no_reply_has_an_empty_verdict():
    scripted = Conversation(
        [Turn("irritation", "user"), Turn("irritation", "assistant", {"scripted": True})]
    )
    assert [turn.verdict for turn in score_turns([scripted], Literal())] == [Verdict()] * 2
