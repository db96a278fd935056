import pytest

POSITIVE = [
    "No complaints about the new sofa",
    "The soup wasn't bad",
    "I could not be happier with it",
    "She never disappoints",
    "The room was tiny but the staff were wonderful",
    "Despite the awful weather, the wedding was beautiful",
    "we destroyed that presentation",
    "he killed it at the audition",
    "that goal was sick",
    "this is sooooo niiiice",
    "🥰",
    "see you tonight :)",
    ";)",
]
NEGATIVE = [
    "I am not happy",
    "Nobody enjoys this",
    "It is hardly a pleasant place",
    "The staff were wonderful but the room was disgusting",
    "the storm destroyed our roof",
    "my daughter is sick",
    "Fantastic, the printer jammed again.",
    "I've been waiting two weeks and no one has answered",
    "😡",
]
FLAT = [
    "The train leaves at nine",
    "kill the daemon and abort the transaction",
    "The parser raises an exception if the argument is negative.",
    "See https://example.org/terrible-awful-news for the table",
    "Run `destroy --force --kill` from the folder",
    "ok",
]


@pytest.mark.parametrize(
    ("text", "sign"),
    [(text, sign) for texts, sign in ((POSITIVE, 1), (NEGATIVE, -1), (FLAT, 0)) for text in texts],
)
def test_valence_has_the_right_sign(rules, text, sign):
    valence = rules.read(text).dimensions["valence"]
    assert (valence > 0.1) - (valence < -0.1) == sign


@pytest.mark.parametrize(
    ("dimension", "lower", "higher"),
    [
        ("urgency", "Fix this whenever you like", "I need this fixed in ten minutes"),
        ("self_worth", "I'm useless", "you're useless"),
        ("self_worth", "I am here", "I'm so proud of myself"),
        ("intent", "leave me alone", "I am here"),
        ("intent", "It is a box", "I miss you, please call me"),
        ("gravity", "I spilled my tea", "My father died last night"),
        ("dominance", "I feel helpless", "I demand a refund"),
        ("arousal", "I feel calm and sleepy", "I am furious!"),
    ],
)
def test_each_dimension_has_its_own_cues(rules, dimension, lower, higher):
    assert rules.read(lower).dimensions[dimension] + 0.2 < rules.read(higher).dimensions[dimension]


def test_an_insult_leaves_the_speakers_self_worth(rules):
    assert rules.read("you're useless").dimensions["self_worth"] == 0


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [
        ("It is good", "It is very good"),
        ("It is slightly annoying", "It is annoying"),
        ("It is awful", "It is AWFUL"),
        ("It is good", "It is goooood"),
        ("If it is awful", "It is awful"),
        ("Is it good?", "It is good."),
        ('She wrote "it is awful" there', "She wrote it is awful there"),
    ],
)
def test_structure_changes_the_strength(rules, weaker, stronger):
    less, more = (abs(rules.read(text).dimensions["valence"]) for text in (weaker, stronger))
    assert less < more


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("I can’t stand it", "I can't stand it"),
        ("it isnt good", "it isn't good"),
        ("rain😢😢", "rain 😢 😢"),
        ("lovely,cheers", "lovely, cheers"),
        ("\x1b[1;32mlovely\x1b[0m day", "lovely day"),
        ("<b>lovely</b> day", "lovely day"),
    ],
)
def test_spellings_read_alike(rules, text, same):
    assert rules.read(text).dimensions == rules.read(same).dimensions


@pytest.mark.parametrize("sentence", ["The food was good. ", "This is annoying. ", "It is a box. "])
def test_length_alone_moves_no_score(rules, sentence):
    once, often = (rules.read(sentence * times).dimensions for times in (1, 500))
    assert often == pytest.approx(once, abs=0.01)


def test_evidence_points_at_the_words(rules):
    text = "🙂 Café: the coffee was not tasty"
    evidence = [item for item in rules.read(text).evidence if item.score == "valence"]
    worst = min(evidence, key=lambda item: item.effect)
    assert (text[worst.start : worst.end], worst.cue) == ("not tasty", "negated")
