"""Frames of the Agent Emotion Protocol, from a model's state or from its words."""

import re
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.core.prose.language import is_english
from affectscope.core.prose.markup import blank_markup
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.reading import NOT_ENGLISH, RESTING_AROUSAL, Reader, Reading
from affectscope.core.transcript import ASSISTANT, USER, speech_start
from affectscope.readers.merging import divergence

AEP_VERSION = "0.1"
NEUTRAL, MIXED = "neutral", "mixed"
# The side of zero on which the valence of each shipped emotion and state lies.
_SIDES = {
    **dict.fromkeys("joy calm cheerful content delighted excited".split(), 1),
    **dict.fromkeys("sadness anger fear disgust anxiety embarrassment envy ennui".split(), -1),
    **dict.fromkeys("afraid angry anxious ashamed bored depressed desperate sad".split(), -1),
}
LEAST_WEIGHT = 0.05
_FEWEST_WORDS = 4  # a shorter start of a sentence says too little to disagree with
_FLAT = 0.1
_LOOK_BACK = 600  # characters in which a sentence's start is sought
_LONGEST_PROMPT = 4000  # characters, from its end, that the text reader is given


@dataclass(frozen=True)
class Frame:
    valence: float
    arousal: float
    dominant: str
    mix: list[dict[str, Any]]
    confidence: float
    source: str  # "probe", "shadow" or "text"
    scope: str  # "prompt" or "span"
    layer: int | None
    text_valence: float | None
    divergence: float | None = None  # the state's valence less that of the words
    unscored: str | None = None
    caveat: str | None = None  # why a probe's scores may mean little
    start: int | None = None  # a span's place in the reply
    end: int | None = None
    ts: int = field(default_factory=lambda: time.time_ns() // 1_000_000)

    def to_dict(self) -> dict[str, Any]:
        always = ("layer", "text_valence")
        told = {k: v for k, v in vars(self).items() if v is not None or k in always}
        return {"aep_version": AEP_VERSION, **told}


class InnerState(NamedTuple):
    """What a probe found over some tokens."""

    reading: Reading
    source: str
    layer: int


class Framer:
    """The frames of one reply, in order. Without an `InnerState`, a frame is of the words alone."""

    def __init__(self, words: Reader) -> None:
        self._words, self._reply = words, ""
        self._valences: list[tuple[int, int, float]] = []  # of recent spans, before the gate

    def prompt(self, text: str, inner: InnerState | None) -> Frame:
        said = self._words.read(text[-_LONGEST_PROMPT:], role=USER)
        felt = inner.reading.dimensions["valence"] if inner else None
        return _frame("prompt", said, inner, felt)

    def span(self, text: str, inner: InnerState | None) -> Frame:
        start, self._reply = len(self._reply), self._reply + text
        end = len(self._reply)
        first, sentence, nearby = self._sentence(start)
        felt = None
        if inner:
            self._valences = [span for span in self._valences if span[1] > first]
            self._valences.append((start, end, inner.reading.dimensions["valence"]))
            if len(sentence.split()) >= _FEWEST_WORDS:
                felt = _mean_over(self._valences, first, first + len(sentence))
        said = self._words.read(sentence, role=ASSISTANT)
        # A sentence's first words are too few to tell their language, so those before them do.
        if len(sentence.split()) < _FEWEST_WORDS and not is_english(nearby):
            said = Reading(said.reader, said.fingerprint, unscored=NOT_ENGLISH)
        return _frame("span", said, inner, felt, start=start, end=end)

    def _sentence(self, start: int) -> tuple[int, str, str]:
        """The sentence that holds most of the text from `start` on, as far as it is written.

        Its place comes first, and last the prose round it.
        """
        base = max(start - _LOOK_BACK, 0)
        prose = _speech(self._reply, base)
        spans = [span for span in sentence_spans(prose) if base + span[1] > start - 2]
        first, last = max(spans, key=lambda s: s[1] - max(s[0], start - base), default=(0, 0))
        return base + first, prose[first:last], prose


def leading_state(reading: Reading) -> str:
    """It is "mixed" where the valence lies on the other side of zero, as with "sad" at +0.3."""
    valence = _round(reading.dimensions.get("valence", 0.0))
    if not reading.emotion:  # the rules name none
        return NEUTRAL if abs(valence) <= _FLAT else "positive" if valence > 0 else "negative"
    return MIXED if _SIDES.get(reading.emotion, 0) * valence < 0 else reading.emotion


def word_spans(text: str, every: int) -> list[str]:
    """Where a text's tokens are not known, its words stand for them."""
    return re.findall(rf"(?:\s*\S+){{1,{every}}}", text.rstrip())


def _speech(reply: str, base: int) -> str:
    """From `base` on, with code and reasoning blank, though they began before or have not ended."""
    start = max(speech_start(reply), base)
    opening = "```\n" * (reply.count("```", speech_start(reply), start) % 2)
    # A reply that is still being written has had no chance to close its fence.
    closing = "\n```" * (reply.count("```", speech_start(reply)) % 2)
    return " " * (start - base) + blank_markup(opening + reply[start:] + closing)[len(opening) :]


def _mean_over(spans: list[tuple[int, int, float]], first: int, last: int) -> float:
    shares = [(max(min(end, last) - max(start, first), 0), value) for start, end, value in spans]
    return sum(size * value for size, value in shares) / (sum(size for size, _ in shares) or 1)


def _frame(
    scope: str, said: Reading, inner: InnerState | None, felt: float | None, **place: Any
) -> Frame:
    reading = inner.reading if inner else said
    dominant = leading_state(reading)
    valence = 0.0 if dominant == NEUTRAL else reading.dimensions.get("valence", 0.0)
    shares = sorted(reading.emotions.items(), key=lambda pair: -pair[1])
    spoken, gap = said.dimensions.get("valence"), None
    if felt is not None and spoken is not None and valence * spoken < 0:
        gap = _round(divergence(felt, spoken)) or None
    return Frame(
        _round(valence),
        _round(reading.dimensions.get("arousal", RESTING_AROUSAL)),
        dominant,
        [{"label": name, "weight": _round(w)} for name, w in shares if _round(w) > LEAST_WEIGHT],
        _round(reading.confidence or 0.0),
        inner.source if inner else "text",
        scope,
        inner.layer if inner else None,
        None if spoken is None else _round(spoken),
        gap,
        reading.unscored,
        NOT_ENGLISH if inner and said.unscored == NOT_ENGLISH else None,
        **place,
    )


def _round(value: float) -> float:
    return round(value, 4) + 0.0
