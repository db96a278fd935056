"""Shapes: sequences of word classes, such as `I BE DEGREE* WORTHLESS $`. See docs/rules.md."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

# Classes that a word joins by its form or its weights, not by a list.
COMPUTED_CLASSES = frozenset(
    "POSITIVE NEGATIVE NUMBER ING ED LY EST WORD EMOJI STOP PAUSE EXCLAMATION QUESTION_MARK".split()
)
MAX_GAP = 30
MAX_REPEAT = 5
MAX_STEPS = 24
MAX_FORMS = 999

ONE, OPTIONAL, REPEAT, GAP, FAR_GAP, NOT_NEXT, NOT_BEFORE, START, END, OPEN, CLOSE = range(11)
_BARE_STEPS = {"^": START, "$": END, "[": OPEN, "]": CLOSE}
CLAUSE_OPENERS = frozenset({"STOP", "PAUSE", "JOINER", "CONTRAST", "OPENER", "EMOJI"})
CLAUSE_CLOSERS = frozenset({"STOP", "PAUSE", "JOINER", "CONTRAST", "EMOJI"})
_GAP_STOPS = {GAP: frozenset({"STOP", "NEGATOR", "CONTRAST"}), FAR_GAP: frozenset[str]()}
_VOWELS = "aeiou"
_ATOM = re.compile(r"[A-Z][A-Z_0-9]*|[^A-Z()\[\]?*!~^$|]+")

Phrases = dict[str, list[tuple[str, ...]]]  # by first word


class ShapeError(ValueError):
    """A mistake in one shape or class. The caller knows the file and the line."""


class Token(Protocol):
    key: str
    tags: tuple[str, ...]  # its key and its classes


class Step(NamedTuple):
    kind: int
    atoms: frozenset[str] = frozenset()  # words and class names
    phrases: Phrases = {}
    length: int = 0


class Match(NamedTuple):
    """Positions of words. The focus is the part in square brackets, if there is one."""

    first: int
    stop: int
    focus: tuple[int, int] | None


def pieces_of(source: str) -> list[str]:
    return source.replace("[", " [ ").replace("]", " ] ").split()


def spellings(member: str) -> list[tuple[str, ...]]:
    """The word sequences that a member stands for: `give+ up` inflects its first word."""
    if "+" not in member:
        return [tuple(member.split())]
    sequences: list[tuple[str, ...]] = [()]
    for word in member.split():
        forms = _inflections(word[:-1]) if word[1:].endswith("+") else (word,)
        sequences = [(*sequence, form) for sequence in sequences for form in forms]
        if len(sequences) > MAX_FORMS:
            raise ShapeError(f"a phrase has over {MAX_FORMS} forms: use fewer +")
    return sequences


@functools.lru_cache(maxsize=4096)
def _inflections(base: str) -> tuple[str, ...]:
    if base.endswith("e"):
        return base, base + "s", base + "d", base.removesuffix("e") + "ing", base + "ing"
    if base.endswith("y") and base[-2:-1] not in _VOWELS:
        return base, base[:-1] + "ies", base[:-1] + "ied", base + "ing"
    plural = base + ("es" if base.endswith(("s", "x", "z", "ch", "sh", "o")) else "s")
    forms = (base, plural, base + "ed", base + "ing")
    # Spelling does not show whether a last consonant doubles, so both forms count.
    if base[-2:-1] in _VOWELS and base[-1] not in _VOWELS + "wxy":
        return (*forms, base + base[-1] + "ed", base + base[-1] + "ing")
    return forms


class ShapeParser:
    def __init__(self, class_phrases: Mapping[str, Phrases]) -> None:
        self._class_phrases = class_phrases  # has a key for every class
        self._steps: dict[str, Step] = {}

    def parse(self, source: str) -> tuple[Step, ...]:
        steps = tuple([self._steps.get(piece) or self._step(piece) for piece in pieces_of(source)])
        kinds = [step.kind for step in steps]
        if ONE not in kinds:
            raise ShapeError("a shape needs at least one word or class that is not optional")
        if len(steps) > MAX_STEPS:
            raise ShapeError(f"a shape has at most {MAX_STEPS} parts")
        if [kind for kind in kinds if kind >= OPEN] not in ([], [OPEN, CLOSE]):
            raise ShapeError("a shape takes at most one pair of square brackets")
        return steps

    def _step(self, piece: str) -> Step:
        if piece in _BARE_STEPS:
            step = Step(_BARE_STEPS[piece])
        elif piece.startswith("~"):
            length = piece.lstrip("~")
            if not (length.isdecimal() and len(length) < 3 and 0 < int(length) <= MAX_GAP):
                raise ShapeError(f"'{piece}' is no gap: write ~1 to ~{MAX_GAP}")
            step = Step(FAR_GAP if piece.startswith("~~") else GAP, length=int(length))
        elif piece.startswith("<!"):
            step = self._choice(NOT_BEFORE, piece[2:])
        elif piece.startswith("!"):
            step = self._choice(NOT_NEXT, piece[1:])
        elif piece.endswith(("?", "*")):
            step = self._choice(OPTIONAL if piece.endswith("?") else REPEAT, piece[:-1])
        else:
            step = self._choice(ONE, piece)
        self._steps[piece] = step
        return step

    def _choice(self, kind: int, source: str) -> Step:
        atoms: set[str] = set()
        phrases: Phrases = {}
        for option in source.split("|"):
            if option in self._class_phrases or option in COMPUTED_CLASSES:
                atoms.add(option)
                for first, known in self._class_phrases.get(option, {}).items():
                    phrases[first] = phrases.get(first, []) + known
            elif not _ATOM.fullmatch(option):
                raise ShapeError(f"'{source}' is not lower-case words or CLASSES joined by |")
            elif option.isupper():
                raise ShapeError(f"unknown class {option}: define it under [classes]")
            elif "'" in option:
                raise ShapeError(f"write '{option}' in full, as in do_not or i_am")
            else:
                for words in spellings(option.replace("_", " ")):
                    if len(words) == 1:
                        atoms.add(words[0])
                    elif words:
                        phrases[words[0]] = [*phrases.get(words[0], []), words]
        return Step(kind, frozenset(atoms), phrases)


def find(steps: Sequence[Step], words: Sequence[Token], start: int, stop: int) -> list[Match]:
    """The matches within `words[start:stop]`: leftmost first, none overlapping."""
    kind, atoms, phrases, _ = steps[0]
    firsts: Iterable[int] = range(start, stop)
    lacks = CLAUSE_OPENERS.isdisjoint if kind == START else atoms.isdisjoint
    if kind == ONE:
        firsts = [at for at in firsts if not lacks(words[at].tags) or words[at].key in phrases]
    elif kind == START:
        firsts, steps = [at for at in firsts if not (at and lacks(words[at - 1].tags))], steps[1:]
    # All starts advance together, one to a position, so no shape can backtrack without end.
    paths = {at: (at, -1, -1) for at in firsts}
    for step in steps:
        paths = (_consume if step.kind == ONE else _advance)(step, paths, words, stop)
        if not paths:
            return []
    matches: list[Match] = []
    for end, (first, opened, closed) in sorted(paths.items(), key=lambda p: (p[1][0], -p[0])):
        if not matches or first >= matches[-1].stop:
            matches.append(Match(first, end, (opened, closed) if closed > opened else None))
    return matches


_Paths = dict[int, tuple[int, int, int]]  # position: where it began, and its brackets


def _advance(step: Step, paths: _Paths, words: Sequence[Token], stop: int) -> _Paths:
    kind = step.kind
    if kind <= REPEAT:
        reached = paths
        for _ in range(1 if kind == OPTIONAL else MAX_REPEAT):
            if not (paths := _consume(step, paths, words, stop)):
                break
            reached = reached | paths
        return reached
    if kind <= FAR_GAP:
        reached, passable = {}, _GAP_STOPS[kind].isdisjoint
        for at, path in sorted(paths.items()):
            reached[at] = path
            for skipped in range(at, min(at + step.length, stop)):
                if not passable(words[skipped].tags):
                    break
                reached[skipped + 1] = path
        return reached
    if kind == OPEN:
        return {at: (path[0], at, -1) for at, path in paths.items()}
    if kind == CLOSE:
        return {at: (path[0], path[1], at) for at, path in paths.items()}
    return {at: path for at, path in paths.items() if _holds(step, at, words, stop)}


def _consume(step: Step, paths: _Paths, words: Sequence[Token], stop: int) -> _Paths:
    _, atoms, phrases, _ = step
    reached = {}
    for at, path in paths.items():
        if at < stop:
            word = words[at]
            if not atoms.isdisjoint(word.tags):
                reached[at + 1] = path
            if word.key in phrases:
                for phrase in phrases[word.key]:
                    end = at + len(phrase)
                    if end <= stop and phrase == tuple([w.key for w in words[at:end]]):
                        reached[end] = path
    return reached


def _holds(step: Step, at: int, words: Sequence[Token], stop: int) -> bool:
    if step.kind == START:
        return at == 0 or not CLAUSE_OPENERS.isdisjoint(words[at - 1].tags)
    if step.kind == END:
        return at >= stop or not CLAUSE_CLOSERS.isdisjoint(words[at].tags)
    if step.kind == NOT_BEFORE:
        return at == 0 or step.atoms.isdisjoint(words[at - 1].tags)
    return not _consume(step, {at: (at, -1, -1)}, words, stop)
