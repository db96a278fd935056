"""`load_reader("classifier")`."""

import functools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from affectscope.core.errors import ConfigError, require_extra
from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.prose import check_text, find_prose
from affectscope.core.reading import (
    AT_REST,
    FAULT_PREFIX,
    FAULTS,
    MANNER_PATTERNS,
    SIGNED_DIMENSIONS,
    SITUATION,
    Context,
    Evidence,
    Reader,
    Reading,
    patterns_among,
)
from affectscope.core.transcript import ASSISTANT, USER, Turn, standard_role
from affectscope.readers.classifier import judging, pooling, screen
from affectscope.readers.classifier.encoder import Encoder, OnnxEncoder
from affectscope.readers.classifier.exchange import Encoded, Floats, sentence_means
from affectscope.readers.classifier.folder import SHIPPED, own_folder
from affectscope.readers.classifier.fragments import is_fragment, ruled_out
from affectscope.readers.classifier.heads import head_slices
from affectscope.readers.classifier.pooling import Values
from affectscope.readers.classifier.windows import Window

# A turn is read once and then serves as context, and logs repeat their greetings.
_REMEMBERED_TURNS, _LONGEST_REMEMBERED = 2048, 20_000
_FAINT = 0.05  # a score or a sentence this near to rest is no evidence
_FEW_WINDOWS = 4  # not worth starting threads for
_LOOKAHEAD = 8  # texts for each thread


class _Passage(NamedTuple):
    """What the encoder made of a text. None of it depends on the turns around the text."""

    windows: Sequence[Window]
    values: Values  # a row a window
    sentence_scores: Sequence[Floats | None]  # for each window, if the model has them
    encoded: Encoded | None  # if it is a turn, and the model judges


class ClassifierReader(Reader):
    name = "classifier"

    @classmethod
    def load(
        cls, source: str | os.PathLike[str] | None = None, *, fine: bool = False
    ) -> "ClassifierReader":
        source = None if source is None else os.fspath(source)
        if folder := own_folder(source):
            return cls(_shipped() if folder == SHIPPED else OnnxEncoder(folder), fine=fine)
        require_extra("models", f"The transformers model '{source}'", "torch", "transformers")
        from affectscope.readers.classifier.hub import HubEncoder

        return cls(HubEncoder(str(source)), fine=fine)

    def __init__(self, encoder: Encoder, *, fine: bool = False) -> None:
        self.heads = {head.name: head for head in encoder.manifest.heads}
        if fine and "fine" not in self.heads:
            raise ConfigError("This classifier has no fine labels. Leave out --fine.")
        self.fingerprint = fingerprint(SCORING_VERSION, encoder.fingerprint)
        measured = [x for name, head in self.heads.items() if name != "fine" for x in head.labels]
        if encoder.judge:
            self.earlier_turns = judging.EARLIER_TURNS
            measured += [FAULT_PREFIX + fault for fault in FAULTS]
            measured += [*MANNER_PATTERNS, SITUATION]
        self.measures = frozenset(measured)
        self._looked_for = patterns_among(self.measures)
        self._encoder, self._fine = encoder, fine
        self._slices = head_slices(encoder.manifest.heads)
        self._threads = encoder.threads or _cores()
        self._remembered = functools.lru_cache(_REMEMBERED_TURNS)(self._encode)
        scored = [self.heads[name] for name in ("dimensions", "tone") if name in self.heads]
        self._scores = [(head.name, label) for head in scored for label in head.labels]
        self._columns = [
            self._slices[h.name].start + at for h in scored for at in range(len(h.labels))
        ]
        self._rest = np.array([AT_REST[label] for _, label in self._scores])
        self._floor = np.array([-1.0 * (label in SIGNED_DIMENSIONS) for _, label in self._scores])

    def read(self, text: str, *, role: str | None = None) -> Reading:
        turn = Turn(text, standard_role(role))
        return self._reading(turn, (), self._passage(text, judging.side_of(turn.role)))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        pending: deque[tuple[Turn, Sequence[Turn], Future[_Passage | str]]] = deque()

        def oldest() -> Reading:
            turn, earlier, passage = pending.popleft()
            return self._reading(turn, earlier, passage.result())

        pool = ThreadPoolExecutor(self._threads)
        try:
            for given, context in turns:
                turn = Turn(given.text, standard_role(given.role))
                passage = pool.submit(self._passage, turn.text, judging.side_of(turn.role))
                pending.append((turn, context.earlier, passage))
                if len(pending) > _LOOKAHEAD * self._threads:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _passage(self, text: str, side: str | None) -> _Passage | str:
        """A string is why the text cannot be scored."""
        check_text(text)
        return (self._remembered if len(text) <= _LONGEST_REMEMBERED else self._encode)(text, side)

    def _encode(self, text: str, side: str | None) -> _Passage | str:
        prose, unscored = find_prose(text)
        if unscored and not is_fragment(text):
            return unscored
        windows = self._windows(text if unscored else prose, side)
        run = functools.partial(self._run, side=side)
        if len(windows) <= _FEW_WINDOWS:
            raw, scores, encoded = zip(*map(run, windows), strict=True)
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                raw, scores, encoded = zip(*pool.map(run, windows), strict=True)
        return _Passage(windows, self._activated(np.array(raw, np.float64)), scores, encoded[0])

    def _windows(self, prose: str, side: str | None) -> list[Window]:
        """One for a turn that will be judged, and for any other text as many as hold it."""
        windows, judge = self._encoder.windows, self._encoder.judge
        sentences = windows.sentences(prose)
        if not judge or not side:
            return list(windows.covering(sentences))
        budget = screen.BUDGETS[side]
        if sum(len(sentence.token_ids) for sentence in sentences) > budget:
            logits = judge.screen.logits(sentences)[:, screen.columns(side)]
            chosen = screen.choose(sentences, logits, budget, windows.room)
            sentences = [sentences[at] for at in chosen]
        return [windows.join(sentences)]

    def _run(
        self, window: Window, side: str | None
    ) -> tuple[Floats, Floats | None, Encoded | None]:
        raw, *states = self._encoder.run(window.token_ids)
        if not (judge := self._encoder.judge):
            return raw, None, None
        first, means = states[0][0], sentence_means(states[0], window.bounds)
        encoded = judge.head.encode(first, means, is_message=side == USER) if side else None
        return raw, judge.head.sentence_scores(means), encoded

    def _activated(self, values: Values) -> Values:
        for name, head in self.heads.items():
            part = values[:, self._slices[name]]
            if head.kind == "choice":
                np.exp(part - part.max(axis=1, keepdims=True), out=part)
                part /= part.sum(axis=1, keepdims=True)
            elif head.kind == "independent":
                part[:] = 0.5 + 0.5 * np.tanh(part / 2)  # the sigmoid, without overflow
        return values

    def _reading(self, turn: Turn, earlier: Sequence[Turn], passage: _Passage | str) -> Reading:
        if isinstance(passage, str):
            return Reading(self.name, self.fingerprint, unscored=passage)
        reading = Reading(self.name, self.fingerprint, looked_for=self._looked_for)
        lengths = np.array([len(window.token_ids) for window in passage.windows], np.float64)
        self._fill_labels(reading, passage.values, lengths, ruled_out(turn.text))
        self._fill_scores(reading, passage, lengths)
        if (judge := self._encoder.judge) and passage.encoded:
            setting = judging.setting_of(judge.head, self._encoded, [*earlier, turn])
            if setting:
                judging.add_situation(reading, judge.head, setting)
            if judging.side_of(turn.role) == ASSISTANT:
                spans = passage.windows[0].spans
                judging.add_faults(reading, judge.head, passage.encoded, spans, setting)
        return reading

    def _encoded(self, text: str, side: str) -> Encoded | None:
        passage = self._passage(text, side)
        return None if isinstance(passage, str) else passage.encoded

    def _fill_labels(
        self, reading: Reading, values: Values, lengths: Values, impossible: Sequence[str]
    ) -> None:
        def named(head: str, pooled: Values) -> dict[str, float]:
            return dict(zip(self.heads[head].labels, pooled.tolist(), strict=True))

        if "concepts" in self.heads:
            concepts = values[:, self._slices["concepts"]]
            reading.concepts = named("concepts", pooling.by_length(lengths) @ concepts)
        if "emotion" not in self.heads:
            return
        labels, shares = self.heads["emotion"].labels, values[:, self._slices["emotion"]]
        weights = pooling.by_length(lengths)
        if "neutral" in labels and len(lengths) > 1:
            weights = pooling.by_strength(lengths, 1.2 - shares[:, labels.index("neutral")])
        pooled = weights @ shares
        if impossible and "neutral" in labels:
            pooled = pooled * [1e-9 if label in impossible else 1.0 for label in labels]
        reading.emotions = named("emotion", pooled / pooled.sum())
        reading.emotion = labels[int(pooled.argmax())]
        reading.confidence = reading.emotions[reading.emotion]
        if "neutral" in labels:
            reading.intensity = 1 - reading.emotions["neutral"]
        if self._fine:
            reading.fine_emotions = named("fine", weights @ values[:, self._slices["fine"]])

    def _fill_scores(self, reading: Reading, passage: _Passage, lengths: Values) -> None:
        offsets = np.clip(passage.values[:, self._columns], self._floor, 1.0) - self._rest
        effects = offsets * pooling.by_strength(lengths[:, None], offsets)
        totals = np.clip(self._rest + effects.sum(axis=0), self._floor, 1.0)
        for (head, score), total in zip(self._scores, totals.tolist(), strict=True):
            (reading.tone if head == "tone" else reading.dimensions)[score] = total
        effects[np.abs(offsets) < _FAINT] = 0
        for at, window in enumerate(passage.windows):
            # A window's effect is divided among the sentences that lean the same way.
            leans = np.zeros((1, len(self._scores)))
            if (by_sentence := passage.sentence_scores[at]) is not None:
                leans = (by_sentence - self._rest) * np.sign(effects[at])
            for (_, score), effect, lean in zip(
                self._scores, effects[at].tolist(), leans.T.tolist(), strict=True
            ):
                if effect:
                    reading.evidence += self._shared_out(window, score, effect, lean)

    def _shared_out(
        self, window: Window, score: str, effect: float, leans: Sequence[float]
    ) -> list[Evidence]:
        parts = [pair for pair in zip(window.spans, leans, strict=False) if pair[1] >= _FAINT]
        parts = parts or [((window.spans[0][0], window.spans[-1][1]), 1.0)]
        total = sum(lean for _, lean in parts)
        return [
            Evidence(*span, score, effect * lean / total, self.name, "sentence")
            for span, lean in parts
        ]


@functools.cache
def _shipped() -> OnnxEncoder:
    return OnnxEncoder(SHIPPED)


def _cores() -> int:
    if (limit := os.environ.get("AFFECTSCOPE_THREADS", "")).isdecimal() and int(limit):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
