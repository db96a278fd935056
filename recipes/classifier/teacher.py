"""RoBERTa, fine-tuned on EmoBank, rates more text than EmoBank has for the small model to copy."""

import json
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_model, save_model

from affectscope.core.prose.sentences import sentence_spans
from affectscope.readers.classifier.heads import DIMENSIONS
from affectscope.readers.classifier.training.loop import Example, Schedule, fit
from affectscope.readers.classifier.training.network import Network
from recipes import corpora

BASE = "FacebookAI/roberta-base"
FROZEN_LAYERS = 4  # saves a fifth of the time, and the lowest layers hardly move anyway


def report_progress(done: int, total: int) -> None:
    if done % 100 == 0:
        print(time.strftime("%H:%M:%S"), f"step {done} of {total}", file=sys.stderr, flush=True)


def emobank_correlations(network: Network, data: Path) -> list[float]:
    dev = corpora.emobank(data, "dev")
    predicted = network.predict([row.text for row in dev])["dimensions"]
    rated = np.array([list(row.ratings.values()) for row in dev])
    correlations = [float(np.corrcoef(predicted[:, at], rated[:, at])[0, 1]) for at in range(3)]
    print("EmoBank dev r", np.round(correlations, 3), file=sys.stderr, flush=True)
    return correlations


def teacher_ratings(data: Path, work: Path) -> dict[str, list[float]]:
    """Valence, arousal and dominance by text. Each stage is kept in `work` and done once."""
    path = work / "teacher-ratings.json"
    if not path.exists():
        texts = _texts_to_rate(data)
        ratings = _teacher(data, work).predict(texts)["dimensions"].tolist()
        path.write_text(json.dumps(dict(zip(texts, ratings, strict=True))), encoding="utf-8")
    return dict(json.loads(path.read_text(encoding="utf-8")))


def _teacher(data: Path, work: Path) -> Network:
    torch.manual_seed(0)
    network = Network.from_base(BASE, [DIMENSIONS], max_length=64)
    weights = work / "dimensions-teacher.safetensors"
    if weights.exists():
        load_model(network.model, weights)
        return network
    network.model.base_model.embeddings.requires_grad_(False)
    network.model.base_model.encoder.layer[:FROZEN_LAYERS].requires_grad_(False)
    fit(
        network,
        [
            Example(text, {"dimensions": list(ratings.values())}, {"dimensions": 10.0})
            for text, ratings in corpora.emobank(data, "train")
        ],
        Schedule(epochs=2, batch_size=16, learning_rate=4e-5, head_learning_rate=3e-4),
        judge=lambda trained: float(np.mean(emobank_correlations(trained, data))),
        checkpoint=weights.with_suffix(".checkpoint"),
        on_step=report_progress,
    )
    save_model(network.model, str(weights))
    return network


def _texts_to_rate(data: Path) -> list[str]:
    books = sorted((data / "novels").glob("*.txt"))
    novels = [" ".join(book.read_text(encoding="utf-8").split())[5000:-25000] for book in books]
    pools = [
        (3000, [row.text for row in corpora.vader_rated(data, "editorials")]),
        (700, [row.text for row in corpora.vader_rated(data, "products")]),
        (700, [row.text for row in corpora.vader_rated(data, "movies")]),
        (1500, _sentences(novels)),
        (700, _sentences(corpora.encyclopedia(data))),
        (4500, [row.text for row in corpora.goemotions(data, "train")]),
        (1400, [row["text"] for row in corpora.written("messages")]),
        (1200, [row["text"] for row in corpora.written("accounts")]),
        (1000, [row["text"] for row in corpora.written("contrasts")]),
        (600, [row["text"] for row in corpora.written("assistant_replies")]),
    ]
    rng = random.Random(0)
    return [
        text
        for count, texts in pools
        for text in rng.sample([text for text in texts if len(text) < 170], count)
    ]


def _sentences(texts: list[str]) -> list[str]:
    return [text[start:end] for text in texts for start, end in sentence_spans(text)]
