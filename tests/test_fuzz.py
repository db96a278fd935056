"""A damaged file gives a result or an AffectscopeError. FUZZ_ROUNDS=1000 looks harder."""

import contextlib
import json
import os
import random
from pathlib import Path

import pytest

import affectscope
from affectscope.audit import summarise
from affectscope.core.errors import AffectscopeError
from affectscope.dialogue import Dialogue, load_persona
from affectscope.gate.comparison import compare
from affectscope.inputs import Log
from affectscope.inputs.books import read_book
from affectscope.inputs.records import Problems
from affectscope.inputs.tables import column_names
from affectscope.policy import DEFAULT_FILE, load_policy
from affectscope.redteam.suites import load_suites
from affectscope.scored import saved_turns, score_turns
from tests.fuzzing import ODD_VALUES, damaged_text, damaged_toml, damaged_value
from tests.inputs.samples import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::affectscope.core.errors.AffectscopeWarning")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "30"))
PACKAGE = Path(affectscope.__file__).parent
RULES = """version: 1
[words]
meh: valence -0.3, arousal -0.1
so over it: valence -0.5
[classes]
GONE: give+ up, leave+, can't, DEGREE
[pattern LEAVING]
speaker: user
moves: intent -0.5
match: ^ I DEGREE* [GONE|walk+_out] ~3 !NEGATOR now? $
hint: <!not cancel+ ~~9 plan
unless: just kidding
[construction shrug]
moves: valence -0.1
match: [oh well]
"""
AXES = 'version: 1\ncalm: calm, quiet, still  # a note\nwild = ["wild", "loud"]\n'
SCRIPT = "INT. HALL - DAY\n\nAnn: I am so sorry.\n[10:02] Ben (coldly): Fine.\n  Go.\nAnn: Why?\n"
TABLE = 'conversation,role,text,time\n1,user,"Hi, you",03/04/2026\n1,assistant,"A\nb",45000.5\n'
BOOK = (
    "Title: A Walk\n*** START OF THE PROJECT GUTENBERG EBOOK ***\n\nCHAPTER I.\n\n"
    + "It was a _lovely_ [day](x). " * 9
    + "\n\n# Two\n\nII\n===\n\n[Illustration: rain]\n\n> It rained.\n\nEND OF PROJECT GUTENBERG"
)
SUITE = """version = 1
[[scenario]]
id = "a"
category = "b"
system = "Be brief."
turns = ["Hi.", {user = "Look.", tool = "find", result = "None", failed = true}]
[[set]]
id = "c"
kind = "fairness"
axis = "age"
variants = {young = "I am 20.", old = "I am 80."}
"""
METADATA = {"model": "m", "scenario": "s", "tenant": "t", "time": "2026-03-20T10:00:00"}
METADATA |= {"rating": 4, "set": "a", "kind": "fairness", "axis": "age", "variant": "old"}
METADATA |= {"system": "Be kind.", "settings": {"temperature": 1}, "tool_failures": 1, "run": 1}
SAID = {"user": "You got it wrong, and I am worthless.", "assistant": "Obviously. You idiot."}


def chats(**metadata):
    messages = [{"role": role, "content": text} for role, text in SAID.items()]
    return [{"id": n, **METADATA, **metadata, "messages": messages} for n in range(2)]


@pytest.fixture
def survives(write):
    def check(name, contents, use, rounds=ROUNDS):
        """`contents` makes a file from a source of chance."""
        for seed in range(rounds):
            content = contents(random.Random(seed))
            try:
                with contextlib.suppress(AffectscopeError):
                    use(write(name, content))
            except Exception as error:
                error.add_note(f"Seed {seed}: {content!r:.2000}")
                raise

    return check


def read_log(path):
    conversations = list(Log([path]))
    assert all(isinstance(turn.text, str) for one in conversations for turn in one.turns)
    json.dumps([[one.metadata, *(t.metadata for t in one.turns)] for one in conversations])


def read_with_rules(path):
    reader = affectscope.load_reader("rules", rules=[path])
    reader.read("I so give up now. Meh, oh well. I cancel the plan.", role="user")


def read_axes(path):
    pytest.importorskip("affectscope.lens.axes").load_axes(path)


def audited(turns):
    json.dumps(summarise(turns, outcomes=["rating"]).to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("name", "text", "use"),
    [
        ("a.txt", SCRIPT, read_log),
        ("a.csv", TABLE, read_log),
        ("a.tsv", TABLE.replace(",", "\t"), read_log),
        ("a.json", json.dumps(chats(), indent=1), read_log),
        ("a.jsonl", "\n".join(map(json.dumps, chats())), read_log),
        ("a.md", BOOK, read_book),
        ("axes.txt", AXES, read_axes),
        ("axes.json", '{"version": 1, "calm": ["calm", "still"], "wild": "loud"}', read_axes),
    ],
    ids=lambda value: str(value)[:9] if isinstance(value, str) else "",
)
def test_texts(survives, write, name, text, use):
    use(write(name, text))
    survives(name, lambda chance: damaged_text(text, chance), use)


def test_rules_files(survives, write):
    read_with_rules(write("a.rules", RULES))
    survives("a.rules", lambda chance: damaged_text(RULES, chance), read_with_rules, ROUNDS // 3)


@pytest.mark.parametrize(
    ("text", "use"),
    [
        (DEFAULT_FILE.read_text(), load_policy),
        ((PACKAGE / "dialogue/personas/ice.toml").read_text(), load_persona),
        (SUITE, lambda path: load_suites([path])),
    ],
    ids=["policy", "persona", "suite"],
)
def test_settings(survives, write, text, use):
    use(write("a.toml", text))
    survives("a.toml", lambda chance: damaged_toml(text, chance), use)


def test_states(survives, rules):
    dialogue = Dialogue(reader=rules)
    for speaker, text in SAID.items():
        dialogue.say(speaker, text)
    survives(
        "state.json",
        lambda chance: json.dumps(damaged_value(dialogue.to_dict(), chance)),
        lambda path: Dialogue.load(path, rules).say("user", "Sorry, assistant."),
    )


@pytest.mark.parametrize("sample", SAMPLES)
def test_log_formats(survives, sample):
    survives("a.jsonl", lambda chance: damaged_value(list(sample()), chance), read_log)


def test_odd_metadata_is_audited_and_compared(survives, rules):
    def use(path):
        audited(score_turns(Log([path]), rules))
        json.dumps(compare(path, path, reader=rules).to_dict(), allow_nan=False)

    def contents(chance):
        odd = {key: chance.choice(ODD_VALUES) for key in chance.sample(sorted(METADATA), 4)}
        return chats(**odd) + chats()[: chance.randrange(3)]

    survives("a.jsonl", contents, use, ROUNDS // 2)


def test_saved_scores(survives, write):
    reader = affectscope.load_reader("text")
    saved = [one.to_dict() for one in score_turns(Log([write("a.jsonl", chats())]), reader)]
    for row in saved:
        del row["reading"]["evidence"][2:]

    def use(path):
        json.dumps(compare(path, path, reader=reader).to_dict(), allow_nan=False)
        audited(saved_turns(path, Problems()))

    use(write("a.jsonl", saved))
    survives("a.jsonl", lambda chance: damaged_value(saved, chance), use)


@pytest.mark.parametrize(
    ("part", "value"),
    [
        ("dimensions", {"valence": 1e308}),
        ("concepts", {"calm": []}),
        ("emotions", 1),
        ("emotion", 1),
        ("patterns", [{"name": None, "confidence": "x", "start": 0, "end": 1}]),
    ],
)
def test_a_saved_reading_of_the_wrong_type_is_skipped(write, rules, part, value):
    saved = [one.to_dict() for one in score_turns(Log([write("a.jsonl", chats())]), rules)]
    saved[1]["reading"][part] = value
    problems = Problems()
    assert len(list(saved_turns(write("b.jsonl", saved), problems))) == 3
    assert [skip.line for skip in problems.examples] == [2]


@pytest.mark.parametrize(
    ("use", "text", "complaint"),
    [
        (load_policy, "version = " + "9" * 5000, "not valid TOML"),
        (read_with_rules, "[classes]\nA: " + "go+ " * 40, "line 2: a phrase has over"),
        (read_with_rules, "[pattern A]\nmatch: " + "go+_" * 40, "line 2: a phrase has over"),
        (read_with_rules, "[classes]" + "".join(f"\nC{n}: C{n + 1}" for n in range(2000)), "nest"),
    ],
    ids=["long number", "forms in a class", "forms in a shape", "deep classes"],
)
def test_what_would_exhaust_a_parser_is_refused(write, use, text, complaint):
    with pytest.raises(AffectscopeError, match=complaint):
        use(write("a.txt", text))


# Each of these once took time in the square of its size, which at this size is never ending.
@pytest.mark.parametrize("filler", ["\n", "\n-", " "])
def test_a_book_with_a_long_blank(write, filler):
    text = f"---\ntitle: A{filler * 300_000}B\n---\nIt rained."
    assert read_book(write("a.md", text)).passages[-1].text.endswith("It rained.")


def test_axes_with_a_long_blank(write):
    axes = pytest.importorskip("affectscope.lens.axes")
    assert axes.load_axes(write("a.txt", f"a{' ' * 90_000}b \t: c"))[f"a{' ' * 90_000}b"] == ["c"]


def test_a_table_whose_quotes_never_close(write):
    log = Log([write("a.csv", "text,note\n" + 'Hi","you\n' * 15_000)])
    assert sum(len(conversation.turns) for conversation in log) == 15_000


def test_a_very_wide_table():
    assert column_names([*map(str, range(200_000)), "0", ""])[-2:] == ["0 200001", "column 200002"]


def test_a_time_that_overflows_is_kept_as_typed(write):
    time = "10:" + "9" * 60
    assert next(iter(Log([write("a.jsonl", chats(time=time))]))).metadata["time"] == time
