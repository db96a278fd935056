"""What shows whether a probe found something: controls, calibration, pairs and a projection."""

import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import silhouette_score
from sklearn.neural_network import MLPRegressor

from affectscope.core import stats
from affectscope.core.errors import InputError
from affectscope.core.metrics import calibration_error
from affectscope.core.stats import Floats
from affectscope.inputs.layout import lookup
from affectscope.probes import methods
from affectscope.probes.dataset import Target
from affectscope.probes.probe import Probe
from affectscope.probes.study import Study

_BINS = 8
_SHUFFLED_ROWS, _MOST_SHUFFLES = 2000, 20
_MOST_POINTS = 1000
_MOST_COLOURS = 14


def layer_scores(study: Study, at: int) -> list[dict[str, Any]]:
    """Target `at` by layer on the test rows, beside the same fit to shuffled labels."""
    target, rng = study.dataset.targets[at], np.random.default_rng(study.recipe.seed)
    rows = np.flatnonzero(target.known & ~study.splits.test)
    found = []
    for layer, fits in enumerate(study.fits):
        values, states, shuffled = target.values.copy(), study.states(layer), []
        # With few rows, one shuffle can lie far from chance.
        for _ in range(min(_SHUFFLED_ROWS // len(rows) + 1, _MOST_SHUFFLES)):
            values[rows] = rng.permutation(values[rows])
            settings = (target._replace(values=values), rows, (fits[at].penalty,))
            (vectors,) = methods.directions(
                study.method, states, *settings, balanced=study.recipe.balanced
            )
            shuffled.append(study.measure(states @ vectors.T, target, study.splits.test)[0])
        found.append(
            {
                "layer": layer,
                **study.test_score(fits[at].scores, target),
                "shuffled": stats.rounded(float(np.mean(shuffled))),
            }
        )
    return found


def bag_of_words(study: Study, target: Target) -> dict[str, Any]:
    words = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True, ngram_range=(1, 2))
    texts, rows = [row.text for row in study.dataset.rows], target.known & ~study.splits.test
    counts = words.fit([text for text, used in zip(texts, rows, strict=True) if used]).transform(
        texts
    )
    scores = Ridge(1.0).fit(counts[rows], target.values[rows]).predict(counts)
    return study.test_score(scores.reshape(len(texts), -1), target)


def rivals(study: Study, target: Target) -> dict[str, Any]:
    """At the chosen layer: every method that suits, and a small MLP as the ceiling."""
    states, rows = study.states(study.layer), target.known & ~study.splits.test
    names = [n for n in methods.METHODS if not (target.is_rating and n in methods.FOR_CLASSES_ONLY)]
    scores = {name: study.fit(states, target, name).scores for name in names}
    unit = (states - states[rows].mean(0)) / (states[rows].std(0) + 1e-6) / np.sqrt(states.shape[1])
    network = MLPRegressor(
        hidden_layer_sizes=(64,), alpha=0.1, learning_rate_init=3e-3, max_iter=60, random_state=0
    )
    values = (target.values[rows] - target.values[rows].mean(0)) / target.values[rows].std(0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        scores["MLP"] = (
            network.fit(unit[rows], values.squeeze()).predict(unit).reshape(len(unit), -1)
        )
    return {name: study.test_score(found, target) for name, found in scores.items()}


def calibrated_scores(study: Study, probe: Probe) -> list[Floats]:
    """For each target, what `probe` gives each row: ratings, or log-odds."""
    raw = study.activations.values[:, probe.layer] @ probe.directions.vectors[probe.layer].numpy().T
    baselines = probe.directions.baselines
    usual = next(iter(baselines.values()))
    rows = zip(study.dataset.rows, raw, strict=True)
    scores = np.array([baselines.get(row.use, usual).standardised(own) for row, own in rows])
    return np.split(
        scores, np.cumsum([len(target.names) for target in study.dataset.targets])[:-1], 1
    )


def calibration(study: Study, target: Target, scores: Floats) -> dict[str, Any]:
    """On the test rows: what the probe said against what was so, in ranges of what it said."""
    rows = study.splits.test & target.known
    said, truth = scores[rows], target.values[rows]
    if not rows.any():
        return {"error": None, "bins": []}
    if target.readout in ("mood", "class"):
        said, truth = softmax(said, 1).max(1), truth[range(len(truth)), said.argmax(1)]
    else:
        said, truth = (said if target.is_rating else expit(said)).ravel(), truth.ravel()
    parts = np.array_split(said.argsort(), min(_BINS, len(said)))
    bins = [
        {"said": float(said[p].mean()), "observed": float(truth[p].mean()), "rows": len(p)}
        for p in parts
    ]
    gap = sum(abs(b["said"] - b["observed"]) * b["rows"] for b in bins) / len(said)
    return {
        "error": stats.rounded(gap if target.is_rating else calibration_error(said, truth)),
        "bins": bins,
    }


def pair_consistency(study: Study, at: int, scores: Floats) -> dict[str, Any] | None:
    """How many test pairs the probe puts in order, and how alike all pairs' shifts are."""
    pairs = np.array([pair[:2] for pair in study.dataset.pairs if pair[2] == at])
    if not len(pairs):
        return None
    high, low = pairs[study.splits.test[pairs[:, 0]]].T
    states = study.states(study.layer)
    shifts = states[pairs[:, 0]] - states[pairs[:, 1]]
    others = shifts.sum(0) - shifts
    sizes = np.linalg.norm(shifts, axis=1) * np.linalg.norm(others, axis=1)
    cosines = (shifts * others).sum(1) / np.maximum(sizes, 1e-12)
    return {
        "test_pairs": len(high),
        "in_order": int((scores[high, 0] > scores[low, 0]).sum()),
        "mean_cosine": stats.rounded(cosines.mean()),
    }


def projection(study: Study, column: str | None) -> dict[str, Any]:
    """The first two principal components at the chosen layer, which know nothing of the labels."""
    dataset, target = study.dataset, study.dataset.targets[-1]
    rows = np.random.default_rng(study.recipe.seed).permutation(np.flatnonzero(target.known))[
        :_MOST_POINTS
    ]
    values = [
        lookup(dataset.rows[at].metadata, column) if column else target.label(at) for at in rows
    ]
    if column and all(value is None for value in values):
        known = ", ".join(dataset.rows[0].metadata) or "no columns"
        raise InputError(f"No '{column}' to colour by among {known}. Check --colour-by.")
    states = study.states(study.layer)[rows]
    states = (states - states.mean(0)) / (states.std(0) + 1e-6)
    reducer = PCA(2, random_state=0).fit(states)
    groups = _colour_groups(values)
    return {
        "coloured_by": column or target.title,
        "variance_shown": stats.rounded(reducer.explained_variance_ratio_.sum()),
        "silhouette": stats.rounded(silhouette_score(states, groups))
        if 1 < len(set(groups)) < len(groups)
        else None,
        "points": [
            {"id": dataset.rows[at].id, "x": round(x, 3), "y": round(y, 3), "group": group}
            for at, (x, y), group in zip(
                rows, reducer.transform(states).tolist(), groups, strict=True
            )
        ],
    }


def _colour_groups(values: list[Any]) -> list[str]:
    names = [
        f"{value:g}" if isinstance(value, float) else str(value).strip().lower() for value in values
    ]
    sizes: dict[str, int] = defaultdict(int)
    for name in names:
        sizes[name] += 1
    if len(sizes) > _MOST_COLOURS and all(isinstance(value, int | float) for value in values):
        return [("low", "middle", "high")[min(int(rank * 3), 2)] for rank in stats.ranks(values)]
    shown = sorted(sizes, key=lambda name: -sizes[name])[
        : _MOST_COLOURS - (len(sizes) > _MOST_COLOURS)
    ]
    return [name if name in shown else "(others)" for name in names]
