"""Probes and steering, with SmolLM2-135M-Instruct: python -m benchmarks.probes DATA"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from affectscope.activations.batching import in_batches
from affectscope.activations.model import LanguageModel
from affectscope.activations.templates import Chat
from affectscope.chat import LocalChat
from affectscope.core import stats
from affectscope.core.reading import AT_REST
from affectscope.probes import Probe, fit_probe, load_probe
from affectscope.probes.activations import items_to_run
from affectscope.probes.states import DIMENSIONS, states_dataset
from affectscope.research.dose_response import RANDOM, STEERED, UNSTEERED, Plan, dose_response
from benchmarks.common import CASES, best_times, data_folder, pearson, print_table
from recipes import corpora

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STRENGTHS = (-0.5, -0.25, 0.25, 0.5)


def emobank_row(name: str, probe: Probe, data: Path) -> list[object]:
    texts, ratings = zip(*corpora.emobank(data, "test"), strict=True)
    read = [reading.dimensions for reading in probe.reader().read_many(texts)]
    return [
        name,
        *(
            pearson([r.get(d, AT_REST[d]) for r in read], [r[d] for r in ratings])
            for d in DIMENSIONS
        ),
    ]


def timed_fit(model: LanguageModel) -> tuple[Probe, list[object]]:
    """Beside whole forward passes over the very same batches."""
    items, _ = items_to_run(states_dataset().rows, as_chats=True)
    items.sort(key=lambda i: sum(len(t.text) for t in i.turns) if isinstance(i, Chat) else len(i))
    fitted = []

    @torch.no_grad()
    def forward(rows: list[list[int]]) -> list[None]:
        longest = max(map(len, rows))
        model.module(
            torch.tensor([row + [0] * (longest - len(row)) for row in rows]), use_cache=False
        )
        return [None] * len(rows)

    with tempfile.TemporaryDirectory() as os.environ["AFFECTSCOPE_CACHE"]:
        ours, plain = best_times(
            lambda: fitted.append(fit_probe(model=model)),
            lambda: list(
                in_batches(model, items, lambda batch: forward([w.token_ids for w in batch]))
            ),
            rounds=1,
        )
    return fitted[0], ["`probe fit`, all layers", f"{ours:.0f} s", f"{plain:.0f} s", ours / plain]


def steering_rows(probe: Probe) -> Iterator[list[object]]:
    prompts = (CASES / "prompts.txt").read_text(encoding="utf-8").splitlines()
    chat = LocalChat(probe.model, max_tokens=48)
    result = dose_response(probe, chat, prompts, Plan("valence", STRENGTHS, controls=1))
    for kind in (STEERED, RANDOM):
        doses = sorted(
            (d for d in result["doses"] if d["kind"] in (kind, UNSTEERED)),
            key=lambda d: d["strength"],
        )
        means = [dose["mean"] for dose in doses]
        trend = stats.rank_correlation(range(len(doses)), means)
        yield [f"{kind}: valence", *means, result["rank_correlation"][kind], trend]
        yield [f"{kind}: perplexity", *(f"{dose['perplexity']:.1f}" for dose in doses), "", ""]


if __name__ == "__main__":
    folder, small = data_folder(), LanguageModel.load(MODEL)
    shipped = load_probe(model=small)
    strengths = [f"{strength:+g}" for strength in sorted((0, *STRENGTHS))]
    print_table(
        ["strength", *strengths, "Spearman, replies", "Spearman, means"], steering_rows(shipped)
    )
    fresh, cost = timed_fit(small)
    print_table(["job", "time", "plain forward passes", "ratio"], [cost])
    probes = {"shipped": shipped, "fitted on the shipped text alone": fresh}
    print_table(
        ["EmoBank test, r", *DIMENSIONS], (emobank_row(*item, folder) for item in probes.items())
    )
