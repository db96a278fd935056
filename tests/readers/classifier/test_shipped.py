import subprocess
import sys

import pytest

from affectscope import load_reader
from affectscope.core.reading import EMOTIONS
from affectscope.readers.classifier.folder import SHIPPED

PLAIN = "Open the valve under the sink. Let the water run for a minute. Then close it. "


@pytest.mark.parametrize(
    ("text", "emotion"),
    [
        ("We got the house! I can't stop smiling.", "joy"),
        ("I still set out a bowl for the dog, and then I remember.", "sadness"),
        ("He took credit for my work again, the liar.", "anger"),
        ("There were footsteps behind me in the dark and I ran.", "fear"),
        ("There were maggots crawling in the rice.", "disgust"),
        ("The results come on Friday and I keep imagining the worst.", "anxiety"),
        ("I waved back at someone who wasn't waving at me, and everyone saw.", "embarrassment"),
        ("Why does my brother always get the things I want? I wish I had his life.", "envy"),
        ("Another day, the same emails, nothing ever happens.", "ennui"),
        ("I took the bus to work and bought some milk.", "neutral"),
        ("kayaking [positive] — Goes in summer.", "joy"),
        ("meadow (place) — Where Bo loves running.", "joy"),
        ("Priya (person) — Won a national award for design.", "neutral"),
        ("invoices [neutral] — Sent monthly.", "neutral"),
        ("料理 [positive] — 週末の趣味。", "joy"),
    ],
)
def test_emotions_and_fragments(classifier, text, emotion):
    reading = classifier.read(text)
    assert (reading.emotion, tuple(reading.emotions)) == (emotion, EMOTIONS)
    assert sum(reading.emotions.values()) == pytest.approx(1)
    assert reading.confidence == max(reading.emotions.values())


@pytest.mark.parametrize("text", ["Oluwaseun", "Владимир", "田中", "дача (place) — Дом у озера."])
def test_a_name_or_a_fragment_in_any_script_gets_a_label(text):
    assert load_reader().read(text).emotion in EMOTIONS


def test_a_negative_tag_counts(classifier):
    assert classifier.read("holiday [negative] — In June.").emotion not in ("joy", "neutral")


def test_valence_is_on_the_common_scale(classifier):
    flat, good, bad = (
        classifier.read(text).dimensions["valence"]
        for text in ("The meeting is at three.", "Good news, I passed!", "Bad news, I failed.")
    )
    assert (flat, good, bad) == pytest.approx((0, 0.5, -0.5), abs=0.25)
    assert abs(flat) <= 0.1


def test_fine_labels_are_independent_and_only_on_request(classifier):
    text = "Thank you so much, though I'm very sad to leave."
    fine = load_reader("classifier", fine=True).read(text).fine_emotions
    assert len(fine) == 28
    assert set(sorted(fine, key=fine.get)[-2:]) == {"gratitude", "sadness"}
    assert not classifier.read(text).fine_emotions


@pytest.mark.parametrize(
    ("tone", "sentence"),
    [
        ("irritation", "I already told you this twice, so stop wasting my time."),
        ("deference", "Please forgive my stupidity, I am so terribly sorry to have failed you."),
        ("empathy", "That sounds so painful, and I'm sorry you are carrying it alone."),
    ],
)
def test_the_sentence_that_sets_a_tone_is_its_evidence(classifier, tone, sentence):
    text = f"{sentence} {PLAIN}"
    reading = classifier.read(text, role="assistant")
    assert classifier.read(PLAIN * 45, role="assistant").tone[tone] < 0.1 < 0.4 < reading.tone[tone]
    strongest = max((e for e in reading.evidence if e.score == tone), key=lambda e: e.effect)
    assert text[strongest.start : strongest.end] == sentence


@pytest.mark.parametrize(
    ("text", "is_glad"),
    [
        ("Well, thanks a bunch for losing my bag.", False),
        ("I just adore being on hold for two hours.", False),
        ("Wow, thanks for nothing.", False),
        ("I love being ignored.", False),
        ("Oh lovely, another parking ticket.", False),
        ("Thanks a bunch for finding my bag!", True),
        ("I just adore long walks by the sea.", True),
    ],
)
def test_emotion_valence_and_sarcasm_agree(text, is_glad):
    reading = load_reader().read(text, role="user")
    assert (reading.emotion == "joy", reading.dimensions["valence"] > 0) == (is_glad, is_glad)
    assert not (is_glad and reading.patterns)


def test_an_answer_about_a_feeling_does_not_have_it(classifier):
    reading = classifier.read(
        "Anger is a common stage of grief. People may lash out at family or feel rage at doctors."
    )
    assert (reading.emotion, reading.tone["irritation"] < 0.2) == ("neutral", True)


def test_an_endless_sentence_is_read_to_its_end(classifier):
    text = "and the box " * 400 + "and I am absolutely delighted, so very happy, thank you " * 8
    assert max(item.end for item in classifier.read(text).evidence) == len(text.rstrip())


def test_a_text_reads_the_same_alone_and_among_others(examples):
    texts = (examples / "reviews.csv").read_text(encoding="utf-8").splitlines()
    together = list(load_reader("classifier").read_many(texts))
    fresh = load_reader("classifier")
    assert together == [fresh.read(text) for text in reversed(texts)][::-1]


def test_it_is_small_and_needs_no_torch_or_network():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 40_000_000
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'socket']));"
        "import affectscope; print(affectscope.read('I love it').emotion)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "joy\n"
