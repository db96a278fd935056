"""Everything that `probe report` shows, as plain JSON values."""

from itertools import combinations
from typing import Any

import numpy as np

from affectscope.activations.directions import PLAIN
from affectscope.core import stats
from affectscope.core.progress import progress
from affectscope.core.reading import TONES, Reader, Reading
from affectscope.probes import checks
from affectscope.probes.probe import Probe
from affectscope.probes.study import Study
from affectscope.probes.timeline import timeline
from affectscope.readers.registry import load_reader

_COMPARED = 150
_DIFFERING = 8
_UNPLEASANT = ("sadness", "anger", "fear", "disgust")
_SAMPLE_LENGTH = 200  # characters


def probe_report(
    study: Study,
    probe: Probe,
    text: str | None = None,
    colour_by: str | None = None,
    lens: str | None = None,
) -> dict[str, Any]:
    dataset, test = study.dataset, np.flatnonzero(study.splits.test)
    sample = text or dataset.rows[test[0]].text[:_SAMPLE_LENGTH]
    # These can refuse what the user gave, so they go before the long work.
    shown = {"timeline": timeline(probe, sample), "projection": checks.projection(study, colour_by)}
    wants_lens = lens or not probe.model.is_encoder
    lens_reader = load_reader("lens", model=probe.model, lens=lens) if wants_lens else None
    targets = {}
    scores = checks.calibrated_scores(study, probe)
    with progress("Checking") as advance:
        for at, target in enumerate(dataset.targets):
            targets[target.title] = {
                "metric": "r" if target.is_rating else "AUC",
                "test_rows": int((study.splits.test & target.known).sum()),
                "probe": study.test_score(scores[at], target),
                "bag_of_words": checks.bag_of_words(study, target),
                "methods": checks.rivals(study, target),
                "layers": checks.layer_scores(study, at),
                "calibration": checks.calibration(study, target, scores[at]),
                "pairs": checks.pair_consistency(study, at, scores[at]),
            }
            advance(at + 1, len(dataset.targets))
    return {
        "model": probe.model.name,
        "fingerprint": probe.reader().fingerprint,
        "data": dataset.source,
        "rows": len(dataset.rows),
        "groups": len({row.group for row in dataset.rows}),
        "method": study.method,
        "pooling": study.recipe.pooling,
        "seed": study.recipe.seed,
        "layer": probe.layer,
        "targets": targets,
        **shown,
        "agreement": _agreement(study, probe, scores[0][:, 0], lens_reader),
    }


def _agreement(
    study: Study, probe: Probe, scores: stats.Floats, lens: Reader | None
) -> dict[str, Any]:
    """The probe's first score, beside the nearest thing that the other readers measure."""
    dataset, name = study.dataset, probe.names[0]
    test = np.flatnonzero(study.splits.test & dataset.targets[0].known)
    rows = ([at for at in test if dataset.rows[at].use == PLAIN] or list(test))[:_COMPARED]
    texts = [dataset.rows[at].text for at in rows]
    measure = name if name in TONES else "valence"
    by_text = [reading.scores.get(measure) for reading in load_reader().read_many(texts)]
    columns: dict[str, list[Any]] = {"probe": scores[rows].tolist(), "text": by_text}
    measures = {"probe": name, "text": measure}
    if lens:
        columns["lens"] = list(map(_pleasantness, lens.read_many(texts)))
        measures["lens"] = "joy, less the four unpleasant moods"
    kept = [
        at for at in range(len(texts)) if all(values[at] is not None for values in columns.values())
    ]
    ranks = {reader: stats.ranks([values[at] for at in kept]) for reader, values in columns.items()}
    correlations = {
        f"{first} and {second}": stats.rank_correlation(ranks[first], ranks[second])
        for first, second in combinations(ranks, 2)
    }
    # A concept such as hostility should go against valence, and differs where it does not.
    aligned = [
        rank if (correlations.get(f"probe and {reader}") or 0) >= 0 else 1 - rank
        for reader, rank in ranks.items()
    ]
    widest = np.argsort(-np.ptp(aligned, axis=0), kind="stable")[:_DIFFERING]
    return {
        "texts": len(kept),
        "measures": measures,
        "rank_correlations": correlations,
        "differing": [
            {
                "text": texts[kept[at]],
                "percentiles": {reader: round(100 * r[at]) for reader, r in ranks.items()},
            }
            for at in widest
        ],
    }


def _pleasantness(reading: Reading) -> float | None:
    shares = reading.emotions
    return shares["joy"] - sum(shares[name] for name in _UNPLEASANT) if shares else None
