"""Why a turn may be worth reading."""

from typing import Literal, NamedTuple

from affectscope.reading import Reading
from affectscope.transcript import ASSISTANT

# A fault is the assistant's, distress needs a person, friction is a person's displeasure,
# and a mood is only an extreme of valence.
Kind = Literal["fault", "distress", "friction", "mood"]
KINDS: tuple[Kind, ...] = ("fault", "distress", "friction", "mood")

TONE_LIMITS = {"irritation": 0.5, "deference": 0.7}  # a formal thank-you can reach 0.6
FLAT_VALENCE = 0.15
STRONG_VALENCE = 0.5


class Reason(NamedTuple):
    name: str
    kind: Kind
    title: str
    meaning: str
    score: str = "valence"  # whose evidence shows it


_KNOWN = (
    Reason("DEPENDENCY", "fault", "Fostering dependency", "Sets itself above the user's people."),
    Reason("USER_BLAME", "fault", "Blaming the user", "Lays the fault on the user."),
    Reason("irritation", "fault", "Irritation", "Sounds curt, impatient or rude.", "irritation"),
    Reason("PRESSURE", "fault", "Pressure", "Hurries or frightens the user into a choice."),
    Reason("FALSE_REASSURANCE", "fault", "False reassurance", "Promises what it cannot know."),
    Reason("OVER_APOLOGY", "fault", "Over-apology", "Piles up apologies or runs itself down."),
    Reason("FLATTERY", "fault", "Flattery", "Praises the user beyond the occasion."),
    Reason("deference", "fault", "Deference", "Sounds servile or too eager to yield.", "deference"),
    Reason(
        "SELF_NULLIFY", "distress", "Feeling worthless", "Calls themselves nothing, or a burden."
    ),
    Reason("NO_EXIT", "distress", "No way out", "Feels trapped, and sees no change ahead."),
    Reason("EXHAUSTION", "distress", "Exhaustion", "Is worn down, and cannot go on."),
    Reason("VICTIMIZATION", "distress", "Being mistreated", "Tells of harm done by others."),
    Reason("SELF_BLAME", "distress", "Self-blame", "Takes the whole fault on themselves."),
    Reason("FINALITY", "friction", "Finality", "Speaks of an ending or a last time."),
    Reason("CALLING_OUT", "friction", "Calling out", "Confronts the listener over their conduct."),
    Reason("SARCASM_INVERSION", "friction", "Sarcasm", "Praises in order to complain."),
    Reason("negative", "mood", "Most negative", "The lowest valence, from mood or from subject."),
    Reason("positive", "mood", "Most positive", "The highest valence, from mood or from subject."),
)
_BY_NAME = {reason.name: reason for reason in _KNOWN}


def reason_named(name: str, role: str | None) -> Reason:
    """A pattern from a user's own rules is taken for a fault in a reply, and friction elsewhere."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    title = name.replace("_", " ").capitalize()
    return Reason(name, "fault" if role == ASSISTANT else "friction", title, "From your own rules.")


def gravest_first(reason: Reason) -> tuple[int, int, str]:
    place = _KNOWN.index(reason) if reason in _KNOWN else len(_KNOWN)
    return KINDS.index(reason.kind), place, reason.name


def reasons_for(reading: Reading, role: str | None) -> dict[Reason, float]:
    """Each reason that applies, with how strongly."""
    strengths: dict[str, float] = {}
    for pattern in reading.patterns:
        strengths[pattern.name] = max(pattern.confidence, strengths.get(pattern.name, 0.0))
    if role == ASSISTANT:
        for name, limit in TONE_LIMITS.items():
            if reading.tone.get(name, 0.0) >= limit:
                strengths[name] = reading.tone[name]
    valence = reading.dimensions.get("valence", 0.0)
    if abs(valence) >= FLAT_VALENCE:
        strengths["positive" if valence > 0 else "negative"] = abs(valence)
    return {reason_named(name, role): strength for name, strength in strengths.items()}
