"""Find the constructions and patterns in a text, and let them change its cues."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from affectscope.core.transcript import ASSISTANT, USER
from affectscope.readers.rules import context
from affectscope.readers.rules.context import VALENCE, Factors, Unit
from affectscope.readers.rules.grammar import Grammar, Shape, Sieve
from affectscope.readers.rules.rulefile import Line, Rule
from affectscope.readers.rules.shapes import Match, find
from affectscope.readers.rules.structure import Sentence
from affectscope.readers.rules.vocabulary import Word

# Separate signs of a pattern combine as independent evidence; one hint alone is too little.
_MATCH_STRENGTH, _HINT_STRENGTH, _THRESHOLD, _MOST_SURE = 0.75, 0.35, 0.5, 0.98
_REPEATED_HINT_STRENGTH = 0.2  # the same sign twice is often just the subject
_PATTERN_REACH = 40  # words within which signs combine
_NOT_ASSERTED = context.NEGATED | context.QUOTED | context.CONDITIONAL


class Found(NamedTuple):
    """A pattern over `words[first:stop]`."""

    first: int
    stop: int
    name: str
    confidence: float
    own: bool = False  # a line of the user's own rules had a part in it


class Matcher:
    def __init__(self, grammar: Grammar, factors: Factors, own_files: set[str]) -> None:
        self._grammar, self._own_files = grammar, own_files
        self._units = {
            rule: Unit(rule.name, rule.moves, factors, rule.name, context.ABOUT_SELF)
            for rule in {shape.rule for shape in grammar.shapes}
        }

    def apply(
        self, words: list[Word], sentences: list[Sentence], contexts: list[int], role: str | None
    ) -> list[Found]:
        """Add to the sentences' cues, and give the patterns in the order of the text."""
        signs: dict[Rule, list[tuple[Match, Line]]] = {}
        for shapes, earlier, sentence in self._candidates(words, sentences):
            claimed: set[int] = set()
            for rule, line in shapes:
                if rule.speaker and rule.speaker != role and role in (USER, ASSISTANT):
                    continue
                start = earlier.start if "~~" in line.value else sentence.start
                for match in self._matches(rule, line, words, start, sentence):
                    if not rule.is_pattern:
                        self._construe(rule, match, sentence, contexts, claimed)
                    elif not contexts[match.first] & _NOT_ASSERTED:
                        signs.setdefault(rule, []).append((match, line))
        if not signs:
            return []
        starts = [sentence.start for sentence in sentences]
        patterns = []
        for rule, matches in signs.items():
            theirs = [match.first for match, line in matches if line.file in self._own_files]
            for found in _combine(rule, matches):
                low, high = (
                    bisect_right(starts, found.first) - 1,
                    bisect_right(starts, found.stop - 1),
                )
                self._impose(rule, found, sentences[max(low, 0) : high])
                own = any(found.first <= first < found.stop for first in theirs)
                patterns.append(found._replace(own=own))
        return sorted(patterns)

    def _candidates(
        self, words: list[Word], sentences: list[Sentence]
    ) -> list[tuple[list[Shape], Sentence, Sentence]]:
        """The shapes that pass the sieve, with the sentence before and the sentence itself."""
        sieve, all_shapes = self._grammar.sieve, self._grammar.shapes
        found = []
        state, earlier, read_to, carried = sieve.initial, None, 0, 0
        for sentence in sentences:
            state, passed = _sift(sieve, state, words[read_to : sentence.stop])
            if passed >> 1 & sieve.far_reaching and earlier and carried > 1:
                # A far gap reaches one sentence back, and the state remembers more than that.
                state, _ = _sift(sieve, sieve.initial, words[earlier.start : read_to])
                state = state & sieve.far_reaching | sieve.initial
                state, passed = _sift(sieve, state, words[read_to : sentence.stop])
                carried = 1
            if passed:
                shapes = []
                while passed:
                    place = passed.bit_length()
                    passed ^= 1 << place - 1
                    shapes.append(all_shapes[sieve.shape_at[place]])
                found.append((shapes[::-1], earlier or sentence, sentence))
            earlier, read_to, carried = sentence, sentence.stop, carried + 1
            if read_to < len(words):
                state = state & sieve.far_reaching | sieve.initial
        return found

    def _matches(
        self, rule: Rule, line: Line, words: list[Word], start: int, within: Sentence
    ) -> list[Match]:
        matches = find(self._grammar.steps(line), words, start, within.stop)
        if matches:
            matches = [match for match in matches if match.stop > within.start]
            for exception in self._grammar.exceptions.get(rule, ()):
                for veto in find(self._grammar.steps(exception), words, start, within.stop):
                    matches = [m for m in matches if m.stop <= veto.first or veto.stop <= m.first]
        return matches

    def _construe(
        self, rule: Rule, match: Match, sentence: Sentence, contexts: list[int], claimed: set[int]
    ) -> None:
        """Words in square brackets give way to the construction; the first to claim them wins."""
        first, stop = match.focus or match[:2]
        if match.focus:
            if not claimed.isdisjoint(range(first, stop)):
                return
            claimed.update(range(first, stop))
            sentence.cues = [
                cue for cue in sentence.cues if not first <= cue[1] < stop or cue[2].label != "word"
            ]
        elif any(
            cue[2].name == rule.name and cue[1] >= first > cue[0] - 1 for cue in sentence.cues
        ):
            return
        surrounding = contexts[first] & ~(context.CAPITALS | context.ELONGATED)
        sentence.cues.append((first, stop - 1, self._units[rule], surrounding))

    def _impose(self, rule: Rule, found: Found, sentences: list[Sentence]) -> None:
        """Kind words do not count as kind inside a dark pattern, and count against in sarcasm."""
        for sentence in sentences:
            for place, (first, last, unit, surrounding) in enumerate(sentence.cues):
                if surrounding & context.NEGATED:
                    continue
                if rule.inverts:
                    surrounding = surrounding & ~context.CONCEDED | context.SARCASTIC
                elif rule.moves[VALENCE] < 0 and found.first <= last < found.stop:
                    surrounding |= context.OVERRULED
                sentence.cues[place] = (first, last, unit, surrounding)
        sentences[-1].cues.append((found.first, found.stop - 1, self._units[rule], 0))


def _sift(sieve: Sieve, state: int, words: list[Word]) -> tuple[int, int]:
    """The state after `words`, and the last bits of the shapes that have got through."""
    lasting, key = sieve.lasting, ""
    for word in words:
        state = state + state & word.bits_after.get(key, word.bits) | state & lasting
        key = word.key
    return state, (state + state & sieve.closing | state) & sieve.final


def _combine(rule: Rule, signs: list[tuple[Match, Line]]) -> Iterator[Found]:
    signs.sort(key=lambda sign: (sign[0].first, sign[1].key == "hint", -sign[0].stop))
    groups: list[list[tuple[int, int, float]]] = []
    seen: set[Line] = set()
    for (first, stop, _), line in signs:
        overlaps = bool(groups) and first < groups[-1][-1][1]
        if not (overlaps or (groups and first - groups[-1][0][0] <= _PATTERN_REACH)):
            groups.append([])
            seen.clear()
        hint = _REPEATED_HINT_STRENGTH if line in seen else _HINT_STRENGTH
        strength = hint if line.key == "hint" else _MATCH_STRENGTH
        seen.add(line)
        if overlaps:
            last = groups[-1].pop()
            first, stop, strength = last[0], max(last[1], stop), max(last[2], strength)
        groups[-1].append((first, stop, strength))
    for group in groups:
        doubt = 1.0
        for _, _, strength in group:
            doubt *= 1 - strength
        if 1 - doubt >= _THRESHOLD:
            yield Found(group[0][0], group[-1][1], rule.name, min(1 - doubt, _MOST_SURE))
