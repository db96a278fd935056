"""Fine-tune on a user's labelled rows."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from affectscope.core.errors import ConfigError, InputError
from affectscope.core.files import staged
from affectscope.core.metrics import macro_f1
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import EMOTIONS
from affectscope.core.transcript import LabelledText
from affectscope.readers.classifier.folder import MANIFEST, check_replaceable, own_folder
from affectscope.readers.classifier.heads import Head
from affectscope.readers.classifier.hub import loading
from affectscope.readers.classifier.labels import matched, means_the_ten
from affectscope.readers.classifier.training import dataset, goemotions, storage
from affectscope.readers.classifier.training.dataset import Rows
from affectscope.readers.classifier.training.loop import Example, Schedule, fit
from affectscope.readers.classifier.training.network import Network

REHEARSAL = Path(__file__).with_name("rehearsal.txt")
_KEEPING_WEIGHTS = {"choice": 1.0, "independent": 1.0, "scale": 10.0}
_GAINS = np.geomspace(0.25, 4, 41)
_SHRINKAGE = 4.0  # keeps a few validation rows, all right, from making the model cocksure


@dataclass(frozen=True)
class Settings:
    base: str | None = None  # None is the shipped model
    own_labels: bool = False
    goemotions: str | None = None  # a folder, or "hub"
    user_weight: float = 3.0
    class_sizes: tuple[int, int] = (200, 3000)
    validation_share: float = 0.15
    max_length: int | None = None
    schedule: Schedule = field(default_factory=Schedule)


class Outcome(NamedTuple):
    labels: tuple[str, ...]
    training_rows: int  # after sampling
    own_rows_left_out: int  # from classes that were sampled down
    validation_rows: int
    macro_f1_by_epoch: list[float]


def fine_tune(
    rows: Rows,
    output: Path,
    settings: Settings,
    validation: Rows | None = None,
    on_step: Advance = unwatched,
) -> Outcome:
    """Write a model to `output`. The same call resumes a run that was cut off."""
    check_replaceable(output, MANIFEST)
    rng = random.Random(settings.schedule.seed)
    labels = _labels(rows, settings)
    advice = "To train on labels of your own, add --own-labels." if labels == EMOTIONS else ""
    rows = matched(rows, labels, advice)
    if validation is None:
        rows, validation = dataset.split(rows, settings.validation_share, rng)
    else:
        validation = matched(validation, labels)
        dataset.check_apart(rows, validation)
    sampled = dataset.balanced(rows, _mixed_in(settings, validation), settings.class_sizes, rng)

    torch.manual_seed(settings.schedule.seed)
    head = Head("emotion", "choice", labels)
    network, examples = _prepare(settings, head, sampled)
    texts, truth = [row.text for row in validation], [row.label for row in validation]

    def judge(trained: Network) -> float:
        return macro_f1(truth, [labels[at] for at in trained.predict(texts)["emotion"].argmax(1)])

    checkpoint = output.resolve().with_name(f"{output.resolve().name}.checkpoint")
    scores = fit(
        network, examples, settings.schedule, judge=judge, checkpoint=checkpoint, on_step=on_step
    )
    _calibrate(network, texts, [labels.index(label) for label in truth])
    with staged(output) as draft:
        storage.save(network, draft)
    checkpoint.unlink()
    left_out = len(rows) - len({id(row) for row, is_own in sampled if is_own})
    return Outcome(labels, len(sampled), left_out, len(validation), scores)


def _labels(rows: Rows, settings: Settings) -> tuple[str, ...]:
    if settings.own_labels and settings.goemotions:
        raise ConfigError("--goemotions adds the ten classes, so it cannot go with --own-labels.")
    found = tuple(sorted({row.label for row in rows}))
    if len(found) < 2 and not settings.goemotions:
        raise InputError(f"Every row is labelled '{found[0]}'. Training needs two classes or more.")
    if settings.goemotions or (means_the_ten(rows) and not settings.own_labels):
        return EMOTIONS
    return found


def _mixed_in(settings: Settings, validation: Rows) -> Rows:
    if not settings.goemotions:
        return []
    rows = goemotions.training_rows(settings.goemotions)
    classes = goemotions.ten_classes([labels for _, labels in rows])
    held = {dataset.identity(row.text) for row in validation}
    return [
        LabelledText(text, name)
        for (text, _), name in zip(rows, classes, strict=True)
        if name and dataset.identity(text) not in held
    ]


def _prepare(
    settings: Settings, head: Head, sampled: Sequence[tuple[LabelledText, bool]]
) -> tuple[Network, list[Example]]:
    weights = np.array([settings.user_weight if is_own else 1.0 for _, is_own in sampled])
    examples = [
        Example(row.text, {head.name: [float(row.label == x) for x in head.labels]}, {head.name: w})
        for (row, _), w in zip(sampled, (weights / weights.mean()).tolist(), strict=True)
    ]
    folder = own_folder(settings.base)
    with loading(settings.base or "shipped"):
        network = storage.load(folder) if folder else Network.from_base(str(settings.base), [head])
    longest = min(
        network.model.config.max_position_embeddings - 2, network.tokenizer.model_max_length
    )
    if (settings.max_length or 0) > longest:
        raise ConfigError(f"--max-length is at most {longest} for this model.")
    network.max_length = settings.max_length or min(network.max_length, longest)
    is_new = not folder or head not in network.heads
    network.model.to(settings.schedule.device)
    labelled = {example.text: example.targets[head.name] for example in examples}
    if folder:
        examples += _rehearsed(network, head, examples)
        network.model.to("cpu")
        network.replace_heads([head, *(old for old in network.heads if old.name != head.name)])
        network.model.to(settings.schedule.device)
    if is_new:
        network.start_head(head.name, list(labelled), list(labelled.values()))
    return network, examples


def _rehearsed(network: Network, head: Head, examples: list[Example]) -> list[Example]:
    """The old heads are held to what they say now, on the new rows and on other text."""
    others = [Example(text, {}) for text in REHEARSAL.read_text(encoding="utf-8").splitlines()]
    others = others[: len(examples)]
    places = {text: at for at, text in enumerate(dict.fromkeys(e.text for e in examples + others))}
    predicted = network.predict(list(places))
    for old in network.heads:
        if old.name != head.name or old == head:
            for example in examples + others:
                if old.name not in example.targets:
                    example.targets[old.name] = predicted[old.name][places[example.text]].tolist()
                    example.weights[old.name] = _KEEPING_WEIGHTS[old.kind]
    return others


def _calibrate(network: Network, texts: list[str], truth: list[int]) -> None:
    """Temperature scaling on the validation rows."""
    logits = np.log(network.predict(texts)["emotion"].astype(float) + 1e-12)

    def loss(gain: float) -> float:
        surprise = np.logaddexp.reduce(gain * logits, 1) - gain * logits[range(len(truth)), truth]
        return float(surprise.sum() + _SHRINKAGE * np.log(gain) ** 2)

    network.rescale("emotion", min(_GAINS, key=loss))
