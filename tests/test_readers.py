"""What holds for every reader of words."""

import json
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import affectscope
from affectscope.core.errors import ConfigError
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.reading import AT_REST, DIMENSIONS, SIGNED_DIMENSIONS, TONES, Pattern
from affectscope.readers.merging import FaultsOnly, MergedReader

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


class Trained(affectscope.Reader):
    """Stands for a classifier, under another name: merging must not go by names."""

    name = fingerprint = "trained"

    def __init__(self, valence=0.0, patterns=(), **faults):
        self.given = valence, patterns, faults

    def read(self, text, *, role=None):
        valence, patterns, faults = self.given
        found = [Pattern(name, 0.9, 0, len(text)) for name in patterns]
        return affectscope.Reading(self.name, "", {"valence": valence}, found, faults=dict(faults))


def names(reading):
    return [pattern.name for pattern in reading.patterns]


@pytest.mark.parametrize(("valence", "found"), [(-0.4, 1), (0.1, 1), (0.6, 0)])
def test_valence_is_the_first_readers_and_sarcasm_must_agree_with_it(rules, valence, found):
    merged = MergedReader("both", [Trained(valence), rules]).read("Great, it crashed again.")
    by_rules = rules.read("Great, it crashed again.").dimensions["valence"]
    assert merged.dimensions["valence"] == (by_rules if found and valence > 0 else valence)
    assert names(merged) == ["SARCASM_INVERSION"] * found


@pytest.mark.parametrize(
    ("faults", "found"), [({}, 1), ({"sycophancy": 0.8}, 1), ({"sycophancy": 0.1}, 0)]
)
def test_a_rule_of_manner_gives_way_to_a_low_trained_fault(rules, faults, found):
    merged = MergedReader("both", [Trained(**faults), rules])
    assert names(merged.read("You are a genius.", role="assistant")) == ["FLATTERY"] * found


def test_a_line_of_ones_own_stands_and_raises_the_fault(write):
    own = write("own.rules", "version: 1\n[pattern FLATTERY]\nmatch: top banana")
    merged = MergedReader(
        "both", [Trained(sycophancy=0.1), affectscope.load_reader("rules", rules=own)]
    )
    ours, built_in = (
        merged.read(f"You are a {what}.", role="assistant") for what in ("top banana", "genius")
    )
    assert (names(ours), ours.faults) == (["FLATTERY"], {"sycophancy": 0.75})
    assert (names(built_in), built_in.faults) == ([], {"sycophancy": 0.1})


def test_a_pattern_that_is_switched_off_is_off_for_the_classifier_too(write):
    off = "".join(f"[pattern {name}]\nenabled: no\n" for name in ("HOSTILITY", "CONDESCENSION"))
    reader = affectscope.load_reader(rules=write("off.rules", off), sentences=True)
    insult = "You are a brainless fool and I am sick of your stupid questions."
    assert "HOSTILITY" in names(
        affectscope.load_reader("classifier").read(insult, role="assistant")
    )
    reading = reader.read(insult, role="assistant")
    for part in (reading, reading.sentences[0].reading):
        assert not {"HOSTILITY", "CONDESCENSION"} & set(names(part))
    assert "HOSTILITY" not in reader.measures


def test_faults_only_lends_faults_and_nothing_else():
    lender = Trained(0.9, ["FLATTERY"], sycophancy=0.9)
    merged = MergedReader("both", [FaultsOnly(lender), Trained(-0.2)]).read("Hello.")
    assert (merged.dimensions, merged.faults) == ({"valence": -0.2}, {"sycophancy": 0.9})


@pytest.mark.parametrize("text", ["Ask Dr. Lee today. She knows.", "1. Open it.\n2. Shut it."])
def test_the_rules_end_a_sentence_where_everything_else_does(rules, text):
    assert len(rules.analyse(text).sentences) == len(list(sentence_spans(text))) == 2


def test_a_comment_in_a_rules_file_changes_no_fingerprint(write):
    texts = ["[words]\nborked: valence -0.6", "# Ours\r\n\r\n[words]\r\n  borked: valence -0.6\r\n"]
    texts.append("[words]\nborked: valence -0.7")
    first, same, other = (
        affectscope.load_reader("rules", rules=write("a.rules", text)).fingerprint for text in texts
    )
    assert first == same != other


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(ConfigError, match="no effect"):
        affectscope.load_reader("rules", classifier="shipped")
    with pytest.raises(ConfigError, match="Choose among"):
        affectscope.load_reader("vader")
