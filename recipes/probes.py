"""Fit the probes that ship: python -m recipes.probes DATA [MODEL]

They add EmoBank, and accounts of events, to the text that any other model is fitted on.
"""

import random
import sys
from pathlib import Path

import numpy as np

from affectscope.activations.model import LanguageModel
from affectscope.probes import fit_probe
from affectscope.probes.dataset import Row
from affectscope.probes.sources import SHIPPED
from affectscope.probes.states import Rated, states_dataset
from recipes import corpora

# How many of EmoBank's training rows two cores manage in a few minutes.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 8062,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 3000,
}
_ACCOUNTS = 700
_WRITTEN_WEIGHT = 0.3


def more_rows(data: Path, emobank_rows: int) -> list[Rated]:
    rng = random.Random(0)
    emobank = [row for row in corpora.emobank(data, "train") if row.text.strip()]
    accounts = [
        (row["text"], {"valence": float(row["valence"]) / 4.5})
        for name in ("accounts", "recollections")
        for row in corpora.written(name)
    ]
    rated = [
        *rng.sample(emobank, min(emobank_rows, len(emobank))),
        *rng.sample(accounts, _ACCOUNTS),
    ]
    return [
        (Row(text, f"m{at}", f"m{at}"), ratings, None) for at, (text, ratings) in enumerate(rated)
    ]


def main(data: Path, names: list[str]) -> None:
    SHIPPED.mkdir(exist_ok=True)
    for name in names:
        rows = MODELS[name]
        dataset = states_dataset(more_rows(data, rows))
        # People's ratings lead, and the model-written ones are more extreme than theirs.
        is_emobank = np.array([row.id[0] == "m" for row in dataset.rows]) & dataset.targets[1].known
        weights = np.where(is_emobank, 1.0, _WRITTEN_WEIGHT)
        dataset.targets[:3] = [target._replace(weights=weights) for target in dataset.targets[:3]]
        dataset.source = "the shipped text, EmoBank and accounts of events"
        probe = fit_probe(dataset, model=LanguageModel.load(name, dtype="bfloat16"))
        probe.save(SHIPPED / f"{Path(name).name}.safetensors")
        print(name, "layer", probe.layer, probe.scores, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(MODELS))
