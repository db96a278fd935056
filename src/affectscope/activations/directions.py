"""Directions, a baseline and a gate: what a lens's axes, or a probe, are once fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projector
from affectscope.activations.storage import Origin, Stored
from affectscope.progress import Advance, unwatched

KIND = "directions"
NEUTRAL = "neutral"
GATE_QUANTILE = 0.9  # this share of neutral text stays under the gate
_LEAST = 1e-6
Scores = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Directions:
    names: tuple[str, ...]
    vectors: Mapping[int, Tensor]  # by layer: [name, width]
    mean: Scores
    spread: Scores
    gate: float
    token_gate: float  # single tokens swing more than their mean does
    origin: Origin
    method: dict[str, Any]  # how the vectors were made

    @classmethod
    def calibrated(
        cls,
        model: LanguageModel,
        names: Sequence[str],
        vectors: Mapping[int, Tensor],
        neutral_texts: Sequence[str],
        method: dict[str, Any],
        batch_size: int | None = None,
        on_text: Advance = unwatched,
    ) -> "Directions":
        """Measure the baseline on flat text, so that no direction wins by default."""
        tokens = []
        for projected in Projector(model, vectors, batch_size).project(neutral_texts):
            tokens.append(projected.scores)
            on_text(len(tokens), len(neutral_texts))
        texts = np.array([scores.mean(0) for scores in tokens])
        mean, spread = texts.mean(0), np.maximum(texts.std(0), _LEAST)
        gate, token_gate = (
            max(float(np.quantile(strength(names, (rows - mean) / spread), GATE_QUANTILE)), _LEAST)
            for rows in (texts, np.concatenate(tokens))
        )
        return cls(tuple(names), vectors, mean, spread, gate, token_gate, Origin.of(model), method)

    def standardised(self, scores: Scores) -> Scores:
        """In standard deviations of neutral text."""
        return (scores - self.mean) / self.spread

    def to_stored(self) -> Stored:
        settings = {
            "names": self.names,
            "layers": list(self.vectors),
            "gate": self.gate,
            "token_gate": self.token_gate,
            "method": self.method,
        }
        tensors = {
            "vectors": torch.stack(list(self.vectors.values())),
            "mean": torch.tensor(self.mean),
            "spread": torch.tensor(self.spread),
        }
        return Stored(KIND, self.origin, settings, tensors)

    @classmethod
    def from_stored(cls, stored: Stored) -> "Directions":
        _, origin, settings, tensors = stored
        return cls(
            tuple(settings["names"]),
            dict(zip(settings["layers"], tensors["vectors"], strict=True)),
            tensors["mean"].numpy(),
            tensors["spread"].numpy(),
            settings["gate"],
            settings["token_gate"],
            origin,
            settings["method"],
        )


def strength(names: Sequence[str], standardised: Scores) -> Scores:
    """How far the leading mood stands above the neutral direction, or above the baseline."""
    is_mood = np.array(names) != NEUTRAL
    lead: Scores = standardised[..., is_mood].max(-1) - standardised[..., ~is_mood].sum(-1)
    return lead
