"""Fit the linear screen that chooses which sentences of a long turn the encoder reads."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch.nn import functional

from affectscope.core.reading import FAULTS, SITUATIONS
from affectscope.readers.classifier.screen import OUTPUTS, PAIR_BUCKETS, Screen, features
from affectscope.readers.classifier.windows import Sentence
from recipes.faults.exchanges import Exchange, Span

_EPOCHS, _BATCH = 4, 512
_POSITIVE_WEIGHT = 6.0  # a missed sentence is never read, while a wrong one only costs time
_SHORT_MESSAGE = 4  # sentences; a longer message's label says little about any one of them
_UNKNOWN = -1

Split = Callable[[str], list[Sentence]]


def overlapping(sentences: Sequence[Sentence], spans: Sequence[Span]) -> list[int]:
    """The places of the sentences that `spans` cover, in the order of the spans."""
    places = (
        at
        for start, end in spans
        for at, one in enumerate(sentences)
        if 2 * (min(end, one.end) - max(start, one.start)) >= min(end - start, one.end - one.start)
    )
    return list(dict.fromkeys(places))


def fit(exchanges: Sequence[Exchange], split: Split, embeddings: torch.Tensor) -> Screen:
    """A token's weight is its own plus a map of its embedding, which reaches unseen synonyms."""
    sentences, labels = zip(*_labelled(exchanges, split), strict=True)
    targets = torch.tensor(np.array(labels), dtype=torch.float32)
    vectors = functional.normalize(embeddings - embeddings.mean(0), dim=1)
    own = torch.zeros(len(vectors) + PAIR_BUCKETS, len(OUTPUTS), requires_grad=True)
    shared = torch.zeros(vectors.shape[1], len(OUTPUTS), requires_grad=True)
    bias = torch.full((len(OUTPUTS),), -4.0, requires_grad=True)
    sparse = torch.optim.Adagrad([own], lr=0.25, initial_accumulator_value=0.3)
    dense = torch.optim.Adam([shared, bias], lr=0.02)
    rng = np.random.default_rng(0)
    for _ in range(_EPOCHS):
        for rows in np.array_split(rng.permutation(len(sentences)), len(sentences) // _BATCH):
            tokens, pairs, starts, lengths = map(
                torch.from_numpy, features([sentences[row] for row in rows])
            )
            sums = functional.embedding_bag(tokens, vectors, starts, mode="sum") @ shared
            for ids in (tokens, pairs + len(vectors)):
                sums = sums + functional.embedding_bag(ids, own, starts, mode="sum", sparse=True)
            wanted = targets[rows]
            functional.binary_cross_entropy_with_logits(
                sums / lengths.sqrt()[:, None] + bias,
                wanted.clamp(min=0),
                (wanted != _UNKNOWN) * (1 + (_POSITIVE_WEIGHT - 1) * wanted.clamp(min=0)),
                reduction="sum",
            ).backward()
            with torch.sparse.check_sparse_tensor_invariants(False):
                for optimizer in (sparse, dense):
                    optimizer.step()
                    optimizer.zero_grad()
    with torch.no_grad():
        by_token = own[: len(vectors)] + vectors @ shared
        return Screen(by_token.numpy(), own[len(vectors) :].numpy(), bias.detach().numpy())


def _labelled(exchanges: Sequence[Exchange], split: Split) -> Iterator[tuple[Sentence, list[int]]]:
    seen: set[str] = set()
    for exchange in exchanges:
        for text, names in ((exchange.reply, FAULTS), (exchange.user, SITUATIONS)):
            if text is None or text in seen:
                continue
            seen.add(text)
            sentences = split(text)
            rows = [[_UNKNOWN] * len(OUTPUTS) for _ in sentences]
            for name in exchange.labels.keys() & names:
                places: Sequence[int] = range(len(sentences))
                if exchange.labels[name] and (names == FAULTS or len(places) > _SHORT_MESSAGE):
                    places = overlapping(sentences, exchange.spans.get(name, ()))
                for at in places:
                    rows[at][OUTPUTS.index(name)] = min(exchange.labels[name], 1)
            yield from (pair for pair in zip(sentences, rows, strict=True) if pair[0].token_ids)
