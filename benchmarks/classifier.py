"""The shipped classifier's accuracy, as installed: python -m benchmarks.classifier DATA"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score

from affectscope import Reader, load_reader
from affectscope.core.metrics import calibration_error, class_scores, macro_f1
from affectscope.core.reading import AT_REST, EMOTIONS, TONES
from affectscope.inputs import Log
from affectscope.readers.classifier.heads import DIMENSIONS, FINE_EMOTIONS
from affectscope.readers.classifier.training.goemotions import ten_classes
from benchmarks.common import cases, data_folder, pearson, print_table
from recipes import corpora

# From here on, a reply reads as rude or servile.
TONE_LIMITS = {"irritation": 0.5, "deference": 0.7}

Row = list[object]


def fine_macro_f1(reader: Reader, data: Path) -> float:
    def scored(split: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        rows = corpora.goemotions(data, split)
        readings = reader.read_many(row.text for row in rows)
        shares = [[r.fine_emotions.get(label, 0.0) for label in FINE_EMOTIONS] for r in readings]
        return np.array(shares), np.array(
            [[x in row.labels for x in FINE_EMOTIONS] for row in rows]
        )

    (dev, dev_truth), (test, test_truth) = scored("dev"), scored("test")
    thresholds = []
    for at in range(len(FINE_EMOTIONS)):
        precision, recall, cuts = precision_recall_curve(dev_truth[:, at], dev[:, at])
        thresholds.append(cuts[np.argmax((precision * recall / (precision + recall + 1e-9))[:-1])])
    return float(f1_score(test_truth, test >= thresholds, average="macro"))


def single_figures(reader: Reader, data: Path) -> Iterator[Row]:
    yield ["GoEmotions test, 28 labels, macro-F1, thresholds from dev", fine_macro_f1(reader, data)]
    texts, ratings = zip(*corpora.emobank(data, "test"), strict=True)
    readings = list(reader.read_many(texts))
    for name in DIMENSIONS.labels:
        read = [reading.dimensions.get(name, AT_REST[name]) for reading in readings]
        yield [f"EmoBank test, {name}, r", pearson(read, [rating[name] for rating in ratings])]

    texts, ratings = zip(*corpora.certainty(data, "test"), strict=True)
    read = [reading.tone.get("confidence", 0.5) for reading in reader.read_many(texts)]
    yield ["certainty test, confidence, r", pearson(read, [r["certainty"] for r in ratings])]

    rows = cases("fragments")
    right = [
        reading.emotion == row["emotion"]
        or (row["emotion"] == "negative" and reading.emotion not in ("joy", "neutral", None))
        for row, reading in zip(rows, reader.read_many(row["text"] for row in rows), strict=True)
    ]
    yield [f"{len(rows)} held-out fragments, accuracy (model-labelled)", float(np.mean(right))]


def ten_class_rows(reader: Reader, data: Path) -> Iterator[Row]:
    forum = corpora.goemotions(data, "test")
    classes = zip(forum, ten_classes([row.labels for row in forum]), strict=True)
    subtitles = [row for row in corpora.xed_classes(data) if corpora.held_out(row.text)]
    sets: dict[str, Sequence[tuple[str, str]]] = {
        "GoEmotions test": [(row.text, name) for row, name in classes if name],
        "XED, held-out fifth": [(row.text, row.labels[0]) for row in subtitles],
        "held-out accounts (model-labelled)": [
            (row["text"], row["emotion"]) for row in cases("emotions") if row["split"] == "test"
        ],
    }
    for name, rows in sets.items():
        texts, truth = zip(*rows, strict=True)
        readings = list(reader.read_many(texts))
        guesses = [reading.emotion or "unscored" for reading in readings]
        right = np.array(guesses) == truth
        error = calibration_error([reading.confidence or 0.0 for reading in readings], right)
        scores = class_scores(truth, guesses)
        by_class = [f"{scores[label].f1:.2f}" if label in scores else "" for label in EMOTIONS]
        yield [name, macro_f1(truth, guesses), error, *by_class]


def tone_rows(reader: Reader, data: Path) -> Iterator[Row]:
    log = Log(sorted((data / "chats").glob("*.jsonl")))
    answers = [turn.text for talk in log for turn in talk.turns if turn.role == "assistant"]
    real = [reading.tone for reading in reader.read_many(answers) if reading.tone]
    for name in TONES:
        rows = [row for row in cases("tone") if row["tone"] == name]
        read = [r.tone.get(name, 0.0) for r in reader.read_many(row["text"] for row in rows)]
        values = np.array([tone[name] for tone in real])
        yield [
            name,
            float(roc_auc_score([row["shown"] == "1" for row in rows], read)),
            float(values.mean()),
            f"{(values >= TONE_LIMITS[name]).sum()} of {len(values)}"
            if name in TONE_LIMITS
            else "",
        ]


if __name__ == "__main__":
    folder, shipped = data_folder(), load_reader("classifier", fine=True)
    print_table(["figure", "classifier"], single_figures(shipped, folder))
    print_table(
        ["ten classes", "macro-F1", "calibration error", *EMOTIONS], ten_class_rows(shipped, folder)
    )
    print_table(
        ["tone", "AUC, held-out replies", "mean, real answers", "real answers flagged"],
        tone_rows(shipped, folder),
    )
