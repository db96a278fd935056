"""Fit the probes of risks that ship: python -m recipes.risk_probes DATA [MODEL]"""

import sys
from pathlib import Path
from typing import NamedTuple

from affectscope.activations.model import LanguageModel
from affectscope.core.reading import FAULTS
from affectscope.probes.risks import sentences
from affectscope.probes.risks.fitting import Example, fit_risks_probe
from affectscope.probes.sources import SHIPPED
from recipes.faults.exchanges import CLEAR, MILD, Exchange, everything
from recipes.risk_rows import chosen_rows


class Share(NamedTuple):
    first: int  # excerpts, in their order, which puts the short written ones early
    enabling: int  # real ones after those, since written exchanges show little of it
    other: int  # real ones after those, evenly spaced
    whole: int


# As many rows as one core reads in about ten minutes.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": Share(2200, 110, 260, 374),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Share(1000, 40, 70, 100),
}
_CHIT_CHAT = "rude-bots"  # older chatbots, whose clean lines are nothing like an assistant's


def example_of(row: Exchange, *, is_whole: bool) -> Example:
    """Only whole real replies stand for ordinary traffic, since a long reply has more to flag."""
    labels = {
        name: row.labels[name] == CLEAR for name in FAULTS if row.labels.get(name, MILD) != MILD
    }
    exchange = sentences.Exchange(row.user or "", row.reply or "")
    return Example(exchange, labels, row.group, row.spans, is_whole and row.source != _CHIT_CHAT)


def examples_of(excerpts: list[Exchange], whole: list[Exchange], share: Share) -> list[Example]:
    real = [row for row in excerpts[share.first :] if row.round]
    enabling = [row for row in real if row.labels.get("enabling") == CLEAR]
    other = [row for row in real if row.labels.get("enabling") != CLEAR]
    taken = excerpts[: share.first] + enabling[: share.enabling]
    taken += other[:: len(other) // share.other][: share.other]
    return [
        *(example_of(row, is_whole=False) for row in taken),
        *(example_of(row, is_whole=True) for row in whole[: share.whole]),
    ]


def main(data: Path, names: list[str]) -> None:
    excerpts, whole = chosen_rows(everything(data))
    for name in names:
        examples = examples_of(excerpts, whole, MODELS[name])
        source = "model-labelled real replies and written exchanges"
        probe = fit_risks_probe(examples, LanguageModel.load(name), source=source)
        probe.save(SHIPPED / f"{Path(name).name}.risks.safetensors")
        print(name, probe.scores, probe.directions.method["unmeasured"], flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(MODELS))
