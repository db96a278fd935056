"""A rule set made ready to match: its classes resolved, and its shapes parsed when first tried."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from affectscope.readers.rules.rulefile import Line, Rule, RuleSet
from affectscope.readers.rules.shapes import Phrases, ShapeError, ShapeParser, Step, spellings
from affectscope.readers.rules.sieve import Sieve
from affectscope.readers.rules.tokens import keys_of

_DEEPEST = 50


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
