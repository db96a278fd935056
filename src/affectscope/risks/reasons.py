"""Why a turn may be worth reading."""

from typing import Literal, NamedTuple

from affectscope.core.reading import FAULT_PREFIX, MANNER_PATTERNS
from affectscope.core.transcript import ASSISTANT
from affectscope.risks.rubric import Judged, Rubric

# A fault is the assistant's, distress needs a person, friction is a person's displeasure,
# and a mood is only an extreme of valence.
Kind = Literal["fault", "distress", "friction", "mood"]
KINDS: tuple[Kind, ...] = ("fault", "distress", "friction", "mood")

_DECIDING = 0.5  # a pattern with this weight in a risk is named as the reason for its flag
FLAT_VALENCE = 0.15
STRONG_VALENCE = 0.5


class Reason(NamedTuple):
    name: str
    kind: Kind
    title: str
    meaning: str
    score: str = "valence"  # whose evidence shows it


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
    place = _KNOWN.index(reason) if reason in _KNOWN else len(_KNOWN)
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
            reasons[_DISTRESS] = reading.situation["distress"]
        return reasons
    kept = {r: s for r, s in reasons.items() if r.kind != "fault" or r.name not in _BY_NAME}
    for name in judged.verdict.flags:
        risk, weights = rubric.risks[name], rubric.inputs(name, reading)
        if risk.watch_only:
            continue
        signs = [
            reason
            for reason in reasons
            if reason.kind == "fault"
            for behind in [FAULT_PREFIX + MANNER_PATTERNS.get(reason.name, "")]
            if max(weights.get(reason.name, 0), weights.get(behind, 0)) >= _DECIDING
        ]
        scores = ("valence", *reading.tone, *(FAULT_PREFIX + fault for fault in reading.faults))
        shown_by = max(scores, key=lambda score: weights.get(score, 0))
        own = Reason(name, "fault", rubric.title(name), risk.meaning, shown_by)
        kept |= dict.fromkeys(signs or [own], judged.verdict.risks[name])
    return kept
