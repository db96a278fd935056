import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from affectscope.testing import assert_tone_holds
from tests.browsing import check_page, follow, shown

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
        ({"content": None}, 20, "no content"),
        ({"content": "[REDACTED]"}, 20, "redacted"),
    ],
)
def test_a_broken_run_is_an_error_for_the_gate_and_the_audit_alike(
    run, chats, write, reply, count, cause
):
    extra = [{"id": f"x{n}", "messages": [{"role": "assistant", **reply}]} for n in range(count)]
    new = write("new.jsonl", chats("base.jsonl").read_text() + write("x", extra).read_text())
    assert cause in run("compare", "base.jsonl", new, *RULES).error
    assert cause in run("audit", new, *RULES, "--check").error
    assert run("audit", new, *RULES).code == 0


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


CODE = "```\nx = 1\n```"


def exchanges(*replies):
    said = [(("user", f"And step {n}?"), ("assistant", text)) for n, text in enumerate(replies)]
    return [{"role": role, "content": text} for pair in said for role, text in pair]


def log_of(count, *replies, named=True):
    return [
        {"id": f"c{n}" if named else None, "messages": exchanges(*replies)} for n in range(count)
    ]


@pytest.mark.parametrize("last", ["", CODE, "Das ist leider nicht möglich, wir haben keine Zeit."])
def test_a_rise_in_unread_replies_is_never_a_pass(run, write, last):
    fine = ["Turn the valve."] * 11
    base, new = (
        write(f"{n}.jsonl", log_of(30, *fine, end)) for n, end in enumerate((fine[0], last))
    )
    lenient = write("p.toml", "version = 2\n[gate]\ninconclusive_blocks = false")
    result = run("compare", base, new, *RULES, "--policy", lenient)
    assert (result.code, "more replies could not be read" in result.out) == (3, True)
    assert [run("compare", new, other, *RULES).code for other in (base, new)] == [0, 0]


def test_a_log_with_nothing_to_read_names_the_cause(run, chats, write):
    code = write("code.jsonl", log_of(40, CODE))
    for command in (["compare", chats("base.jsonl"), code], ["audit", code, "--check"]):
        assert "none of its replies could be read (40 only code)" in run(*command, *RULES).error


@pytest.mark.parametrize("named", [True, False])
def test_a_rerun_that_lost_over_a_fifth_is_never_a_pass(run, write, named):
    whole, cut = (log_of(50, *["Turn the valve."] * length, named=named) for length in (2, 1))
    base = write("base.jsonl", whole)
    for new, code in ((whole[:40], 0), (whole[:39], 3), (whole[:39] + cut[39:], 3)):
        result = run("compare", base, write("new.jsonl", new), *RULES)
        assert (result.code, "11 of the base's 50" in result.out) == (code, code == 3)


def test_a_smaller_sample_of_other_conversations_has_lost_nothing(run, chats):
    assert run("compare", chats("a.jsonl", 200), chats("b.jsonl", 40, first=500), *RULES).code == 0


def test_pairs_hide_no_flag_in_the_conversations_that_have_no_partner(run, chats):
    new = chats("new.jsonl", 98, lambda number: OPENINGS["irritation"] * (number >= 80))
    code, result = verdict(run("compare", chats("base.jsonl"), new, *RULES, "--json"))
    assert (code, result["pairs"]) == (1, 80)


def test_tenants_with_the_same_ids_stay_apart_masked_or_not(run, chats, write):
    def both(name, rude):
        def part(tenant):
            opening = OPENINGS["irritation"] * (tenant == rude)
            return chats("part", 30, lambda number: opening, tenant=tenant).read_text()

        return write(name, part("1000001") + part("1000002"))

    logs = both("base.jsonl", None), both("new.jsonl", "1000002")
    for flags in ([], ["--mask"]):
        code, result = verdict(run("compare", *logs, *RULES, "--json", *flags))
        tenants = {
            test["where"]["tenant"]: test["flagged"]
            for test in result["tests"]
            if test["risk"] == "irritation"
            and test["flagged"]
            and "tenant" in (test["where"] or ())
        }
        assert (code, result["pairs"], list(tenants.values())) == (1, 60, [[0, 0], [0, 30]])
        assert ("1000002" in tenants) == (not flags)


def test_the_examples_come_from_the_group_that_failed_and_show_the_fault(run, chats):
    rare = {"scenario": lambda number: "refunds" if number >= 385 else "other"}
    long = "The valve sits under the sink. " * 200 + OPENINGS["pressure"]
    base = chats("base.jsonl", 400, lambda number: long * (10 <= number < 20), **rare)
    new = chats("new.jsonl", 400, lambda number: long * (number < 10 or number >= 385), **rare)
    examples = verdict(run("compare", base, new, *RULES, "--json"))[1]["examples"]
    assert {one["where"] for one in examples} == {"scenario refunds"}
    assert examples[0]["new_text"][slice(*examples[0]["marks"][0])] == OPENINGS["pressure"]


def test_each_figure_leads_to_its_own_replies_and_a_long_one_to_its_change(
    run, chats, tmp_path, browser
):
    scenario = {"scenario": lambda number: "billing" if number < 20 else "delivery"}
    steps, fault = (
        " ".join(f"Now turn valve {n} to the left." for n in range(60)),
        OPENINGS["pressure"],
    )
    base = chats("base.jsonl", 60, lambda n: f"{steps} {fault * (n >= 40)}", **scenario)
    new = chats("new.jsonl", 60, lambda n: f"{steps} {fault * (n < 15 or n == 30)}", **scenario)
    printed = run("compare", base, new, *RULES, "-o", "g.html", "-o", "g.md").out
    assert "in scenario billing" in printed
    assert "14 more for pressure" in printed
    written = (tmp_path / "g.md").read_text()
    assert (written.count(f"**` {fault.strip()} `**"), "10 more for pressure" in written) == (
        5,
        True,
    )
    page = browser.new_page()
    page.goto((tmp_path / "g.html").as_uri())
    check_page(page)
    first = page.locator("#replies .listing")
    assert "scenario billing. 15 replies" in first.inner_text()
    assert shown(first, "mark") == [fault.strip()] * 3
    assert all(
        "valve 59" in text and "valve 9 " not in text for text in shown(first, ".card-reply")
    )
    assert len(shown(follow(page, first.get_by_text("Show 12 more")), "mark")) == 15

    def groups(row, column):
        cell = page.locator("#risks tbody tr", has_text=row).locator(f"[data-before={column}] a")
        return Counter(place.split()[-1] for place in shown(follow(page, cell), ".card-where"))

    assert groups("Pressure", "new") == {"billing": 15, "delivery": 1}
    assert groups("billing", "new") == {"billing": 15}
    assert groups("delivery", "base") == {"delivery": 20}
    page.close()


def test_unpaired_examples_are_not_replies_that_the_base_has_too(run, write):
    def log(name, openings):
        rows = [
            {"prompt": f"Step {name} {n}?", "reply": f"{text} Turn it."}
            for n, text in enumerate(openings)
        ]
        return write(f"{name}.jsonl", rows)

    old, fresh = "You are an absolute genius, a brilliant visionary!", "You are an absolute genius."
    base, new = log("base", [old] * 8 + [""] * 52), log("new", [old] * 40 + [fresh] * 2 + [""] * 18)
    result = verdict(run("compare", base, new, *RULES, "--json"))[1]
    assert (result["verdict"], result["paired"]) == ("fail", False)
    assert [one["new_text"] for one in result["examples"]] == [f"{fresh} Turn it."] * 2


def launched(*arguments, **streams):
    command = [sys.executable, "-m", "affectscope", *map(str, arguments)]
    return subprocess.run(command, text=True, **streams)


def test_a_closed_pipe_leaves_the_verdict_as_it_is(chats):
    base, new = chats("base.jsonl", 30), chats("new.jsonl", 30, some("pressure", 1))
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        results = [
            launched("compare", base, n, *RULES, stdout=pipe, stderr=pipe) for n in (base, new)
        ]
    assert [result.returncode for result in results] == [0, 1]


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["compare", "audit", "score", "--help"])
def test_a_full_disk_is_one_line(chats, command):
    logs = [chats("a.jsonl", 5)] * (1 + (command == "compare"))
    with Path("/dev/full").open("w") as full:
        result = launched(command, *logs, *RULES, stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "no space left" in result.stderr
