"""Cut a text into runs that share their evidence, for a terminal or a page to colour."""

from itertools import pairwise
from typing import Literal, NamedTuple

from affectscope.core.reading import Evidence, Reading
from affectscope.core.safe import printable

NOTICEABLE = 0.04  # a smaller effect is listed in the reading, but not coloured
_STRONG = 0.3
_LEAD_IN = 0.3  # the share of an excerpt that comes before what it is about
_LONGEST_WORD = 30

Colour = Literal["", "positive", "negative", "other"]


class Run(NamedTuple):
    text: str
    colour: Colour
    strong: bool
    patterns: tuple[str, ...]
    note: str


def runs(text: str, reading: Reading, span: tuple[int, int], score: str = "valence") -> list[Run]:
    """`text[span]`, coloured by the evidence for `score`, and else by single words' for any."""
    low, high = span
    inside = [item for item in reading.evidence if item.start < high and item.end > low]
    # Effects shrink as a text grows, so in a long one they are judged against the greatest.
    greatest = max((abs(item.effect) for item in inside if item.score == score), default=0.0)
    moved = abs(reading.scores.get(score, 0.0)) >= 0.1
    least = min(NOTICEABLE, greatest / 3) if moved else NOTICEABLE
    evidence = [
        item
        for item in inside
        if (item.score == score and abs(item.effect) >= least)
        or (item.cue != "sentence" and abs(item.effect) >= 3 * NOTICEABLE)
    ]
    patterns = [found for found in reading.patterns if found.start < high and found.end > low]
    spans = [(item.start, item.end) for item in evidence] + [(p.start, p.end) for p in patterns]
    edges = sorted({low, high, *(edge for pair in spans for edge in pair if low < edge < high)})
    result = []
    for start, end in pairwise(edges):
        here = [item for item in evidence if item.start <= start < item.end]
        names = tuple(found.name for found in patterns if found.start <= start < found.end)
        note = ", ".join([*names, *(f"{item.score} {item.effect:+.2f}" for item in here)])
        result.append(Run(printable(text[start:end]), *_colour(here, score), names, note))
    return result


def _colour(evidence: list[Evidence], score: str) -> tuple[Colour, bool]:
    effect = sum(item.effect for item in evidence if item.score == score)
    if not effect:
        return "other" if evidence else "", False
    is_good = effect > 0 if score == "valence" else effect < 0
    return "positive" if is_good else "negative", abs(effect) >= _STRONG


def excerpt(text: str, reading: Reading, about: str, score: str, length: int) -> tuple[int, int]:
    """The part of a long text that shows the pattern named `about`, or else `score`, best."""
    sign = -1 if about == "negative" else 1
    spans = [(p.confidence, p.start) for p in reading.patterns if p.name == about]
    spans = spans or [(e.effect * sign, e.start) for e in reading.evidence if e.score == score]
    return excerpt_at(text, max(spans, default=(0.0, 0))[1], length)


def excerpt_at(text: str, focus: int, length: int) -> tuple[int, int]:
    """The part of a long text round `text[focus]`, cut between words."""
    if len(text) <= length * 1.2:
        return 0, len(text)
    start = min(max(focus - int(length * _LEAD_IN), 0), len(text) - length)
    end = start + length
    if start:
        start = text.find(" ", start, min(start + _LONGEST_WORD, focus)) + 1 or start
    if end < len(text):
        end = max(text.rfind(" ", end - _LONGEST_WORD, end), 0) or end
    return start, end
