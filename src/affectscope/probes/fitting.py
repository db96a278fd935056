"""From labelled texts to a probe."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from affectscope.activations.directions import (
    NEUTRAL,
    PLAIN,
    Baseline,
    Directions,
    Readout,
    gate_for,
)
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projector
from affectscope.activations.storage import Origin
from affectscope.core.errors import InputError
from affectscope.core.progress import progress
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.probes import methods
from affectscope.probes.activations import collect_activations
from affectscope.probes.dataset import Dataset
from affectscope.probes.probe import Probe
from affectscope.probes.splits import make_splits
from affectscope.probes.states import flat_texts, states_dataset
from affectscope.probes.study import Recipe, Study

_FEWEST_FOR_A_USE = 40  # validation rows; with fewer, a use shares the common calibration
_TOKEN_GATE_TEXTS = 60


def fit_probe(
    texts: Sequence[str] | Dataset | None = None,
    labels: Sequence[object] | None = None,
    *,
    name: str | None = None,
    model: Any = None,
    batch_size: int | None = None,
    **recipe: Any,
) -> Probe:
    """With no texts, the probe of the thirteen states.

    `recipe` may hold `method`, `pooling`, `layer`, `penalty`, `balanced` and `seed`.
    """
    if not (texts is None or isinstance(texts, Dataset)):
        if labels is None:
            raise InputError("Give a label for each text, or a Dataset of pairs or seeds.")
        texts = Dataset.labelled(list(texts), list(labels), name)
    loaded = LanguageModel.load(model, encoders=True)
    return probe_from(run_study(texts, loaded, Recipe(**recipe), batch_size), loaded)


def run_study(
    dataset: Dataset | None, model: LanguageModel, recipe: Recipe, batch_size: int | None = None
) -> Study:
    # Someone who asked only for a reading should know why it is slow, and that it is just once.
    label = "Reading the rows" if dataset else "Fitting the probe of states, once for this model"
    dataset = dataset or states_dataset(chats=not model.is_encoder)
    # Every mistake is named before the long pass.
    methods.method_name(recipe.method, dataset.targets)
    make_splits(dataset, recipe.seed)
    if recipe.layer is not None:
        model.check_layers([recipe.layer])
    found = collect_activations(
        dataset.rows, model, pooling_by=recipe.pooling, batch_size=batch_size, label=label
    )
    with progress("Fitting each layer") as advance:
        return Study(dataset, found, recipe).run(advance)


def probe_from(study: Study, model: LanguageModel) -> Probe:
    dataset, layer = study.dataset, study.layer
    readouts: dict[str, Readout] = {
        name: "reference" if (name, target.readout) == (NEUTRAL, "mood") else target.readout
        for target in dataset.targets
        for name in target.names
    }
    by_layer = torch.tensor(
        np.array([np.vstack([fit.vectors for fit in fits]) for fits in study.fits])
    )
    vectors = {layer: by_layer[layer].clone()}
    layer_baselines = [study.baseline(n)[:2] for n in range(model.depth)]
    extras = {
        "layer_vectors": by_layer,
        "layer_baselines": torch.tensor(np.array(layer_baselines, np.float32)),
        "steering": torch.tensor(np.array([_steering(study, n) for n in range(model.depth)])),
        "centres": torch.tensor(study.activations.values.mean(0)),
        "norms": torch.tensor(study.activations.norms),
    }
    pairs = list(zip(dataset.targets, study.fits[layer], strict=True))
    method = {
        **dataclasses.asdict(study.recipe),
        "method": study.method,
        "layer": layer,
        "encoder": model.is_encoder,
        "penalties": {target.title: fit.penalty for target, fit in pairs},
        "data": {"source": dataset.source, "rows": len(dataset.rows), "digest": dataset.digest},
        "scores": {
            target.title: {
                "metric": "r" if target.is_rating else "AUC",
                "rows": int((study.splits.test & target.known).sum()),
                **study.test_score(fit.scores, target),
            }
            for target, fit in pairs
        },
    }
    baselines = _baselines(study, model, readouts, vectors)
    directions = Directions(
        readouts, vectors, baselines, Origin.of(model), method, study.recipe.pooling, extras
    )
    # Through the stored form, so that a probe reads the same before and after it is saved.
    return Probe(Directions.from_stored(directions.to_stored()), model)


def _baselines(
    study: Study,
    model: LanguageModel,
    readouts: dict[str, Readout],
    vectors: dict[int, torch.Tensor],
) -> dict[str, Baseline]:
    use_of = np.array([row.use for row in study.dataset.rows])
    uses = (PLAIN,) if model.is_encoder or (use_of == PLAIN).all() else (PLAIN, USER, ASSISTANT)
    baselines = {use: study.baseline(study.layer, use_of == use, _FEWEST_FOR_A_USE) for use in uses}
    states = study.dataset.targets[-1]
    if states.readout != "mood":
        return baselines
    scores = np.hstack([fit.validation_scores for fit in study.fits[study.layer]])
    is_flat = study.validated & (states.values[:, states.names.index(NEUTRAL)] == 1)
    projections = Projector(model, vectors).project(flat_texts()[:_TOKEN_GATE_TEXTS])
    tokens = np.concatenate([projected.scores for projected in projections])
    token_gate = gate_for(readouts, baselines[PLAIN].standardised(tokens))
    return {
        use: baseline._replace(
            gate=gate_for(readouts, baseline.standardised(scores[is_flat & (use_of == use)])),
            token_gate=token_gate,
        )
        for use, baseline in baselines.items()
    }


def _steering(study: Study, layer: int) -> Any:
    """Unit differences of means.

    The best direction to read along avoids the model's own, so pushing it moves only the probe.
    """
    states, found = study.states(layer), []
    for target in study.dataset.targets:
        rows = target.known & ~study.splits.test
        found += methods.directions("mean-difference", states, target, rows, (), balanced=True)
    stacked = np.vstack(found)
    return stacked / np.maximum(np.linalg.norm(stacked, axis=1, keepdims=True), 1e-12)
