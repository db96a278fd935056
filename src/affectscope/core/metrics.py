"""How right, and how rightly sure, a set of predictions is."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_CONFIDENCE_BINS = 10


class ClassScore(NamedTuple):
    precision: float
    recall: float
    f1: float
    rows: int


def class_scores(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, ClassScore]:
    """For each class that occurs in `truth`."""
    actual, guessed = Counter(truth), Counter(predicted)
    right = Counter(label for label, guess in zip(truth, predicted, strict=True) if label == guess)
    return {
        label: ClassScore(
            right[label] / max(guessed[label], 1),
            right[label] / rows,
            2 * right[label] / (rows + guessed[label]),
            rows,
        )
        for label, rows in actual.items()
    }


def macro_f1(truth: Sequence[str], predicted: Sequence[str]) -> float:
    return float(np.mean([score.f1 for score in class_scores(truth, predicted).values()]))


def calibration_error(confidences: ArrayLike, right: ArrayLike) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    sure = np.asarray(confidences, float)
    bins = np.minimum(sure * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    gaps = np.bincount(bins, sure - np.asarray(right, float))
    return float(np.abs(gaps).sum() / max(len(sure), 1))
