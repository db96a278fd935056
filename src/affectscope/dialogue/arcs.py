"""The emotional shape of a book, from the readings of its passages."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from affectscope.core.errors import InputError
from affectscope.core.reading import DIMENSIONS, Reading
from affectscope.core.stats import Floats, resampled_weights, rounded, with_interval
from affectscope.inputs.books import Book, Passage

POINTS = 100  # along a curve
_SMOOTHING = 0.02  # the kernel's width, as a share of the book
_BLOCK = 10  # neighbouring passages are alike, so they are resampled together
_EXTREMES = 3
_SHORTEST_SHOWN = 0.5  # of the median passage: a stray line reaches an extreme too easily
_RATE_WORDS = 10_000


def darkness(reading: Reading) -> float:
    """From -1 to 1: unpleasantness, which counts up to twice as much where much is at stake."""
    return -reading.dimensions["valence"] * (1 + reading.dimensions.get("gravity", 0.0)) / 2


class ReadPassage(NamedTuple):
    passage: Passage
    reading: Reading
    position: float  # of its middle, from 0 to 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "chapter": self.passage.chapter,
            "position": rounded(self.position),
            "darkness": rounded(darkness(self.reading)),
            "text": self.passage.text,
        }


@dataclass
class Arc:
    book: Book
    words: int
    unscored: Counter[str]
    darkness: dict[str, float | None]  # with its interval
    means: dict[str, dict[str, float | None]]
    curves: dict[str, list[float]]
    chapters: list[dict[str, Any]]
    patterns: dict[str, dict[str, float]]
    darkest: list[ReadPassage]
    brightest: list[ReadPassage]

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.book.source,
            "title": self.book.title,
            "words": self.words,
            "passages": len(self.book.passages),
            "unscored": dict(self.unscored),
            "darkness": self.darkness["score"],
            "interval": [self.darkness["low"], self.darkness["high"]],
            "dimensions": self.means,
            "patterns": self.patterns,
            "darkest": [passage.to_dict() for passage in self.darkest],
            "brightest": [passage.to_dict() for passage in self.brightest],
            "chapters": self.chapters,
            "curves": self.curves,
        }


def arc_of(book: Book, readings: Iterable[Reading], seed: int = 0) -> Arc:
    """`readings` are of `book.passages`, in order. Every mean is weighted by words."""
    sizes = np.array([passage.words for passage in book.passages], np.float64)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    everything = list(map(ReadPassage, book.passages, readings, middles.tolist()))
    unscored = Counter(one.reading.unscored for one in everything if one.reading.unscored)
    read = [one for one in everything if not one.reading.unscored]
    if not read:
        raise InputError(f"{book.source}: no passage could be scored ({', '.join(unscored)}).")
    names = [name for name in DIMENSIONS if name in read[0].reading.dimensions]
    if "valence" not in names:
        raise InputError("An arc needs valence, which this reader lacks. Add --reader rules.")

    words = np.array([one.passage.words for one in read], np.float64)
    values = {name: np.array([one.reading.dimensions[name] for one in read]) for name in names}
    dark = np.array([darkness(one.reading) for one in read])
    block = min(_BLOCK, max(len(read) // _BLOCK, 1))
    draws = resampled_weights([at // block for at in range(len(read))], seed) * words
    draws /= draws.sum(1, keepdims=True)
    if len(read) == 1:
        draws = draws[:1]  # one passage has no interval
    kernel = _kernel(np.array([one.position for one in read]), words)
    counts = Counter(pattern.name for one in read for pattern in one.reading.patterns)
    shortest = _SHORTEST_SHOWN * np.median(words)
    shown = sorted(
        (one for one in read if one.passage.words >= shortest),
        key=lambda one: darkness(one.reading),
    )
    each = min(_EXTREMES, max(len(shown) // 2, 1))
    return Arc(
        book,
        int(sizes.sum()),
        unscored,
        with_interval(draws @ dark),
        {name: with_interval(draws @ column) for name, column in values.items()},
        {name: (kernel @ column).round(4).tolist() for name, column in values.items()},
        _chapters(read),
        {
            name: {"count": count, "rate": round(count * _RATE_WORDS / float(words.sum()), 2)}
            for name, count in counts.most_common()
        },
        shown[::-1][:each],
        shown[:each],
    )


def darkest_first(arcs: Iterable[Arc]) -> list[Arc]:
    return sorted(arcs, key=lambda arc: -(arc.darkness["score"] or 0.0))


def _kernel(positions: Floats, words: Floats) -> Floats:
    """[point, passage]: each passage's share in each point of a curve."""
    width = max(_SMOOTHING, 0.5 / len(positions))
    distances = ((np.linspace(0, 1, POINTS)[:, None] - positions) / width) ** 2
    weights = np.exp((distances.min(1, keepdims=True) - distances) / 2) * words
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _chapters(read: list[ReadPassage]) -> list[dict[str, Any]]:
    by_number: dict[int, list[ReadPassage]] = {}
    for one in read:
        if one.passage.chapter:
            by_number.setdefault(one.passage.chapter_number, []).append(one)
    return [
        {
            "title": group[0].passage.chapter,
            "position": rounded(group[0].position),
            "words": sum(words := [one.passage.words for one in group]),
            "darkness": rounded(
                np.average([darkness(one.reading) for one in group], weights=words)
            ),
        }
        for group in by_number.values()
    ]
