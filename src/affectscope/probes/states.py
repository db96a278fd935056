"""The shipped text for the probe of valence, arousal, dominance and thirteen named states."""

import csv
import random
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from affectscope.activations.directions import NEUTRAL, PLAIN
from affectscope.core.reading import RESTING_AROUSAL
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.probes.dataset import Dataset, Row, Target

DATA = Path(__file__).with_name("data")
DIMENSIONS = ("valence", "arousal", "dominance")
STATES = (
    "afraid", "angry", "anxious", "ashamed", "bored", "calm", "cheerful",
    "content", "delighted", "depressed", "desperate", "excited", "sad",
)  # fmt: skip
_GRADE = 4.5  # puts plain good or bad news near ±0.5
_PAIR_SIDES = {"valence": (0.5, -0.5), "arousal": (0.7, 0.1), "dominance": (0.5, -0.5)}
_TURNS = 4  # in a made-up conversation; a template's preamble is then paid for less often

Rated = tuple[Row, Mapping[str, float], str | None]  # its ratings, and its state


def states_dataset(more: Sequence[Rated] = (), *, chats: bool = True) -> Dataset:
    """Each labelled text is read plain, and again as a turn, since the two states differ."""
    rated: list[Rated] = []
    for number, conversation in enumerate(_conversations(_table("states"))):
        for use_roles in (False, True)[: 1 + chats]:
            for at, line in enumerate(conversation):
                use = line["role"] if use_roles else PLAIN
                row = Row(line["text"], f"s{number}.{at}.{use}", f"s{number}", use, {"role": use})
                ratings = {name: float(line[name]) / _GRADE for name in DIMENSIONS}
                ratings["arousal"] = RESTING_AROUSAL + (float(line["arousal"]) - 1) / _GRADE
                rated.append((row, ratings, line["state"]))
    pairs = []
    for number, line in enumerate(_table("pairs")):
        name = line["concept"]
        pairs.append((len(rated), len(rated) + 1, DIMENSIONS.index(name)))
        for side, value in zip(("positive", "negative"), _PAIR_SIDES[name], strict=True):
            row = Row(line[side], f"p{number}.{side}", f"p{number}", PLAIN, {"role": PLAIN})
            rated.append((row, {name: value}, None))
    rated += more

    names = (*STATES, NEUTRAL)
    targets = [
        Target((name,), "dimension", np.array([[known.get(name, np.nan)] for _, known, _ in rated]))
        for name in DIMENSIONS
    ]
    one_hot = [[state == name if state else np.nan for name in names] for *_, state in rated]
    targets.append(Target(names, "mood", np.array(one_hot, float)))
    return Dataset([row for row, *_ in rated], targets, pairs, "the shipped text")


def flat_texts() -> list[str]:
    return [line["text"] for line in _table("states") if line["state"] == NEUTRAL]


def _conversations(lines: list[dict[str, str]]) -> list[list[dict[str, str]]]:
    """Dealt out at random, so that a probe learns a turn's own state, not its neighbour's."""
    random.Random(0).shuffle(lines)
    users, replies = (
        [line for line in lines if line["role"] == role] for role in (USER, ASSISTANT)
    )
    turns = list(filter(None, chain.from_iterable(zip_longest(users, replies))))
    return [turns[first : first + _TURNS] for first in range(0, len(turns), _TURNS)]


def _table(name: str) -> list[dict[str, str]]:
    with (DATA / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
