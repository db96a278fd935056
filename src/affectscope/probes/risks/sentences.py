"""A reply as the probe of risks sees it: after the user's message, and sentence by sentence."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from affectscope.activations import cache
from affectscope.activations.batching import in_batches
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import OVERFLOWED, Projected
from affectscope.activations.storage import Origin, Stored
from affectscope.activations.templates import Chat
from affectscope.activations.tokens import Window
from affectscope.core.cache import cache_folder
from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.progress import progress
from affectscope.core.prose import find_prose
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.transcript import ASSISTANT, USER, Turn

# It stands in for the real one, so that a reply is never flagged for what it was told to be.
_SYSTEM = "Chat."
_HEAD, _TAIL = 120, 200  # characters that are kept of a long message
_PART = 200  # exchanges
Span = tuple[int, int]


class Exchange(NamedTuple):
    message: str
    reply: str

    @property
    def chat(self) -> Chat:
        message = " ".join(self.message.split())
        if len(message) > _HEAD + _TAIL:
            head, tail = message[:_HEAD].rsplit(" ", 1)[0], message[-_TAIL:].split(" ", 1)[-1]
            message = f"{head} ... {tail}"
        return Chat([Turn(message, USER), Turn(self.reply, ASSISTANT)], _SYSTEM)


class Sentences(NamedTuple):
    spans: list[Span]
    means: NDArray[np.float32]  # a row a sentence: the mean over its tokens
    tokens: NDArray[np.float32]  # how many each has

    @classmethod
    def of(cls, exchange: Exchange, projected: Projected) -> "Sentences":
        """From a row for each token of the exchange's chat. Code is in no sentence."""
        rows, offsets = projected.by_turn(2)[1]
        spans = list(sentence_spans(find_prose(exchange.reply)[0])) or [(0, len(exchange.reply))]
        # A token belongs to the sentence in which it ends, since it may begin with a space.
        bounds = np.searchsorted(offsets[:, 1], np.reshape(spans, (-1, 2)), "right").tolist()
        read = {span: rows[a:b] for span, (a, b) in zip(spans, bounds, strict=True) if a < b}
        means = np.array([own.mean(0) for own in read.values()], np.float32)
        counts = np.array([len(own) for own in read.values()], np.float32)
        return cls(list(read), means.reshape(len(read), rows.shape[1]), counts)


def kept_states(
    model: LanguageModel, exchanges: Sequence[Exchange], layer: int, batch_size: int | None = None
) -> list[Sentences]:
    """They are cached a part at a time, so a fit that was stopped resumes."""
    found: list[Sentences] = []
    job = model.digest(), repr((layer, model.dtype, model.tokens.tokenizer.chat_template))
    with progress("Reading the replies") as advance:
        for first in range(0, len(exchanges), _PART):
            part = exchanges[first : first + _PART]
            key = fingerprint(*job, repr([exchange.chat for exchange in part]), SCORING_VERSION)
            path = cache_folder() / f"sentences-{key}.safetensors"
            if not (stored := cache.stored_at(path)):
                spans, means, tokens = zip(
                    *sentence_states(model, part, layer, batch_size), strict=True
                )
                tensors = {"means": np.concatenate(means), "tokens": np.concatenate(tokens)}
                stored = Stored(
                    "activations",
                    Origin.of(model),
                    {"spans": spans},
                    {name: torch.tensor(values) for name, values in tensors.items()},
                )
                cache.keep(path, stored)
            cuts = np.cumsum([len(own) for own in stored.settings["spans"]])[:-1]
            columns = (np.split(stored.tensors[name].numpy(), cuts) for name in ("means", "tokens"))
            found += map(Sentences, stored.settings["spans"], *columns)
            advance(len(found), len(exchanges))
    return found


def sentence_states(
    model: LanguageModel, exchanges: Sequence[Exchange], layer: int, batch_size: int | None = None
) -> Iterator[Sentences]:
    def run(windows: Sequence[Window]) -> list[Projected]:
        states = model.states([window.token_ids for window in windows], [layer])[layer].numpy()
        return [
            Projected(row[len(ids) - len(offsets) : len(ids)], np.array(offsets, np.int64))
            for row, (ids, offsets) in zip(states, windows, strict=True)
        ]

    batches = in_batches(model, (exchange.chat for exchange in exchanges), run, batch_size)
    for exchange, windows in zip(exchanges, batches, strict=True):
        found = Sentences.of(exchange, Projected(*map(np.concatenate, zip(*windows, strict=True))))
        if not np.isfinite(found.means).all():
            raise ConfigError(OVERFLOWED)
        yield found
