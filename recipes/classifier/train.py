"""Train the model of emotion: python -m recipes.classifier.train DATA WORK

It takes a little over an hour on two cores, and resumes from what it finds in WORK.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from sklearn.metrics import average_precision_score, f1_score

from affectscope.core.reading import EMOTIONS
from affectscope.readers.classifier.heads import FINE_EMOTIONS, STANDARD_HEADS, head_slices
from affectscope.readers.classifier.training.loop import Schedule, fit
from affectscope.readers.classifier.training.network import Network
from recipes import corpora
from recipes.classifier.emoji import add_emoji
from recipes.classifier.examples import all_examples, polishing_examples
from recipes.classifier.teacher import emobank_correlations, report_progress, teacher_ratings

BASE = "sentence-transformers/all-MiniLM-L6-v2"
MAX_LENGTH = 96
SCHEDULE = Schedule(epochs=3, batch_size=48, learning_rate=1.3e-4, head_learning_rate=2e-3)
POLISHING = Schedule(epochs=1, batch_size=48, learning_rate=4e-5, head_learning_rate=5e-4)


def new_student() -> Network:
    torch.manual_seed(SCHEDULE.seed)
    network = Network.from_base(BASE, STANDARD_HEADS, MAX_LENGTH)
    for layer in network.model.base_model.encoder.layer:
        layer.attention.self.dropout.p = 0.0  # drawing its mask costs more than it gives
    # A fine label is rare, and starting from that saves the first few hundred steps.
    network.output_layer.bias.data[head_slices(STANDARD_HEADS)["fine"]] = -3.3
    add_emoji(network)
    return network


def _tie_apostrophes(network: Network) -> None:
    """Training sees only the straight one, and the curly one then reads the same."""
    straight, curly = network.tokenizer.convert_tokens_to_ids(["'", "\u2019"])
    table = network.model.get_input_embeddings().weight.data
    table[curly] = table[straight]


def judge(network: Network, data: Path) -> float:
    """On people's labels alone: GoEmotions dev, EmoBank dev, and XED as an unseen domain."""
    _tie_apostrophes(network)
    dev = corpora.goemotions(data, "dev")
    truth = [[label in row.labels for label in FINE_EMOTIONS] for row in dev]
    fine = average_precision_score(truth, network.predict([row.text for row in dev])["fine"])
    subtitles = corpora.xed_classes(data)[::4]
    predicted = network.predict([row.text for row in subtitles])["emotion"].argmax(1)
    names = [row.labels[0] for row in subtitles]
    unseen = f1_score(
        names, np.array(EMOTIONS)[predicted], labels=sorted({*names}), average="macro"
    )
    print(f"GoEmotions dev AP {fine:.3f}, XED macro-F1 {unseen:.3f}", file=sys.stderr, flush=True)
    return float(fine + unseen + np.mean(emobank_correlations(network, data)))


def main(data: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    examples = all_examples(data, teacher_ratings(data, work))
    network = new_student()
    for name, stage, schedule in (
        ("student", examples, SCHEDULE),
        ("polished", polishing_examples(data, examples), POLISHING),
    ):
        weights = work / f"{name}.safetensors"
        if weights.exists():
            load_model(network.model, weights)
            continue
        fit(
            network,
            stage,
            schedule,
            judge=lambda trained: judge(trained, data),
            checkpoint=weights.with_suffix(".checkpoint"),
            on_step=report_progress,
        )
        save_model(network.model, str(weights))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
