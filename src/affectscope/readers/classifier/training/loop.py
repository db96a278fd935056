"""The training loop: seeded, resumable, and keeping the best epoch."""

import hashlib
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers import get_linear_schedule_with_warmup

from affectscope.core.progress import Advance, unwatched
from affectscope.readers.classifier.heads import Head
from affectscope.readers.classifier.training.network import Network

_BATCHES_SORTED_TOGETHER = 50


@dataclass
class Example:
    """`targets` and `weights` go by head. A NaN target, or a missing head, is not trained."""

    text: str
    targets: dict[str, Sequence[float]]
    weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Schedule:
    epochs: int = 3
    batch_size: int = 32
    learning_rate: float = 1e-4
    head_learning_rate: float = 2e-3
    weight_decay: float = 0.01
    warmup: float = 0.06
    seed: int = 0
    device: str = "cpu"


def fit(
    network: Network,
    examples: Sequence[Example],
    schedule: Schedule,
    *,
    judge: Callable[[Network], float],
    checkpoint: Path,
    on_step: Advance = unwatched,
) -> list[float]:
    """Train, leave the epoch that `judge` rates highest in `network`, and give each rating.

    A checkpoint of the same job is resumed, and ends in the same weights as an unbroken run.
    """
    model = network.model.to(schedule.device)
    token_ids = network.encode([example.text for example in examples])
    steps_an_epoch = -(-len(examples) // schedule.batch_size)
    total = steps_an_epoch * schedule.epochs
    optimizer = _optimizer(network, schedule)
    rates = get_linear_schedule_with_warmup(optimizer, int(total * schedule.warmup), total)
    parts = {"model": model, "optimizer": optimizer, "rates": rates}

    job = hashlib.sha256(repr((schedule, network.heads, token_ids, examples)).encode()).hexdigest()
    state: dict[str, Any] = {"job": job, "ratings": []}
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        if saved["job"] == job:
            state = saved
            for name, part in parts.items():
                part.load_state_dict(state[name])

    for epoch in range(len(state["ratings"]), schedule.epochs):
        seed = schedule.seed * 1000 + epoch
        torch.manual_seed(seed)
        model.train()
        for step, rows in enumerate(_batches(token_ids, schedule.batch_size, random.Random(seed))):
            outputs = network.forward([token_ids[row] for row in rows])
            _loss(network.heads, outputs, [examples[row] for row in rows]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            rates.step()
            optimizer.zero_grad()
            on_step(epoch * steps_an_epoch + step + 1, total)
        state["ratings"].append(judge(network))
        if state["ratings"][-1] >= max(state["ratings"]):
            state["best"] = {key: value.cpu().clone() for key, value in model.state_dict().items()}
        state |= {name: part.state_dict() for name, part in parts.items()}
        unfinished = checkpoint.with_suffix(".part")
        torch.save(state, unfinished)
        unfinished.replace(checkpoint)

    model.load_state_dict(state["best"])
    model.to("cpu").eval()
    return list(state["ratings"])


def _optimizer(network: Network, schedule: Schedule) -> torch.optim.AdamW:
    head = set(network.output_layer.parameters())
    body = [p for p in network.model.parameters() if p.requires_grad and p not in head]
    groups: list[dict[str, Any]] = [
        {"params": body, "lr": schedule.learning_rate},
        {"params": list(network.output_layer.parameters()), "lr": schedule.head_learning_rate},
    ]
    return torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)


def _batches(token_ids: Sequence[list[int]], size: int, rng: random.Random) -> list[list[int]]:
    """Rows of like length share a batch, so that little time goes on padding."""
    rows = rng.sample(range(len(token_ids)), len(token_ids))
    batches = []
    pool_size = size * _BATCHES_SORTED_TOGETHER
    for start in range(0, len(rows), pool_size):
        pool = sorted(rows[start : start + pool_size], key=lambda row: len(token_ids[row]))
        batches += [pool[first : first + size] for first in range(0, len(pool), size)]
    rng.shuffle(batches)
    return batches


def _loss(
    heads: Sequence[Head], outputs: Mapping[str, torch.Tensor], batch: Sequence[Example]
) -> torch.Tensor:
    losses = []
    for head in heads:
        output = outputs[head.name]
        untrained = [float("nan")] * len(head.labels)
        given = output.new_tensor([list(row.targets.get(head.name, untrained)) for row in batch])
        weights = output.new_tensor([row.weights.get(head.name, 1.0) for row in batch])
        target = given.nan_to_num()
        if head.kind == "choice":
            errors = -target * output.log_softmax(-1)
        elif head.kind == "independent":
            errors = functional.binary_cross_entropy_with_logits(output, target, reduction="none")
        else:
            errors = (output - target) ** 2
        losses.append(((errors * ~given.isnan()).sum(-1) * weights).mean())
    return torch.stack(losses).sum()
