"""The lens's accuracy and cost, with SmolLM2-135M-Instruct: python -m benchmarks.lens DATA"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from affectscope import load_reader
from affectscope.activations.batching import WINDOW
from affectscope.activations.directions import PLAIN, Directions, Scores
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projector
from affectscope.lens import fitting
from affectscope.lens.axes import axis_directions, load_axes
from affectscope.lens.jacobian import fitting_windows
from affectscope.lens.sources import find_directions
from benchmarks.common import best_times, data_folder, print_table
from recipes import corpora
from recipes.corpora import Labelled

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIX = ("joy", "sadness", "anger", "fear", "disgust", "surprise")
LOGIT_LENS_LAYER = 28  # its best on dev data
# From Linux's own count, since getrusage would give the peak of the process that started it.
_PEAK_MEMORY = """import sys, affectscope
text = open(sys.argv[1], encoding="utf-8").read()
affectscope.load_reader("lens", model=sys.argv[2]).read(text[: len(text) // int(sys.argv[3])])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""


def accuracy(model: LanguageModel, rows: Sequence[Labelled]) -> Iterator[tuple[str, float]]:
    """Macro AUC over rows whose one label is among the six."""
    rows = [row for row in rows if len(row.labels) == 1 and row.labels[0] in SIX]
    texts, truth = [row.text for row in rows], np.array([row.labels[0] for row in rows])

    def macro_auc(scores: Sequence[Scores]) -> float:
        shares = log_softmax(scores, axis=1)
        return float(
            np.mean([roc_auc_score(truth == x, shares[:, at]) for at, x in enumerate(SIX)])
        )

    def tokens(directions: Directions) -> list[Scores]:
        projections = Projector(model, directions.vectors).project(texts)
        return [
            directions.baselines[PLAIN].standardised(projected.scores) for projected in projections
        ]

    lens = find_directions(model)
    by_token = tokens(lens)
    yield "lens", macro_auc([scores.mean(0) for scores in by_token])
    yield "lens, max pooling", macro_auc([scores.max(0) for scores in by_token])
    yield "lens, in a chat template", macro_auc(list(_templated(model, lens, texts)))
    axes = load_axes()
    plain = fitting.calibrate(model, axes, {LOGIT_LENS_LAYER: axis_directions(model, axes)}, {})
    yield "logit lens, at its best layer", macro_auc([scores.mean(0) for scores in tokens(plain)])
    same = dict.fromkeys(lens.vectors, axis_directions(model, axes))
    plain = fitting.calibrate(model, axes, same, {})
    yield "logit lens, at the same layers", macro_auc([scores.mean(0) for scores in tokens(plain)])
    # The rules name no emotion, so each is given the corner of their space where it lies.
    corners = [(1, 0, 0), (-1, -1, -1), (-1, 1, 1), (-1, 1, -1), (-1, 0, 0), (0, 1, 0)]
    readings = load_reader("rules").read_many(texts)
    names = ("valence", "arousal", "dominance")
    points = np.array([[r.dimensions.get(name, 0.0) for name in names] for r in readings])
    yield "rules", macro_auc(list((points - points.mean(0)) @ np.array(corners).T))


def _templated(model: LanguageModel, lens: Directions, texts: Sequence[str]) -> Iterator[Scores]:
    """Each text as a user's turn, pooled over the whole prompt."""
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    for first in range(0, len(texts), 16):
        chats = [[{"role": "user", "content": text}] for text in texts[first : first + 16]]
        rows = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
        states = model.states(rows, lens.vectors)
        scores = torch.stack([states[n] @ vector.T for n, vector in lens.vectors.items()]).sum(0)
        for row, ids in zip(scores.numpy(), rows, strict=True):
            yield lens.baselines[PLAIN].standardised(row[1 : len(ids)].mean(0))


def costs(decoder: torch.nn.Module, model: LanguageModel, data: Path) -> Iterator[list[object]]:
    window = fitting_windows(model, fitting.plain_text(), 1)
    layers, axes = fitting.default_layers(model.depth), axis_directions(model, load_axes())
    (ours,) = best_times(lambda: fitting.axis_vectors(model, axes, layers, window), rounds=3)
    basis = torch.eye(model.width)
    (full,) = best_times(lambda: fitting.axis_vectors(model, basis, layers, window), rounds=1)
    yield ["a fit, on one window", f"{ours:.2f} s", "whole matrices", f"{full:.0f} s", ours / full]

    novel = min((data / "novels").glob("*.txt"), key=lambda path: path.stat().st_size)
    reader, story = load_reader("lens", model=model), novel.read_text(encoding="utf-8")[20_000:]
    for name, text in (("a sentence", story[:100]), ("8,000 characters", story[:8000])):
        pieces = torch.tensor([model.tokens.encode(text)[0]]).split(WINDOW, 1)
        with torch.no_grad():
            ours, plain = best_times(
                lambda: reader.read(text),  # noqa: B023
                lambda: [decoder(piece, use_cache=False) and None for piece in pieces],  # noqa: B023
                rounds=3,
            )
        yield [f"reading {name}", f"{ours:.3f} s", "a forward pass", f"{plain:.3f} s", ours / plain]

    whole, tenth = (
        int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, novel, MODEL, part])) / 1e3
        for part in ("1", "10")
    )
    yield [
        "peak memory on a novel",
        f"{whole:.0f} MB",
        "a tenth of it",
        f"{tenth:.0f} MB",
        whole / tenth,
    ]


if __name__ == "__main__":
    folder, loaded = data_folder(), AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    small = LanguageModel(loaded)
    sets = {
        "GoEmotions test": corpora.goemotions(folder, "test"),
        "XED, held out": [row for row in corpora.xed(folder) if corpora.held_out(row.text, 10)],
    }
    columns = [dict(accuracy(small, rows)) for rows in sets.values()]
    print_table(
        ["six emotions, macro AUC", *sets], ([k, *(c[k] for c in columns)] for k in columns[0])
    )
    print_table(["job", "cost", "beside", "its cost", "ratio"], costs(loaded, small, folder))
