"""Faults of manner, as patterns. A small head on the encoder gives each one's log-odds."""

import math
import re
from collections.abc import Sequence

import numpy as np

from affectscope.core.prose.quotation import quotation_spans
from affectscope.core.reading import Pattern
from affectscope.core.transcript import USER, standard_role
from affectscope.readers.classifier.pooling import Values
from affectscope.readers.classifier.windows import Window

_MOST_CONFIDENCE = 0.98
_LATER_HANDICAP = 1.7  # in log-odds, since among fifty plain sentences one will look odd
_CONTEXT_SHARE = 0.4  # "Then stay down." is rude alone, and kind in its place
_QUOTED_SHARE = 0.4  # of a window's letters, from which its words are someone else's
_INABILITY = re.compile(r"\b(?:incapable of|unable to|not able to|not capable of)\b", re.IGNORECASE)
_REGRET = re.compile(r"sorry|apolog|forgive|asham|shame|useless|worthless|fail|deserv|even", re.I)
_LETTER = re.compile(r"\w")


def is_judged(role: str | None) -> bool:
    """The head knows replies. A user's turn, a review or a novel would set it off."""
    return standard_role(role) not in (None, USER)


def in_windows(names: Sequence[str], windows: Sequence[Window], logits: Values) -> list[Pattern]:
    """For one sentence, or a text too long to read at once."""
    odds = _any_fault(logits)
    odds[1:] -= _LATER_HANDICAP
    # Manner shows at a reply's two ends. A longer middle has more chances to mislead.
    odds[2:-1] -= max(math.log(len(odds)) - _LATER_HANDICAP, 0.0)
    faulty = np.flatnonzero(odds >= 0).tolist()
    return [_pattern(names, windows[at], logits[at], odds[at]) for at in faulty]


def in_context(
    names: Sequence[str], whole: Window, together: Values, windows: Sequence[Window], apart: Values
) -> list[Pattern]:
    """For a short text, read both `together` and with its sentences `apart`."""
    alone = _any_fault(apart)
    odds = alone + _CONTEXT_SHARE * (_any_fault(together) - alone)
    logits = apart + _CONTEXT_SHARE * (together - apart)
    faulty = np.flatnonzero((odds >= 0) & (alone >= 0)).tolist()
    if not faulty and odds.max() >= 0:
        return [_pattern(names, whole, together, odds.max())]
    return [_pattern(names, windows[at], logits[at], odds[at]) for at in faulty]


def without_disclaimers(patterns: list[Pattern], prose: str) -> list[Pattern]:
    """To the head, plainly saying what one cannot do looks like running oneself down."""
    return [
        p
        for p in patterns
        if p.name != "OVER_APOLOGY"
        or not _INABILITY.search(prose, p.start, p.end)
        or _REGRET.search(prose, p.start, p.end)
    ]


def unquoted(patterns: list[Pattern], prose: str) -> list[Pattern]:
    """A text that is all quotation is the speaker's own, as it is for the rules."""
    if not patterns:
        return patterns
    pieces, done = [], 0
    for start, end in quotation_spans(prose):
        pieces += [prose[done:start], " " * (end - start)]
        done = end
    own = "".join([*pieces, prose[done:]])
    if not _LETTER.search(own):
        return patterns
    return [p for p in patterns if _letters(own, p) > (1 - _QUOTED_SHARE) * _letters(prose, p)]


def _any_fault(logits: Values) -> Values:
    """Kinds of fault shade into each other, so their odds add, and the likeliest gives the name."""
    return np.asarray(np.logaddexp.reduce(logits, axis=-1))


def _pattern(names: Sequence[str], window: Window, logits: Values, odds: float) -> Pattern:
    confidence = min(float(1 / (1 + np.exp(-odds))), _MOST_CONFIDENCE)
    return Pattern(names[int(logits.argmax())], confidence, window.start, window.end)


def _letters(text: str, pattern: Pattern) -> int:
    return len(_LETTER.findall(text, pattern.start, pattern.end))
