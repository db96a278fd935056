"""From the scores of a text's tokens to its reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from affectscope.activations.directions import NEUTRAL, Directions, Scores, strength
from affectscope.activations.projection import Projected
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.reading import AT_REST, EMPTY, SIGNED_DIMENSIONS, Evidence, Part, Reading

_MOST_EVIDENCE = 20  # sentences for each score
_Sentence = tuple[int, int, Scores]


@dataclass(frozen=True)
class Verdicts:
    """Sentences and tokens come from the same pass, so each is read after all before it."""

    reader: str
    fingerprint: str
    directions: Directions
    sentences: bool = False
    tokens: bool = False

    def reading(self, prose: str, projected: Projected, use: str) -> Reading:
        if not len(projected.scores):
            return Reading(self.reader, self.fingerprint, unscored=EMPTY)
        baseline = self.directions.baselines[use]
        scores = baseline.standardised(projected.scores)
        reading = self.verdict(scores, baseline.gate)
        # A token belongs to the sentence in which it ends, since it may begin with a space.
        spans = list(sentence_spans(prose))
        bounds = np.searchsorted(projected.offsets[:, 1], np.reshape(spans, (-1, 2)), "right")
        sentences = [
            (start, end, scores[first : max(stop, first + 1)])
            for (start, end), (first, stop) in zip(spans, bounds.tolist(), strict=True)
            if first < len(scores)
        ]
        if self.sentences:
            reading.sentences = [
                Part(a, b, self.verdict(rows, baseline.gate)) for a, b, rows in sentences
            ]
        if self.tokens:
            reading.tokens = [
                Part(start, end, self.verdict(scores[rows], baseline.token_gate))
                for start, end, rows in whole_characters(projected)
            ]
        if self.directions.pooling == "mean":
            moved = [
                name for name in (*reading.dimensions, reading.emotion) if name and name != NEUTRAL
            ]
            reading.evidence = [
                e for name in moved for e in self._evidence(name, sentences, len(scores))
            ]
        return reading

    def _evidence(self, name: str, sentences: list[_Sentence], tokens: int) -> list[Evidence]:
        column = self.directions.names.index(name)
        rest = AT_REST[name] if self.directions.readouts[name] == "dimension" else 0.0
        effects = [
            Evidence(
                start,
                end,
                name,
                float((rows[:, column] - rest).sum()) / tokens,
                self.reader,
                "sentence",
            )
            for start, end, rows in sentences
        ]
        return sorted(sorted(effects, key=lambda item: -abs(item.effect))[:_MOST_EVIDENCE])

    def verdict(self, rows: Scores, gate: float) -> Reading:
        readouts = self.directions.readouts
        pooled = rows.mean(0, dtype=np.float64) if self.directions.pooling == "mean" else rows[-1]
        reading = Reading(self.reader, self.fingerprint)
        moods: dict[str, float] = {}
        classes: dict[str, dict[str, float]] = {}  # "topic:billing" is among those of "topic"
        for (name, readout), score in zip(readouts.items(), pooled.tolist(), strict=True):
            if readout == "dimension":
                reading.dimensions[name] = min(max(score, -float(name in SIGNED_DIMENSIONS)), 1.0)
            elif readout == "probability":
                reading.concepts[name] = sigmoid(score)
            elif readout == "scale":
                reading.concepts[name] = score
            elif readout == "class":
                classes.setdefault(name.partition(":")[0], {})[name] = score
            elif readout == "mood":
                moods[name] = score
        for scores in classes.values():
            reading.concepts |= _softmax(scores)
        if shares := _softmax(moods):
            lead = float(strength(readouts, pooled))
            reading.emotions = shares
            reading.emotion = max(shares, key=shares.__getitem__) if lead > gate else NEUTRAL
            reading.intensity = sigmoid(lead - gate)
            is_flat = reading.emotion == NEUTRAL
            reading.confidence = 1 - reading.intensity if is_flat else shares[reading.emotion]
        return reading


def whole_characters(projected: Projected) -> Iterator[tuple[int, int, slice]]:
    """Each token's span and rows. The several tokens of one emoji or letter count as one."""
    starts, ends = projected.offsets.T
    firsts = np.flatnonzero(starts[1:] >= ends[:-1]) + 1
    for first, stop in pairwise([0, *firsts.tolist(), len(starts)]):
        yield int(starts[first]), int(ends[stop - 1]), slice(first, stop)


def sigmoid(score: float) -> float:
    return float(0.5 + 0.5 * np.tanh(score / 2))


def _softmax(scores: dict[str, float]) -> dict[str, float]:
    weights = np.exp(np.array(list(scores.values())) - max(scores.values(), default=0.0))
    return dict(zip(scores, (weights / (weights.sum() or 1)).tolist(), strict=True))
