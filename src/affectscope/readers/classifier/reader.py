"""`load_reader("classifier")`."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from affectscope.core import prose as prose_package
from affectscope.core.errors import ConfigError, require_extra
from affectscope.core.fingerprint import fingerprint, package_files
from affectscope.core.prose import find_prose
from affectscope.core.reading import AT_REST, SIGNED_DIMENSIONS, Evidence, Reader, Reading
from affectscope.core.transcript import Turn
from affectscope.readers.classifier import manner, pooling
from affectscope.readers.classifier.encoder import Encoder, OnnxEncoder
from affectscope.readers.classifier.folder import own_folder
from affectscope.readers.classifier.fragments import is_fragment, ruled_out
from affectscope.readers.classifier.heads import Head, head_slices
from affectscope.readers.classifier.pooling import Values
from affectscope.readers.classifier.windows import Window, Windows

_REMEMBERED_WINDOWS = 20_000  # logs repeat their greetings and apologies
_NOTABLE = 0.35  # from this far off rest, a short text's sentences are read apart for evidence
_FAINT = 0.05  # a window this near to rest is no evidence
_FEW_WINDOWS = 8  # not worth starting threads for
_LOOKAHEAD = 8  # texts for each thread

_Run = Callable[[Sequence[Window]], Values]


class ClassifierReader(Reader):
    name = "classifier"

    @classmethod
    def load(
        cls, source: str | os.PathLike[str] | None = None, *, fine: bool = False
    ) -> "ClassifierReader":
        source = None if source is None else os.fspath(source)
        if folder := own_folder(source):
            return cls(OnnxEncoder(folder), fine=fine)
        require_extra("models", f"The transformers model '{source}'", "torch", "transformers")
        from affectscope.readers.classifier.hub import HubEncoder

        return cls(HubEncoder(str(source)), fine=fine)

    def __init__(self, encoder: Encoder, *, fine: bool = False) -> None:
        self._patterns = encoder.manifest.patterns
        heads = list(encoder.manifest.heads)
        if self._patterns:
            heads.append(Head("manner", "scale", self._patterns))
        self.heads = {head.name: head for head in heads}
        if fine and "fine" not in self.heads:
            raise ConfigError("This classifier has no fine labels. Leave out --fine.")
        self.fingerprint = fingerprint(
            encoder.fingerprint,
            *package_files(Path(__file__).parent),
            *package_files(Path(prose_package.__file__).parent),
        )
        self._encoder, self._fine = encoder, fine
        self._slices = head_slices(heads)
        self._windows = Windows(encoder.tokenizer, encoder.manifest.max_length)
        self._threads = encoder.threads or _cores()
        self._outputs = functools.lru_cache(_REMEMBERED_WINDOWS)(encoder.run)
        # Each dimension and tone: its name, and its place in the output.
        self._scores = [
            (label, self._slices[name].start + at, name)
            for name in ("dimensions", "tone")
            if name in self.heads
            for at, label in enumerate(self.heads[name].labels)
        ]

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._read(text, role, self._in_threads)

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        pending: deque[Future[Reading]] = deque()
        pool = ThreadPoolExecutor(self._threads)
        try:
            for turn in turns:
                pending.append(pool.submit(self._read, turn.text, turn.role, self._in_turn))
                if len(pending) > _LOOKAHEAD * self._threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _in_turn(self, windows: Sequence[Window]) -> Values:
        return self._values([self._outputs(window.token_ids) for window in windows])

    def _in_threads(self, windows: Sequence[Window]) -> Values:
        if len(windows) <= _FEW_WINDOWS:
            return self._in_turn(windows)
        with ThreadPoolExecutor(self._threads) as pool:
            return self._values(list(pool.map(self._outputs, [w.token_ids for w in windows])))

    def _values(self, outputs: Sequence[ArrayLike]) -> Values:
        values = np.array(outputs, np.float64)
        for name, head in self.heads.items():
            part = values[:, self._slices[name]]
            if head.kind == "choice":
                np.exp(part - part.max(axis=1, keepdims=True), out=part)
                part /= part.sum(axis=1, keepdims=True)
            elif head.kind == "independent":
                part[:] = 0.5 + 0.5 * np.tanh(part / 2)  # the sigmoid, without overflow
        return values

    def _read(self, text: str, role: str | None, run: _Run) -> Reading:
        prose, unscored = find_prose(text)
        if unscored and is_fragment(text):
            prose, unscored = text, None
        reading = Reading(self.name, self.fingerprint, unscored=unscored)
        if unscored:
            return reading
        whole = self._windows.whole(prose)
        windows = [whole] if whole else self._windows.sentences(prose)
        values = run(windows)
        lengths = np.array([len(window.token_ids) for window in windows], np.float64)
        self._fill_labels(reading, values, lengths, ruled_out(text))
        self._fill_scores(reading, windows, values, lengths)

        notable = {item.score for item in reading.evidence if abs(item.effect) >= _NOTABLE}
        judged = bool(self._patterns) and manner.is_judged(role)
        if whole and (notable or judged) and len(sentences := self._windows.sentences(prose)) > 1:
            apart = run(sentences)
            if notable:
                reading.evidence = self._shared_out(reading.evidence, sentences, apart)
            if judged:
                part = self._slices["manner"]
                reading.patterns = manner.in_context(
                    self._patterns, whole, values[0, part], sentences, apart[:, part]
                )
        elif judged:
            logits = values[:, self._slices["manner"]]
            reading.patterns = manner.in_windows(self._patterns, windows, logits)
        reading.patterns = manner.without_disclaimers(
            manner.unquoted(reading.patterns, prose), prose
        )
        return reading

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

    def _fill_scores(
        self, reading: Reading, windows: Sequence[Window], values: Values, lengths: Values
    ) -> None:
        for score, column, head in self._scores:
            rest, floor = AT_REST[score], -1.0 if score in SIGNED_DIMENSIONS else 0.0
            offsets = [min(max(value, floor), 1.0) - rest for value in values[:, column].tolist()]
            if len(windows) == 1:
                shares = [1.0]
            elif score in pooling.SHOWN_BY_ONE_SENTENCE:
                shares = pooling.by_peak(lengths, np.array(offsets)).tolist()
            else:
                shares = pooling.by_strength(lengths, np.array(offsets)).tolist()
            total = rest
            for window, offset, share in zip(windows, offsets, shares, strict=True):
                total += offset * share
                if share and abs(offset) >= _FAINT:
                    reading.evidence.append(self._evidence(window, score, offset * share))
            scores = reading.tone if head == "tone" else reading.dimensions
            scores[score] = min(max(total, floor), 1.0)

    def _shared_out(
        self, evidence: Sequence[Evidence], sentences: Sequence[Window], values: Values
    ) -> list[Evidence]:
        """Divide each effect among the sentences that, read alone, lean the same way."""
        columns = {score: column for score, column, _ in self._scores}
        shared = []
        for item in evidence:
            offsets = (values[:, columns[item.score]] - AT_REST[item.score]).tolist()
            leans = [abs(x) if x * item.effect > 0 and abs(x) >= _FAINT else 0.0 for x in offsets]
            shared += [
                self._evidence(window, item.score, item.effect * lean / sum(leans))
                for window, lean in zip(sentences, leans, strict=True)
                if lean
            ] or [item]
        return shared

    def _evidence(self, window: Window, score: str, effect: float) -> Evidence:
        return Evidence(window.start, window.end, score, effect, self.name, "sentence")


def _cores() -> int:
    if (limit := os.environ.get("AFFECTSCOPE_THREADS", "")).isdecimal() and int(limit):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
