"""Which rows to fit on, choose settings on, and test on. A group never straddles a split."""

import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from affectscope.core.errors import InputError
from affectscope.probes.dataset import Dataset

FOLDS = 5  # the first is the test
_PLENTY = 400  # rows from which one validation fold is enough

Mask = NDArray[np.bool_]


class Splits(NamedTuple):
    test: Mask
    validations: list[Mask]  # each is held out of the rest in turn


def make_splits(dataset: Dataset, seed: int) -> Splits:
    """Groups are dealt round the folds class by class, so that each fold has its share of each."""
    target = dataset.targets[-1]
    members: dict[str, list[int]] = defaultdict(list)
    for at, row in enumerate(dataset.rows):
        members[row.group].append(at)
    groups = list(members.values())
    random.Random(seed).shuffle(groups)
    classes = None if target.is_rating else np.nan_to_num(target.values, nan=-1)
    strata: dict[bytes, list[list[int]]] = defaultdict(list)
    for rows in groups:
        # Among many classes, groups would each be a stratum of their own.
        is_simple = classes is not None and (len(rows) == 1 or classes.shape[1] == 1)
        strata[np.unique(classes[rows], axis=0).tobytes() if is_simple else b""].append(rows)  # type: ignore[index]
    fold_of = np.zeros(len(dataset.rows), int)
    for stratum in strata.values():
        for at, rows in enumerate(stratum):
            fold_of[rows] = at % FOLDS
    used = range(1, 2 if len(fold_of) >= _PLENTY else FOLDS)
    splits = Splits(fold_of == 0, [fold_of == fold for fold in used if (fold_of == fold).any()])
    _check(dataset, splits)
    return splits


def _check(dataset: Dataset, splits: Splits) -> None:
    for target in dataset.targets:
        trainings = [
            target.values[target.known & ~splits.test & ~held] for held in splits.validations
        ]
        if not trainings or any(
            len(rows) < 2 or not np.ptp(rows, axis=0).all() for rows in trainings
        ):
            raise InputError(
                "Too few separate rows to hold any out: copies of a text, a pair, or a "
                "conversation count as one. Give each class at least four."
            )
