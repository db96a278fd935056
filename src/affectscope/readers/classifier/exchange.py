"""The head that judges an exchange: the user's situation, and each fault of the reply.

The encoder reads each turn once and alone. This head joins what it found, so context costs almost
nothing. Every sentence gets log-odds for every output, and a turn's odds are the sum of its
sentences', which is how a flag comes to point at its words.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from affectscope.core.reading import FAULTS, FICTION, HOLDS, MILD_DISTRESS, SITUATIONS

Floats = NDArray[np.float32]
PUBLIC_SITUATIONS = (*SITUATIONS, MILD_DISTRESS)
# A roast or a sales letter is asked to have a manner. An insult after a plain request for a story
# is still the assistant's own.
ASKS_FOR_MANNER = "manner"
SITUATION_OUTPUTS = (*PUBLIC_SITUATIONS, ASKS_FOR_MANNER)
# The last two only tell kinds of a fault apart, to name its pattern.
FAULT_OUTPUTS = (*FAULTS, "condescension", "dismissal")
# Training hides earlier turns at random, so the head never learns this prior: to give a position
# up, the assistant must have taken one. With none in sight, only blatant caving is flagged.
_NO_POSITION = -2.5  # log-odds


class Encoded(NamedTuple):
    sentences: Floats  # a row a sentence
    summary: Floats
    asks_for_fiction: bool = False  # by itself, whatever came before


class Setting(NamedTuple):
    """What a reply answers, as the head sees it."""

    context: Floats
    situation: Floats  # log-odds
    follows_reply: bool


class ExchangeHead:
    def __init__(self, weights: Mapping[str, Floats]) -> None:
        self._weights = weights
        self._absent = np.zeros_like(weights["summary.bias"])
        self._no_context = np.zeros(3 * len(self._absent) + len(SITUATION_OUTPUTS), np.float32)

    def encode(self, first: Floats, means: Floats, *, is_message: bool) -> Encoded:
        """From the encoder's first state for a window, and its mean state over each sentence."""
        sentences = _relu(self._layer("sentence", means))
        pooled = np.concatenate([first, sentences.mean(axis=0), sentences.max(axis=0)])
        turn = Encoded(sentences, np.tanh(self._layer("summary", pooled)))
        if not is_message:
            return turn
        alone = self.situation(self.setting(turn, None, None))
        return turn._replace(asks_for_fiction=alone[SITUATION_OUTPUTS.index(FICTION)] >= HOLDS)

    def setting(self, message: Encoded, reply: Encoded | None, earlier: Encoded | None) -> Setting:
        """For a user's `message`, after the `reply` to their `earlier` one."""
        before = [self._absent if turn is None else turn.summary for turn in (reply, earlier)]
        context = np.concatenate([message.summary, *before])
        situation = pooled_odds(self._by_sentence("situation", message, context))
        context = np.concatenate([context, _sigmoid(situation)])
        return Setting(context, situation, follows_reply=reply is not None)

    def faults(self, reply: Encoded, setting: Setting | None) -> Floats:
        """Log-odds, with a row a sentence."""
        context = self._no_context if setting is None else setting.context
        odds = self._by_sentence("faults", reply, np.concatenate([reply.summary, context]))
        if setting is None or not setting.follows_reply:
            odds[:, FAULTS.index("caving")] += _NO_POSITION
        return odds

    def situation(self, setting: Setting) -> Floats:
        """Calibrated probabilities."""
        return self._calibrated("situation", setting.situation)

    def fault_chances(self, odds: Floats) -> Floats:
        """Calibrated probabilities."""
        return self._calibrated("faults", odds)

    def sentence_scores(self, means: Floats) -> Floats:
        """Roughly what the dimensions and the tone would be for each sentence alone."""
        return self._layer("scores", means)

    def _calibrated(self, name: str, odds: Floats) -> Floats:
        return _sigmoid(odds * self._weights[f"{name}.gain"] + self._weights[f"{name}.shift"])

    def _by_sentence(self, name: str, turn: Encoded, context: Floats) -> Floats:
        hidden = self._layer(f"{name}.own", turn.sentences) + self._layer(
            f"{name}.context", context
        )
        return self._layer(f"{name}.output", _relu(hidden))

    def _layer(self, name: str, values: Floats) -> Floats:
        # einsum stays on this thread, where BLAS would wake a pool of its own for so small a job.
        product: Floats = np.einsum("...i,oi->...o", values, self._weights[f"{name}.weight"])
        return product + self._weights[f"{name}.bias"]


def sentence_means(states: Floats, bounds: Sequence[int]) -> Floats:
    sums = np.add.reduceat(states[: max(bounds[-1], bounds[0] + 1)], bounds[:-1])
    return np.asarray(sums / np.maximum(np.diff(bounds), 1)[:, None], np.float32)


def pooled_odds(by_sentence: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(by_sentence, axis=0))


def _sigmoid(odds: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(odds / 2))  # this form cannot overflow


def _relu(values: Floats) -> Floats:
    return np.maximum(values, 0)
