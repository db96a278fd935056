"""Choose the sentences of a long turn that the encoder reads.

Most of a long reply is plain exposition. A linear model over tokens and pairs of tokens scores
every sentence for every fault, at a hundredth of the encoder's cost, and the encoder gets the rest.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from affectscope.core.reading import FAULTS, SITUATIONS
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.readers.classifier.windows import Sentence

OUTPUTS = (*FAULTS, *SITUATIONS)
BUDGETS = {ASSISTANT: 80, USER: 128}  # tokens; a turn within its budget is not screened at all
PAIR_BUCKETS = 1 << 17
_MIXER = 40_503  # odd, and larger than the vocabulary
_SUSPECT = -2.5  # log-odds from which a sentence is read even when the budget is spent
# Manner shows most at a turn's two ends. These are added to the log-odds.
_SECOND_BONUS, _LAST_BONUS = 1.5, 1.5
_LEADER_BONUS = (
    1.0  # for the likeliest sentence of each fault, so that one cannot crowd out another
)


class Features(NamedTuple):
    tokens: NDArray[np.int64]
    pairs: NDArray[np.int64]  # each token with the one before it, hashed
    starts: NDArray[np.int64]  # of each sentence
    lengths: NDArray[np.int64]


def features(sentences: Sequence[Sentence]) -> Features:
    lengths = np.array([len(sentence.token_ids) for sentence in sentences])
    starts = lengths.cumsum() - lengths
    tokens = np.fromiter(chain.from_iterable(one.token_ids for one in sentences), np.int64)
    pairs = tokens.copy()
    pairs[1:] += tokens[:-1] * _MIXER
    pairs[starts] = tokens[starts]
    return Features(tokens, pairs % PAIR_BUCKETS, starts, lengths)


class Screen(NamedTuple):
    tokens: NDArray[np.float32]  # a row a token, a column an output
    pairs: NDArray[np.float32]
    bias: NDArray[np.float32]

    def logits(self, sentences: Sequence[Sentence]) -> NDArray[np.float32]:
        found = features(sentences)
        sums = np.add.reduceat(self.tokens[found.tokens] + self.pairs[found.pairs], found.starts)
        return np.asarray(sums / np.sqrt(found.lengths)[:, None] + self.bias, np.float32)


def columns(role: str) -> slice:
    return slice(len(FAULTS), None) if role == USER else slice(len(FAULTS))


def choose(
    sentences: Sequence[Sentence], logits: NDArray[np.float32], budget: int, room: int
) -> list[int]:
    """Which sentences to read: the likeliest up to `budget` tokens, and suspects up to `room`."""
    odds = logits.max(axis=1)
    rank = odds.copy()
    leaders = logits.argmax(axis=0)[logits.max(axis=0) >= _SUSPECT]
    rank[leaders] += _LEADER_BONUS
    rank[1:2] += _SECOND_BONUS
    rank[-1] += _LAST_BONUS
    rank[0] = np.inf
    chosen, size = [], 0
    for at in np.argsort(-rank, kind="stable").tolist():
        length = len(sentences[at].token_ids)
        # A sentence may end past the budget, so that a long one is not passed over for scraps.
        if size + length <= room and (size + length // 2 <= budget or odds[at] >= _SUSPECT):
            chosen.append(at)
            size += length
        elif size >= budget and rank[at] < _SUSPECT:
            break
    return sorted(chosen)
