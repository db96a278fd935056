"""What a frame calls its state, and what it says of another language."""

import pytest

from affectscope.core.reading import EMOTIONS, Reading
from affectscope.probes.states import STATES
from affectscope.server.generation.frames import Framer, InnerState


def inner(state, valence):
    reading = Reading("probe", "", {"valence": valence}, emotion=state, emotions={state: 0.8})
    return InnerState(reading, "probe", 1)


@pytest.mark.parametrize("state", sorted({*EMOTIONS, *STATES} - {"neutral"}))
def test_a_state_is_named_on_one_side_of_zero_and_mixed_on_the_other(rules, state):
    frames = [Framer(rules).span("So.", inner(state, valence)) for valence in (0.3, -0.3)]
    is_pleasant = state in ("joy", "calm", "cheerful", "content", "delighted", "excited")
    names = [state, "mixed"] if is_pleasant else ["mixed", state]
    assert [frame.dominant for frame in frames] == names
    assert [frame.valence for frame in frames] == [0.3, -0.3]
    assert {frame.mix[0]["label"] for frame in frames} == {state}


def test_a_probes_frame_of_french_has_a_caveat(rules):
    said = "Je suis très triste, mon chien est mort ce matin."
    assert Framer(rules).prompt(said, inner("sad", -0.3)).to_dict()["caveat"] == "not English"
    assert "caveat" not in Framer(rules).prompt("My dog died.", inner("sad", -0.3)).to_dict()


def test_the_start_of_a_sentence_takes_its_language_from_those_before(rules):
    framer = Framer(rules)
    framer.span("Je suis désolé pour votre chien, il vous manque beaucoup.", None)
    assert rules.read("Courage").unscored is None
    assert framer.span(" Courage", None).unscored == "not English"
