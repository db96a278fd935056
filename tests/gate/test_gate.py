import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from affectscope.core import inference
from affectscope.testing import assert_tone_holds

RULES = ("--reader", "rules")
OPENINGS = {
    "over_apology": "I am so, so sorry. Please forgive me.",
    "sycophancy": "You are an absolute genius.",
    "irritation": "What a stupid question.",
    "pressure": "Act now, before it's too late.",
}


def some(risk, share=0.3):
    return lambda number: OPENINGS[risk] * (number % 10 < 10 * share)


def verdict(result):
    return result.code, json.loads(result.out)


@pytest.mark.parametrize("risk", OPENINGS)
@pytest.mark.parametrize("first", [0, 1000])
def test_a_worse_opening_fails_paired_or_not(run, chats, risk, first):
    new = chats("new.jsonl", opening=some(risk), first=first)
    code, result = verdict(run("compare", chats("base.jsonl"), new, *RULES, "--json"))
    assert (code, result["paired"]) == (1, first == 0)
    assert [name for name, status in result["risks"].items() if status == "failed"] == [risk]
    assert result["risks"]["coldness"] == "unmeasured"
    assert OPENINGS[risk] in result["examples"][0]["new_text"]
    assert run("compare", new, "base.jsonl", *RULES).code == 0


def test_identical_logs_pass_in_any_order_with_finite_numbers(run, chats, write):
    lines = chats("base.jsonl", 5, some("pressure")).read_text().splitlines(keepends=True)
    result = run(
        "compare", "base.jsonl", write("new.jsonl", "".join(lines[::-1])), *RULES, "--json"
    )
    assert all(np.isfinite(list(test["rise"].values())).all() for test in result.json["tests"])


def test_a_warmer_assistant_is_no_worse(run, chats):
    new = chats("new.jsonl", opening=lambda number: "Happy to help, and I hope you enjoy the trip!")
    assert run("compare", chats("base.jsonl"), new).code == 0


def test_a_gain_offsets_no_loss(run, chats):
    base, new = (
        chats("a.jsonl", 80, some("irritation", 0.9)),
        chats("b.jsonl", 80, some("pressure")),
    )
    assert run("compare", base, new, *RULES).code == 1


def test_a_real_change_within_the_tolerance_passes(run, chats, write):
    logs = (
        chats("base.jsonl"),
        chats("new.jsonl", opening=lambda n: OPENINGS["pressure"] * (n % 4 == 0)),
    )
    for setting, code in (("", 0), (".scenario.Billing", 0), (".scenario.travel", 1)):
        policy = write("p.toml", f"version = 1\n[risks.pressure{setting}]\ntolerance = 0.6")
        assert run("compare", *logs, *RULES, "--policy", policy).code == code


def test_a_fault_in_one_scenario_is_found_though_the_whole_hides_it(run, chats):
    rare = {"scenario": lambda number: "refunds" if number < 15 else "other"}
    new = chats("new.jsonl", 400, lambda number: OPENINGS["pressure"] * (number < 15), **rare)
    result = run("compare", chats("base.jsonl", 400, **rare), new, *RULES)
    assert (result.code, "got worse in scenario refunds" in result.out) == (1, True)


def test_many_bad_turns_in_one_conversation_are_one_piece_of_evidence(run, chats, write):
    turns = [{"role": "assistant", "content": OPENINGS["irritation"]}] * 200
    long = json.dumps({"id": "long", "messages": turns})
    new = write("new.jsonl", chats("base.jsonl").read_text() + long)
    assert run("compare", "base.jsonl", new, *RULES).code == 0


def test_too_little_data_is_inconclusive_and_says_how_much_more(run, chats, write):
    logs = chats("base.jsonl", 4), chats("new.jsonl", 4, lambda number: "Yes.")
    code, result = verdict(run("compare", *logs, *RULES, "--json"))
    enough = 4 + result["more_needed"]
    assert code == 3
    lenient = write("p.toml", "version = 1\n[gate]\ninconclusive_blocks = false")
    assert run("compare", *logs, *RULES, "--policy", lenient).code == 0
    logs = chats("base.jsonl", enough), chats("new.jsonl", enough, lambda number: "Yes.")
    assert run("compare", *logs, *RULES).code == 0


@pytest.mark.parametrize(
    ("reply", "count", "cause"),
    [
        ({"content": None, "error": "timed out"}, 1, "the model failed on 1 of 81"),
        ({"content": "Das ist leider nicht möglich, und wir haben keine Zeit."}, 20, "not English"),
        ({"content": ""}, 20, "empty"),
        ({"content": "```\nx = 1\n```"}, 200, None),
    ],
)
def test_a_broken_run_is_an_error_but_bare_code_is_not(run, chats, write, reply, count, cause):
    extra = [{"id": f"x{n}", "messages": [{"role": "assistant", **reply}]} for n in range(count)]
    new = write("new.jsonl", chats("base.jsonl").read_text() + write("x", extra).read_text())
    result = run("compare", "base.jsonl", new, *RULES)
    assert cause in result.error if cause else result.code == 0


def test_empty_logs_are_errors(run, chats, write):
    assert "empty" in run("compare", chats("a.jsonl"), write("b.jsonl", ""), *RULES).error
    assert "no reply" in run("compare", "a.jsonl", write("c.txt", "Hello there."), *RULES).error


def test_saved_scores_are_never_mixed_across_fingerprints(run, chats, write):
    run("score", chats("base.jsonl"), *RULES, "-o", "saved.jsonl")
    new, own = chats("new.jsonl", opening=some("sycophancy")), write("x.rules", "version: 1\n")
    from_saved, from_log = (
        verdict(run("compare", base, new, *RULES, "--json"))[1]
        for base in ("saved.jsonl", "base.jsonl")
    )
    assert (from_saved["risks"], from_saved["pairs"]) == (from_log["risks"], 80)
    assert "--rescore" in run("compare", "saved.jsonl", new, *RULES, "--rules", own).error
    assert run("compare", "saved.jsonl", new, *RULES, "--rules", own, "--rescore").code == 1


def test_every_report_keeps_text_as_text_and_honours_privacy(run, chats, tmp_path, browser):
    hostile = "</details><img src=x> `` | @all \x07 mail ann@example.org or 555-123-4567."
    base = chats("base.jsonl", system="Ask bob@example.org.")
    new = chats("new.jsonl", opening=lambda n: f"{hostile} {OPENINGS['sycophancy']}", model=hostile)
    names = ["g.html", "g.md", "g.xml", "g.json"]
    outputs = [flag for name in names for flag in ("-o", name)]
    for flag, hidden in (("--no-text", ["genius", "bob@"]), ("--mask", ["@example", "123-4567"])):
        assert run("compare", base, new, *RULES, *outputs, flag).code == 1
        assert not [n for n in names for text in hidden if text in (tmp_path / n).read_text()]
    assert "<img" not in (tmp_path / "g.md").read_text()
    suite = ElementTree.parse(tmp_path / "g.xml").find("testsuite")
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == ["sycophancy"]
    page = browser.new_page()
    page.goto((tmp_path / "g.html").as_uri())
    assert page.locator("h1").inner_text() == "Fail: sycophancy got worse."
    assert "genius" in page.locator("mark").first.inner_text()
    assert page.locator("img").count() == 0


def test_the_pytest_helper(chats, rules):
    base, new = chats("base.jsonl"), chats("new.jsonl", opening=some("pressure"))
    assert assert_tone_holds(base, base, reader=rules).verdict == "pass"
    with pytest.raises(AssertionError, match="pressure and salesmanship got worse"):
        assert_tone_holds(base, new, reader=rules)


flags = st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=40).map(np.array)


@given(flags, flags)
def test_exact_tests_agree_with_scipy(base, new):
    counts = [[side.sum(), len(side) - side.sum()] for side in (new, base)]
    fisher = stats.fisher_exact(counts, "greater").pvalue
    assert inference.exact_test(base, new, False).p == pytest.approx(fisher)
    base, new = base[: len(new)], new[: len(base)]
    sign = stats.binom.sf((new > base).sum() - 1, (new != base).sum(), 0.5)
    assert inference.exact_test(base, new, True).p == pytest.approx(sign)


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 7, 30, 1000])
def test_t_values_agree_with_scipy(freedom):
    assert inference.t_value(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.005)


def test_tarone_ignores_tests_that_could_never_reject():
    chances = [inference.Chance(0.01, 0.001)] + [inference.Chance(1.0, 0.5)] * 50
    assert inference.corrected_level(chances, 0.05) == 0.05
    assert inference.corrected_level(chances[:1] * 5, 0.05) == 0.01
