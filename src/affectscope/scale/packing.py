"""Turns and readings as plain tuples, which pickle several times faster than classes."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

from affectscope.core.reading import Context, Evidence, Part, Pattern, Reading, in_order
from affectscope.core.transcript import Turn

Packed = tuple[Any, ...]

_LISTS = ("patterns", "evidence", "sentences", "tokens")
_PLAIN = [field.name for field in dataclasses.fields(Reading) if field.name not in _LISTS]
_plain_values = attrgetter(*_PLAIN)


def pack_run(context: Context, turns: Sequence[Turn]) -> Packed:
    """Turns that follow on from `context`. Their metadata stays with the caller."""
    said = [(turn.text, turn.role) for turn in (*context.earlier, *turns)]
    return said, len(context.earlier), context.system


def unpack_run(packed: Packed, earlier_turns: int) -> Iterator[tuple[Turn, Context]]:
    said, first, system = packed
    turns = [Turn(*turn) for turn in said]
    return in_order(turns[first:], Context(tuple(turns[:first]), system), earlier_turns)


def pack_reading(reading: Reading) -> Packed:
    return (
        _plain_values(reading),
        list(map(tuple, reading.patterns)),
        list(map(tuple, reading.evidence)),
        [(start, end, pack_reading(part)) for start, end, part in reading.sentences],
        [(start, end, pack_reading(part)) for start, end, part in reading.tokens],
    )


def unpack_reading(packed: Packed) -> Reading:
    plain, patterns, evidence, sentences, tokens = packed
    return Reading(
        **dict(zip(_PLAIN, plain, strict=True)),
        patterns=list(map(Pattern._make, patterns)),
        # A reply has dozens of these, and this way runs no Python code for each.
        evidence=list(map(tuple.__new__, repeat(Evidence), evidence)),
        sentences=[Part(start, end, unpack_reading(part)) for start, end, part in sentences],
        tokens=[Part(start, end, unpack_reading(part)) for start, end, part in tokens],
    )
