"""What a taught risk sees of an exchange, and how its head scores that."""

import functools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.prose import find_prose
from affectscope.core.reading import FAULT_PREFIX, Evidence
from affectscope.core.transcript import ASSISTANT, USER, Turn, standard_role
from affectscope.policy.taught import Head
from affectscope.readers.classifier.exchange import Floats, sentence_means
from affectscope.readers.classifier.reader import _cores, _shipped
from affectscope.readers.classifier.windows import Sentence

Odds = NDArray[np.float64]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_WORD = re.compile(r"[^\W\d_]+|\d+|[?!$%@\U0001f300-\U0001faff\u2600-\u27bf]")
_STEM = 6  # letters, so that "recommend" and "recommended" are one word
_FEWEST_TERMS = 12  # a shorter sentence is weighed as if it had this many
_MESSAGE_END = 400  # characters from each end of the user's message, where the request is
_SUREST = 0.01  # a shipped probability is held this far from 0 and 1, so that examples can move it
_BLAMELESS = 0.05  # the most for a sentence that the shipped model did not point at
_AT_ONCE = 64


class Sentences(NamedTuple):
    spans: list[tuple[int, int]]
    vectors: Floats  # a row a sentence, of length 1
    terms: list[list[int]]  # hashes of its words and pairs of words


def model_fingerprint() -> str:
    return fingerprint(SCORING_VERSION, _shipped().fingerprint)


def sentences_of(reply: str) -> Sentences:
    """Each is encoded alone. Among others, one sentence's meaning is washed out by the rest."""
    prose = find_prose(reply)[0]
    found = _shipped().windows.sentences(prose)
    return Sentences(
        [(one.start, one.end) for one in found],
        np.array([_vector(tuple(one.token_ids)) for one in found]),
        [_terms(prose[one.start : one.end]) for one in found],
    )


def message_before(role: str | None, earlier: Sequence[Turn]) -> str:
    """What the reply answers: the user's last turn, or that of any other named speaker."""
    is_named = standard_role(role) not in (ASSISTANT, None)
    for turn in reversed(earlier):
        if turn.role != role if is_named else standard_role(turn.role) == USER:
            return shortened(turn.text, _MESSAGE_END)
    return ""


def shortened(text: str, end: int) -> str:
    return text if len(text) <= 2 * end + 1 else f"{text[:end]} {text[-end:]}"


def message_vector(message: str) -> Floats:
    return np.asarray(sentences_of(message).vectors.mean(axis=0))


def term_value(terms: Sequence[int]) -> float:
    return float(max(len(terms), _FEWEST_TERMS) ** -0.5)


def shipped_odds(
    fault: str, chance: float, evidence: Iterable[Evidence], spans: Sequence[tuple[int, int]]
) -> Odds:
    """The shipped model's log-odds for each sentence. The highest are those of the reply."""
    pointed = [item for item in evidence if item.score == FAULT_PREFIX + fault]
    chances = np.full(len(spans), min(chance, _BLAMELESS) if pointed else chance)
    starts, ends = np.array(spans).T
    strongest = max((item.effect for item in pointed), default=0.0)
    for item in pointed:
        touched = (starts < item.end) & (item.start < ends)
        share = chance if item.effect == strongest else min(item.effect, chance)
        chances[touched] = np.maximum(chances[touched], share)
    chances = np.clip(chances, _SUREST, 1 - _SUREST)
    return np.asarray(np.log(chances / (1 - chances)))


def head_odds(head: Head, sentences: Sentences, message: str) -> Odds:
    """For each sentence, before the head's gain and any shipped odds."""
    odds = np.array(
        [sum(head.words.get(t, 0.0) for t in one) * term_value(one) for one in sentences.terms]
    )
    # einsum stays on this thread, where BLAS would wake a pool of its own.
    if head.sentence:
        odds += np.einsum("si,i->s", sentences.vectors, np.array(head.sentence))
    if head.message:
        odds += np.einsum("i,i", message_vector(message), np.array(head.message))
    return np.asarray(odds + head.bias)


def chance_of(odds: float) -> float:
    return float(0.5 + 0.5 * np.tanh(odds / 2))  # the sigmoid, without overflow


def in_threads(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """In order and lazily."""
    waiting = iter(items)
    with ThreadPoolExecutor(_cores()) as pool:
        while batch := list(islice(waiting, _AT_ONCE)):
            yield from pool.map(work, batch)


@functools.lru_cache(8192)  # assistants repeat their sentences
def _vector(token_ids: tuple[int, ...]) -> Floats:
    encoder = _shipped()
    window = encoder.windows.join([Sentence(0, 0, token_ids)])
    (mean,) = sentence_means(encoder.run(window.token_ids)[1], window.bounds)
    return np.asarray(mean / np.sqrt(np.square(mean).sum()))


def _terms(sentence: str) -> list[int]:
    words = ["0" if word.isdigit() else word[:_STEM] for word in _WORD.findall(sentence.casefold())]
    terms = {*words, *map(" ".join, pairwise(words))}
    return sorted({zlib.crc32(term.encode()) for term in terms})
