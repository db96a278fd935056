"""Conversations and readings as plain tuples, which pickle several times faster than classes."""

import dataclasses
from itertools import repeat
from operator import attrgetter
from typing import Any

from affectscope.core.reading import Evidence, Part, Pattern, Reading
from affectscope.core.transcript import Conversation, Turn

Packed = tuple[Any, ...]

_LISTS = ("patterns", "evidence", "sentences", "tokens")
_PLAIN = [field.name for field in dataclasses.fields(Reading) if field.name not in _LISTS]
_plain_values = attrgetter(*_PLAIN)


def pack_conversation(conversation: Conversation) -> Packed:
    """Only what a reader looks at: the other metadata stays with the caller."""
    turns = [(turn.text, turn.role) for turn in conversation.turns]
    return turns, conversation.metadata.get("system")


def unpack_conversation(packed: Packed) -> Conversation:
    turns, system = packed
    metadata = {} if system is None else {"system": system}
    return Conversation([Turn(*turn) for turn in turns], metadata=metadata)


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
