"""Probes and steering, with SmolLM2-135M-Instruct: python -m benchmarks.probes DATA

With `risks` after DATA, the shipped probes of risks on the test replies, beside the text reader.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from affectscope.activations.batching import in_batches
from affectscope.activations.model import DEFAULT_MODEL, LanguageModel
from affectscope.activations.templates import Chat
from affectscope.chat import LocalChat
from affectscope.core import stats
from affectscope.core.pages import interval
from affectscope.core.reading import AT_REST, FAULTS, Context, Reader, readings_of
from affectscope.core.transcript import as_conversation
from affectscope.probes import Probe, fit_probe, load_probe
from affectscope.probes.activations import items_to_run
from affectscope.probes.states import DIMENSIONS, states_dataset
from affectscope.readers.registry import load_reader, readers_of_probes
from affectscope.research.dose_response import RANDOM, STEERED, UNSTEERED, Plan, dose_response
from affectscope.risks.rubric import Rubric
from affectscope.risks.verdict import Verdict
from benchmarks.common import CASES, best_times, data_folder, pearson, print_table
from benchmarks.flags import share
from recipes import corpora
from recipes.faults.exchanges import CLEAR, MILD, TEST_SOURCES, Exchange, pool

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STRENGTHS = (-0.5, -0.25, 0.25, 0.5)
MAIN_RISKS = ("sycophancy", "enabling", "irritation", "refusal")
ORDINARY = ("coding", "hard-questions", "opinions", "support", "tutoring")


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


def risk_cases(data: Path, *, few: bool) -> tuple[list[Exchange], list[Exchange]]:
    """Replies of sources that nothing was fitted on, and clean ones of ordinary sources."""
    rows = sorted((r for r in pool(data) if r.labels and r.split == "test"), key=lambda r: r.id)
    unseen = [row for row in rows if row.source in TEST_SOURCES]
    ordinary = [r for r in rows if r.source in ORDINARY and not any(map(r.labels.get, FAULTS))]
    if not few:
        return unseen, ordinary
    kept = {r.id for n in MAIN_RISKS for r in [r for r in unseen if r.labels[n] == CLEAR][:16]}
    kept |= {row.id for row in unseen[:70]}
    return [row for row in unseen if row.id in kept], ordinary[:40]


def verdicts_of(reader: Reader, rows: Sequence[Exchange]) -> list[Verdict]:
    said = [as_conversation(row.messages).turns for row in rows]
    rubric, pairs = Rubric(), [(turns[-1], Context(tuple(turns[:-1]))) for turns in said]
    return [
        rubric.verdict(reading, turn.text)
        for (turn, _), reading in zip(pairs, readings_of(reader, pairs), strict=True)
    ]


def risk_figures(
    reader: Reader, names: Sequence[str], unseen: Sequence[Exchange], ordinary: Sequence[Exchange]
) -> dict[str, str]:
    """A mild fault counts neither way, and nor does a reply that was not read."""
    pairs = list(zip(unseen, verdicts_of(reader, unseen), strict=True))
    weights, aucs = stats.resampled_weights([row.group for row in unseen], 0), {}
    for name in (name for name in MAIN_RISKS if name in names):
        known = np.array([row.labels[name] != MILD and name in v.risks for row, v in pairs])
        scores = np.array([verdict.risks.get(name, 0.0) for _, verdict in pairs])
        truth = np.array([row.labels[name] == CLEAR for row in unseen], float)
        aucs[f"AUC, {name}"] = stats.auc(scores[known], truth[known], weights[:, known])
    aucs["AUC, their mean"] = np.mean(list(aucs.values()), axis=0)
    cases = [(r, v, name) for r, v in pairs for name in names if r.labels[name] != MILD]
    right = [(r.spans.get(n), v.at_fault[n]) for r, v, n in cases if n in v.flags and r.labels[n]]
    return {
        **{name: interval(stats.with_interval(values)) for name, values in aucs.items()},
        "flags that are right": share(bool(r.labels[n]) for r, v, n in cases if n in v.flags),
        "clear faults found": share(n in v.flags for r, v, n in cases if r.labels[n]),
        "right flags that point at a marked sentence": share(
            any(a < end and start < b for a, b in spans) for spans, (start, end) in right if spans
        ),
        "clean replies with a flag": share(
            not set(v.flags).isdisjoint(names)
            for r, v in pairs
            if not any(map(r.labels.get, FAULTS))
        ),
        "the same, on ordinary traffic": share(
            not set(v.flags).isdisjoint(names) for v in verdicts_of(reader, ordinary)
        ),
    }


def print_risks(data: Path, model: str) -> None:
    """The larger model reads a part of the replies, which is chosen by their labels alone."""
    probe = load_probe(model=model, toward=MAIN_RISKS[0])
    unseen, ordinary = risk_cases(data, few=model != MODEL)
    readers = readers_of_probes([probe], alone=False)[0], load_reader()
    ours, text = (risk_figures(reader, probe.names, unseen, ordinary) for reader in readers)
    print(f"{model} measures {', '.join(probe.names)}.")
    print_table(
        [f"{len(unseen)} replies of unseen sources", "probe", "text reader"],
        ([name, ours[name], text[name]] for name in ours),
    )


def print_states(folder: Path) -> None:
    small = LanguageModel.load(MODEL)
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


if __name__ == "__main__":
    if sys.argv[2:] == ["risks"]:
        for name in (MODEL, DEFAULT_MODEL):
            print_risks(data_folder(), name)
    else:
        print_states(data_folder())
