"""Check a classifier against labelled rows. This needs no torch."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from affectscope.core.errors import ConfigError
from affectscope.core.metrics import calibration_error, class_scores, macro_f1
from affectscope.core.progress import Advance, unwatched
from affectscope.core.transcript import LabelledText
from affectscope.readers.classifier.labels import matched
from affectscope.readers.classifier.reader import ClassifierReader

UNSCORED = "(unscored)"  # counts as a wrong answer
_TIMED_ROWS = 200


@dataclass
class Evaluation:
    model: str
    fingerprint: str
    labels: tuple[str, ...]
    rows: list[LabelledText]
    predicted: list[str]
    confidences: list[float]
    latency_ms: float

    def figures(self, places: Sequence[int] | None = None) -> dict[str, Any]:
        """Over the rows at `places`, or over all."""
        places = range(len(self.rows)) if places is None else places
        truth, guesses = (
            [self.rows[at].label for at in places],
            [self.predicted[at] for at in places],
        )
        right = [label == guess for label, guess in zip(truth, guesses, strict=True)]
        error = calibration_error([self.confidences[at] for at in places], right)
        return {
            "rows": len(truth),
            "unscored": guesses.count(UNSCORED),
            "accuracy": round(statistics.fmean(right), 4),
            "macro_f1": round(macro_f1(truth, guesses), 4),
            "calibration_error": round(error, 4),
        }

    def to_dict(self, groups: Sequence[str] | None = None) -> dict[str, Any]:
        """`groups` gives each row's group, for figures by group."""
        truth = [row.label for row in self.rows]
        scores, pairs = (
            class_scores(truth, self.predicted),
            Counter(zip(truth, self.predicted, strict=True)),
        )
        present = [label for label in self.labels if label in scores]
        guessed = [x for x in (*self.labels, UNSCORED) if x in {*truth, *self.predicted}]
        places = defaultdict(list)
        for at, group in enumerate(groups or ()):
            places[group].append(at)
        return {
            "model": self.model,
            "fingerprint": self.fingerprint,
            **self.figures(),
            "latency_ms": round(self.latency_ms, 2),
            "classes": {
                label: {name: round(value, 4) for name, value in scores[label]._asdict().items()}
                for label in present
            },
            "confusion": {
                label: {guess: pairs[label, guess] for guess in guessed} for label in present
            },
            "by": {group: self.figures(places[group]) for group in sorted(places)},
        }


def evaluate(
    source: str | None,
    rows: Sequence[LabelledText],
    on_row: Advance = unwatched,
) -> Evaluation:
    reader, name = ClassifierReader.load(source), source or "shipped"
    if "emotion" not in reader.heads:
        raise ConfigError(f"'{name}' gives scores and no label, so there is none to check.")
    labels = reader.heads["emotion"].labels
    rows = matched(rows, labels)
    texts = list(dict.fromkeys(row.text for row in rows))  # a repeat would be timed from the cache
    verdicts, seconds = {}, []
    for text in texts[:_TIMED_ROWS]:
        start = time.perf_counter()
        reading = reader.read(text)
        seconds.append(time.perf_counter() - start)
        verdicts[text] = reading.emotion or UNSCORED, reading.confidence or 0.0
    rest = texts[_TIMED_ROWS:]
    for text, reading in zip(rest, reader.read_many(rest), strict=True):
        verdicts[text] = reading.emotion or UNSCORED, reading.confidence or 0.0
        on_row(len(verdicts), len(texts))
    predicted, confidences = map(list, zip(*(verdicts[row.text] for row in rows), strict=True))
    latency = 1000 * statistics.median(seconds)
    return Evaluation(name, reader.fingerprint, labels, rows, predicted, confidences, latency)


def changed_rows(first: Evaluation, second: Evaluation) -> list[dict[str, str]]:
    """Where two models disagree: what the second broke, then what it fixed, then the rest."""
    changes = [
        {"place": row.place, "text": row.text, "label": row.label, "before": before, "after": after}
        for row, before, after in zip(first.rows, first.predicted, second.predicted, strict=True)
        if before != after
    ]
    return sorted(changes, key=lambda c: (c["before"] != c["label"], c["after"] != c["label"]))
