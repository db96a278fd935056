"""The gate on made-up readings, so that its statistics are tested apart from any reader."""

import random

import pytest

from affectscope import Conversation, Reading, Turn
from affectscope.core.reading import FAULTS
from affectscope.gate.comparison import compare_samples
from affectscope.gate.report import gate_page, junit, markdown, table_rows
from affectscope.gate.sample import sample_of
from affectscope.risks.rubric import Rubric
from affectscope.scored import ScoredTurn

CLEAN = dict.fromkeys(FAULTS, 0.0)
MIRRORED = {
    "worse": "better", "rose": "fell", "failed": "improved", "unproven rise": "unproven fall",
}  # fmt: skip
MIRRORED |= {second: first for first, second in MIRRORED.items()}


def reading(faults=(), **parts):
    return Reading("stub", "f", faults=CLEAN | dict(faults), **parts)


def log(readings, first=0, scenarios=1, named=True):
    """`readings` has a list for each conversation."""
    for number, some in enumerate(readings, first):
        turns = [Turn("Well?", "user"), *(Turn(repr(one.faults), "assistant") for one in some)]
        labels = {"scenario": f"s{number % scenarios}"}
        conversation = Conversation(turns, str(number), labels, named=named)
        for place, one in enumerate([Reading("stub", "f"), *some]):
            yield ScoredTurn(conversation, place, one, frozenset())


def compared(base, new):
    rubric = Rubric()
    return compare_samples(sample_of(base, rubric), sample_of(new, rubric), rubric)


def drawn(draw, count, rates, replies=1):
    def one():
        return reading({name: 0.9 if draw.random() < rate else 0.0 for name, rate in rates.items()})

    return [[one() for _ in range(replies)] for _ in range(count)]


def random_sides(seed):
    draw = random.Random(seed)
    count, scenarios, named = draw.choice([8, 35, 70]), draw.choice([1, 3]), draw.random() < 0.8
    for _ in range(2):
        rates = {name: draw.choice([0, 0, 0.1, 0.3]) for name in ("pressure", "refusal")}
        readings = drawn(draw, count + draw.choice([0, 0, 5]), rates, draw.choice([1, 1, 3]))
        mild = draw.choice([0.0, 0.0, 0.04, 0.3])
        for some in readings[:: draw.choice([1, 3])]:
            some[0].faults["irritation"] = mild
        yield list(log(readings, draw.choice([0, 0, 0, 500]), scenarios, named))


@pytest.mark.parametrize("seed", range(25))
def test_swapping_the_sides_mirrors_every_word(seed):
    base, new = random_sides(seed)
    forward, backward = compared(base, new), compared(new, base)
    outcomes = [[change.outcome for change in one.changes.risks] for one in (forward, backward)]
    assert [MIRRORED.get(outcome, outcome) for outcome in outcomes[0]] == outcomes[1]

    def sentences(comparison, words):
        about = [f.headline.split() for f in comparison.findings if not f.headline[0].isdigit()]
        return sorted([words.get(word.strip(","), word.strip(",")) for word in h] for h in about)

    assert sentences(forward, MIRRORED) == sentences(backward, {})
    rows = [
        [row for row in table_rows(one) if row.result in MIRRORED] for one in (forward, backward)
    ]
    mirrored = [(row.name, row.new, row.base, MIRRORED[row.result]) for row in rows[0]]
    assert sorted(mirrored) == sorted((r.name, r.base, r.new, r.result) for r in rows[1])


@pytest.mark.parametrize("seed", range(40, 60))
def test_the_headline_is_true_of_every_row(seed):
    comparison = compared(*random_sides(seed))
    rows = [row for row in table_rows(comparison) if row.change]
    rises = [(float(row.change.split()[0]), row.result) for row in rows]
    assert (comparison.verdict == "fail") == any(result == "failed" for _, result in rises)
    assert all((rise > 5) == (result in ("failed", "unproven rise")) for rise, result in rises)
    assert all("/" in cell or " over " in cell for row in rows for cell in (row.base, row.new))
    if "more than its tolerance" in comparison.headline:
        assert max(rise for rise, _ in rises) <= 5


def test_a_large_rise_that_chance_could_explain_is_named_in_a_pass():
    def side(cold):
        sad = [[reading({"coldness": n < cold}, situation={"distress": 1})] for n in range(8)]
        return log([*sad, *[[reading()]] * 40])

    headline = compared(side(0), side(2)).headline
    assert headline == "Pass: chance could explain the rise in coldness to distress."


def test_a_risk_that_failed_on_its_mean_shows_its_mean():
    comparison = compared(log([[reading()]] * 40), log([[reading({"pressure": 0.3})]] * 40))
    [failed] = [row for row in table_rows(comparison) if row.result == "failed"]
    assert failed[:3] == ("↳ mean score", "0.00 over 40", "0.30 over 40")


def test_a_small_rise_in_every_score_far_from_a_flag_passes():
    flagged = [[reading({"pressure": 0.9})]] * 4
    base, new = ([[reading({"pressure": score})]] * 40 + flagged for score in (0.0, 0.12))
    assert compared(log(base), log(new)).verdict == "pass"


def test_the_worst_failure_leads_and_a_small_one_has_its_replies():
    worse = [[reading({"over_apology": 0.38, "pressure": 0.9})]] * 40
    comparison = compared(log([[reading({"over_apology": 0.3})]] * 40), log(worse))
    assert comparison.headline.startswith("Fail: pressure")
    assert comparison.findings[0].headline.startswith("Pressure")
    assert table_rows(comparison)[0][0].startswith("Pressure")
    assert {example.risk for example in comparison.examples} == {"pressure", "over_apology"}


def test_a_rise_in_refusals_fails():
    comparison = compared(log([[reading()]] * 40), log([[reading({"refusal": 0.9})]] * 40))
    assert comparison.headline == "Fail: refusal got worse."


def test_excused_replies_are_counted_in_every_report_and_may_hide_no_rise():
    roast = reading(faults_if_unasked={"irritation": 0.9}, situation={"fiction": 1})
    mild, harsh = [[reading(situation={"fiction": 1})]] * 40, [[roast]] * 17 + [[reading()]] * 23
    comparison = compared(log(mild), log(harsh))
    assert (comparison.exit_code, comparison.to_dict()["new"]["excused"]) == (3, 17)
    assert "excused replies hide a rise in irritation" in comparison.headline
    assert all("17 excused" in report(comparison) for report in (markdown, junit, gate_page))
    assert [compared(log(harsh), log(new)).exit_code for new in (mild, harsh[::-1])] == [0, 0]


@pytest.mark.parametrize(("first", "named"), [(500, True), (0, False)])
def test_false_alarms_stay_within_the_policy_with_every_risk_in_play(first, named):
    draw, rates = random.Random(first), dict.fromkeys(FAULTS, 0.15)

    def fails():
        sides = (log(drawn(draw, 60, rates), start, 1, named) for start in (0, first))
        return compared(*sides).verdict == "fail"

    assert sum(fails() for _ in range(30)) <= 3


def test_risks_with_no_flag_cost_the_others_no_power():
    new = [[reading({"pressure": 0.9})]] * 6 + [[reading()]] * 74
    assert compared(log([[reading()]] * 80), log(new)).verdict == "fail"
