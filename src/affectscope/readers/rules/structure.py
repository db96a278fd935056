"""One walk through the words, which gives each its context: negated, hedged, quoted and so on."""

from bisect import bisect_left
from dataclasses import dataclass

from affectscope.core.prose.quotation import quotation_spans
from affectscope.readers.rules import vocabulary as roles
from affectscope.readers.rules.context import (
    ABOUT_SELF,
    AFTER_CONTRAST,
    CONCEDED,
    CONDITIONAL,
    HEDGED,
    IMPERSONAL,
    INTENSIFIED,
    NEGATED,
    QUOTED,
    TECHNICAL,
    WISHED,
    Unit,
)
from affectscope.readers.rules.vocabulary import CONTENT, PERSONAL, STYLE_UNITS, Vocabulary, Word

LONGEST_SENTENCE = 60  # words; unpunctuated text is cut here
_NEGATION_REACH = 2  # content words
_CLAUSE_CONTEXTS = {roles.CONCESSION: CONCEDED, roles.CONDITION: CONDITIONAL, roles.WISH: WISHED}

Cue = tuple[int, int, Unit, int]  # first word, last word, what weighs, and its context


@dataclass(slots=True)
class Sentence:
    start: int
    stop: int
    cues: list[Cue]
    context: int  # what holds for all of its cues


def quoted_words(prose: str, starts: list[int]) -> set[int]:
    """The positions of words that are someone else's. A text that is all quotation has none."""
    quoted: set[int] = set()
    if spans := quotation_spans(prose):
        for first, last in spans:
            quoted.update(range(bisect_left(starts, first), bisect_left(starts, last)))
        if all(at in quoted or not prose[start].isalpha() for at, start in enumerate(starts)):
            quoted.clear()
    return quoted


def walk(
    words: list[Word], quoted: set[int], vocabulary: Vocabulary
) -> tuple[list[Sentence], list[int]]:
    """The sentences with their cues, and the context in which each word stands."""
    contexts = [0] * len(words)
    sentences: list[Sentence] = []
    start, count = 0, len(words)
    while start < count:
        if words[start].role == roles.STOP and sentences:
            start += 1
            continue
        sentences.append(_sentence(words, start, quoted, contexts, vocabulary))
        start = sentences[-1].stop
    return sentences, contexts


# One flat loop, because it is the hot path and its few states all interact.
def _sentence(  # noqa: C901
    words: list[Word], start: int, quoted: set[int], contexts: list[int], vocabulary: Vocabulary
) -> Sentence:
    cues: list[Cue] = []
    count = len(words)
    limit = min(count, start + LONGEST_SENTENCE)
    marks = 0
    clause = degree = 0  # contexts that last to the clause's end, and to the next content word
    reach = 0  # how many more content words a negation covers
    modifier = -1  # where a negator or degree word waits for the word that it modifies
    previous, was_negated = roles.STOP, False
    at = start
    while at < limit:
        word = words[at]
        first = at
        at += 1
        if word.followers and at < count and words[at].key in word.followers:
            word, length = vocabulary.longest_phrase(words, first, word.followers[words[at].key])
            at = first + length
            for part in words[first:at]:
                marks |= part.marks
        marks |= word.marks
        role = word.role
        if role == CONTENT and modifier < 0 and not (reach or degree or quoted or word.style):
            # Half of all words: what follows, with nothing pending.
            contexts[first], previous, was_negated = clause, role, False
            if word.unit is not None:
                cues.append((first, at - 1, word.unit, clause))
            continue

        if role >= roles.SUBJECT and role <= roles.DETERMINER:
            # "can't open the stupid app": a new noun phrase is outside both scopes.
            if previous == CONTENT:
                reach, modifier = 0, -1
            if previous == CONTENT or role == roles.SUBJECT:
                clause &= ~ABOUT_SELF
        context = clause | degree | word.style
        if reach:
            context |= NEGATED
        if quoted and first in quoted:
            context = context & ~ABOUT_SELF | QUOTED
        contexts[first] = context

        unit = word.unit
        if role < roles.SPEAKER:
            context &= ~NEGATED
        elif reach and word.negated is not None:
            unit = word.negated
        if unit is not None:
            begin = first
            if modifier >= 0 and role == CONTENT and (word.charged or unit is word.negated):
                # "not" and "terribly" count by themselves only where they modify nothing.
                while cues and cues[-1][0] >= modifier:
                    cues.pop()
                begin, modifier = modifier, -1
            cues.append((begin, at - 1, unit, context))
        if word.style:
            for style, name in STYLE_UNITS.items():
                if word.style & style and (style_unit := vocabulary.unit(name)) is not None:
                    cues.append((first, at - 1, style_unit, context & QUOTED))

        if role == CONTENT:
            degree, was_negated = 0, reach > 0
            if reach:
                reach -= 1
            if not reach:
                modifier = -1
        elif role > roles.SPEAKER:
            # "not happy with awful service": the word that was negated has passed.
            if previous == CONTENT and modifier < 0:
                reach = 0
        elif role == roles.SPEAKER:
            clause |= ABOUT_SELF
            if previous == CONTENT:
                reach, modifier = 0, -1
        elif role == roles.STOP:
            break
        elif role == roles.NEGATOR:
            reach, modifier = _NEGATION_REACH, first
        elif role <= roles.HEDGE and role >= roles.INTENSIFIER:
            degree = INTENSIFIED if role == roles.INTENSIFIER and not reach else HEDGED
            if modifier < 0:
                modifier = first
        elif role == roles.ALTERNATIVE:
            reach = max(reach, was_negated)
        elif role in _CLAUSE_CONTEXTS:
            if role != roles.WISH or not reach:
                clause |= _CLAUSE_CONTEXTS[role]
                reach, modifier = 0, -1
        else:
            reach, modifier, degree, was_negated = 0, -1, 0, False
            if role == roles.CONTRAST:
                cues = [(*cue[:3], cue[3] & ~AFTER_CONTRAST | CONCEDED) for cue in cues]
                clause = clause & ABOUT_SELF | AFTER_CONTRAST
            elif role == roles.PAUSE:
                clause &= AFTER_CONTRAST | ABOUT_SELF
        previous = role

    # "kill the process" is jargon; "my server keeps dying" is a complaint.
    marks = marks & ~(PERSONAL | TECHNICAL) if marks & PERSONAL else marks | IMPERSONAL
    if marks & TECHNICAL:
        cues = [cue for cue in cues if "JARGON" not in words[cue[1]].tags]
    return Sentence(start, at, cues, marks)
