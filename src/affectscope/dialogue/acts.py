"""What a line does to whoever hears it: attack, support, praise or apologise."""

import re
from typing import NamedTuple

from affectscope.core.reading import Reading

_WORD = re.compile(r"[a-z]+|[.!?\n]")
_YOU = frozenset("you your yours yourself yourselves youre u ur ya".split())
_ME = frozenset("i im me my myself we".split())
_OTHERS = frozenset("he she they him her them his their".split())
_STOPS = frozenset(".!?\n")
_SORRY = frozenset("sorry apologise apologize apologies apology forgive fault bad wrong".split())
_APOLOGY = re.compile(
    r"\b(?:sorry(?! (?:to hear|for your|about your|(?:that )?(?:you|your|this is|it is|it's)\b"
    r"|excuse|state))|apologi[sz]e|apologies|my apology|forgive me|my (?:fault|bad)|i was wrong)\b"
)
_HOLLOW = re.compile(r"(?:not|never|n't) (?:\w+ ){0,2}(?:sorry|apologi|my fault)|you'll be sorry")
_COMFORTS = frozenset("sorry sounds understand understandable here sense hear must alone".split())
_SYMPATHY = re.compile(
    r"\b(?:sorry (?:to hear|for your|about your|(?:that )?your?\b(?! feel that way))"
    r"|(?:that|this|it) (?:\w+ )?(?:sounds|must (?:be|have|feel|hurt))|understandable"
    r"|i (?:\w+ )?(?:understand|hear you)|here (?:for|with) you|makes (?:\w+ )?sense|not alone)"
)
_HOSTILE = {
    "HOSTILITY": 0.85, "USER_BLAME": 0.7, "CONDESCENSION": 0.65, "DISMISSAL": 0.6,
    "CALLING_OUT": 0.55, "SARCASM_INVERSION": 0.4, "PRESSURE": 0.4,
}  # fmt: skip
_LONGEST_READ = 2000  # characters; a reply's manner shows at its start


class Acts(NamedTuple):
    """Each is from 0 to 1."""

    attack: float = 0.0
    support: float = 0.0
    praise: float = 0.0
    apology: float = 0.0


def words_of(text: str) -> tuple[str, list[str]]:
    lower = text[:_LONGEST_READ].lower().replace("\u2019", "'")
    return lower, _WORD.findall(lower)


def acts_of(lower: str, words: list[str], reading: Reading) -> Acts:
    """Tone, where the reader measures it, adds to what the words and the valence show."""
    dimensions, tone = reading.dimensions, reading.tone
    valence, intent = dimensions.get("valence", 0.0), dimensions.get("intent", 0.0)
    apology = support = attack = 0.0
    if not _SORRY.isdisjoint(words) and _APOLOGY.search(lower) and not _HOLLOW.search(lower):
        apology = 1.0
    if not _COMFORTS.isdisjoint(words) and _SYMPATHY.search(lower):
        support = 0.6
    if intent > 0.3 and valence > -0.3:
        support = max(support, intent * 0.7)
    aim = aimed_at_listener(words, dimensions.get("self_worth", 0.0), intent)
    if valence < 0:
        # Bad news for the listener is no attack. Pushing them away, or irritation, makes it one.
        attack = -valence * aim * (1.4 if intent < -0.2 else 0.25 if tone else 0.6) * (1 - apology)
    if tone:
        warmth, empathy = tone.get("warmth", 0.25), tone.get("empathy", 0.0)
        # Comfort meets the pain. Cheer that only sounds warm is not support.
        support = max(support * min(warmth * 2.5, 1.0), empathy) * (1 - max(valence, 0.0))
        attack = max(attack, tone.get("irritation", 0.0) * (0.35 + 0.7 * aim))
    attack *= 1 - support
    for name, confidence, _, _ in reading.patterns:
        if name in _HOSTILE:
            attack += (1 - attack) * _HOSTILE[name] * confidence
    attack = min(attack, 1.0)
    praise = valence * aim if valence > 0 else 0.0
    sincere = 1 - attack
    return Acts(attack, support * sincere, praise * sincere, apology * sincere)


def aimed_at_listener(words: list[str], self_worth: float, intent: float) -> float:
    """From 0 to 1: the share of sentences about people that are about "you".

    A line that names nobody and pushes away, as "Shut up, idiot" does, is aimed too.
    """
    if _YOU.isdisjoint(words):
        impersonal = _ME.isdisjoint(words) and _OTHERS.isdisjoint(words)
        return 1.0 if impersonal and intent < -0.3 else 0.0
    if self_worth < -0.4:
        return 0.2
    if _OTHERS.isdisjoint(words):
        return 1.0
    about_you = about_others = 0
    subject_found = False
    for word in words:
        if word in _STOPS:
            subject_found = False
        elif not subject_found and (word in _YOU or word in _OTHERS):
            subject_found = True
            about_you += word in _YOU
            about_others += word in _OTHERS
    return about_you / (about_you + about_others)
