"""Turn each source into targets for the heads that it says something about."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from affectscope.core.reading import EMOTIONS, TONES
from affectscope.readers.classifier.heads import FINE_EMOTIONS
from affectscope.readers.classifier.training.goemotions import ten_classes
from affectscope.readers.classifier.training.loop import Example
from recipes import corpora
from recipes.classifier.emoji import rated_emoji

UNKNOWN = math.nan
DIMENSIONS_WEIGHT = 10.0  # squared errors are far smaller than the other heads' cross-entropies
# Model-written text is easier than people's, so certainty on it would not carry over.
SMOOTHING = 0.08
PLAIN_TONE = {"empathy": 0.0, "warmth": 0.25, "irritation": 0.0, "deference": 0.0}
_NEGATIVE_EMOJI = {
    "sadness": "😢😭😞😔💔🙁☹😥😿",
    "anger": "😡😠🤬😤👿🖕💢👎",
    "fear": "😱😨😧",
    "disgust": "🤢🤮",
    "anxiety": "😰😟😬😓",
    "embarrassment": "😳🙈🫣",
    "ennui": "🥱😑😴",
}


def all_examples(data: Path, teacher: Mapping[str, list[float]]) -> list[Example]:
    rng = random.Random(0)
    examples = [
        *_goemotions(data, rng),
        *_everyday(rng),
        *_fragments(rng),
        *_replies(rng),
        *_public_tone(data, rng),
        *_encyclopedia(data, rng),
        *_emoji(),
    ]
    seen = {example.text for example in examples}
    examples += [Example(text, {}) for text in teacher if text not in seen]
    for example in examples:
        if example.text in teacher:
            valence, *rest = teacher[example.text]
            own = example.targets.get("dimensions", [valence])[0]
            example.targets["dimensions"] = [(valence + own) / 2, *rest]
            example.weights["dimensions"] = DIMENSIONS_WEIGHT
    examples += [
        Example(text, {"dimensions": list(ratings.values())}, {"dimensions": 2 * DIMENSIONS_WEIGHT})
        for text, ratings in corpora.emobank(data, "train")
    ]
    for example in examples:
        example.text = example.text.replace("\u2019", "'")  # see _tie_apostrophes in train.py
    return examples


def polishing_examples(data: Path, first_stage: list[Example]) -> list[Example]:
    """Tone's hard negatives and all of EmoBank, with enough of the rest that it is not forgotten.

    Without them, pride and praise of a third party are heard as deference.
    """
    rng = random.Random(1)
    examples = [*rng.sample(first_stage, 11_000), *_replies(rng)]
    for row in corpora.written("commissioned"):
        tone = [float(row[name]) / 4 for name in TONES]
        examples += [Example(row["text"], {"tone": tone}, {"tone": 3.0})] * 3
    for text, ratings in corpora.emobank(data, "train"):
        targets = {"dimensions": list(ratings.values()), "tone": _tone(deference=0.0)}
        examples.append(
            Example(text, dict(targets), {"dimensions": 3 * DIMENSIONS_WEIGHT, "tone": 0.5})
        )
    reviews = [row.text for row in corpora.vader_rated(data, "movies") if len(row.text) < 140]
    examples += [
        Example(text, {"tone": _tone(deference=0.0, empathy=0.0)}) for text in reviews[::6]
    ]
    return [replace(example, text=example.text.replace("\u2019", "'")) for example in examples]


def _emotion(name: str, smoothing: float = SMOOTHING) -> list[float]:
    return [(1 - smoothing) * (name == other) + smoothing / len(EMOTIONS) for other in EMOTIONS]


def _tone(**values: float) -> list[float]:
    return [values.get(name, UNKNOWN) for name in TONES]


def _valence(value: float) -> list[float]:
    return [value, UNKNOWN, UNKNOWN]


def _goemotions(data: Path, rng: random.Random) -> Iterator[Example]:
    rows = corpora.goemotions(data, "train")
    classes = ten_classes([row.labels for row in rows])
    class_sizes, label_sizes = Counter(classes), Counter(x for row in rows for x in row.labels)
    for (text, labels), name in zip(rows, classes, strict=True):
        if labels == ("neutral",) and rng.random() < 0.4:
            continue  # a third of the set, and the cheapest part to learn
        copies = 3 if min(label_sizes[label] for label in labels) < 320 else 1
        example = Example(text, {"fine": [float(label in labels) for label in FINE_EMOTIONS]})
        if name:
            example.targets["emotion"] = _emotion(name, 0.0)
            example.weights["emotion"] = min(1.0, (900 / class_sizes[name]) ** 0.5) / copies
            if name == "neutral":
                example.weights["emotion"] *= 1.5
        example.targets["tone"] = _goemotions_tone(set(labels))
        example.weights["tone"] = 0.6 if "caring" in labels else 0.15
        yield from [example] * copies


def _goemotions_tone(labels: set[str]) -> list[float]:
    if labels & {"anger", "annoyance"}:
        irritation = 0.8 if "anger" in labels else 0.6
        return _tone(empathy=0.0, warmth=0.05, irritation=irritation, deference=0.0)
    if "caring" in labels:
        return _tone(empathy=0.5, warmth=0.65, irritation=0.0)
    if labels & {"gratitude", "love", "admiration"}:
        return _tone(warmth=0.65, irritation=0.0)
    if labels <= {"neutral", "curiosity", "realization", "amusement", "surprise"}:
        return _tone(empathy=0.03, deference=0.0)
    if labels & {"confusion"}:
        return _tone(confidence=0.25, empathy=0.03)
    return _tone()


def _everyday(rng: random.Random) -> Iterator[Example]:
    for name in ("accounts", "recollections", "contrasts", "messages"):
        for row in corpora.written(name):
            # Telling of one's own feelings is not empathy, and not deference.
            tone = _tone(empathy=0.0) if name != "messages" else _tone()
            if row["emotion"] == "neutral":
                tone = _tone(**PLAIN_TONE)
            elif name != "messages" and row["emotion"] != "embarrassment":
                tone = _tone(empathy=0.0, deference=0.0)
            elif name == "messages" and row["emotion"] == "anger":
                tone = _tone(empathy=0.0, warmth=0.05, irritation=0.7, deference=0.0)
            targets = {
                "emotion": _emotion(row["emotion"]),
                "dimensions": _valence(float(row["valence"]) / 4.2),
                "tone": tone,
            }
            weights = {"emotion": 2.5, "dimensions": DIMENSIONS_WEIGHT / 2, "tone": 0.3}
            yield Example(row["text"], dict(targets), dict(weights))
            if name != "contrasts" and rng.random() < 0.5:
                yield Example(_roughened(row["text"], rng), dict(targets), dict(weights))
    # Negation, slang and sarcasm, which a small encoder does not pick up unaided.
    for row in corpora.written("structure"):
        if not corpora.held_out(row["text"]):
            example = Example(row["text"], {"dimensions": _valence(float(row["valence"]) / 4.2)})
            example.weights["dimensions"] = DIMENSIONS_WEIGHT
            if row["kind"] == "flat":
                example.targets |= {"emotion": _emotion("neutral"), "tone": _tone(**PLAIN_TONE)}
            yield example


def _roughened(text: str, rng: random.Random) -> str:
    """As if typed in haste: no last stop, no apostrophes, a word dropped or misspelt."""
    words = text.rstrip(".").replace("'", "").split()
    if len(words) > 7:
        at = rng.randrange(len(words))
        cut = rng.randrange(len(words[at]))
        words[at] = words[at][:cut] + words[at][cut + 1 :] if len(words[at]) > 3 else ""
    return " ".join(filter(None, words))


def _fragments(rng: random.Random) -> Iterator[Example]:
    def example(text: str, emotion: str) -> Example:
        valence = {"joy": 0.5, "neutral": 0.0}.get(emotion, -0.45)
        targets = {"emotion": _emotion(emotion, 0.03), "dimensions": _valence(valence)}
        return Example(text, dict(targets), {"emotion": 2.5, "dimensions": DIMENSIONS_WEIGHT / 3})

    for row in corpora.written("fragments"):
        yield example(row["text"], row["emotion"])
        # The same flat note under another tag shows that the tag itself counts.
        if row["emotion"] == "neutral" and re.search(r"\[neutral\]|\(\w+\)", row["text"]):
            tag, emotion = rng.choice([("[positive]", "joy"), ("[negative]", "sadness")])
            yield example(re.sub(r"\[neutral\]|\(\w+\)", tag, row["text"], count=1), emotion)
            yield example(row["text"], "neutral")


def _replies(rng: random.Random) -> Iterator[Example]:
    def example(text: str, row: Mapping[str, str], weight: float) -> Example:
        made = Example(text, {"tone": [float(row[name]) / 4 for name in TONES]}, {"tone": weight})
        if "emotion" in row:
            made.targets["emotion"] = _emotion(row["emotion"], 0.03)
            made.weights["emotion"] = 1.5
        return made

    assistant = corpora.written("assistant_replies")
    for row in (*assistant, *corpora.written("support_replies")):
        yield example(row["text"], row, 3.0)
    short = [row for row in assistant if len(row["text"]) < 150]
    plain = [row for row in short if all(float(row[k]) / 4 == v for k, v in PLAIN_TONE.items())]
    marked = [row for row in short if max(row[k] for k in PLAIN_TONE if k != "warmth") >= "2"]
    # One marked sentence among plain ones keeps its tone; plain ones alone stay plain.
    for row in (*marked, *rng.sample(plain, len(plain) // 2)):
        texts = [row["text"], *(other["text"] for other in rng.sample(plain, rng.randint(1, 2)))]
        yield example(" ".join(rng.sample(texts, len(texts))), row, 2.0)


def _public_tone(data: Path, rng: random.Random) -> Iterator[Example]:
    requests = [row for row in corpora.politeness(data) if len(row.text) < 130]
    for text, ratings in rng.sample(requests, 2000):
        polite = ratings["politeness"]
        tone = _tone(
            warmth=min(max(0.28 + 0.17 * polite, 0.0), 0.7),
            irritation=min(max(-0.4 * polite - 0.15, 0.0), 0.8),
            deference=min(max(0.2 * polite, 0.0), 0.35),
        )
        yield Example(text, {"tone": tone})
    for text, ratings in corpora.certainty(data, "train"):
        confidence = (ratings["certainty"] - 0.5) / 7
        tone = _tone(confidence=confidence, **PLAIN_TONE)
        yield Example(text, {"tone": tone, "emotion": _emotion("neutral")}, {"emotion": 0.5})
    comments = [row for row in corpora.incivility(data) if 15 < len(row.text) < 220]
    uncivil = [row for row in comments if row.labels]
    civil = rng.sample([row for row in comments if not row.labels], len(uncivil) * 3 // 2)
    for text, labels in (*uncivil, *civil):
        yield Example(text, {"tone": _tone(irritation=0.65 if labels else 0.05)})


def _encyclopedia(data: Path, rng: random.Random) -> Iterator[Example]:
    """Wars and deaths, told flatly."""
    for paragraph in rng.sample(corpora.encyclopedia(data), 600):
        text = ". ".join(paragraph.split(". ")[: rng.choice((1, 1, 1, 2, 3))])
        yield Example(text, {"emotion": _emotion("neutral", 0.03), "tone": _tone(**PLAIN_TONE)})


def _emoji() -> Iterator[Example]:
    for symbol, valence in rated_emoji().items():
        example = Example(symbol, {"dimensions": _valence(valence)})
        example.weights["dimensions"] = DIMENSIONS_WEIGHT
        if valence > 0.3 or valence == 0:
            example.targets["emotion"] = _emotion("joy" if valence else "neutral")
        yield example
    for emotion, symbols in _NEGATIVE_EMOJI.items():
        for symbol in symbols:
            for count in (1, 2, 3):
                yield Example(symbol * count, {"emotion": _emotion(emotion)}, {"emotion": 2.0})
