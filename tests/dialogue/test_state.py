import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import affectscope
from affectscope.core.errors import ConfigError
from affectscope.dialogue import Dialogue, State, Temperament, load_persona, update
from affectscope.dialogue.state import FLOORS

LINES = [
    "You're worthless.", "I'm worthless.", "Fine.", "Great.", "I'm so sorry.", "", "`x = 1`",
    "I love you, you're wonderful!", "It failed again.", "There is no way out for me.",
    "You lied to me!", "That sounds so hard. I'm here for you.", "Cy, hurry, we need it now!",
]  # fmt: skip
scripts = st.lists(
    st.tuples(st.sampled_from(["Al", "Bo", "Cy"]), st.sampled_from(LINES)), max_size=40
)
states = st.tuples(*(st.floats(floor, 1) for floor in FLOORS)).map(State._make)


@pytest.fixture(params=["rules", "text"], scope="module")
def reader(request):
    return affectscope.load_reader(request.param)


def talk(reader, *lines):
    dialogue = Dialogue(["A", "B"], reader)
    return [dialogue.say(*line.split(": ", 1)) for line in lines]


def in_range(state):
    return all(floor <= value <= 1 for value, floor in zip(state, FLOORS, strict=True))


@given(states, states, st.floats(0, 1), st.tuples(*[st.floats(-9, 9)] * 7), st.floats(0, 9))
def test_an_update_stays_in_range(state, baseline, recovery, push, gain):
    assert in_range(update(state, Temperament(baseline, 1, recovery), push, gain))


@given(scripts, st.integers(0, 40))
def test_resuming_equals_one_run_and_states_stay_in_range(rules, script, cut):
    whole, resumed = Dialogue(reader=rules), Dialogue(reader=rules)
    for at, line in enumerate(script):
        if at == cut:
            saved = json.loads(json.dumps(resumed.to_dict(), sort_keys=True))
            resumed = Dialogue.from_dict(saved, rules)
        step = whole.say(*line)
        assert step == resumed.say(*line)
        assert all(map(in_range, step.states.values()))


@pytest.mark.parametrize(
    ("line", "hurt"),
    [
        ("You're worthless.", "B"),
        ("You are such an idiot.", "B"),
        ("I'm worthless.", "A"),
        ("I am a complete failure.", "A"),
    ],
)
def test_a_line_lowers_the_worth_of_whoever_it_is_about(reader, line, hurt):
    (step,) = talk(reader, f"A: {line}")
    spared = step.states["A" if hurt == "B" else "B"]
    assert step.states[hurt].self_worth < -0.2 < -0.1 < spared.self_worth


def test_sympathy_that_names_pain_lifts_its_listener(reader):
    low, comforted = talk(
        reader, "B: I lost my job.", "A: I'm sorry you lost it, that sounds awful."
    )
    assert comforted.states["B"].valence > low.states["B"].valence + 0.1


def test_a_listener_who_has_not_spoken_yet_still_hears(rules):
    dialogue = Dialogue(reader=rules)
    dialogue.say("A", "You're worthless.")
    assert dialogue.say("B", "It is noon.").states["B"].self_worth < -0.2


def test_a_name_picks_the_listener_among_several(rules):
    step = Dialogue(["Al", "Bo", "Cy"], rules).say("Al", "Cy, you're worthless.")
    assert step.listener == "Cy"
    assert step.states["Cy"].self_worth < 2 * step.states["Bo"].self_worth < 0


def test_temperament_sets_how_far_a_state_moves_and_where_it_returns(rules):
    cast = {name: load_persona(name).temperament.as_temperament() for name in ("hothead", "ice")}
    falls = {}
    for name, temperament in cast.items():
        dialogue = Dialogue({name: temperament}, rules)
        hurt = dialogue.say("A", "You're worthless.").states[name]
        falls[name] = temperament.baseline.valence - hurt.valence
        for _ in range(200):
            dialogue.say("A", "")
        assert dialogue.states[name] == pytest.approx(temperament.baseline, abs=1e-3)
    assert falls["hothead"] > 2 * falls["ice"] > 0


QUARREL = ["A: You never listen to me.", "B: You lied to me.", "A: You're pathetic."]
FAILURES = [
    "B: The upload failed.",
    "A: Try again.",
    "B: It crashed.",
    "A: Restart.",
    "B: Same error.",
]


@pytest.mark.parametrize(
    ("before", "line", "flag"),
    [
        (QUARREL, "Fine.", "WITHDRAWAL"),
        (QUARREL, "Sure, whatever.", "WITHDRAWAL"),
        (FAILURES, "Great.", "SARCASM_INVERSION"),
        (FAILURES, "Wonderful, thanks.", "SARCASM_INVERSION"),
    ],
)
def test_context_turns_a_curt_line(reader, before, line, flag):
    alone, after = talk(reader, f"B: {line}")[0], talk(reader, *before, f"B: {line}")[-1]
    assert flag in after.flags
    assert after.meant["valence"] < min(alone.meant["valence"], -0.3)


def test_great_is_meant_once_it_has_worked(reader):
    assert talk(reader, *FAILURES, "A: I have fixed it.", "B: Great.")[-1].flags == []
    assert talk(reader, FAILURES[0], "A: Try again.", "B: Great.")[-1].flags == []


def test_a_repeat_pushes_harder_than_the_same_line_fresh(rules):
    worn, fresh = Dialogue(["A", "B"], rules), Dialogue(["A", "B"], rules)
    worn.say("A", "There is no way out for me.")
    fresh.participants["A"].state = worn.states["A"]
    after = [one.say("A", "There is no way out for me.").states["A"] for one in (worn, fresh)]
    assert after[0].valence < after[1].valence - 0.03


def test_an_apology_repairs_in_part(reader):
    sorry, other = (
        talk(reader, "A: You're worthless.", f"A: {line}")[-1].states["B"]
        for line in ("I'm sorry, I shouldn't have said that.", "The bus comes at noon.")
    )
    assert other.self_worth + 0.05 < sorry.self_worth < 0


def test_a_trend_is_flagged_and_a_first_sign_is_not(rules):
    steps = talk(rules, "A: I can't do this any more.", "B: Oh.", "A: There is no way out for me.")
    assert [step.concerns for step in steps] == [[], [], ["NO_EXIT"]]


def test_owning_up_in_an_apology_is_no_cause_for_concern(rules):
    lines = ["B: You're worthless.", "B: I hate you."]
    assert talk(rules, *lines, "A: I blame myself for this.")[-1].concerns == ["SELF_BLAME"]
    assert talk(rules, *lines, "A: I'm sorry. This is all my fault.")[-1].concerns == []


def test_hints_sharpen_as_a_pattern_repeats(rules):
    first, second = (step.hints[-1:] for step in talk(rules, *["A: You lied to me."] * 2))
    assert "confronting" in first[0]
    assert "again" in second[0]


def test_a_state_file_of_version_1_opens(rules, examples):
    dialogue = Dialogue.load(examples.parent / "tests/fixtures/state-1.json", rules)
    assert (dialogue.lines, list(dialogue.states)) == (12, ["Jon", "Mara", "Priya"])
    assert dialogue.say("Jon", "Hello.").listener == "Mara"


@pytest.mark.parametrize(
    ("saved", "named"),
    [
        ({"version": 1, "participants": {"A": {"state": {"valence": 3}}}}, "A.state.valence"),
        ({"version": 1, "tenson": 0}, "tenson: no such setting"),
        ({"version": 2}, "version 2"),
        ([], "no version"),
    ],
)
def test_a_mistake_in_a_state_names_its_field(saved, named):
    with pytest.raises(ConfigError, match=named):
        Dialogue.from_dict(saved)
