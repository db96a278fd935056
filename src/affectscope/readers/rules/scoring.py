"""From cues to scores. Only +, *, / and sqrt are used, which give the same bits everywhere."""

from math import sqrt

from affectscope.core.reading import AT_REST, DIMENSIONS, SIGNED_DIMENSIONS, Evidence
from affectscope.readers.rules.structure import Sentence

# Many cues of one size in a sentence weigh at most 1 / CROWDING times as much as one.
CROWDING = 0.6
# A flat sentence's say in the mean over sentences. Any other has this plus its own size.
FLAT_WEIGHT = 0.1
# Sums smaller than this fade, so that faint associations leave flat text flat.
FAINT = 0.1

_AT_REST = {name: AT_REST[name] for name in DIMENSIONS}
_FLOORS = [-1.0 if name in SIGNED_DIMENSIONS else 0.0 for name in DIMENSIONS]
_new_evidence = tuple.__new__  # skips the named tuple's own, slower constructor


def score(
    sentences: list[Sentence], starts: list[int], ends: list[int], reader: str
) -> tuple[dict[str, float], list[Evidence]]:
    """Each dimension, and evidence whose effects add up to its distance from rest."""
    moves: list[tuple[int, int, int, float, str, list[float]]] = []
    tallies: list[tuple[int, list[float]]] = []
    for sentence in sentences:
        shared = sentence.context
        by_dimension: dict[int, list[float]] = {}
        for first, last, unit, context in sentence.cues:
            label, changes = unit[context | shared]
            for dimension, change in changes:
                size = abs(change)
                if dimension in by_dimension:
                    tally = by_dimension[dimension]  # sum, sum of sizes, greatest size
                    tally[0] += change
                    tally[1] += size
                    if size > tally[2]:
                        tally[2] = size
                else:
                    tally = by_dimension[dimension] = [change, size, size]
                moves.append((first, last, dimension, change, label, tally))
        tallies += by_dimension.items()

    sums = [0.0] * len(DIMENSIONS)
    says = [FLAT_WEIGHT * len(sentences)] * len(DIMENSIONS)
    for dimension, tally in tallies:
        total, sizes, greatest = tally
        thinning = 1 / (1 - CROWDING + CROWDING * sizes / greatest)
        square = total * thinning * total * thinning
        gain = thinning * square / (square + FAINT * FAINT) / sqrt(1 + square)
        size = abs(total * gain)
        tally[0] = gain * (FLAT_WEIGHT + size)  # from here on: what a change is multiplied by
        sums[dimension] += total * tally[0]
        says[dimension] += size

    dimensions = _AT_REST.copy()
    for dimension, total in enumerate(sums):
        if total:
            name = DIMENSIONS[dimension]
            value = dimensions[name] + total / says[dimension]
            dimensions[name] = 1.0 if value > 1 else max(value, _FLOORS[dimension])
    evidence = [
        _new_evidence(
            Evidence,
            (starts[first], ends[last], DIMENSIONS[dimension], effect, reader, label),
        )
        for first, last, dimension, change, label, tally in moves
        if (effect := change * tally[0] / says[dimension])
    ]
    return dimensions, evidence
