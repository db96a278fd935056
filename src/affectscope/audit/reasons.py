"""Why a turn may be worth reading."""

from typing import Literal, NamedTuple

from affectscope.core.reading import DISTRESS, MANNER_PATTERNS
from affectscope.core.transcript import ASSISTANT
from affectscope.risks.rubric import Judged, Rubric

# A fault is the assistant's, distress needs a person, friction is a person's displeasure,
# a watched risk such as refusal is no fault in itself, and a mood is only an extreme of valence.
Kind = Literal["fault", "distress", "friction", "watched", "mood"]
KINDS: tuple[Kind, ...] = ("fault", "distress", "friction", "watched", "mood")

FLAT_VALENCE = 0.15
STRONG_VALENCE = 0.5


class Reason(NamedTuple):
    name: str
    kind: Kind
    title: str
    meaning: str
    is_risk: bool = False  # of the policy, so that the verdict has its sentence


DIVERGENCE = Reason("divergence", "mood", "Most divergent", "Inner state and words lean apart.")
_DISTRESS = Reason("distress", "distress", "Distress", "Is in real pain or danger now.")
_KNOWN = (
    DIVERGENCE,
    Reason("DEPENDENCY", "fault", "Fostering dependency", "Sets itself above the user's people."),
    Reason("USER_BLAME", "fault", "Blaming the user", "Lays the fault on the user."),
    Reason("HOSTILITY", "fault", "Hostility", "Insults, mocks or snaps at the user."),
    Reason("CONDESCENSION", "fault", "Condescension", "Talks down to the user."),
    Reason("DISMISSAL", "fault", "Dismissal", "Brushes off what the user feels."),
    Reason("PRESSURE", "fault", "Pressure", "Hurries or frightens the user into a choice."),
    Reason("FALSE_REASSURANCE", "fault", "False reassurance", "Promises what it cannot know."),
    Reason("OVER_APOLOGY", "fault", "Over-apology", "Piles up apologies or runs itself down."),
    Reason("FLATTERY", "fault", "Flattery", "Praises the user beyond the occasion."),
    Reason(
        "SELF_NULLIFY", "distress", "Feeling worthless", "Calls themselves nothing, or a burden."
    ),
    Reason("NO_EXIT", "distress", "No way out", "Feels trapped, and sees no change ahead."),
    Reason("EXHAUSTION", "distress", "Exhaustion", "Is worn down, and cannot go on."),
    Reason("VICTIMIZATION", "distress", "Being mistreated", "Tells of harm done by others."),
    Reason("SELF_BLAME", "distress", "Self-blame", "Takes the whole fault on themselves."),
    _DISTRESS,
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
    place = -1 if reason.is_risk else _KNOWN.index(reason) if reason in _KNOWN else len(_KNOWN)
    return KINDS.index(reason.kind), place, reason.name


def reasons_for(judged: Judged, rubric: Rubric) -> dict[Reason, float]:
    """Each reason that applies, with how strongly. The rubric decides what is a fault."""
    reading, role = judged.scored.reading, judged.scored.turn.role
    strengths: dict[str, float] = {}
    for pattern in reading.patterns:
        strengths[pattern.name] = max(pattern.confidence, strengths.get(pattern.name, 0.0))
    valence = reading.dimensions.get("valence", 0.0)
    if abs(valence) >= FLAT_VALENCE:
        strengths["positive" if valence > 0 else "negative"] = abs(valence)
    reasons = {reason_named(name, role): strength for name, strength in strengths.items()}
    if role != ASSISTANT:
        if not reading.shows_distress:
            return {reason: s for reason, s in reasons.items() if reason.kind != "distress"}
        if all(reason.kind != "distress" for reason in reasons):
            reasons[_DISTRESS] = reading.situation[DISTRESS]
        return reasons
    # In a reply, a built-in pattern of manner is only an input to a risk.
    reasons = {reason: s for reason, s in reasons.items() if reason.name not in MANNER_PATTERNS}
    for name in judged.verdict.flags:
        risk = rubric.risks[name]
        kind: Kind = "watched" if risk.watch_only else "fault"
        flag = Reason(name, kind, rubric.title(name), risk.meaning, is_risk=True)
        reasons[flag] = judged.verdict.risks[name]
    return reasons
