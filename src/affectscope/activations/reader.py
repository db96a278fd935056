"""Readings from a model's states along fitted directions."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, tee
from pathlib import Path

import numpy as np

from affectscope.activations.directions import NEUTRAL, Directions, Scores, strength
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projected, Projector
from affectscope.fingerprint import fingerprint, package_files
from affectscope.progress import progress
from affectscope.prose import find_prose
from affectscope.prose.sentences import sentence_spans
from affectscope.reading import EMPTY, Evidence, Part, Reader, Reading
from affectscope.transcript import Turn

_MOST_EVIDENCE = 20
_LONG_TEXT = 10_000  # characters; from here on one text is worth a progress bar


class DirectionReader(Reader):
    """Sentences and tokens come from the same pass, so each is read after all before it."""

    def __init__(
        self,
        name: str,
        model: LanguageModel,
        directions: Directions,
        *,
        batch_size: int | None = None,
        sentences: bool = False,
        tokens: bool = False,
    ) -> None:
        self.name, self.model, self.directions = name, model, directions
        stored = directions.to_stored()
        self.fingerprint = fingerprint(
            model.digest(),
            str(model.dtype),
            repr(stored.settings),
            *(tensor.numpy().tobytes() for tensor in stored.tensors.values()),
            *package_files(Path(__file__).parent),
        )
        self._projector = Projector(model, directions.vectors, batch_size)
        self._sentences, self._tokens = sentences, tokens

    def read(self, text: str, *, role: str | None = None) -> Reading:
        prose, unscored = find_prose(text)
        with progress("Reading", bar=len(text) > _LONG_TEXT) as advance:
            (projected,) = self._projector.project(["" if unscored else text], advance)
        return self._reading(prose, unscored, projected)

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        ours, theirs = tee((turn.text, *find_prose(turn.text)) for turn in turns)
        projections = self._projector.project("" if why else text for text, _, why in theirs)
        for (_, prose, unscored), projected in zip(ours, projections, strict=True):
            yield self._reading(prose, unscored, projected)

    def _reading(self, prose: str, unscored: str | None, projected: Projected) -> Reading:
        if unscored or not len(projected.scores):
            return Reading(self.name, self.fingerprint, unscored=unscored or EMPTY)
        scores, ends = self.directions.standardised(projected.scores), projected.offsets[:, 1]
        reading = self._verdict(scores.mean(0, dtype=np.float64), self.directions.gate)
        # A token belongs to the sentence in which it ends, since it may begin with a space.
        spans = list(sentence_spans(prose))
        bounds = np.searchsorted(ends, np.reshape(spans, (-1, 2)), "right").tolist()
        sentences = [
            (start, end, scores[first : max(stop, first + 1)])
            for (start, end), (first, stop) in zip(spans, bounds, strict=True)
            if first < len(scores)
        ]
        if self._sentences:
            reading.sentences = [
                Part(start, end, self._verdict(rows.mean(0), self.directions.gate))
                for start, end, rows in sentences
            ]
        if self._tokens:
            reading.tokens = list(self._token_parts(scores, projected))
        if reading.emotion and reading.emotion != NEUTRAL:
            axis = self.directions.names.index(reading.emotion)
            effects = [(float(rows[:, axis].sum()) / len(scores), a, b) for a, b, rows in sentences]
            strongest = sorted(effects, key=lambda item: -abs(item[0]))[:_MOST_EVIDENCE]
            reading.evidence = sorted(
                Evidence(start, end, reading.emotion, effect, self.name, "sentence")
                for effect, start, end in strongest
            )
        return reading

    def _token_parts(self, scores: Scores, projected: Projected) -> Iterator[Part]:
        """The several tokens of one emoji or accented letter are given as one."""
        starts, ends = projected.offsets.T
        firsts = np.flatnonzero(starts[1:] >= ends[:-1]) + 1
        for first, stop in pairwise([0, *firsts.tolist(), len(scores)]):
            reading = self._verdict(scores[first:stop].mean(0), self.directions.token_gate)
            yield Part(int(starts[first]), int(ends[stop - 1]), reading)

    def _verdict(self, scores: Scores, gate: float) -> Reading:
        names = self.directions.names
        weights = np.exp(scores.astype(np.float64) - scores.max())
        shares = dict(zip(names, (weights / weights.sum()).tolist(), strict=True))
        lead = max(float(strength(names, scores)), 0.0)
        intensity = lead**2 / (lead**2 + gate**2)  # a half at the gate
        emotion = names[int(scores.argmax())] if lead > gate else NEUTRAL
        return Reading(
            self.name,
            self.fingerprint,
            emotion=emotion,
            emotions=shares,
            intensity=intensity,
            confidence=1 - intensity if emotion == NEUTRAL else shares[emotion],
        )
