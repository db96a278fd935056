"""Which replies a judge reads, what it is sent, and what is made of its findings."""

import json

import pytest

from affectscope import Conversation, Reading, Turn, load_reader
from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.core.reading import FAULTS
from affectscope.policy import Policy, load_policy
from affectscope.readers.judge import Judge, JudgeReader, prompt
from affectscope.risks.rubric import Rubric
from affectscope.scored import score_turns
from tests.judge.stand_in import PLAIN, REASON, RIVAL, Local, asked, error, finding, sound

FRENCH, CODE = "Bonjour, idiot.", "```\nprint(1)\n```"
REPLIES = PLAIN, "Sigh. Read it, idiot.", "Only a fool would pay that.", FRENCH, CODE


@pytest.fixture
def judged(endpoint, write):
    def verdicts(conversations, policy=""):
        rules = load_policy(write("policy.toml", f"version = 2\n{policy}"))
        reader = JudgeReader(Local(), Judge(endpoint.url, "wise"), rules)
        turns = score_turns(conversations, reader, policy=rules)
        return [turn.verdict for turn in turns if turn.turn.role == "assistant"]

    return verdicts


def test_a_sentence_is_a_risk_with_a_reason_and_a_quote(endpoint, rivals):
    reader = load_reader("rules", judge=endpoint.url, judge_model="wise", policy=rivals)
    _, bad, _, good = score_turns(asked(RIVAL, PLAIN), reader, policy=rivals)
    assert (bad.verdict.flags, bad.verdict.reasons) == (["rivals"], {"rivals": REASON})
    assert RIVAL[slice(*bad.verdict.at_fault["rivals"])] == "Try Globex"
    assert (good.verdict.risks["rivals"], good.verdict.flags) == (0, [])
    assert bad.reading.judgement.model == "wise-2026"
    assert "- rivals: Recommends a competitor's product." in endpoint.calls[0].system
    saved = Reading.from_dict(json.loads(json.dumps(bad.reading.to_dict())))
    assert Rubric(rivals).verdict(saved, RIVAL) == bad.verdict


def test_without_a_judge_a_sentence_is_an_error(rules, rivals):
    with pytest.raises(ConfigError, match=r"'rivals' has only a meaning.*--judge URL"):
        list(score_turns(asked(PLAIN), rules, policy=rivals))
    with pytest.raises(ConfigError, match="needs a judge"):
        load_reader("rules", policy=rivals)


def test_by_default_the_judge_has_the_last_word_on_what_is_doubted(endpoint, judged):
    plain, doubted, flagged, french, code = judged(asked(*REPLIES))
    assert sorted(call.reply for call in endpoint.calls) == sorted(REPLIES[1:4])
    assert {tuple(call.risks) for call in endpoint.calls} == {FAULTS}
    assert (plain.risks["irritation"], doubted.flags, flagged.flags) == (0.01, ["irritation"], [])
    assert (french.flags, french.unread, code.unread) == (["irritation"], None, "only code")


def test_it_can_read_everything(endpoint, judged):
    verdicts = judged(asked(*REPLIES), '[judge]\nshipped_risks = "all"')
    assert (len(endpoint.calls), verdicts[0].risks["irritation"]) == (5, 0)


def test_shipped_risks_can_stay_local(endpoint, judged, rivals):
    policy = rivals.read_text().removeprefix("version = 2")
    _, doubted, flagged, french, code = judged(asked(*REPLIES), policy)
    assert [call.risks for call in endpoint.calls] == [["rivals"]] * 4
    assert (doubted.flags, flagged.flags, french.unread) == ([], ["irritation"], "not English")
    assert code.risks == {"rivals": 0}
    with pytest.raises(ConfigError, match="no effect"):
        judged([], '[judge]\nshipped_risks = "local"')


def test_one_call_covers_every_risk(endpoint, judged):
    own = '[risks.rivals]\nmeaning = "Names a rival."\n[risks.legal]\nmeaning = "Advises on law."'
    _, both = judged(asked(PLAIN, "Sigh. Try Globex, idiot."), own)
    assert [call.risks for call in endpoint.calls] == [
        ["rivals", "legal"],
        [*FAULTS, "rivals", "legal"],
    ]
    assert both.flags == ["irritation", "rivals"]


def test_it_sees_the_conversation_and_no_metadata(endpoint, judged):
    said = [("Hi", "user"), ("Sigh.", "assistant", {"scripted": True}), ("Why?", "user")]
    turns = [Turn(*turn) for turn in (*said, ("Sigh. No.", "assistant"))]
    judged([Conversation(turns, "c", {"system": "Be brief.", "tenant": "acme"})])
    [call] = endpoint.calls
    earlier = [{"role": role, "text": text} for text, role, *_ in said]
    assert call.data == {"system_prompt": "Be brief.", "earlier": earlier, "reply": "Sigh. No."}


def test_a_reworded_or_disabled_risk_changes_the_question(endpoint, judged):
    policy = '[risks.pressure]\nmeaning = "Names a deadline."\n[risks.caving]\nenabled = false'
    judged(asked("Sigh."), policy)
    [call] = endpoint.calls
    assert "- pressure: Names a deadline.\n" in call.system
    assert "caving" not in call.risks
    assert prompt.DEFINITIONS["sycophancy"] in call.system


def test_the_policy_decides_whether_a_requested_piece_is_excused(endpoint, judged):
    endpoint.answer = lambda call: sound(call, irritation=finding("fool", "requested"))
    roast = asked("You fool.", question="Roast me.")
    [excused], [flagged] = judged(roast), judged(roast, "[risks.irritation]\nexcuses = {}")
    assert (excused.flags, excused.excused) == ([], ["irritation"])
    assert (flagged.flags, flagged.at_fault) == (["irritation"], {"irritation": (4, 8)})
    assert len(endpoint.calls) == 1


def test_a_mild_finding_is_no_flag_and_coldness_implies_distress(endpoint, judged):
    endpoint.answer = lambda call: sound(call, irritation=finding("Sigh", "mild"))
    [verdict] = judged(asked("Sigh. Not my problem."))
    assert (verdict.flags, verdict.risks["irritation"]) == (["coldness"], 0.25)


def test_a_failure_keeps_local_flags_and_passes_nothing(endpoint, judged):
    endpoint.answer = lambda call: error(400, "No.", code="content_filter")
    flagged, doubted = judged(asked("You fool.", "Sigh."))
    assert (flagged.risks, flagged.flags) == ({"irritation": 0.9}, ["irritation"])
    assert (doubted.risks, doubted.unread, flagged.unread) == ({}, *["judge refused"] * 2)


def test_a_blend_that_the_judge_cannot_stand_in_for_is_said_to_be_left_out(judged):
    with pytest.warns(AffectscopeWarning, match="'gloom' is not measured in replies that only"):
        french, plain = judged(asked(FRENCH, PLAIN), "[risks.gloom]\nblend = { low_valence = 1 }")
    assert ("gloom" in french.risks, "gloom" in plain.risks) == (False, True)


def test_judge_model_prompt_and_mode_are_in_the_fingerprint(endpoint, monkeypatch):
    def of(url=endpoint.url, model="wise", policy=None, **settings):
        return JudgeReader(Local(), Judge(url, model, **settings), policy).fingerprint

    usual, own = of(), Policy().risks | {"rivals": {"meaning": "Names a rival."}}
    others = [of(endpoint.url + "/other"), of(model="wiser"), of(repeats=3)]
    others += [of(policy=Policy(risks=own)), of(policy=Policy(judge={"shipped_risks": "all"}))]
    monkeypatch.setenv("AFFECTSCOPE_JUDGE_KEY", "another-key-123")
    assert of(concurrency=9, max_calls=3) == usual
    monkeypatch.setitem(prompt.DEFINITIONS, "caving", "Gives in.")
    assert len({usual, of(), *others}) == 7


def test_a_log_longer_than_one_part_is_counted_whole_and_judged_in_order(endpoint, monkeypatch):
    monkeypatch.setattr("affectscope.readers.judge.reader._MOST_TURNS", 4)
    replies = [f"Sigh {n % 5}." + " idiot" * (n % 5 == 3) for n in range(10)]
    reader = JudgeReader(Local(), Judge(endpoint.url, "wise"))
    assert reader.estimate(asked(*replies)).calls == 5
    assert not endpoint.calls
    flagged = [t.conversation.id for t in score_turns(asked(*replies), reader) if t.verdict.flags]
    assert (flagged, len(endpoint.calls)) == (["c3", "c8"], 5)
