"""What a line does: its acts, what it means in context, and how it pushes each person's state."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from affectscope.core.reading import DISTRESS_PATTERNS, RESTING_AROUSAL, SARCASM, Reading
from affectscope.dialogue.state import Push, State, Temperament

# ---- Acts: attack, support, praise and apology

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


# ---- In a quarrel, or after failures, a bare "Fine." or "Great." can mean its opposite

_ASSENT = frozenset(
    "fine ok okay k sure whatever right alright noted understood say said cool got".split()
)
_PRAISE = frozenset(
    "great perfect wonderful fantastic brilliant awesome lovely nice super terrific excellent "
    "amazing marvellous marvelous fabulous splendid thanks thank good beautiful joy yay helpful "
    "bravo typical".split()
)
_FILLER = frozenset(
    ". ! \n oh ah well just really so very that thats s it is its i m am im a lot then yeah yes "
    "yep wow how you if much job work one absolutely simply all for nothing".split()
)
_CURT = _ASSENT | _PRAISE | _FILLER
_LONGEST_CURT = 8  # words and stops
_TROUBLE = frozenset(
    "fail fails failed failing failure error errors crash crashes crashed crashing broke broken "
    "breaks still again same not t no nope nothing cannot unable declined rejected denied timed "
    "froze frozen hangs stuck wrong unavailable unfortunately".split()
)
_FAILURE = re.compile(
    r"\b(?:fail|error|crash|broke|breaks|declined|rejected|denied|timed out|froze|hangs|stuck"
    r"|unable|unavailable|went wrong|no (?:luck|change|good|joy)|nothing (?:happen|change|work)"
    r"|same (?:thing|problem|issue|result)|still (?:no|is|does|wo|ca|down|the same)"
    r"|(?:not|n't) (?:\w+ )?(?:work|help|load|fix|open|start|go through|connect|find|process|able))"
)
_SUCCESS = re.compile(
    r"(?<!not )(?<!n't )(?<!never )\b(?:worked|works now|working now|now works|fixed|resolved"
    r"|solved|sorted|succeeded|successful|went through|refunded|did it|all set)"
)
_OUTCOMES = frozenset(
    "worked works working fixed resolved solved sorted succeeded successful successfully through "
    "refunded did set".split()
)

QUARREL = 0.4  # tension from which assent is grudging
REPEATED_FAILURES = 1.6  # more than one recent failure
WITHDRAWAL = "WITHDRAWAL"
_MEANT = {
    SARCASM: {"valence": -0.5, "arousal": 0.45, "intent": -0.3},
    WITHDRAWAL: {"valence": -0.35, "arousal": 0.25, "intent": -0.6},
}


def meant(
    words: list[str], reading: Reading, tension: float, setbacks: float
) -> tuple[dict[str, float], str | None]:
    """The line's dimensions in its context, and the flag that says why they changed."""
    soured = tension >= QUARREL or setbacks >= REPEATED_FAILURES
    if not soured or len(words) > _LONGEST_CURT or not _CURT.issuperset(words):
        return reading.dimensions, None
    if not _PRAISE.isdisjoint(words):
        flag = SARCASM
    elif not _ASSENT.isdisjoint(words):
        flag = WITHDRAWAL
    else:
        return reading.dimensions, None
    return reading.dimensions | _MEANT[flag], flag


def setbacks_after(setbacks: float, lower: str, words: list[str], failed_tools: int) -> float:
    """A fading count of failures, which a success wipes out."""
    if not _TROUBLE.isdisjoint(words) and _FAILURE.search(lower):
        return setbacks * 0.93 + max(failed_tools, 1)
    if setbacks and not _OUTCOMES.isdisjoint(words) and _SUCCESS.search(lower):
        return 0.0
    return setbacks * 0.93 + failed_tools


# ---- How hard a line pushes each dimension

_OWN_WORDS = 0.5  # the share of what a speaker expresses that becomes their state
_LOW = 0.2  # of valence below zero: from here on, a listener is wholly low
_REPAIRED = 0.4  # the share of the hurt that a first apology mends


def speaker_push(said: Mapping[str, float], acts: Acts) -> Push:
    """Sympathy names somebody else's pain, so it does not lower the one who offers it."""
    get, own = said.get, _OWN_WORDS * (1 - max(acts.support, 0.6 * acts.apology))
    return (
        own * get("valence", 0.0),
        own * (get("arousal", RESTING_AROUSAL) - RESTING_AROUSAL),
        own * get("dominance", 0.0),
        _OWN_WORDS * get("urgency", 0.0),
        own * get("gravity", 0.0),
        own * get("self_worth", 0.0),
        _OWN_WORDS * get("intent", 0.0),
    )


def listener_push(said: Mapping[str, float], acts: Acts, mood: float) -> Push:
    """What is aimed at the listener counts for most, and a mood is mildly catching.

    `mood` is the listener's valence. Someone who is low feels heard when the line is as grave as
    they are, and is not lifted by cheer.
    """
    get, (attack, support, praise, apology) = said.get, acts
    valence, intent, gravity = get("valence", 0.0), get("intent", 0.0), get("gravity", 0.0)
    low = min(-mood / _LOW, 1.0) if mood < 0 else 0.0
    caught = 0.2 * (1 - low) * (1 - max(support, apology) if valence < 0 else 1.0)
    heard = 0.12 * low * (1 - attack) * (2 * gravity - valence)
    praise *= 1 - 0.9 * low
    excitement = get("arousal", RESTING_AROUSAL) - RESTING_AROUSAL
    return (
        caught * valence + heard + 0.3 * support + 0.15 * praise + 0.06 * intent - 0.45 * attack,
        caught * excitement + 0.4 * attack - 0.25 * support - 0.2 * apology,
        0.1 * support - 0.2 * attack - 0.1 * get("dominance", 0.0),
        0.3 * get("urgency", 0.0) - 0.15 * support,
        0.2 * gravity,
        0.15 * support + 0.35 * praise - 0.45 * attack,
        0.15 * intent + 0.25 * support + 0.15 * praise + 0.1 * apology - 0.35 * attack,
    )


def repaired(state: State, temperament: Temperament, apology: float) -> State:
    """Part of the way back to the baseline, on the dimensions that a quarrel lowers."""
    share, rest = _REPAIRED * apology, temperament.baseline
    return state._replace(
        **{
            name: now + share * max(getattr(rest, name) - now, 0.0)
            for name in ("valence", "self_worth", "intent")
            for now in [getattr(state, name)]
        }
    )


# ---- What a person should look at, and what whoever answers next should know

IN_DISTRESS = "DISTRESS"  # the flag for distress that no pattern names
_SIGNS = (IN_DISTRESS, *DISTRESS_PATTERNS)
_TREND = 1.1  # more than one recent sign
_ALREADY_LOW = -0.3
_REPEATED = 1.1
_HINTS = {
    "VICTIMIZATION": (
        "{name} feels wronged. Acknowledge what happened before you advise or explain.",
        "{name} keeps coming back to being wronged. Say that you take it seriously, and ask "
        "what would help.",
    ),
    "CALLING_OUT": (
        "{name} is confronting you. Answer the point itself, own what is yours, and do not defend.",
        "{name} has confronted you again. Stop explaining, own it, and offer one concrete step.",
    ),
}


def concerns(
    reading: Reading, found: Mapping[str, float], loads: Mapping[str, float], valence: float
) -> list[str]:
    """The signs of distress in a line that are a trend: not the first, or from someone already low.

    Someone who calls themselves nothing is never left to say it twice.
    """
    signs = [name for name in _SIGNS if name in found] if reading.shows_distress else []
    if "APOLOGY" in found:  # "it was my fault" is then only owning up
        signs = [name for name in signs if name != "SELF_BLAME"]
    trend = sum(loads.get(name, 0.0) for name in _SIGNS) >= _TREND
    return signs if trend or valence <= _ALREADY_LOW or "SELF_NULLIFY" in signs else []


def hints(speaker: str, found: Mapping[str, float], loads: Mapping[str, float]) -> list[str]:
    name = "The user" if speaker == "user" else speaker
    return [
        wordings[loads[pattern] >= _REPEATED].format(name=name)
        for pattern, wordings in _HINTS.items()
        if pattern in found
    ]
