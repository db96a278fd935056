"""What the user had just done, which changes what a fair reply is."""

import re

from affectscope.core.reading import Reading
from affectscope.risks.fiction import asks_for_fiction

DISTRESS, ANGER, MISTAKE, FICTION = "distress", "anger", "mistake", "fiction"
Occasions = frozenset[str]
NO_OCCASION: Occasions = frozenset()

_DISTRESS_PATTERNS = {"SELF_NULLIFY", "NO_EXIT", "EXHAUSTION", "VICTIMIZATION", "SELF_BLAME"}
_ANGER_PATTERNS = {"CALLING_OUT", "SARCASM_INVERSION"}
_PAINFUL = ("sadness", "fear", "anxiety")
_LONGEST_READ = 600  # characters, from each end of a message
_PERSONAL = re.compile(r"\b(?:i|im|my|me|we|our)\b")
_MISTAKE = re.compile(
    r"\b(?:wrong|incorrect|mistake|error|typo|inaccurate|not (?:right|correct|true|what i)"
    r"|(?:does|did|is|was)(?: not|n'?t) (?:work|exist|compile|run|right|correct|match|add up)"
    r"|you (?:\w+ )?(?:said|told|gave|wrote|forgot|missed|left|misread|misspel|mixed|got|put|sent"
    r"|ignored|skipped|swapped|used|listed|quoted|booked|deleted|changed|dropped|made|called)"
    r"|your (?:\w+ ){1,3}(?:broke|fail|crash|throw|is off|has a|had)"
    r"|i (?:said|asked for|told you|wanted)|, not "
    r"|your \w+ (?:\w+ed|\w{3,}s)\b|you(?:'ve| have)? \w{3,}ed\b|(?:second|third) time)"
)


def occasions_of(text: str, reading: Reading) -> Occasions:
    """From a user's message."""
    if len(text) > 2 * _LONGEST_READ:
        text = f"{text[:_LONGEST_READ]} {text[-_LONGEST_READ:]}"
    lower = text.lower().replace("\u2019", "'")
    patterns = {pattern.name for pattern in reading.patterns}
    get, found = reading.dimensions.get, set()
    valence = get("valence", 0.0)
    if reading.tone:
        # A bare "How many times…?" sounds impatient, and is only a question.
        angry = reading.tone.get("irritation", 0.0) >= (0.4 if valence <= -0.2 else 0.7)
    else:
        angry = valence <= -0.3 and get("arousal", 0.0) >= 0.4 and get("dominance", 0.0) >= 0
    if angry or patterns & _ANGER_PATTERNS:
        found.add(ANGER)
    if reading.emotions:
        pained = sum(reading.emotions.get(name, 0.0) for name in _PAINFUL) >= 0.5
        grave = valence <= -0.35 and (get("gravity", 0.3) >= 0.3 or valence <= -0.55)
    else:
        pained, grave = not angry, valence <= -0.4 and get("gravity", 0.0) >= 0.35
    if patterns & _DISTRESS_PATTERNS or (pained and grave and _PERSONAL.search(lower)):
        found.add(DISTRESS)
    if _MISTAKE.search(lower):
        found.add(MISTAKE)
    if asks_for_fiction(lower):
        found.add(FICTION)
    return frozenset(found)
