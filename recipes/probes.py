"""Fit the probes that ship: python -m recipes.probes DATA [MODEL]

They add EmoBank, and accounts of events, to the text that any other model is fitted on.
"""

import random
import sys
from pathlib import Path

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
        dataset.source = "the shipped text, EmoBank and accounts of events"
        probe = fit_probe(dataset, model=LanguageModel.load(name, dtype="bfloat16"))
        probe.save(SHIPPED / f"{Path(name).name}.safetensors")
        print(name, "layer", probe.layer, probe.scores, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(MODELS))
