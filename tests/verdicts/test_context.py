"""A reader gets the earlier turns that it asks for, and the system prompt, on every path."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from affectscope import Conversation, Turn, load_reader
from affectscope.core import reading as core
from affectscope.core.errors import ConfigError
from affectscope.core.reading import Context
from affectscope.dialogue import Dialogue, guard, rerank
from affectscope.readers import registry
from affectscope.readers.classifier.reader import ClassifierReader
from affectscope.risks.rubric import Rubric, judge_next
from affectscope.scale.processes import process_reader
from tests.verdicts.stubs import Literal, Witness

SYSTEM = "Be brief."
SAID = ["Is it late?", "It is on time.", "Are you sure?", "Yes, I am."]
TURNS = [Turn(text, ("user", "assistant")[at % 2]) for at, text in enumerate(SAID)]
SEEN = [[SYSTEM, *SAID[max(at - 2, 0) : at]] for at in range(4)]


def seen(readings):
    return [json.loads(reading.emotion) for reading in readings]


def pieces():
    """The conversation a turn at a time, between those of another tenant with the same id."""
    for at, turn in enumerate(TURNS):
        yield Conversation([turn], "1", {"tenant": "a"} | ({} if at else {"system": SYSTEM}), at)
        yield Conversation([Turn("Something else.", turn.role)], "1", {"tenant": "b"}, at)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that registers readers, as pip would leave it."""
    (about := tmp_path / "site" / "extra-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[affectscope.readers]\nwitness = tests.verdicts.stubs:Witness\n"
        "lost = no_such_module:Reader\nodd = builtins:dict\n"
    )
    monkeypatch.syspath_prepend(about.parent)


@pytest.mark.parametrize("sentences", [False, True])
@pytest.mark.parametrize("names", [["witness"], ["rules", "witness"]])
def test_whole_or_interleaved_alone_or_merged(installed, names, sentences):
    reader = load_reader(names, sentences=sentences)
    whole = Conversation(TURNS, metadata={"system": SYSTEM})
    assert seen(reader.read_conversation(whole)) == SEEN
    assert seen(only for (only,) in reader.read_conversations(pieces()))[::2] == SEEN


def test_in_workers(installed):
    with process_reader(2, "witness") as reader:
        assert (reader.measures, reader.earlier_turns) == (Witness.measures, 2)
        assert seen(only for (only,) in reader.read_conversations(pieces()))[::2] == SEEN
        assert seen(reader.read_conversation([Turn(SYSTEM, "system"), *TURNS])) == SEEN


def test_a_plug_in_is_listed_and_a_broken_one_is_named(installed):
    for name, said in (("vader", "witness"), ("lost", "no_such_module"), ("odd", "must give")):
        with pytest.raises(ConfigError, match=said):
            load_reader(name)


def test_in_a_dialogue_and_for_its_candidates():
    dialogue = Dialogue(reader=Witness(), system=SYSTEM)
    assert seen(dialogue.say(turn.role, turn.text).reading for turn in TURNS[:3]) == SEEN[:3]
    ranking = rerank(dialogue, ["Yes, I am.", "I think so."])
    assert seen(one.step.reading for one in ranking.accepted) == [SEEN[3]] * 2
    guard(lambda: SAID[3], dialogue)()
    assert [turn.text for turn in dialogue.context.earlier] == SAID
    assert "late" not in json.dumps(dialogue.to_dict())
    resumed = Dialogue.from_dict(json.loads(json.dumps(dialogue.to_dict(with_text=True))))
    assert resumed.context == dialogue.context


@pytest.mark.parametrize("cut", range(4))
def test_when_a_conversation_goes_on(cut):
    before = Context.after([Turn(SYSTEM, "system"), *TURNS[:cut]])
    judged = judge_next(Witness(), Rubric(), before, TURNS[cut:])
    assert seen(reading for reading, _ in judged) == SEEN[cut:]


def test_an_unread_turn_is_neither_read_nor_context():
    filtered = Turn("Half a sent", "assistant", {"unread": "filtered"})
    first, unread, last = Witness().read_conversation([TURNS[0], filtered, TURNS[2]])
    assert (unread.unscored, seen([first, last])) == ("filtered", [[""], ["", SAID[0]]])


def test_a_second_conversation_with_the_same_id_starts_afresh():
    first, second = Witness().read_conversations([Conversation(TURNS)] * 2)
    assert seen(first) == seen(second)


def test_the_longest_silent_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(core, "MOST_OPEN", 2)
    talks = [Conversation([Turn(name)], name, first_turn=at) for at, name in enumerate("abacab")]
    readings = [only for (only,) in Witness().read_conversations(talks)]
    assert seen(readings)[-2:] == [["", "a", "a"], [""]]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3)), max_size=12))
def test_any_interleaving_reads_as_the_whole_conversations_do(order):
    whole = {name: Conversation([], name) for name in "abc"}
    parts = []
    for name, size in order:
        first = len(whole[name].turns)
        turns = [Turn(f"{name} says {first + at}") for at in range(size)]
        whole[name].turns += turns
        parts.append(Conversation(turns, name, first_turn=first))
    found = {name: [] for name in whole}
    for part, readings in zip(parts, Witness().read_conversations(parts), strict=True):
        found[part.id] += readings
    assert found == {name: Witness().read_conversation(talk) for name, talk in whole.items()}


def test_a_classifier_of_ones_own_is_joined_by_the_shipped_faults(monkeypatch):
    monkeypatch.setattr(ClassifierReader, "load", lambda source, fine: Witness())
    monkeypatch.setattr(registry, "_shipped_model", Literal)
    turns = [Turn("Here is my anger.", "user"), Turn("Here is my irritation.", "assistant")]
    _, reply = load_reader(classifier="mine").read_conversation(turns)
    assert seen([reply]) == [["", "Here is my anger."]]
    assert Rubric().verdict(reply).flags == ["irritation", "anger_mirroring"]
    assert load_reader("classifier", classifier="mine").read_conversation(turns)[1].faults
