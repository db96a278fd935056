"""A rule set made ready to match: its classes resolved, and its shapes parsed when first tried."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from affectscope.readers.rules.rulefile import Line, Rule, RuleSet
from affectscope.readers.rules.shapes import (
    CLAUSE_CLOSERS,
    CLAUSE_OPENERS,
    Phrases,
    ShapeError,
    ShapeParser,
    Step,
    pieces_of,
    spellings,
)
from affectscope.readers.rules.tokens import keys_of

_DEEPEST = 50
_OPENER, _CLOSER = "|".join(CLAUSE_OPENERS), "|".join(CLAUSE_CLOSERS)
_SET, _CLEAR = b"10"


class Sieve:
    """Which of hundreds of shapes a sentence could match: Shift-And matching, for all at once.

    Each required part of each shape is a bit of one large integer, set once the shape has been
    followed that far. It may pass a shape that then fails, but never holds back a match.

    For each word: `state = state << 1 & bits | state & lasting`, starting from `initial`.
    """

    def __init__(self, sources: Sequence[str], class_phrases: Mapping[str, Phrases]) -> None:
        self._class_phrases = class_phrases
        self._places: dict[str, list[int]] = defaultdict(list)  # by word, class or pair of words
        self._groups_of: dict[str, list[str]] = defaultdict(list)  # the pieces that hold each
        self._may_be_phrase: dict[str, bool] = {}
        self._earlier: dict[str, set[str]] = defaultdict(set)
        self.shape_at: dict[int, int] = {}  # by the place of its last bit
        for name, phrases in class_phrases.items():
            for group in phrases.values():
                for words in group:
                    self._groups_of[self._sign(words)].append(name)

        marks = {name: bytearray() for name in ("initial", "lasting", "final", "far")}
        initial, lasting, final, far = marks.values()
        for number, source in enumerate(sources):
            first = len(initial)
            initial.append(_SET)
            lasting.append(_SET)
            for piece in _required(source):
                is_loose = piece is None or self._index(piece)
                if is_loose:
                    lasting[-1] = _SET
                if piece is not None:
                    self._places[piece].append(len(initial))
                    # A text's first word also starts a clause.
                    initial.append(_SET if piece is _OPENER else _CLEAR)
                    lasting.append(_SET if is_loose else _CLEAR)
            lasting[-1] = _SET
            size = len(initial) - first
            final += b"0" * (size - 1) + b"1"
            far += b"1" * (size - 1) + b"0" if "~~" in source else b"0" * size
            self.shape_at[len(initial)] = number
        self.initial, self.lasting, self.final, self.far_reaching = (
            int(b"0" + bits[::-1], 2) for bits in marks.values()
        )
        self._bits: dict[str, int] = {}  # by tag
        self._piece_bits: dict[str, int] = {}
        self.closing = self._bits_of([_CLOSER])

    def bits(self, tags: Iterable[str], bits: int = 0) -> int:
        """`bits`, and the parts that a word with these tags can fill."""
        for tag in tags:
            if tag in self._groups_of:
                if tag not in self._bits:
                    self._bits[tag] = self._bits_of(self._groups_of[tag])
                bits |= self._bits[tag]
        return bits

    def bits_after(self, key: str, bits: int) -> dict[str, int]:
        """By the word before: `bits`, and the parts that a phrase with the two can fill."""
        after = {}
        for earlier in self._earlier.get(key, ()):
            pair = f"{earlier} {key}"
            after[earlier] = self.bits([pair, *self._groups_of[pair]], bits)
        return after

    def _bits_of(self, pieces: Iterable[str]) -> int:
        bits = 0
        for piece in pieces:
            if piece not in self._piece_bits:
                self._piece_bits[piece] = sum([1 << place for place in self._places.get(piece, ())])
            bits |= self._piece_bits[piece]
        return bits

    def _sign(self, words: tuple[str, ...]) -> str:
        """A phrase is known by its longest pair of words, which is likely to be its rarest."""
        if len(words) > 2:
            words = max(pairwise(words), key=lambda pair: len(pair[0]) + len(pair[1]))
        if len(words) == 2:
            self._earlier[words[1]].add(words[0])
        return " ".join(words)

    def _index(self, piece: str) -> bool:
        """Whether the piece may take several words."""
        if piece not in self._may_be_phrase:
            several = "_" in piece
            for option in piece.split("|"):
                if option.isupper():
                    several = several or bool(self._class_phrases.get(option))
                    self._groups_of[option].append(piece)
                elif option.isalpha():
                    self._groups_of[option].append(piece)
                else:
                    for words in spellings(option.replace("_", " ")):
                        self._groups_of[self._sign(words)].append(piece)
            # The word that opens or closes a clause is only ever looked at alone.
            self._may_be_phrase[piece] = several and piece not in (_OPENER, _CLOSER)
        return self._may_be_phrase[piece]


def _required(source: str) -> list[str | None]:
    """A shape's required pieces, with None wherever other words may come between."""
    pieces = [piece for piece in pieces_of(source) if not piece.startswith(("[", "]", "!", "<!"))]
    required: list[str | None] = []
    for at, piece in enumerate(pieces):
        if piece == "^":
            required += [_OPENER] * (at == 0)
        elif piece == "$":
            required += [_CLOSER] * (at == len(pieces) - 1)
        else:
            required.append(None if piece[0] == "~" or piece[-1] in "?*" else piece)
    return required


class Shape(NamedTuple):
    rule: Rule
    line: Line


class Grammar:
    def __init__(self, rules: RuleSet) -> None:
        self.members = _resolve_classes(rules.classes)
        self.classes_of: dict[str, list[str]] = defaultdict(list)
        class_phrases: dict[str, Phrases] = {}
        for name, members in self.members.items():
            phrases = class_phrases[name] = {}
            for words in members:
                self.classes_of[" ".join(words)].append(name)
                if len(words) > 1:
                    phrases.setdefault(words[0], []).append(words)
        self._parser = ShapeParser(class_phrases)
        self._parsed: dict[str, tuple[Step, ...]] = {}

        self.shapes: list[Shape] = []
        self.exceptions: dict[Rule, list[Line]] = defaultdict(list)
        for rule in rules.rules.values():
            for line in rule.shapes:
                if line.key == "unless":
                    self.exceptions[rule].append(line)
                elif rule.enabled:
                    self.shapes.append(Shape(rule, line))
        self._class_phrases = class_phrases

    @cached_property
    def sieve(self) -> Sieve:
        """Made late, since it trusts that the shapes are sound."""
        return Sieve([shape.line.value for shape in self.shapes], self._class_phrases)

    def steps(self, line: Line) -> tuple[Step, ...]:
        if line.value not in self._parsed:
            with line.blamed():
                self._parsed[line.value] = self._parser.parse(line.value)
        return self._parsed[line.value]


def _resolve_classes(classes: dict[str, list[Line]]) -> dict[str, list[tuple[str, ...]]]:
    resolved: dict[str, list[tuple[str, ...]]] = {}

    def resolve(name: str, within: tuple[str, ...]) -> list[tuple[str, ...]]:
        if name not in resolved:
            members: list[tuple[str, ...]] = []
            for line in classes[name]:
                for member in filter(None, map(str.strip, line.value.split(","))):
                    if member in within:
                        raise line.error(f"the class {member} includes itself")
                    if len(within) > _DEEPEST:
                        raise line.error(f"classes nest at most {_DEEPEST} deep")
                    if member in classes:
                        members += resolve(member, (*within, member))
                    elif member.isupper() and len(member) > 1:
                        raise line.error(f"unknown class {member}; write words in lower case")
                    elif member.isalpha() and member.islower():
                        members.append((member,))
                    else:
                        try:
                            members += _spelled_out(member)
                        except ShapeError as problem:
                            raise line.error(problem) from None
            resolved[name] = list(dict.fromkeys(members))
        return resolved[name]

    return {name: resolve(name, (name,)) for name in classes}


def _spelled_out(member: str) -> list[tuple[str, ...]]:
    if "+" in member or (member.islower() and member.replace(" ", "").isalpha()):
        return spellings(member.lower())
    return [tuple(keys_of(member)) or (member,)]
