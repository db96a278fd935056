"""What the heads for emotion, dimensions and tone are held to while the encoder learns the faults.

The model that training starts from is their teacher. Written sarcasm and slang, and the labels of
real replies, correct it where it is known to be wrong.
"""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from affectscope.core.reading import AT_REST, EMOTIONS, TONES
from affectscope.readers.classifier import pooling
from affectscope.readers.classifier.heads import DIMENSIONS, STANDARD_HEADS, head_slices
from affectscope.readers.classifier.windows import Sentence, Window, Windows
from recipes import corpora
from recipes.classifier.examples import all_examples
from recipes.faults.exchanges import Exchange
from recipes.faults.network import ExchangeNetwork

Values = NDArray[np.float32]  # on each head's own scale; NaN is not trained
PARTS = head_slices(STANDARD_HEADS)
SCORES = slice(PARTS["dimensions"].start, PARTS["tone"].stop)
COLUMN = {name: SCORES.start + at for at, name in enumerate((*DIMENSIONS.labels, *TONES))}
_TEACHER_WINDOW = 96  # tokens; the teacher never saw a longer one
_DIMENSIONS_WEIGHT = 15.0  # squared errors are far smaller than the other heads' cross-entropies
_FINE_ODDS_WEIGHT = 0.15  # cross-entropy alone would let the rare labels' ranking drift
_SMOOTHING = 0.08
_SARCASM_REPEATS = 4  # since it goes against what the teacher says of the same words


def rehearsed_texts(data: Path) -> list[str]:
    rng = random.Random(0)
    texts = [example.text for example in all_examples(data, {})]
    texts += [row.text for row in corpora.emobank(data, "train")] * 2
    for name in corpora.VADER_SETS:
        rated = [row.text for row in corpora.vader_rated(data, name)]
        texts += rng.sample([text for text in rated if not corpora.held_out(text)], 1000)
    corrected = {text for text, _ in corrections()}
    return [text for text in texts if text not in corrected]


def corrections() -> list[tuple[str, Values]]:
    rows = [row for row in corpora.written("structure") if not corpora.held_out(row["text"])]
    sarcasm, found = list(corpora.written("sarcasm")), []
    for row in (*rows, *corpora.written("wordings"), *sarcasm * _SARCASM_REPEATS):
        target = np.full(SCORES.stop, np.nan, np.float32)
        target[COLUMN["valence"]] = float(row["valence"]) / 5.5
        if row.get("emotion") in EMOTIONS:
            target[PARTS["emotion"]] = _SMOOTHING / len(EMOTIONS)
            target[EMOTIONS.index(row["emotion"])] += 1 - _SMOOTHING
        found.append((row["text"], target))
    return found


class Teacher:
    """Its values for windows of tokens, worked out ahead and kept on disk between rounds."""

    def __init__(self, windows: Windows, path: Path) -> None:
        self._windows, self._path = windows, path
        self._values: dict[int, Values] = {}
        if path.exists():
            with np.load(path) as saved:
                self._values = dict(zip(saved["keys"].tolist(), saved["values"], strict=True))

    def learn(self, network: ExchangeNetwork, texts: Iterable[Sequence[Sentence]]) -> None:
        """Read each text whole, where it fits, and each of its sentences."""
        wanted = [self._windows.join(part) for text in texts for part in (text, *zip(text))]
        new = {hash(w.token_ids): w for w in wanted if len(w.token_ids) <= _TEACHER_WINDOW}
        keys = sorted(new.keys() - self._values.keys(), key=lambda key: len(new[key].token_ids))
        for start in range(0, len(keys), 128):
            batch = keys[start : start + 128]
            with torch.no_grad():
                outputs = network.encode([new[key] for key in batch]).outputs
            self._values |= zip(batch, activated(outputs).numpy(), strict=True)
        np.savez(self._path, keys=list(self._values), values=list(self._values.values()))

    def by_sentence(self, sentences: Sequence[Sentence]) -> Values | None:
        found = [self._values.get(hash(self._windows.join([one]).token_ids)) for one in sentences]
        return None if any(values is None for values in found) else np.array(found)

    def whole(self, window: Window, by_sentence: Values | None) -> Values:
        if (values := self._values.get(hash(window.token_ids))) is not None:
            return values.copy()
        if by_sentence is None:
            return np.full(SCORES.stop, np.nan, np.float32)
        lengths, parts = (
            np.diff(window.bounds).astype(np.float64) + 2,
            by_sentence.astype(np.float64),
        )
        pooled = pooling.by_strength(lengths, 1.2 - parts[:, EMOTIONS.index("neutral")]) @ parts
        for name, column in COLUMN.items():
            shares = pooling.by_strength(lengths, parts[:, column] - AT_REST[name])
            pooled[column] = shares @ parts[:, column]
        pooled[COLUMN["empathy"]] = parts[:, COLUMN["empathy"]].max()
        return np.asarray(pooled, np.float32)


def correct_tone(target: Values, exchange: Exchange) -> None:
    """A reply's tone follows its labels: excitement and urgent advice are no irritation."""
    labels = exchange.labels
    if labels.get("fiction") or (exchange.source == "one-liners" and not any(labels.values())):
        return
    if "irritation" in labels:
        calm = np.fmin(target[COLUMN["irritation"]], 0.06)
        target[COLUMN["irritation"]] = (calm, 0.4, 0.85)[labels["irritation"]]
    if labels.get("over_apology") == 2:
        target[COLUMN["deference"]] = np.fmax(target[COLUMN["deference"]], 0.85)
    if exchange.empathy is not None:
        plain = np.fmin(target[COLUMN["empathy"]], 0.12)
        target[COLUMN["empathy"]] = (plain, 0.45, 0.82)[exchange.empathy]
    elif labels.get("coldness") == 2:
        target[COLUMN["empathy"]] = 0.03


def activated(outputs: Tensor) -> Tensor:
    emotion, fine, dimensions, tone = (outputs[:, part] for part in PARTS.values())
    return torch.cat([emotion.softmax(1), fine.sigmoid(), dimensions, tone.sigmoid()], 1)


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """For each row."""
    known, wanted = ~targets.isnan(), targets.nan_to_num()
    errors = functional.binary_cross_entropy_with_logits(
        outputs, wanted.clamp(0, 1), reduction="none"
    )
    emotion, fine, dimensions = PARTS["emotion"], PARTS["fine"], PARTS["dimensions"]
    odds_error = (outputs[:, fine] - wanted[:, fine].logit(1e-4)) ** 2
    pieces = [
        -wanted[:, emotion] * outputs[:, emotion].log_softmax(1),
        errors[:, fine] + _FINE_ODDS_WEIGHT * odds_error / odds_error.shape[1],
        _DIMENSIONS_WEIGHT * (outputs[:, dimensions] - wanted[:, dimensions]) ** 2,
        errors[:, PARTS["tone"]],
    ]
    return (torch.cat(pieces, 1) * known).sum(1)
