"""Texts to a score for each token along some directions, in windows and batches."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from affectscope.activations.model import LanguageModel
from affectscope.activations.tokens import Window
from affectscope.errors import ConfigError
from affectscope.progress import Advance, unwatched

WINDOW = 512
OVERLAP = 96
_BATCH_TOKENS = 1024  # on a CPU, larger batches are no faster
_GPU_BATCH_TOKENS = 8192
_POOLED_WINDOWS = 64  # sorted by length together, so that little goes on padding


class Projected(NamedTuple):
    scores: NDArray[np.float32]  # [token, direction]
    offsets: NDArray[np.int32]  # [token, start and end]


@dataclass
class _Text:
    length: int
    parts: list[Projected] = field(default_factory=list)


class Projector:
    """A token's score is the sum, over layers, of its state times that layer's direction."""

    def __init__(
        self, model: LanguageModel, vectors: Mapping[int, Tensor], batch_size: int | None = None
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ConfigError("--batch-size is at least 1.")
        self._model, self._vectors, self._batch_size = model, dict(vectors), batch_size
        self._count = len(next(iter(vectors.values())))
        self._length = min(WINDOW, model.longest)

    def project(self, texts: Iterable[str], on_window: Advance = unwatched) -> Iterator[Projected]:
        """In order and lazily. `on_window` hears how far into the current text it has got."""
        unfinished: deque[_Text] = deque()
        pool_size = max(_POOLED_WINDOWS, 4 * (self._batch_size or 0))
        queue = self._windows(texts, unfinished)
        while pool := list(islice(queue, pool_size)):
            results: dict[int, Projected] = {}
            for batch in self._batches([window for _, window in pool]):
                windows = [window for _, window in batch]
                results |= zip((at for at, _ in batch), self._run(windows), strict=True)
                on_window(windows[-1].offsets[-1][1], pool[batch[-1][0]][0].length)
            for at, (text, window) in enumerate(pool):
                if window:
                    text.parts.append(results[at])
                else:
                    yield self._joined(unfinished.popleft().parts)

    def _windows(
        self, texts: Iterable[str], unfinished: deque[_Text]
    ) -> Iterator[tuple[_Text, Window | None]]:
        """None marks the end of a text."""
        overlap = OVERLAP * self._length // WINDOW
        for text in texts:
            unfinished.append(current := _Text(len(text)))
            for window in self._model.tokens.windows(text, self._length, overlap):
                yield current, window
            yield current, None

    def _batches(self, windows: Sequence[Window | None]) -> Iterator[list[tuple[int, Window]]]:
        waiting = [(at, window) for at, window in enumerate(windows) if window]
        waiting.sort(key=lambda item: -len(item[1].token_ids))
        budget = _BATCH_TOKENS if self._model.device.type == "cpu" else _GPU_BATCH_TOKENS
        while waiting:
            longest = len(waiting[0][1].token_ids)
            alike = sum(4 * len(window.token_ids) >= 3 * longest for _, window in waiting)
            size = self._batch_size or min(max(budget // longest, 1), alike)
            yield waiting[:size]
            del waiting[:size]

    @torch.no_grad()
    def _run(self, windows: Sequence[Window]) -> list[Projected]:
        by_layer = []

        def project(layer: int, state: Tensor) -> None:
            self._vectors[layer] = self._vectors[layer].to(state.device)
            by_layer.append(state.float() @ self._vectors[layer].T)

        self._model.run([window.token_ids for window in windows], self._vectors, project)
        scores = np.sum([part.cpu().numpy() for part in by_layer], axis=0)
        results = [
            Projected(row[len(ids) - len(offsets) : len(ids)].copy(), np.array(offsets, np.int32))
            for row, (ids, offsets) in zip(scores, windows, strict=True)
        ]
        if not all(np.isfinite(result.scores).all() for result in results):
            raise ConfigError(
                "The model's activations overflowed. Use --dtype bfloat16 or float32."
            )
        return results

    def _joined(self, parts: list[Projected]) -> Projected:
        if not parts:
            return Projected(np.zeros((0, self._count), np.float32), np.zeros((0, 2), np.int32))
        return Projected(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
