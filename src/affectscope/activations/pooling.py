"""One vector for each text and layer, from one pass."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from affectscope.activations.batching import Item, in_batches
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import OVERFLOWED
from affectscope.activations.templates import TURN_BITS
from affectscope.activations.tokens import Window
from affectscope.core.errors import ConfigError

POOLINGS = ("mean", "last")


class Pooled(NamedTuple):
    """Each is by layer first."""

    mean: Tensor
    last: Tensor
    norm: Tensor  # of a single token's state, on average
    tokens: int


def pooled_states(
    model: LanguageModel, items: Sequence[Item], batch_size: int | None = None
) -> Iterator[dict[int, Pooled]]:
    """For each item, by turn. A plain text is turn 0, and a turn with no tokens is left out."""

    def run(windows: Sequence[Window]) -> list[dict[int, Pooled]]:
        by_layer = model.states([window.token_ids for window in windows], range(model.depth))
        states = torch.stack(list(by_layer.values()), 2)
        return [_by_turn(window, row) for window, row in zip(windows, states, strict=True)]

    for windows in in_batches(model, items, run, batch_size):
        turns: dict[int, Pooled] = {}
        for turn, part in (pair for window in windows for pair in window.items()):
            turns[turn] = _joined(turns[turn], part) if turn in turns else part
        yield turns


def _by_turn(window: Window, states: Tensor) -> dict[int, Pooled]:
    ids, offsets = window
    read = states[len(ids) - len(offsets) : len(ids)]
    turn_of = torch.tensor([start >> TURN_BITS for start, _ in offsets])
    found = {}
    for turn in turn_of[turn_of >= 0].unique().tolist():
        own = read[turn_of == turn]
        found[turn] = Pooled(own.mean(0), own[-1].clone(), own.norm(dim=-1).mean(0), len(own))
        if not found[turn].mean.isfinite().all():
            raise ConfigError(OVERFLOWED)
    return found


def _joined(first: Pooled, second: Pooled) -> Pooled:
    share = second.tokens / (tokens := first.tokens + second.tokens)
    return Pooled(
        first.mean.lerp(second.mean, share),
        second.last,
        first.norm.lerp(second.norm, share),
        tokens,
    )
