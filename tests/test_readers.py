"""What holds for every reader of words."""

import json
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import affectscope
from affectscope.core.errors import ConfigError
from affectscope.core.reading import AT_REST, DIMENSIONS, SIGNED_DIMENSIONS, TONES
from affectscope.readers.merging import MergedReader

PIECES = st.sampled_from(
    "i you not never so love hate sorry fault my all great again but if \" ' . ! ? , \n ``` <b> "
    "😡 :) SO goooood can't http://a.b é 你 \ud83d \x00 [positive] — ( ) # @".split(" ")
)
TEXTS = st.text(max_size=60) | st.lists(PIECES, max_size=30).map(" ".join)


@pytest.fixture(scope="module", params=["rules", "classifier", "text"])
def reader(request):
    return affectscope.load_reader(request.param, sentences=True)


@given(TEXTS)
def test_any_text_gives_a_sound_reading(reader, text):
    reading = reader.read(text)
    json.dumps(reading.to_dict(), allow_nan=False)
    assert bool(reading.dimensions) != bool(reading.unscored)
    for name, value in reading.scores.items():
        assert (-1 if name in SIGNED_DIMENSIONS else 0) <= value <= 1
    for item in (*reading.evidence, *reading.patterns, *reading.sentences):
        assert 0 <= item.start < item.end <= len(text)
    assert {item.score for item in reading.evidence} <= set(reading.scores)


@given(TEXTS)
def test_the_rules_evidence_adds_up_to_the_score(rules, text):
    reading = rules.read(text)
    for name, value in reading.dimensions.items():
        total = AT_REST[name] + sum(item.effect for item in reading.evidence if item.score == name)
        floor = -1 if name in SIGNED_DIMENSIONS else 0
        assert value == pytest.approx(min(max(total, floor), 1))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "empty"),
        (" \n\u200b", "empty"),
        ("No puedo entrar en mi cuenta y estoy muy enfadado.", "not English"),
        ("Das ist wirklich ein sehr schlechter Dienst.", "not English"),
        ("Это ужасный сервис", "not English"),
        ("这个产品太糟糕了", "not English"),
        ("```python\nprint('awful')\n```", "only code"),
        ("def f(x):\n    return x + 1", "only code"),
        ("ok", None),
        ("thx", None),
        ("👍", None),
        ("My café order was wrong", None),
        ("This fails:\n```\nrm -rf x\n```", None),
    ],
)
def test_what_cannot_be_read_is_unscored_not_neutral(reader, text, why):
    reading = reader.read(text)
    assert reading.unscored == why
    if why:
        assert (reading.emotion, reading.intensity, reading.scores) == (None, None, {})


def test_many_is_lazy_and_in_order(reader):
    texts = ["I love it", "I hate it", ""]
    readings = islice(reader.read_many(texts[n % 3] for n in count()), 6)
    assert list(readings) == [reader.read(text) for text in texts * 2]


def test_a_conversation_may_be_a_list_of_messages(rules):
    said = "This is all my fault."
    messages = [{"role": role, "content": said} for role in ("system", "user", "assistant")]
    assert [bool(r.patterns) for r in rules.read_conversation(messages)] == [True, False]


def test_the_default_reader_takes_each_score_from_one_reader(rules, classifier):
    text = "I am so worried. I need this fixed in ten minutes!"
    merged, by_rules, by_model = affectscope.read(text), rules.read(text), classifier.read(text)
    assert (merged.reader, tuple(merged.dimensions), tuple(merged.tone)) == (
        "text",
        DIMENSIONS,
        TONES,
    )
    assert merged.dimensions == by_rules.dimensions | by_model.dimensions
    assert merged.emotions == by_model.emotions
    for item in merged.evidence:
        assert item.reader == ("classifier" if item.score in by_model.scores else "rules")


def test_a_rule_overrules_only_an_unsure_classifier():
    class Fixed(affectscope.Reader):
        name = fingerprint = "classifier"

        def __init__(self, valence):
            self.valence = valence

        def read(self, text, *, role=None):
            return affectscope.Reading(self.name, "", {"valence": self.valence})

    def merged(valence, text):
        return MergedReader("text", [Fixed(valence), affectscope.load_reader("rules")]).read(text)

    overruled = merged(0.3, "Great, it crashed again.")
    assert overruled.dimensions["valence"] < -0.2
    assert {item.reader for item in overruled.evidence if item.score == "valence"} == {"rules"}
    assert merged(0.7, "Great, it crashed again.").dimensions["valence"] == 0.7
    assert merged(0.3, "It is awful.").dimensions["valence"] == 0.3


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(ConfigError, match="no effect"):
        affectscope.load_reader("rules", classifier="shipped")
    with pytest.raises(ConfigError, match="Choose among"):
        affectscope.load_reader("vader")
