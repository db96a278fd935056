"""`load_reader("rules")`."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from affectscope.core.files import read_text
from affectscope.core.fingerprint import SCORING_VERSION, data_files, fingerprint, without_comments
from affectscope.core.prose import find_prose
from affectscope.core.reading import (
    DIMENSIONS,
    RESTING_AROUSAL,
    OwnPattern,
    Pattern,
    Reader,
    Reading,
)
from affectscope.core.transcript import Turn, standard_role
from affectscope.readers.rules.grammar import Grammar
from affectscope.readers.rules.lexicon import Lexicon
from affectscope.readers.rules.matching import Found, Matcher
from affectscope.readers.rules.rulefile import RuleSet
from affectscope.readers.rules.scoring import score
from affectscope.readers.rules.structure import Sentence, quoted_words, walk
from affectscope.readers.rules.tokens import keys_of
from affectscope.readers.rules.vocabulary import Vocabulary

DATA = Path(__file__).with_name("data")
MAX_RULES_BYTES = 5_000_000
_REMEMBERED, _LONGEST_REMEMBERED = 1024, 4000  # texts, and characters: logs repeat themselves


class Analysis(NamedTuple):
    sentences: list[Sentence]
    patterns: list[Found]
    starts: list[int]
    ends: list[int]


class RulesReader(Reader):
    name = "rules"

    def __init__(
        self, files: Sequence[str | os.PathLike[str]] = (), lexicon: Lexicon | None = None
    ) -> None:
        """`files` add to the built-in rules. `lexicon` is for the recipe that fits one."""
        rules = RuleSet()
        built_in = {p.name: p.read_text(encoding="utf-8") for p in sorted(DATA.glob("*.rules"))}
        for name, text in built_in.items():
            rules.add_file(f"built-in {name}", text)
        additions = [read_text(Path(file), MAX_RULES_BYTES) for file in files]
        for file, text in zip(files, additions, strict=True):
            rules.add_file(os.fspath(file), text)

        lexicon = lexicon or Lexicon.parse(
            (DATA / "lexicon.tsv").read_text(encoding="utf-8"),
            (DATA / "contexts.tsv").read_text(encoding="utf-8"),
        )
        for line, weights in rules.words:
            if not (keys := keys_of(line.key)):
                raise line.error(f"'{line.key}' holds no word, emoji or emoticon")
            lexicon.set(" ".join(keys), weights)
        grammar = Grammar(rules)
        # A user's mistake is named now. The built-in shapes are parsed only if a text needs them.
        theirs = {os.fspath(file) for file in files}
        for line in (line for rule in rules.rules.values() for line in rule.shapes if theirs):
            if line.file in theirs:
                grammar.steps(line)
        self._vocabulary = Vocabulary(lexicon, grammar)
        self._matcher = Matcher(grammar, lexicon.factors, theirs)
        self.fingerprint = fingerprint(
            SCORING_VERSION,
            *data_files(DATA),
            *map(without_comments, (*built_in.values(), *additions)),
        )
        patterns = [rule for rule in rules.rules.values() if rule.is_pattern]
        self.switched_off = frozenset(rule.name for rule in patterns if not rule.enabled)
        self._looked_for = frozenset(rule.name for rule in patterns if rule.enabled and rule.shapes)
        self.measures = self._looked_for.union(DIMENSIONS)

    def analyse(self, prose: str, role: str | None = None) -> Analysis:
        words, starts, ends = self._vocabulary.split(prose)
        sentences, contexts = walk(words, quoted_words(prose, starts), self._vocabulary)
        return Analysis(
            sentences, self._matcher.apply(words, sentences, contexts, role), starts, ends
        )

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        """A text that comes again soon is read once."""
        remembered = functools.lru_cache(_REMEMBERED)(self.read)
        for turn in turns:
            if not isinstance(turn.text, str) or len(turn.text) > _LONGEST_REMEMBERED:
                yield self.read(turn.text, role=turn.role)
                continue
            known = remembered(turn.text, role=turn.role)
            yield Reading(
                known.reader,
                known.fingerprint,
                known.dimensions.copy(),
                known.patterns.copy(),
                known.evidence.copy(),
                known.intensity,
                unscored=known.unscored,
                looked_for=known.looked_for,
            )

    def read(self, text: str, *, role: str | None = None) -> Reading:
        prose, unscored = find_prose(text)
        if unscored:
            return Reading(self.name, self.fingerprint, unscored=unscored)
        sentences, found, starts, ends = self.analyse(prose, role and standard_role(role))
        dimensions, evidence = score(sentences, starts, ends, self.name)
        patterns = [
            (OwnPattern if own else Pattern)(name, confidence, starts[first], ends[stop - 1])
            for first, stop, name, confidence, own in found
        ]
        intensity = max(abs(dimensions["valence"]), dimensions["arousal"] - RESTING_AROUSAL)
        reading = Reading(self.name, self.fingerprint, dimensions, patterns, evidence, intensity)
        reading.looked_for = self._looked_for
        return reading
