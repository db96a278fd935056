"""Fit every layer, choose settings on validation rows, and score on untouched test rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from affectscope.activations.directions import Baseline
from affectscope.core import stats
from affectscope.core.progress import Advance, unwatched
from affectscope.core.stats import Floats
from affectscope.probes import methods
from affectscope.probes.activations import Activations
from affectscope.probes.calibration import calibrate
from affectscope.probes.dataset import Dataset, Target
from affectscope.probes.splits import Mask, make_splits


@dataclass(frozen=True)
class Recipe:
    method: str = "ridge"
    pooling: str = "mean"
    layer: int | None = None  # None chooses the best on the validation rows
    penalty: float | None = None  # None sweeps
    balanced: bool = True
    seed: int = 0


class Fit(NamedTuple):
    """One target at one layer. Scores are [row, name], and held out only for their own rows."""

    vectors: Floats
    penalty: float
    merit: float
    scores: Floats  # from `vectors`, which saw all but the test rows
    validation_scores: Floats


class Study:
    def __init__(self, dataset: Dataset, activations: Activations, recipe: Recipe) -> None:
        self.dataset, self.activations, self.recipe = dataset, activations, recipe
        self.method = methods.method_name(recipe.method, dataset.targets)
        self.splits = make_splits(dataset, recipe.seed)
        self.validated: Mask = np.any(self.splits.validations, axis=0)
        self.fits: list[list[Fit]] = []  # by layer, then target
        self.layer = recipe.layer or 0

    def run(self, on_layer: Advance = unwatched) -> "Study":
        depth = self.activations.values.shape[1]
        for layer in range(depth):
            states = self.states(layer)
            self.fits.append([self.fit(states, target) for target in self.dataset.targets])
            on_layer(layer + 1, depth)
        if self.recipe.layer is None:
            merits = np.round([np.mean([fit.merit for fit in fits]) for fits in self.fits], 3)
            # With few rows many layers are perfect, and the middle ones generalise best.
            self.layer = min(range(depth), key=lambda n: (-merits[n], abs(n - 0.6 * (depth - 1))))
        return self

    def states(self, layer: int) -> Floats:
        return np.ascontiguousarray(self.activations.values[:, layer])

    def fit(
        self, states: Floats, target: Target, method: str = "", penalty: float | None = None
    ) -> Fit:
        penalty = penalty or self.recipe.penalty
        penalties = methods.PENALTIES if penalty is None else (penalty,)
        usable = target.known & ~self.splits.test

        def directions(rows: Any, tried: tuple[float, ...]) -> list[Floats]:
            chosen = method or self.method
            return methods.directions(
                chosen, states, target, rows, tried, balanced=self.recipe.balanced
            )

        # Centred, so that folds with different directions give scores on one scale.
        centre = states[usable].mean(0)
        held_scores = np.zeros((len(penalties), *target.values.shape), np.float32)
        for held in self.splits.validations:
            for at, vectors in enumerate(tried := directions(usable & ~held, penalties)):
                held_scores[at, held] = (states[held] - centre) @ vectors.T
        merits = [
            self.measure(scores, target, self.validated)[0] for scores in held_scores[: len(tried)]
        ]
        best = max(range(len(merits)), key=lambda at: (round(np.nan_to_num(merits[at]), 3), at))
        (vectors,) = directions(usable, (penalties[best],))
        validation_scores = held_scores[best] + centre @ vectors.T
        merit = float(np.nan_to_num(merits[best]))
        return Fit(vectors, penalties[best], merit, states @ vectors.T, validation_scores)

    def measure(
        self, scores: Floats, target: Target, rows: Mask, *, resample: bool = False
    ) -> Floats:
        """Pearson's r for a rating, else the AUC, averaged over classes. Resamples follow it."""
        places = np.flatnonzero(rows & target.known)
        if not len(places):
            return np.array([np.nan])
        groups = [self.dataset.rows[at].group for at in places] if resample else []
        weights = (
            stats.resampled_weights(groups, self.recipe.seed)
            if resample
            else np.ones((1, len(places)))
        )
        if target.weights is not None and rows is self.validated:
            weights = weights * target.weights[places]
        metric = stats.correlation if target.is_rating else stats.auc
        columns = zip(scores[places].T.astype(float), target.values[places].T, strict=True)
        by_name = np.ma.masked_invalid([metric(score, truth, weights) for score, truth in columns])
        return np.asarray(by_name.mean(0).filled(np.nan))

    def test_score(self, scores: Floats, target: Target) -> dict[str, float | None]:
        return stats.with_interval(self.measure(scores, target, self.splits.test, resample=True))

    def baseline(self, layer: int, rows: Mask | None = None, fewest: int = 0) -> Baseline:
        """For all targets' names together. `rows` narrows a target's rows if it leaves `fewest`."""
        parts = []
        for target, fit in zip(self.dataset.targets, self.fits[layer], strict=True):
            usable = self.validated & target.known
            if rows is not None and (usable & rows).sum() >= fewest:
                usable = usable & rows
            scores = fit.validation_scores
            if not usable.any():
                usable, scores = target.known & ~self.splits.test, fit.scores
            parts.append(calibrate(scores[usable], target, target.values[usable]))
        means, spreads = [part.mean for part in parts], [part.spread for part in parts]
        return Baseline(np.concatenate(means), np.concatenate(spreads))
