"""The rules file, in which both the built-in rules and a user's are written."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from affectscope.core.errors import ConfigError
from affectscope.core.reading import CLASSIFIER_ONLY_PATTERNS, DIMENSIONS
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.readers.rules.context import NO_WEIGHTS
from affectscope.readers.rules.shapes import COMPUTED_CLASSES, ShapeError

FORMAT_VERSION = 1
SHAPE_KEYS = ("match", "hint", "unless")
_SECTIONS = "[words], [classes], [pattern NAME] or [construction name]"
_NAME = re.compile(r"[A-Z][A-Z0-9_]*")
_SWITCH = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}


class Line(NamedTuple):
    file: str
    number: int
    key: str
    value: str

    def error(self, problem: object) -> ConfigError:
        return ConfigError(f"{self.file}, line {self.number}: {problem}.")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ShapeError as problem:
            raise self.error(problem) from None


@dataclass(eq=False)
class Rule:
    """A pattern is reported and moves the dimensions. A construction only moves them."""

    name: str
    is_pattern: bool
    header: Line
    speaker: str | None = None
    moves: tuple[float, ...] = NO_WEIGHTS
    inverts: bool = False
    enabled: bool = True
    shapes: list[Line] = field(default_factory=list)


@dataclass
class RuleSet:
    """Later files add to earlier ones, and their settings win."""

    words: list[tuple[Line, tuple[float, ...]]] = field(default_factory=list)
    classes: dict[str, list[Line]] = field(default_factory=dict)
    rules: dict[str, Rule] = field(default_factory=dict)

    def add_file(self, file: str, text: str) -> None:
        section: str | Rule | None = None
        for number, content in enumerate(text.splitlines(), 1):
            content = content.strip()
            if not content or content.startswith("#"):
                continue
            if content.startswith("[") and content.endswith("]"):
                section = self._open_section(Line(file, number, "", content[1:-1]))
                continue
            # A word may be an emoticon with a colon of its own.
            split = content.rpartition if section == "words" else content.partition
            key, colon, value = split(":")
            line = Line(file, number, key.strip(), value.strip())
            if not (colon and line.key and line.value):
                raise line.error("expected 'name: value' or a [section]")
            if isinstance(section, Rule):
                _set(section, line._replace(key=line.key.lower()))
            elif section == "words":
                self.words.append((line, _weights(line)))
            elif section == "classes":
                self._add_class(line)
            else:
                _check_version(line)
        for rule in self.rules.values():
            is_switch = rule.name in CLASSIFIER_ONLY_PATTERNS and not rule.shapes
            if all(line.key == "unless" for line in rule.shapes) and not is_switch:
                known = ", ".join(r.name for r in self.rules.values() if r.is_pattern and r.shapes)
                raise rule.header.error(
                    f"{rule.name} is new and has no 'match:' line. Known patterns: {known}"
                )

    def _open_section(self, line: Line) -> str | Rule:
        kind, _, name = line.value.strip().partition(" ")
        kind, name = kind.lower(), name.strip()
        if kind in ("words", "classes") and not name:
            return kind
        if kind not in ("pattern", "construction") or not name:
            raise line.error(f"unknown section [{line.value}]: use {_SECTIONS}")
        is_pattern = kind == "pattern"
        name = name.upper() if is_pattern else name.lower()
        if is_pattern and not _NAME.fullmatch(name):
            raise line.error("a pattern's name is letters, digits and underscores")
        return self.rules.setdefault(name, Rule(name, is_pattern, line))

    def _add_class(self, line: Line) -> None:
        if not _NAME.fullmatch(line.key):
            raise line.error(f"write the class name '{line.key}' in capitals and underscores")
        if line.key in COMPUTED_CLASSES:
            raise line.error(f"{line.key} is computed and takes no members")
        self.classes.setdefault(line.key, []).append(line)


def _check_version(line: Line) -> None:
    if line.key.lower() != "version":
        raise line.error(f"this line needs a section above it: {_SECTIONS}")
    if line.value != str(FORMAT_VERSION):
        raise line.error(
            f"this affectscope reads version {FORMAT_VERSION}, not {line.value}. Upgrade it"
        )


def _set(rule: Rule, line: Line) -> None:
    if line.key == "hint" and not rule.is_pattern:
        raise line.error("only a pattern takes hints; use 'match:'")
    if line.key in SHAPE_KEYS:
        rule.shapes.append(line)
    elif line.key == "moves":
        rule.moves = _weights(line)
    elif line.key == "speaker":
        if (speaker := line.value.lower()) not in (USER, ASSISTANT, "any"):
            raise line.error("speaker is user, assistant or any")
        rule.speaker = None if speaker == "any" else speaker
    elif line.key in ("enabled", "inverts"):
        if line.value.lower() not in _SWITCH:
            raise line.error(f"{line.key} is yes or no")
        setattr(rule, line.key, _SWITCH[line.value.lower()])
    else:
        raise line.error(
            f"unknown setting '{line.key}': "
            "use match, hint, unless, moves, speaker, inverts or enabled"
        )


def _weights(line: Line) -> tuple[float, ...]:
    weights = dict.fromkeys(DIMENSIONS, 0.0)
    for item in filter(str.strip, line.value.lower().split(",")):
        name, _, number = " ".join(item.replace("=", " ").split()).partition(" ")
        name = name.replace("-", "_")
        if name not in weights:
            raise line.error(f"unknown dimension '{name}': use {', '.join(DIMENSIONS)}")
        try:
            weights[name] = float(number.replace("\u2212", "-"))
        except ValueError:
            raise line.error(f"{name} needs a number, as in '{name} -0.5'") from None
        if not -1 <= weights[name] <= 1:
            raise line.error(f"{name} {number} is outside -1 to 1")
    return tuple(weights.values())
