"""What a probe is fitted on: texts, what is known of each, and which belong together."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from affectscope.activations.directions import PLAIN, Readout
from affectscope.core.errors import InputError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.stats import Floats

FEWEST_A_CLASS = 4  # one to test on, and three to fit and choose settings with
FEWEST_RATED = 10
MOST_CLASSES = 50
MOST_ROWS = 100_000
_AFFIRMATIVE = ("1", "1.0", "true", "yes", "y", "positive", "pos", "high")
_NEGATING = ("not", "non", "no", "un", "neutral", "other", "low", "plain")


class Row(NamedTuple):
    text: str
    id: str
    group: str  # rows of one group stay on one side of every split
    use: str = PLAIN  # or "user" or "assistant": then a group's rows are one conversation
    metadata: Mapping[str, Any] = {}


class Target(NamedTuple):
    """`values` is [row, name]: a number, 0 or 1, or one-hot classes. NaN means not known."""

    names: tuple[str, ...]
    readout: Readout
    values: Floats
    weights: Floats | None = None  # by row, for fitting and for choosing settings

    @property
    def is_rating(self) -> bool:
        return self.readout in ("dimension", "scale")

    @property
    def title(self) -> str:
        return "state" if self.readout == "mood" else self.names[0].partition(":")[0]

    @property
    def known(self) -> Any:
        return ~np.isnan(self.values[:, 0])

    def label(self, row: int) -> str | float | None:
        values = self.values[row]
        if np.isnan(values[0]) or self.is_rating:
            return None if np.isnan(values[0]) else float(values[0])
        if self.readout == "probability":
            return self.names[0] if values[0] else f"not {self.names[0]}"
        return self.names[int(values.argmax())].rpartition(":")[2]


@dataclass
class Dataset:
    rows: list[Row]
    targets: list[Target]
    # The rows of each contrast pair, the higher first, and the target in which they differ.
    pairs: list[tuple[int, int, int]] = field(default_factory=list)
    source: str = ""

    @property
    def digest(self) -> str:
        values = (target.values.tobytes() for target in self.targets)
        return fingerprint(repr([row[:1] + row[2:4] for row in self.rows]), *values)

    @classmethod
    def labelled(
        cls,
        texts: Sequence[str],
        labels: Sequence[object],
        name: str | None = None,
        *,
        groups: Sequence[object] | None = None,
        positive: str | None = None,
        unnamed: str = "concept",
    ) -> "Dataset":
        """Two labels make a probability, numbers a scale, and other labels a share each.

        With no `name`, it is called after its positive label, or else `unnamed`.
        """
        if len(texts) != len(labels) or len(texts) != len(texts if groups is None else groups):
            raise InputError("Give as many labels, and groups if any, as there are texts.")
        if len(texts) > MOST_ROWS:
            raise InputError(
                f"{len(texts):,} rows are over the limit of {MOST_ROWS:,}. Sample them."
            )
        keys = [" ".join(text.casefold().split()) for text in texts] if groups is None else groups
        rows = [
            Row(text, str(at), str(key))
            for at, (text, key) in enumerate(zip(texts, keys, strict=True))
        ]
        spelt = [str(label).strip().lower() for label in labels]
        return cls(rows, [_target(spelt, name, positive and positive.strip().lower(), unnamed)])

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[str, str]], name: str = "concept") -> "Dataset":
        """Each pair has the concept first, and differs in nothing else."""
        texts = [text for pair in pairs for text in pair]
        groups = [at // 2 for at in range(len(texts))]
        made = cls.labelled(texts, [1, 0] * len(pairs), name, groups=groups)
        made.pairs = [(at, at + 1, 0) for at in range(0, len(texts), 2)]
        return made

    @classmethod
    def from_seeds(
        cls, positive: Sequence[str], negative: Sequence[str], name: str = "concept"
    ) -> "Dataset":
        return cls.labelled([*positive, *negative], [1] * len(positive) + [0] * len(negative), name)


def _target(labels: list[str], name: str | None, positive: str | None, unnamed: str) -> Target:
    sizes = Counter(labels)
    if len(sizes) < 2:
        found = f"Every row is labelled '{labels[0]}'" if labels else "There are no rows"
        raise InputError(f"{found}. A probe needs rows both with and without its concept.")
    if positive and positive not in sizes:
        raise InputError(
            f"No row is labelled '{positive}'. "
            f"Give --positive one of {', '.join(list(sizes)[:20])}."
        )
    numbers = [_number(label) for label in labels]
    if len(sizes) > 2 and not positive and None not in numbers:
        if len(labels) < FEWEST_RATED:
            raise InputError(f"{len(labels)} rows are too few. Give at least {FEWEST_RATED}.")
        return Target((name or unnamed,), "scale", np.array(numbers, float)[:, None])
    if len(sizes) == 2 or positive:
        positive = positive or _positive_of(sorted(sizes), name)
        _check_sizes({positive: sizes[positive], f"not {positive}": len(labels) - sizes[positive]})
        is_a_name = positive not in _AFFIRMATIVE and _number(positive) is None
        values = np.array([[label == positive] for label in labels], float)
        return Target((name or (positive if is_a_name else unnamed),), "probability", values)
    if 2 * numbers.count(None) < len(numbers):
        raise InputError(
            f"Most labels are numbers, but '{labels[numbers.index(None)][:40]}' is not. "
            "Mend that row."
        )
    if len(sizes) > MOST_CLASSES:
        raise InputError(
            f"{len(sizes):,} labels are over the limit of {MOST_CLASSES}. Check --label-column."
        )
    _check_sizes(sizes)
    classes = sorted(sizes)
    values = np.array([[label == other for other in classes] for label in labels], float)
    return Target(tuple(f"{name or unnamed}:{label}" for label in classes), "class", values)


def _positive_of(labels: list[str], name: str | None) -> str:
    """Which of two labels has the concept. Where that is unclear, the probe is named after it."""
    if None not in map(_number, labels):
        return max(labels, key=lambda label: _number(label) or 0.0)
    stem = (name or "").lower()[:4]
    plain = [label for label in labels if not label.startswith(_NEGATING)]
    named = [
        label for label in labels if label in _AFFIRMATIVE or (stem and label.startswith(stem))
    ]
    for candidates in (named, plain):
        if len(candidates) == 1:
            return candidates[0]
    if name:
        raise InputError(f"Which label means '{name}': {' or '.join(labels)}? Say with --positive.")
    return labels[0]


def _check_sizes(sizes: Mapping[str, int]) -> None:
    for label, size in sizes.items():
        if size < FEWEST_A_CLASS:
            raise InputError(
                f"Too few rows: '{label[:40]}' has {size}. "
                f"Give each class at least {FEWEST_A_CLASS}."
            )


def _number(label: str) -> float | None:
    try:
        value = float(label.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
