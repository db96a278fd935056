"""A rule set made ready to match: its classes resolved, and its shapes parsed and indexed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from affectscope.rules.rulefile import Line, Rule, RuleSet
from affectscope.rules.shapes import FAR_GAP, ONE, Phrases, ShapeParser, Step, spellings
from affectscope.rules.tokens import keys_of

_INDEXED_STEPS = 5


class Shape(NamedTuple):
    rule: Rule
    is_hint: bool
    steps: tuple[Step, ...]


class Grammar:
    """Hundreds of shapes cost a sentence almost nothing, because few are ever tried.

    A word has one bit for each required step that it could fill. A sentence ORs its words'
    bits, and a shape is tried only if all of its steps have one.
    """

    def __init__(self, rules: RuleSet) -> None:
        self.members = _resolve_classes(rules.classes)
        self.classes_of: dict[str, list[str]] = defaultdict(list)
        class_phrases: dict[str, Phrases] = {}
        for name, members in self.members.items():
            class_phrases[name] = {}
            for words in members:
                self.classes_of[" ".join(words)].append(name)
                if len(words) > 1:
                    class_phrases[name].setdefault(words[0], []).append(words)

        parser = ShapeParser(class_phrases)
        self.shapes: list[Shape] = []
        self.exceptions: dict[Rule, list[tuple[Step, ...]]] = defaultdict(list)
        for rule in rules.rules.values():
            for line in rule.shapes:
                with line.blamed():
                    steps = parser.parse(line.value)
                if line.key == "unless":
                    self.exceptions[rule].append(steps)
                elif rule.enabled:
                    self.shapes.append(Shape(rule, line.key == "hint", steps))
        self._build_index()

    def _build_index(self) -> None:
        count = len(self.shapes)
        by_step: dict[int, tuple[Step, int]] = {}
        self._unneeded = self._far_reaching = 0
        for number, shape in enumerate(self.shapes):
            required = [step for step in shape.steps if step.kind == ONE][-_INDEXED_STEPS:]
            for place in range(_INDEXED_STEPS):
                bit = 1 << (place * count + number)
                if place < len(required):
                    step, bits = by_step.get(id(required[place]), (required[place], 0))
                    by_step[id(step)] = step, bits | bit
                else:
                    self._unneeded |= bit
                if any(step.kind == FAR_GAP for step in shape.steps):
                    self._far_reaching |= bit
        self._bits: dict[str, int] = defaultdict(int)
        for step, bits in by_step.values():
            # A phrase is indexed by its longest word, which is likely to be its rarest.
            longest = {max(words, key=len) for group in step.phrases.values() for words in group}
            for atom in step.atoms | longest:
                self._bits[atom] |= bits

    def bits(self, tags: tuple[str, ...]) -> int:
        bits = 0
        for tag in tags:
            if tag in self._bits:
                bits |= self._bits[tag]
        return bits

    def candidates(self, bits: int, earlier_bits: int) -> Iterator[tuple[Shape, bool]]:
        """The shapes that a sentence could match, and whether each may start in the one before."""
        count = len(self.shapes)
        filled = bits = bits | self._unneeded | (earlier_bits & self._far_reaching)
        for _ in range(_INDEXED_STEPS - 1):
            bits >>= count
            filled &= bits
        while filled:
            bit = filled & -filled
            filled ^= bit
            yield self.shapes[bit.bit_length() - 1], bool(bit & self._far_reaching)


def _resolve_classes(classes: dict[str, list[Line]]) -> dict[str, list[tuple[str, ...]]]:
    resolved: dict[str, list[tuple[str, ...]]] = {}

    def resolve(name: str, within: tuple[str, ...]) -> list[tuple[str, ...]]:
        if name not in resolved:
            members: list[tuple[str, ...]] = []
            for line in classes[name]:
                for member in filter(None, map(str.strip, line.value.split(","))):
                    if member in within:
                        raise line.error(f"the class {member} includes itself")
                    if member in classes:
                        members += resolve(member, (*within, member))
                    elif member.isupper() and len(member) > 1:
                        raise line.error(f"unknown class {member}; write words in lower case")
                    elif member.isalpha() and member.islower():
                        members.append((member,))
                    else:
                        members += _spelled_out(member)
            resolved[name] = list(dict.fromkeys(members))
        return resolved[name]

    return {name: resolve(name, (name,)) for name in classes}


def _spelled_out(member: str) -> list[tuple[str, ...]]:
    if "+" in member:
        return spellings(member.lower())
    return [tuple(keys_of(member)) or (member,)]
