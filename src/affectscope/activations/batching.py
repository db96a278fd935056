"""Texts and conversations through a model, in windows and batches, in order and lazily."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from affectscope.activations.model import LanguageModel
from affectscope.activations.templates import Chat, chat_tokens
from affectscope.activations.tokens import Window, cut_windows
from affectscope.core.errors import ConfigError

WINDOW, OVERLAP = 512, 96
CHAT_WINDOW, CHAT_OVERLAP = 1024, 256  # a reply should still see the turn that it answers
_BATCH_TOKENS = 1024  # on a CPU, larger batches are no faster
_GPU_BATCH_TOKENS = 8192
_POOLED_WINDOWS = 64  # sorted by length together, so that little goes on padding

Item = str | Chat
Result = TypeVar("Result")


def in_batches(
    model: LanguageModel,
    items: Iterable[Item],
    run: Callable[[Sequence[Window]], list[Result]],
    batch_size: int | None = None,
) -> Iterator[list[Result]]:
    """For each item, what `run` gave for each of its windows."""
    if batch_size is not None and batch_size < 1:
        raise ConfigError("--batch-size is at least 1.")
    # None marks the end of an item.
    queue = (
        window for item in items for part in (_windows(model, item), [None]) for window in part
    )
    gathered: list[Result] = []
    while pool := list(islice(queue, max(_POOLED_WINDOWS, 4 * (batch_size or 0)))):
        results: dict[int, Result] = {}
        for batch in _batches(model, pool, batch_size):
            results |= zip(batch, run(list(batch.values())), strict=True)
        for at, window in enumerate(pool):
            if window:
                gathered.append(results[at])
            else:
                yield gathered
                gathered = []


def _windows(model: LanguageModel, item: Item) -> Iterable[Window | None]:
    if isinstance(item, str):
        length = min(WINDOW, model.longest)
        return model.tokens.windows(item, length, OVERLAP * length // WINDOW)
    length = min(CHAT_WINDOW, model.longest)
    return cut_windows(
        *chat_tokens(model.tokens, item), length, CHAT_OVERLAP * length // CHAT_WINDOW
    )


def _batches(
    model: LanguageModel, windows: Sequence[Window | None], batch_size: int | None
) -> Iterator[dict[int, Window]]:
    waiting = [(at, window) for at, window in enumerate(windows) if window]
    waiting.sort(key=lambda item: -len(item[1].token_ids))
    budget = _BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
    while waiting:
        longest = len(waiting[0][1].token_ids)
        alike = sum(4 * len(window.token_ids) >= 3 * longest for _, window in waiting)
        size = batch_size or min(max(budget // longest, 1), alike)
        yield dict(waiting[:size])
        del waiting[:size]
