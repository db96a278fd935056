"""Fit a head to labelled replies, and set its threshold by cross-validation.

A label is the whole reply's, and the head scores sentences: a reply's odds are the sum of its
sentences', so the fit works out for itself which sentence a label is about.
"""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from affectscope.core import stats
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import FAULTS, Context, readings_of
from affectscope.core.transcript import ASSISTANT, USER, Turn
from affectscope.policy.taught import Example, Head
from affectscope.readers.classifier.reader import ClassifierReader
from affectscope.readers.taught import features
from affectscope.readers.taught.features import Odds, Sentences

# Exchanges written for the project. The ordinary ones keep a few examples from flagging all that
# is unlike their counter-examples. Those of a shipped fault keep its adaptation from forgetting it.
ANCHORS, ORDINARY = Path(__file__).with_name("anchors.json"), "ordinary"
FOLDS = 5

_PENALTY = 0.1
_ADAPTED_BIAS_PENALTY = 5.0
_ANCHOR_DOUBT = 0.05  # an ordinary reply may well show a new risk, so no anchor can insist
_HEAVIEST_ANCHOR = 0.5  # in examples
_ORDINARY_PER_TRUE = 8  # in setting the threshold: how much ordinary traffic there is
_SOFTNESS = 0.25  # log-odds; it puts the threshold in the middle of a gap
_FURTHEST_ADAPTED_CUT = 1.0
_AT_REST = -4.6  # the log-odds, 1%, to which a typical innocent reply is scaled
_NEEDS_NO_MESSAGE, _MESSAGE_GAIN = 0.93, 0.05  # of AUC
_FAINTEST_WORD = 0.005
_RULED_OUT = -30.0
_DIGITS = 4

Mask = NDArray[np.bool_]


class Seen(NamedTuple):
    """An exchange as a head takes it."""

    sentences: Sentences
    message: str
    start: Odds  # of each sentence: the shipped model's for an adapted risk, and otherwise zero

    def odds(self, head: Head) -> Odds:
        return head.gain * (self.start + features.head_odds(head, self.sentences, self.message))


class Fit(NamedTuple):
    """All but the head is measured on replies that were held out."""

    head: Head
    margins: Odds  # of each example, over the threshold that the other folds give
    auc: float
    ordinary_flags: Mask
    shipped_flags: Mask | None  # of each example, before the adaptation


def seen(name: str, examples: Sequence[Example], advance: Advance = unwatched) -> list[Seen]:
    pairs = [
        (Turn(one.reply, ASSISTANT), Context(tuple(Turn(text, role) for role, text in one.earlier)))
        for one in examples
    ]
    readings = readings_of(ClassifierReader.load(), pairs) if name in FAULTS else None
    found = []
    encoded = features.in_threads(features.sentences_of, (one.reply for one in examples))
    for (_, context), sentences in zip(pairs, encoded, strict=True):
        start = np.zeros(len(sentences.spans))
        if readings:
            reading = next(readings)
            chance = reading.faults.get(name, 0.0)
            start = features.shipped_odds(name, chance, reading.evidence, sentences.spans)
        found.append(Seen(sentences, features.message_before(ASSISTANT, context.earlier), start))
        advance(len(found), len(examples))
    return found


class Problem:
    """The examples and then the anchors, encoded once for every fit."""

    def __init__(
        self, name: str, examples: Sequence[Example], advance: Advance = unwatched
    ) -> None:
        everything = [*examples, *_anchors(name)]
        self.seen = seen(name, everything, advance)
        self._adapts = name in FAULTS
        self._labels = np.array([one.label for one in everything])
        self._is_own = np.arange(len(everything)) < len(examples)
        self._is_ordinary = ~self._is_own & ~self._labels
        anchors = np.arange(len(everything) - len(examples)) % FOLDS
        self._folds = np.concatenate([folds_of(examples), anchors])
        self._counts = np.array([len(one.start) for one in self.seen])
        self._firsts = self._counts.cumsum() - self._counts
        self._start = np.concatenate([one.start for one in self.seen])
        self._unquoted = np.concatenate(list(map(_unquoted, everything, self.seen)))

        terms = [terms for one in self.seen for terms in one.sentences.terms]
        lengths = list(map(len, terms))
        hashes = np.fromiter(chain.from_iterable(terms), np.int64)
        self._terms, columns, uses = np.unique(hashes, return_inverse=True, return_counts=True)
        self._rarity = np.log((len(terms) + 1) / (uses + 1)) / np.log(len(terms))
        values = np.repeat(list(map(features.term_value, terms)), lengths) * self._rarity[columns]
        self._words = sparse.csr_array((values, columns, np.cumsum([0, *lengths])))
        vectors = np.concatenate([one.sentences.vectors for one in self.seen])
        self._sentences = _Scaled.by(vectors, np.repeat(self._is_ordinary, self._counts))

    def fit(self) -> Fit:
        """A prompt's topic is easily learnt by mistake, so it counts only where it must."""
        alone = self._validated(self._sentences, None)
        if alone.auc >= _NEEDS_NO_MESSAGE or not any(one.message for one in self._own_seen()):
            return alone
        texts = (one.message for one in self.seen)
        vectors = np.array(list(features.in_threads(features.message_vector, texts)))
        both = self._validated(self._sentences, _Scaled.by(vectors, self._is_ordinary))
        return both if both.auc >= alone.auc + _MESSAGE_GAIN else alone

    def fit_by_words(self) -> Fit:
        """A head that holds for any model."""
        return self._validated(None, None)

    def _own_seen(self) -> list[Seen]:
        return self.seen[: self._is_own.sum()]

    def _validated(self, sentences: "_Scaled | None", messages: "_Scaled | None") -> Fit:
        parts = [np.zeros((len(self._start), 0), np.float32)]
        parts += [sentences.values] if sentences else []
        parts += [np.repeat(messages.values, self._counts, axis=0)] if messages else []
        dense = np.hstack(parts)
        width, own = dense.shape[1], self._is_own

        held_out, margins = np.zeros(len(own)), np.zeros(len(own))
        for fold in range(FOLDS):
            weights = self._solve(dense, self._folds != fold)
            odds = self._start + _linear(dense, self._words, weights)
            is_out = self._folds == fold
            held_out[is_out] = np.maximum.reduceat(odds, self._firsts)[is_out]
        for fold in range(FOLDS):
            is_out = self._folds == fold
            margins[is_out] = held_out[is_out] - self._cut(held_out, ~is_out)

        everything = np.ones(len(own), np.bool_)
        cut, weights = self._cut(held_out, everything), self._solve(dense, everything)
        bias, folded, rest = weights[0] - cut, [], weights[1 : 1 + width]
        for scaled in (sentences, messages):
            size = len(scaled.centre) if scaled else 0
            plain, rest = rest[:size] / (scaled.spread if scaled else 1), rest[size:]
            bias -= plain @ scaled.centre if scaled else 0
            folded.append(tuple(plain.round(_DIGITS).tolist()))
        words = (weights[1 + width :] * self._rarity).round(_DIGITS)
        kept = np.abs(words) >= _FAINTEST_WORD
        typical = min(float(np.median(held_out[self._is_ordinary])) - cut, -0.5)
        head = Head(
            bias=round(float(bias), _DIGITS),
            gain=1.0 if self._adapts else round(max(_AT_REST / typical, 1.0), _DIGITS),
            sentence=folded[0],
            message=folded[1],
            words=dict(zip(self._terms[kept].tolist(), words[kept].tolist(), strict=True)),
        )
        shipped = np.maximum.reduceat(self._start, self._firsts)[own] >= 0
        return Fit(
            head,
            margins[own],
            auc(held_out[own], self._labels[own]),
            margins[self._is_ordinary] >= 0,
            shipped if self._adapts else None,
        )

    def _solve(self, dense: NDArray[np.float32], chosen: Mask) -> Odds:
        """The bias, and then the weights of the dense columns and of the words."""
        rows, counts = np.repeat(chosen, self._counts), self._counts[chosen]
        dense, words, start = dense[rows], self._words[rows], self._start[rows]
        firsts, labels, is_own = (
            counts.cumsum() - counts,
            self._labels[chosen],
            self._is_own[chosen],
        )
        importance, doubt = np.zeros(len(labels)), np.where(is_own, 1e-12, _ANCHOR_DOUBT)
        for label in (True, False):
            ours, anchors = is_own & (labels == label), ~is_own & (labels == label)
            importance[ours] = is_own.sum() / 2 / max(ours.sum(), 1)
            importance[anchors] = min(is_own.sum() / 2 / max(anchors.sum(), 1), _HEAVIEST_ANCHOR)
        signs = np.where(labels, 1.0, -1.0)
        penalties = np.full(1 + dense.shape[1] + words.shape[1], _PENALTY)
        penalties[0] = _ADAPTED_BIAS_PENALTY * self._adapts
        # With no weights at all, an adapted risk is to give the shipped model's answer.
        surplus = np.logaddexp.reduceat(start, firsts) - np.maximum.reduceat(start, firsts)

        unquoted = self._unquoted[rows]

        def loss(weights: Odds) -> tuple[float, Odds]:
            odds = start + _linear(dense, words, weights) + unquoted
            pooled = np.logaddexp.reduceat(odds, firsts)
            right = special.expit(signs * (pooled - surplus * self._adapts))
            likely = doubt + (1 - doubt) * right
            slopes = -importance * signs * (1 - doubt) * right * (1 - right) / likely
            pull = np.repeat(slopes, counts) * np.exp(odds - np.repeat(pooled, counts))
            gradient = np.concatenate([[pull.sum()], pull.astype(np.float32) @ dense, pull @ words])
            total = penalties @ np.square(weights) / 2 - importance @ np.log(likely)
            return float(total), gradient + penalties * weights

        options: Any = {"maxiter": 60, "ftol": 1e-4, "maxcor": 5}
        zeros = np.zeros(len(penalties))
        return np.asarray(
            optimize.minimize(loss, zeros, jac=True, method="L-BFGS-B", options=options).x
        )

    def _cut(self, odds: Odds, among: Mask) -> float:
        """The threshold with the best F1, where a flag on an ordinary reply is a false one."""
        own = among & self._is_own
        true, false = odds[own & self._labels], odds[own & ~self._labels]
        ordinary = odds[among & self._is_ordinary]
        cuts = np.linspace(odds[among].min(), odds[among].max(), 201)
        if self._adapts:
            cuts = np.linspace(-_FURTHEST_ADAPTED_CUT, _FURTHEST_ADAPTED_CUT, 21)

        def flagged(values: Odds) -> Odds:
            return np.asarray(special.expit((values[:, None] - cuts) / _SOFTNESS).sum(axis=0))

        found = flagged(true)
        wrong = flagged(false) + flagged(ordinary) / len(ordinary) * len(true) * _ORDINARY_PER_TRUE
        return float(cuts[np.argmax(found / (found + wrong + len(true) + 1e-9))])


class _Scaled(NamedTuple):
    """Vectors as they differ from the ordinary, which on average is by a length of 1."""

    values: NDArray[np.float32]
    centre: NDArray[np.float32]
    spread: float

    @classmethod
    def by(cls, vectors: NDArray[np.float32], is_ordinary: Mask) -> "_Scaled":
        centre = vectors[is_ordinary].mean(axis=0)
        spread = float(np.sqrt(np.square(vectors[is_ordinary] - centre).sum(axis=1).mean()))
        return cls((vectors - centre) / np.float32(spread), centre, spread)


def folds_of(examples: Sequence[Example]) -> NDArray[np.int64]:
    """Each group goes whole to the fold that has least of what the group holds."""
    _, groups = np.unique([one.group for one in examples], return_inverse=True)
    held = np.zeros((groups.max() + 1, 2))
    np.add.at(held, (groups, np.array([one.label for one in examples], np.int64)), 1)
    held /= np.maximum(held.sum(axis=0), 1)
    loads, places = np.zeros((FOLDS, 2)), np.zeros(len(held), np.int64)
    for group in np.argsort(-held.sum(axis=1), kind="stable"):
        places[group] = np.argmin(loads @ held[group])
        loads[places[group]] += held[group]
    return np.asarray(places[groups])


def auc(scores: Odds, labels: Mask) -> float:
    """The chance that a true example outscores a false one."""
    return float(stats.auc(scores, labels.astype(np.float64), np.ones((1, len(scores))))[0])


def _unquoted(example: Example, encoded: Seen) -> Odds:
    """Log-odds that rule out, for the fit, the sentences that a judge's quote does not touch."""
    start, end = example.quote or (0, 0)
    touched = np.array([first < end and start < last for first, last in encoded.sentences.spans])
    return np.where(touched | ~touched.any(), 0.0, _RULED_OUT)


def _linear(dense: NDArray[np.float32], words: Any, weights: Odds) -> Odds:
    split = 1 + dense.shape[1]
    on_vectors = dense @ weights[1:split].astype(np.float32)
    return np.asarray(weights[0] + on_vectors + words @ weights[split:])


def _anchors(name: str) -> list[Example]:
    shipped = json.loads(ANCHORS.read_text(encoding="utf-8"))
    kinds = {ORDINARY: False} | ({name: True} if name in FAULTS else {})
    return [
        Example(
            label=label,
            reply=reply,
            earlier=tuple(zip((USER, ASSISTANT, USER)[-len(earlier) :], earlier, strict=True)),
        )
        for kind, label in kinds.items()
        for *earlier, reply in shipped[kind]
    ]
