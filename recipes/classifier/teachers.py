"""Fine-tune the larger encoders whose predictions the shipped model learns from."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_model, save_model

from affectscope.classifier.heads import DIMENSIONS, Head
from affectscope.classifier.training.loop import Example, Schedule, fit
from affectscope.classifier.training.network import Network
from recipes import corpora

FROZEN_LAYERS = 4  # saves a fifth of the time, and the lowest layers hardly move anyway


def report_progress(done: int, total: int) -> None:
    if done % 50 == 0:
        print(time.strftime("%H:%M:%S"), f"step {done} of {total}", file=sys.stderr, flush=True)


def dimensions_teacher(data: Path, work: Path) -> Network:
    examples = [
        Example(text, {"dimensions": list(ratings.values())}, {"dimensions": 10.0})
        for text, ratings in corpora.emobank(data, "train")
    ]
    dev = corpora.emobank(data, "dev")

    def judge(network: Network) -> float:
        predicted = network.predict([row.text for row in dev])["dimensions"]
        rated = np.array([list(row.ratings.values()) for row in dev])
        correlations = [np.corrcoef(predicted[:, i], rated[:, i])[0, 1] for i in range(3)]
        print("EmoBank dev r", np.round(correlations, 3), file=sys.stderr, flush=True)
        return float(np.mean(correlations))

    path = work / "dimensions-teacher"
    return _trained("FacebookAI/roberta-base", [DIMENSIONS], examples, judge, path, 2, 4e-5)


def _trained(
    base: str,
    heads: Sequence[Head],
    examples: Sequence[Example],
    judge: Callable[[Network], float],
    path: Path,
    epochs: int,
    learning_rate: float,
) -> Network:
    torch.manual_seed(0)
    network = Network.from_base(base, heads, max_length=64)
    weights = path.with_suffix(".safetensors")
    if weights.exists():
        load_model(network.model, weights)
        return network
    network.model.base_model.embeddings.requires_grad_(False)
    network.model.base_model.encoder.layer[:FROZEN_LAYERS].requires_grad_(False)
    schedule = Schedule(epochs, 16, learning_rate, head_learning_rate=3e-4)
    checkpoint = path.with_suffix(".checkpoint")
    fit(network, examples, schedule, judge=judge, checkpoint=checkpoint, on_step=report_progress)
    save_model(network.model, str(weights))
    return network
