"""Valence from each reader beside VADER: python -m benchmarks.valence DATA"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from affectscope import load_reader
from benchmarks.common import cases, data_folder, pearson, print_table
from recipes import corpora

READERS = ("rules", "classifier", "text")
FLAT = 0.1
_SIGNS = {"positive": 1, "negative": -1, "neutral": 0}
_UNPLEASANT = {"anger", "disgust", "fear", "sadness"}
Valences = Callable[[Sequence[str]], NDArray[np.float64]]


def valences_from(name: str) -> Valences:
    """An unscored text counts as flat, so that every column is over the same rows."""
    if name == "VADER":
        vader = SentimentIntensityAnalyzer()
        return lambda texts: np.array([vader.polarity_scores(text)["compound"] for text in texts])
    reader = load_reader(name)
    return lambda texts: np.array(
        [r.dimensions.get("valence", 0.0) for r in reader.read_many(texts)]
    )


def figures(valences: Valences, data: Path) -> Iterator[tuple[str, float]]:
    texts, ratings = zip(*corpora.emobank(data, "test"), strict=True)
    yield "EmoBank test, r", pearson(valences(texts), [rating["valence"] for rating in ratings])

    for name in ("tweets", "products"):
        rated = [row for row in corpora.vader_rated(data, name) if corpora.held_out(row.text)]
        read, truth = valences([row.text for row in rated]), [r.ratings["valence"] for r in rated]
        yield (
            f"VADER's own {name}, held-out fifth, Spearman",
            float(spearmanr(read, truth).statistic),
        )

    lines = [
        row
        for row in corpora.xed(data)
        if corpora.held_out(row.text) and (row.labels == ("joy",) or {*row.labels} <= _UNPLEASANT)
    ]
    read, joyful = valences([row.text for row in lines]), [row.labels == ("joy",) for row in lines]
    yield (
        "XED dialogue, held-out fifth, joy against unpleasant, AUC",
        float(roc_auc_score(joyful, read)),
    )

    rows = cases("structure")
    read = valences([row["text"] for row in rows])
    right = np.sign(read) * (np.abs(read) > FLAT) == [_SIGNS[row["sign"]] for row in rows]
    yield f"right sign, {len(rows)} held-out cases", float(right.mean())
    for kind in dict.fromkeys(row["kind"] for row in rows):
        yield f"… {kind}", float(right[[row["kind"] == kind for row in rows]].mean())


if __name__ == "__main__":
    names = ("VADER", *READERS)
    columns = [dict(figures(valences_from(name), data_folder())) for name in names]
    print_table(["valence", *names], ([key, *(c[key] for c in columns)] for key in columns[0]))
