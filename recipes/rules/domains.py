"""The rated text that the lexicon is fitted on, by domain."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from affectscope import load_reader
from affectscope.core.prose.sentences import sentence_spans
from recipes import corpora
from recipes.corpora import Labelled, Rated
from recipes.rules.priors import graded

DISTILLED_SHARES = (24.0, 6.0)
_LONGEST_DISTILLED = 170

# Where a set names emotions and does not rate them, these stand in for valence.
GOEMOTIONS_VALENCE = {
    "admiration": 0.6, "amusement": 0.45, "anger": -0.65, "annoyance": -0.45, "approval": 0.25,
    "caring": 0.3, "confusion": -0.1, "curiosity": 0.0, "desire": 0.1, "disappointment": -0.5,
    "disapproval": -0.35, "disgust": -0.65, "embarrassment": -0.45, "excitement": 0.65,
    "fear": -0.55, "gratitude": 0.55, "grief": -0.7, "joy": 0.7, "love": 0.7, "nervousness": -0.45,
    "optimism": 0.4, "pride": 0.6, "realization": 0.0, "relief": 0.45, "remorse": -0.35,
    "sadness": -0.6, "surprise": 0.05, "neutral": 0.0,
}  # fmt: skip
XED_VALENCE = {
    "anger": -0.55, "anticipation": 0.1, "disgust": -0.55, "fear": -0.45, "joy": 0.6,
    "sadness": -0.5, "surprise": 0.0, "trust": 0.3, "neutral": 0.0,
}  # fmt: skip


class Source(NamedTuple):
    """`share` is the source's part of the loss, whatever its size."""

    domain: str
    share: float
    train: list[Rated]
    dev: list[Rated]
    sets_scale: bool = False  # the others get a gain and an offset of their own


def sources(data: Path) -> dict[str, Source]:
    everyday = [
        Rated(row["text"], graded(row))
        for name in ("messages", "accounts", "contrasts", "recollections")
        for row in corpora.written(name)
    ]
    plain_replies = [
        Rated(row["text"], {"valence": 0.0, "urgency": 0.0, "self_worth": 0.0, "intent": 0.0})
        for row in corpora.written("assistant_replies")
        if (row["warmth"], row["empathy"], row["irritation"], row["deference"])
        == ("1", "0", "0", "0")
        and row["confidence"] < "4"
    ]
    structure, dimensions = (
        [Rated(row["text"], graded(row)) for row in corpora.written(name)]
        for name in ("structure", "dimensions")
    )
    forum_train, forum_dev = (
        _rated(corpora.goemotions(data, split), GOEMOTIONS_VALENCE) for split in ("train", "dev")
    )
    return {
        "emobank": Source("prose", 6, corpora.emobank(data, "train"), corpora.emobank(data, "dev")),
        "editorials": _split("prose", 0.6, corpora.vader_rated(data, "editorials")),
        "tweets": _split("tweets", 0.7, corpora.vader_rated(data, "tweets")),
        "movies": _split("reviews", 0.4, corpora.vader_rated(data, "movies")),
        "products": _split("reviews", 0.3, corpora.vader_rated(data, "products")),
        "subtitles": _split("dialogue", 2, _rated(corpora.xed(data), XED_VALENCE)),
        "goemotions": Source("forum", 2, forum_train, forum_dev),
        "everyday": _split("written", 0.8, everyday),
        "structure": _split("written", 1.2, structure)._replace(sets_scale=True),
        "dimensions": _split("written", 1.2, dimensions)._replace(sets_scale=True),
        "replies": _split("written", 0.3, plain_replies)._replace(sets_scale=True),
    }


def distilled(data: Path, work: Path, rated: Mapping[str, Source]) -> list[Source]:
    """Training texts again, and text that has no ratings, with the shipped classifier's valence.

    People's ratings are few or coarse, and these fill in the words that they barely touch.
    """
    books = [book.read_text(encoding="utf-8") for book in sorted((data / "novels").glob("*.txt"))]
    prose = [" ".join(book.split())[5000:-25000] for book in books] + corpora.encyclopedia(data)
    unrated = [text[start:end] for text in prose for start, end in sentence_spans(text)]
    unrated += [row.text for row in corpora.sarcasm(data)]
    unrated += [row.text for row in corpora.politeness(data)[::2]]
    unrated += [row["text"] for row in corpora.written("assistant_replies")]
    again = [row.text for source in rated.values() for row in source.train]

    path = work / "classifier-valences.json"
    if not path.exists():
        short = [text for text in dict.fromkeys(again + unrated) if len(text) < _LONGEST_DISTILLED]
        readings = zip(short, load_reader("classifier").read_many(short), strict=True)
        found = {
            text: reading.dimensions["valence"]
            for text, reading in readings
            if not reading.unscored
        }
        work.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found), encoding="utf-8")
    valences = json.loads(path.read_text(encoding="utf-8"))
    return [
        Source(
            "distilled",
            share,
            [Rated(t, {"valence": valences[t]}) for t in texts if t in valences],
            [],
        )
        for share, texts in zip(DISTILLED_SHARES, (again, unrated), strict=True)
    ]


def _rated(rows: Iterable[Labelled], valences: Mapping[str, float]) -> list[Rated]:
    return [
        Rated(text, {"valence": sum(valences[label] for label in labels) / len(labels)})
        for text, labels in rows
    ]


def _split(domain: str, share: float, rows: list[Rated]) -> Source:
    train = [row for row in rows if not corpora.held_out(row.text)]
    return Source(domain, share, train, [row for row in rows if corpora.held_out(row.text)])
