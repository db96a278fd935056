"""Four ways to a linear direction. Each takes standardised states, and gives [name, width]."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from affectscope.core.errors import ConfigError
from affectscope.core.stats import Floats
from affectscope.probes.dataset import Target

PENALTIES = (0.01, 0.04, 0.15, 0.6, 2.5, 10.0)  # for each row, so that they suit any number of rows
_LOGISTIC_SCALE = 0.25  # its loss curves a quarter as steeply as the squared error

# States, targets, row weights and penalties, to a set of directions for each penalty.
Method = Callable[[Floats, Floats, Floats, Sequence[float]], list[Floats]]


def mean_difference(
    states: Floats, values: Floats, weights: Floats, _: Sequence[float]
) -> list[Floats]:
    """For two classes, the difference of their means. In general, the covariance."""
    centred = (values - weights @ values) * weights[:, None]
    return [centred.T.astype(states.dtype) @ states]


def centroid(states: Floats, values: Floats, weights: Floats, _: Sequence[float]) -> list[Floats]:
    """Which class's mean is nearest is linear in the state. Calibration supplies the offsets."""
    classes = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
    means = (classes / np.maximum(classes.sum(0), 1)).T.astype(states.dtype) @ states
    return [means[1:] - means[:1] if values.shape[1] == 1 else means]


def ridge(
    states: Floats, values: Floats, weights: Floats, penalties: Sequence[float]
) -> list[Floats]:
    root = torch.tensor(np.sqrt(weights)[:, None], dtype=torch.float32)
    inputs, outputs = (
        torch.tensor(a - weights.astype(a.dtype) @ a).float() * root for a in (states, values)
    )
    is_wide = len(inputs) < inputs.shape[1]  # then the smaller system is over rows
    gram = inputs @ inputs.T if is_wide else inputs.T @ inputs
    right, identity = outputs if is_wide else inputs.T @ outputs, torch.eye(len(gram))
    solutions = [
        torch.cholesky_solve(right, torch.linalg.cholesky(gram + p * identity)) for p in penalties
    ]
    return [(inputs.T @ solution if is_wide else solution).T.numpy() for solution in solutions]


def logistic(
    states: Floats, values: Floats, weights: Floats, penalties: Sequence[float]
) -> list[Floats]:
    classes = values[:, 0].astype(int) if values.shape[1] == 1 else values.argmax(1)
    fitter, found = LogisticRegression(warm_start=True, max_iter=200, tol=1e-3), {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for penalty in sorted(penalties, reverse=True):
            fitter.set_params(C=1 / (penalty * _LOGISTIC_SCALE)).fit(states, classes, weights)
            found[penalty] = fitter.coef_.copy()
    return [found[penalty] for penalty in penalties]


METHODS: dict[str, Method] = {
    "ridge": ridge,
    "logistic": logistic,
    "mean-difference": mean_difference,
    "centroid": centroid,
}
FOR_CLASSES_ONLY = ("logistic", "centroid")


def method_name(given: str, targets: Sequence[Target]) -> str:
    name = given.lower().replace("_", "-")
    if name not in METHODS:
        raise ConfigError(f"Unknown --method '{given}'. Choose among {', '.join(METHODS)}.")
    if name in FOR_CLASSES_ONLY and all(target.is_rating for target in targets):
        raise ConfigError(
            f"The {name} method needs classes, and these labels are a scale. Use ridge."
        )
    return name


def directions(
    method: str,
    states: Floats,
    target: Target,
    rows: NDArray[Any],
    penalties: Sequence[float],
    *,
    balanced: bool,
) -> list[Floats]:
    """In the states' own units, from `rows` of them. A rating among classes is fitted by ridge."""
    values, chosen = target.values[rows], states[rows]
    weights = np.ones(len(values))
    if balanced and not target.is_rating:
        _, class_of, sizes = np.unique(values, axis=0, return_inverse=True, return_counts=True)
        weights = 1 / sizes[class_of.ravel()]
    if target.weights is not None:
        weights = weights * target.weights[rows]
    # A difference of means is taken as it is; the others weigh every dimension alike.
    spread = np.float32(1) if method == "mean-difference" else chosen.std(0) + np.float32(1e-6)
    solve = ridge if target.is_rating and method in FOR_CLASSES_ONLY else METHODS[method]
    found = solve((chosen - chosen.mean(0)) / spread, values, weights / weights.sum(), penalties)
    return [(vectors / spread).astype(np.float32) for vectors in found]
