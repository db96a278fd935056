"""Calibrate the model of emotion, and write it to WORK/base for recipes.faults to go on from.

python -m recipes.classifier.package DATA WORK
"""

import random
import sys
from pathlib import Path

import numpy as np
from safetensors.torch import load_model
from sklearn.linear_model import LogisticRegression

from affectscope.core.files import staged
from affectscope.core.metrics import calibration_error
from affectscope.core.reading import EMOTIONS
from affectscope.readers.classifier.heads import FINE_EMOTIONS
from affectscope.readers.classifier.training import storage
from affectscope.readers.classifier.training.goemotions import ten_classes
from affectscope.readers.classifier.training.network import Network
from affectscope.readers.classifier.training.tuning import REHEARSAL
from recipes import corpora
from recipes.classifier.train import new_student
from recipes.corpora import Labelled

_GAINS = np.geomspace(0.4, 2, 60)
_MOST_ERROR = 0.04
# Outside its training domains it says neutral too often. More than this costs GoEmotions dev.
_NEUTRAL_SHIFT = -0.7
_REHEARSED = {"assistant_replies": 250, "messages": 150, "accounts": 100, "fragments": 50}


def calibrate_emotions(network: Network, data: Path) -> None:
    """No one temperature suits both GoEmotions dev and XED, a domain never trained on.

    This takes the best for XED among those that keep GoEmotions dev calibrated.
    """
    dev = corpora.goemotions(data, "dev")
    classes = zip(dev, ten_classes([row.labels for row in dev]), strict=True)
    sets = [
        [Labelled(row.text, (name,)) for row, name in classes if name],
        [row for row in corpora.xed_classes(data) if not corpora.held_out(row.text)][::5],
    ]
    scored = []
    for rows in sets:
        shares = network.predict([row.text for row in rows])["emotion"].astype(float)
        right = shares.argmax(1) == [EMOTIONS.index(row.labels[0]) for row in rows]
        scored.append((shares, right))

    def errors(gain: float) -> list[float]:
        return [
            calibration_error((p**gain).max(1) / (p**gain).sum(1), right) for p, right in scored
        ]

    calibrated = [gain for gain in _GAINS if errors(gain)[0] <= _MOST_ERROR]
    gain = min(calibrated, key=lambda gain: errors(gain)[1])
    print(f"gain {gain:.2f}, calibration errors {np.round(errors(gain), 3)}")
    network.rescale("emotion", gain)


def calibrate_fine_labels(network: Network, data: Path) -> None:
    """Training saw rare labels more often than they occur. Platt scaling undoes that."""
    dev = corpora.goemotions(data, "dev")
    shares = network.predict([row.text for row in dev])["fine"].astype(float).clip(1e-7, 1 - 1e-7)
    logits = np.log(shares / (1 - shares))
    fits = [
        LogisticRegression(C=100).fit(logits[:, [at]], [label in row.labels for row in dev])
        for at, label in enumerate(FINE_EMOTIONS)
    ]
    network.rescale("fine", [f.coef_.item() for f in fits], [f.intercept_.item() for f in fits])


def write_rehearsal() -> None:
    rng = random.Random(0)
    texts = []
    for name, count in _REHEARSED.items():
        short = [row["text"] for row in corpora.written(name) if len(row["text"]) < 160]
        texts += rng.sample([text for text in short if "\n" not in text], count)
    rng.shuffle(texts)
    REHEARSAL.write_text("\n".join(texts) + "\n", encoding="utf-8")


def main(data: Path, work: Path) -> None:
    network = new_student()
    load_model(network.model, work / "polished.safetensors")
    network.rescale("emotion", 1.0, [_NEUTRAL_SHIFT * (name == "neutral") for name in EMOTIONS])
    calibrate_emotions(network, data)
    calibrate_fine_labels(network, data)
    with staged(work / "base") as draft:
        storage.save(network, draft)
    write_rehearsal()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
