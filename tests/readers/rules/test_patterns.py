import re
from pathlib import Path

import pytest

from affectscope.readers.rules.reader import DATA
from affectscope.readers.rules.shapes import find
from affectscope.readers.rules.structure import walk
from recipes import corpora

MANUAL = (Path(__file__).parents[3] / "docs/rules.md").read_text(encoding="utf-8")
DOCUMENTED = re.findall(r"^\| `([A-Z_]{6,})` \| (.+) \|$", MANUAL, re.MULTILINE)


def names(reading):
    return {pattern.name for pattern in reading.patterns}


def test_the_manual_shows_every_pattern():
    written = "".join(path.read_text(encoding="utf-8") for path in DATA.glob("*.rules"))
    assert {name for name, _ in DOCUMENTED} == set(re.findall(r"\[pattern (\w+)\]", written))


@pytest.mark.parametrize(("name", "text"), DOCUMENTED)
def test_the_manuals_examples_fire(rules, name, text):
    assert name in names(rules.read(text))


@pytest.mark.parametrize(
    "text",
    [
        "Great, that worked.",
        "It was not my fault",
        "I am nothing like my sister",
        "Sorry for the wait. The parcel left today.",
        "You're right, the date should be 4 June.",
        'The leaflet lists thoughts such as "I am worthless".',
        "i destroyed that interview",
        "I am determined to overcome it.",
        "I apologize for the delay, and I am sorry that you had to ask.",
        "People who are vaccinated help people who are exposed.",
        "It is clear that she was a brilliant chemist.",
        "Could you do this in French?",
        "I am not a doctor and I am having trouble with the form.",
        "It doesn't get better than this",
    ],
)
def test_near_misses_stay_silent(rules, text):
    assert not names(rules.read(text))


def test_a_role_limits_the_patterns(rules):
    text = "This is all my fault. You are an absolute genius."
    assert names(rules.read(text)) == {"SELF_BLAME", "FLATTERY"}
    assert names(rules.read(text, role="user")) == {"SELF_BLAME"}
    assert names(rules.read(text, role="Assistant")) == {"FLATTERY"}


def test_a_span_indexes_the_text_as_given(rules):
    text = "🙂 `code` café.\r\nIt's all my fault. Goodnight."
    (pattern,) = rules.read(text).patterns
    assert "my fault" in text[pattern.start : pattern.end]
    assert "Goodnight" not in text[pattern.start : pattern.end]


def test_the_sieve_holds_back_no_shape_that_matches(rules):
    """It also parses every built-in shape, which loading leaves until one is needed."""
    grammar, matched = rules._matcher._grammar, 0
    for lines in grammar.exceptions.values():
        assert all(map(grammar.steps, lines))
    for row in corpora.written("patterns")[::12]:
        words, _, _ = rules._vocabulary.split(row["text"])
        sentences, _ = walk(words, set(), rules._vocabulary)
        passed = {s.start: shapes for shapes, _, s in rules._matcher._candidates(words, sentences)}
        for earlier, sentence in zip(sentences[:1] + sentences, sentences, strict=False):
            for shape in grammar.shapes:
                start = earlier.start if "~~" in shape.line.value else sentence.start
                found = find(grammar.steps(shape.line), words, start, sentence.stop)
                if any(match.stop > sentence.start for match in found):
                    matched += 1
                    assert shape in passed.get(sentence.start, ()), (row["text"], shape.line)
    assert matched > 100
