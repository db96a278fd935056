"""Teach an emotion model the faults and the situations, for one round.

python -m recipes.faults.train DATA BASE WORK ROUND STEPS

BASE is the folder that recipes.classifier.package wrote. A round goes on from the one before it
in WORK, and resumes if it was cut off. A thousand steps take about twenty minutes of one core.
"""

import json
import random
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_model, save_model
from sklearn.metrics import average_precision_score

from affectscope.core.reading import FAULTS, SITUATIONS
from affectscope.readers.classifier.folder import TOKENIZER
from affectscope.readers.classifier.screen import Screen
from affectscope.readers.classifier.training import storage
from affectscope.readers.classifier.windows import Windows
from recipes import corpora
from recipes.faults import feelings, screen
from recipes.faults.batches import Batch, Batcher, Runner, Splitter, losses, training_batches
from recipes.faults.exchanges import CLEAR, MILD, Exchange, everything
from recipes.faults.feelings import Teacher
from recipes.faults.network import ExchangeNetwork

MAX_LENGTH = 192
LEARNING_RATE, HEAD_LEARNING_RATE = 1.3e-4, 1.2e-3
_WARMUP = 60  # steps
_FULL_RATE = 750  # steps; a shorter round only mends, so it learns more gently
_CHECKPOINT_EVERY = 200
_TAUGHT_ONE_IN = 6  # the share of turns that the teacher reads, which is enough to hold its heads


class Odds(NamedTuple):
    situation: NDArray[np.float32]
    faults: NDArray[np.float32]


def start(base: Path) -> tuple[ExchangeNetwork, Splitter]:
    torch.manual_seed(0)
    windows = Windows((base / TOKENIZER).read_text(encoding="utf-8"), MAX_LENGTH)
    return ExchangeNetwork(storage.load(base).model).eval(), Splitter(windows)


def trained(base: Path, work: Path, round_: int) -> tuple[ExchangeNetwork, Batcher, Screen]:
    network, splitter = start(base)
    load_model(network, work / f"round-{round_}.safetensors")
    fitted = Screen(**np.load(work / f"screen-{round_}.npz"))
    teacher = Teacher(splitter.windows, work / "none")
    return network, Batcher(splitter, fitted, teacher, None), fitted


def predict(network: ExchangeNetwork, batcher: Batcher, exchanges: Sequence[Exchange]) -> Odds:
    """Uncalibrated log-odds, a row an exchange."""
    runner, found = Runner(network.eval(), random.Random(0)), []
    for first in range(0, len(exchanges), 24):
        batch = Batch()
        for exchange in exchanges[first : first + 24]:
            batcher.add_group(batch, [exchange])
        with torch.no_grad():
            outputs = runner.run(batch)
        found.append((outputs.situation.numpy(), outputs.faults.logsumexp(1).numpy()))
    return Odds(*map(np.concatenate, zip(*found, strict=True)))


def strengths(exchanges: Sequence[Exchange], names: Sequence[str]) -> NDArray[np.int64]:
    """An unknown label is given as mild, since neither is counted."""
    return np.array([[exchange.labels.get(name, MILD) for name in names] for exchange in exchanges])


def report(exchanges: Sequence[Exchange], odds: Odds) -> None:
    """Average precision, for real replies and for the rest."""
    real = np.array([bool(exchange.round) for exchange in exchanges])
    truth = strengths(exchanges, (*FAULTS, *SITUATIONS))
    scores = np.hstack([odds.faults[:, : len(FAULTS)], odds.situation[:, : len(SITUATIONS)]])
    parts = {name: [at] for at, name in enumerate(FAULTS + SITUATIONS)}
    parts["all faults"] = [at for at, name in enumerate(FAULTS) if name != "refusal"]
    for kind, rows in (("real", real), ("written", ~real)):
        cells = []
        for name, part in parts.items():
            wanted, given = truth[rows][:, part].ravel(), scores[rows][:, part].ravel()
            if clear := int((wanted == CLEAR).sum()):
                counted = wanted != MILD
                precision = average_precision_score(wanted[counted] == CLEAR, given[counted])
                cells.append(f"{name} {precision:.3f} ({clear})")
        print(f"{kind}: {', '.join(cells)}", flush=True)


def main(data: Path, base: Path, work: Path, round_: int, steps: int) -> None:
    work.mkdir(parents=True, exist_ok=True)
    network, splitter = start(base)
    exchanges = everything(data)
    training = [exchange for exchange in exchanges if exchange.split == "train"]
    print(Counter("real" if row.round else row.source for row in training), flush=True)

    texts = feelings.rehearsed_texts(data)
    turns = [text for row in training for text in (row.user, row.reply) if text]
    taught = [*texts, *(text for text in turns if corpora.held_out(text, _TAUGHT_ONE_IN))]
    teacher = Teacher(splitter.windows, work / "teacher.npz")
    teacher.learn(network, map(splitter.sentences, taught))
    embeddings = network.model.bert.embeddings.requires_grad_(False).word_embeddings.weight
    if not (screen_file := work / f"screen-{round_}.npz").exists():
        np.savez(screen_file, **screen.fit(training, splitter.sentences, embeddings.data)._asdict())
    fitted = Screen(**np.load(screen_file))
    if round_ > 1:
        load_model(network, work / f"round-{round_ - 1}.safetensors")

    body = [weights for weights in network.model.parameters() if weights.requires_grad]
    heads = [weights for name, weights in network.named_parameters() if "model." not in name]
    groups: list[dict[str, Any]] = [{"params": body}, {"params": heads, "lr": HEAD_LEARNING_RATE}]
    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=0.05, fused=True)
    peak = min(steps / _FULL_RATE, 1)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARMUP, peak, 1.4 * peak * (1 - step / steps))
    )
    parts: dict[str, Any] = {"network": network, "optimizer": optimizer, "rates": rates}
    checkpoint = work / f"round-{round_}.checkpoint"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    rng = random.Random(round_ * 1_000_000 + rates.last_epoch)
    rehearsed = [*((text, None) for text in texts), *feelings.corrections() * 5]
    batcher = Batcher(splitter, fitted, teacher, rng)
    errors_file = work / "errors.json"
    errors = json.loads(errors_file.read_bytes()) if errors_file.exists() else {}
    batches = training_batches(batcher, training, rehearsed, rng, errors)
    runner, totals, began = Runner(network.train(), rng), Counter[str](), time.monotonic()
    for step, batch in zip(range(rates.last_epoch + 1, steps + 1), batches, strict=False):
        found = losses(batch, runner.run(batch), errors)
        torch.stack(list(found.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimizer.step()
        rates.step()
        optimizer.zero_grad()
        totals.update({name: loss.item() for name, loss in found.items()})
        if step % 50 == 0:
            means = ", ".join(f"{name} {total / 50:.3f}" for name, total in totals.items())
            print(f"step {step}, {time.monotonic() - began:.0f} s: {means}", flush=True)
            totals.clear()
        if step % _CHECKPOINT_EVERY == 0:
            unfinished = checkpoint.with_suffix(".part")
            torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
            unfinished.replace(checkpoint)
            errors_file.write_text(json.dumps(errors), encoding="utf-8")
    save_model(network, str(work / f"round-{round_}.safetensors"))
    dev = [exchange for exchange in exchanges if exchange.split == "dev"]
    report(dev, predict(network, Batcher(splitter, fitted, teacher, None), dev))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:6]))
