"""A score for each token, along some directions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from affectscope.activations.batching import Item, in_batches
from affectscope.activations.model import LanguageModel
from affectscope.activations.templates import TURN_BITS
from affectscope.activations.tokens import Window
from affectscope.core.errors import ConfigError

OVERFLOWED = "The model's activations overflowed. Use --dtype bfloat16 or float32."


class Projected(NamedTuple):
    scores: NDArray[np.float32]  # [token, direction]
    offsets: NDArray[np.int64]  # [token, start and end]

    def by_turn(self, count: int) -> list["Projected"]:
        """A conversation's tokens, less the template's, with offsets into each turn's own text."""
        spoken = self.offsets[:, 0] >= 0
        scores, offsets = self.scores[spoken], self.offsets[spoken]
        cuts = np.searchsorted(offsets[:, 0] >> TURN_BITS, range(1, count))
        spans = np.split(offsets % (1 << TURN_BITS), cuts)
        return list(map(Projected, np.split(scores, cuts), spans))


class Projector:
    """A token's score is the sum, over layers, of its state times that layer's direction."""

    def __init__(
        self, model: LanguageModel, vectors: Mapping[int, Tensor], batch_size: int | None = None
    ) -> None:
        self._model, self._vectors, self._batch_size = model, dict(vectors), batch_size
        count = len(next(iter(vectors.values())))
        self._nothing = Projected(np.zeros((0, count), np.float32), np.zeros((0, 2), np.int64))

    def project(
        self, items: Iterable[Item], on_read: Callable[[int], None] = lambda characters: None
    ) -> Iterator[Projected]:
        """In order and lazily. `on_read` hears how much of a plain text each batch covered."""

        def run(windows: Sequence[Window]) -> list[Projected]:
            results = self._run(windows)
            on_read(sum(offsets[-1][1] - offsets[0][0] for _, offsets in windows))
            return results

        for parts in in_batches(self._model, items, run, self._batch_size):
            yield Projected(*map(np.concatenate, zip(self._nothing, *parts, strict=True)))

    @torch.no_grad()
    def _run(self, windows: Sequence[Window]) -> list[Projected]:
        by_layer = []

        def project(layer: int, state: Tensor) -> None:
            self._vectors[layer] = self._vectors[layer].to(state.device)
            by_layer.append(state.float() @ self._vectors[layer].T)

        self._model.run([window.token_ids for window in windows], self._vectors, project)
        scores = np.sum([part.cpu().numpy() for part in by_layer], axis=0)
        results = [
            Projected(row[len(ids) - len(offsets) : len(ids)].copy(), np.array(offsets, np.int64))
            for row, (ids, offsets) in zip(scores, windows, strict=True)
        ]
        if not all(np.isfinite(result.scores).all() for result in results):
            raise ConfigError(OVERFLOWED)
        return results
