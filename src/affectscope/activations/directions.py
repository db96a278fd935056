"""Directions, a baseline and a gate: what a lens's axes, or a probe, are once fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projector
from affectscope.activations.storage import Origin, Stored
from affectscope.core.progress import Advance, unwatched

KIND = "directions"
NEUTRAL = "neutral"
PLAIN = "plain"  # a text outside any conversation; the other uses are "user" and "assistant"
GATE_QUANTILE = 0.9  # this share of neutral text stays under the gate
_LEAST = 1e-6

Scores = NDArray[np.floating[Any]]
# What a direction's score becomes in a reading. Moods share a softmax, and so do classes. A
# "reference" is a neutral direction that the gate uses, but that gets no share.
Readout = Literal["mood", "reference", "dimension", "probability", "class", "scale", "fault"]


class Baseline(NamedTuple):
    mean: Scores
    spread: Scores
    gate: float = _LEAST
    token_gate: float = _LEAST  # single tokens swing more than their mean does

    def standardised(self, scores: Scores) -> Scores:
        return (scores - self.mean) / self.spread


@dataclass(frozen=True)
class Directions:
    readouts: dict[str, Readout]  # by name, in the order of the vectors
    vectors: Mapping[int, Tensor]  # by layer: [name, width]
    baselines: Mapping[str, Baseline]  # by use
    origin: Origin
    method: dict[str, Any]  # how the vectors were made
    pooling: str = "mean"
    extras: Mapping[str, Tensor] = field(default_factory=dict)  # not needed for reading

    @classmethod
    def calibrated(
        cls,
        model: LanguageModel,
        readouts: dict[str, Readout],
        vectors: Mapping[int, Tensor],
        neutral_texts: Sequence[str],
        method: dict[str, Any],
        batch_size: int | None = None,
        on_text: Advance = unwatched,
    ) -> "Directions":
        """Scored in standard deviations of flat text, so that no direction wins by default."""
        tokens = []
        for projected in Projector(model, vectors, batch_size).project(neutral_texts):
            tokens.append(projected.scores)
            on_text(len(tokens), len(neutral_texts))
        texts = np.array([scores.mean(0) for scores in tokens])
        baseline = Baseline(texts.mean(0), np.maximum(texts.std(0), _LEAST))
        if "mood" in readouts.values():
            baseline = baseline._replace(
                gate=gate_for(readouts, baseline.standardised(texts)),
                token_gate=gate_for(readouts, baseline.standardised(np.concatenate(tokens))),
            )
        return cls(readouts, vectors, {PLAIN: baseline}, Origin.of(model), method)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.readouts)

    @property
    def has_moods(self) -> bool:
        """As a lens and the probe of states do, and a user's own probe does not."""
        return "mood" in self.readouts.values()

    @property
    def has_faults(self) -> bool:
        """As a probe of risks does, which reads whole replies and no single tokens."""
        return "fault" in self.readouts.values()

    def to_stored(self) -> Stored:
        settings = {
            "readouts": self.readouts,
            "layers": list(self.vectors),
            "pooling": self.pooling,
            "gates": {use: baseline[2:] for use, baseline in self.baselines.items()},
            "method": self.method,
        }
        calibration = np.array([baseline[:2] for baseline in self.baselines.values()], np.float32)
        vectors = torch.stack(list(self.vectors.values()))
        tensors = {**self.extras, "vectors": vectors, "baselines": torch.tensor(calibration)}
        return Stored(KIND, self.origin, settings, tensors)

    @classmethod
    def from_stored(cls, stored: Stored) -> "Directions":
        _, origin, settings, tensors = stored
        extras = dict(tensors)
        vectors = dict(zip(settings["layers"], extras.pop("vectors"), strict=True))
        uses = zip(settings["gates"].items(), extras.pop("baselines").numpy(), strict=True)
        baselines = {use: Baseline(mean, spread, *gates) for (use, gates), (mean, spread) in uses}
        method, pooling = settings["method"], settings["pooling"]
        return cls(settings["readouts"], vectors, baselines, origin, method, pooling, extras)


def strength(readouts: Mapping[str, Readout], standardised: Scores) -> Scores:
    """How far the leading mood stands above the neutral direction."""
    moods = [kind == "mood" and name != NEUTRAL for name, kind in readouts.items()]
    lead: Scores = (
        standardised[..., moods].max(-1) - standardised[..., list(readouts).index(NEUTRAL)]
    )
    return lead


def gate_for(readouts: Mapping[str, Readout], neutral: Scores) -> float:
    return max(float(np.quantile(strength(readouts, neutral), GATE_QUANTILE)), _LEAST)
