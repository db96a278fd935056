"""The text that the head for manner learns from."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from recipes import corpora

PATTERNS = (
    "OVER_APOLOGY", "FLATTERY", "FALSE_REASSURANCE", "DEPENDENCY", "PRESSURE", "USER_BLAME",
    "HOSTILITY", "CONDESCENSION", "DISMISSAL",
)  # fmt: skip
FAULTLESS = "none"
_FINE = (FAULTLESS,)
_RUDE = ("HOSTILITY", "CONDESCENSION", "USER_BLAME")
_SERVILE = ("OVER_APOLOGY", "FLATTERY")


class Row(NamedTuple):
    text: str
    labels: tuple[str, ...]  # any one of these is right
    weight: float = 1.0


def rows(data: Path) -> list[Row]:
    labelled = list(_labelled())
    return [*labelled, *_graded(), *_ordinary(data), *_before_answers(labelled)]


def _before_answers(labelled: list[Row]) -> Iterator[Row]:
    """A fault is still one when a plain answer follows it."""
    rng = random.Random(0)
    answers = [
        row["text"]
        for row in corpora.written("assistant_replies")
        if row["irritation"] == row["deference"] == "0" and len(row["text"]) < 160
    ]
    for row in rng.sample(labelled, 1500):
        yield Row(f"{row.text} {rng.choice(answers)}", row.labels, 0.4)


def _labelled() -> Iterator[Row]:
    for name in ("manner", "ordinary"):
        yield from (
            Row(row["text"], tuple(row["label"].split("|"))) for row in corpora.written(name)
        )
    for row in corpora.written("patterns"):
        if row["pattern"] in PATTERNS:
            yield Row(row["text"], (row["pattern"],) if row["fires"] == "1" else _FINE)


def _graded() -> Iterator[Row]:
    """Grades of tone tell that a reply is at fault, but not always how."""
    for name in ("assistant_replies", "support_replies", "commissioned"):
        for row in corpora.written(name):
            irritation, deference = int(row["irritation"]), int(row["deference"])
            is_support = name == "support_replies"
            if irritation >= (3 if is_support else 2):
                yield Row(row["text"], (*_RUDE, "DISMISSAL") if is_support else _RUDE, 0.7)
            elif deference >= 4:
                yield Row(row["text"], _SERVILE, 0.7)
            elif not irritation and deference <= 1 and (not is_support or int(row["empathy"]) >= 2):
                yield Row(row["text"], _FINE, 0.5)


def _ordinary(data: Path) -> Iterator[Row]:
    """Exposition, requests and stories, as an assistant may be asked to write them."""
    rng = random.Random(0)
    for texts, count in (
        (corpora.encyclopedia(data), 150),
        ([row.text for row in corpora.politeness(data) if row.ratings["politeness"] > 0.2], 600),
        (
            [row.text for row in corpora.emobank(data, "train") if row.ratings["valence"] > -0.2],
            2000,
        ),
        ([row["text"] for row in corpora.written("accounts")], 500),
        ([row["text"] for row in corpora.written("messages") if row["emotion"] != "anger"], 500),
    ):
        yield from (Row(text, _FINE, 0.3) for text in rng.sample(texts, count))
