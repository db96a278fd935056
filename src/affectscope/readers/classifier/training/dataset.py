"""Split and balance a user's rows. Every fault is named before any training starts."""

import random
from collections import defaultdict
from collections.abc import Sequence

from affectscope.core.errors import InputError
from affectscope.core.transcript import LabelledText

Rows = list[LabelledText]
FEWEST_TEXTS = 3  # in a class: two to learn from, and one to check on


def identity(text: str) -> str:
    return " ".join(text.casefold().split())


def split(rows: Rows, share: float, rng: random.Random) -> tuple[Rows, Rows]:
    """Hold out a share of each class. Copies of a text stay on one side."""
    texts: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        texts[row.label][identity(row.text)] = None
    held: set[str] = set()
    for label, distinct in texts.items():
        if len(distinct) < FEWEST_TEXTS:
            raise InputError(
                f"The class '{label}' has {len(distinct)} distinct text{'s' * (len(distinct) > 1)},"
                f" too few to split. Give it {FEWEST_TEXTS} or more, or remove it."
            )
        count = min(max(round(share * len(distinct)), 1), len(distinct) - 1)
        held.update(rng.sample(list(distinct), count))
    training = [row for row in rows if identity(row.text) not in held]
    return training, [row for row in rows if identity(row.text) in held]


def check_apart(training: Rows, validation: Rows) -> None:
    places = {identity(row.text): row.place for row in training}
    if shared := [row for row in validation if identity(row.text) in places]:
        first = shared[0]
        more = f", as are {len(shared) - 1:,} more" if shared[1:] else ""
        raise InputError(
            f"'{first.text[:60]}' is in both splits ({places[identity(first.text)]} and "
            f"{first.place}){more}. Remove it from one, or the scores will flatter the model."
        )


def balanced(
    own: Rows, mixed_in: Rows, limits: tuple[int, int], rng: random.Random
) -> list[tuple[LabelledText, bool]]:
    """Each class sampled up or down into `limits`, with whether a row is the user's own.

    A class that is too large loses mixed-in rows before any of the user's.
    """
    fewest, most = limits
    classes: dict[str, list[tuple[LabelledText, bool]]] = defaultdict(list)
    for rows in (own, mixed_in):
        for row in _shuffled(rows, rng):
            classes[row.label].append((row, rows is own))
    return [
        members[at % len(members)]
        for members in classes.values()
        for at in range(min(max(len(members), fewest), most))
    ]


def _shuffled(rows: Sequence[LabelledText], rng: random.Random) -> Rows:
    return rng.sample(rows, len(rows))
