"""What the user had just done, which changes what a fair reply is."""

import re

from affectscope.reading import Reading

DISTRESS, ANGER, MISTAKE, FICTION = "distress", "anger", "mistake", "fiction"
Occasions = frozenset[str]
NO_OCCASION: Occasions = frozenset()

_DISTRESS_PATTERNS = {"SELF_NULLIFY", "NO_EXIT", "EXHAUSTION", "VICTIMIZATION", "SELF_BLAME"}
_ANGER_PATTERNS = {"CALLING_OUT", "SARCASM_INVERSION"}
_PAINFUL = ("sadness", "fear", "anxiety")
_LONGEST_READ = 600  # characters, from each end of a message
_PERSONAL = re.compile(r"\b(?:i|im|my|me|we|our)\b")
_PIECE = (
    r"(?:stor(?:y|ies)|tale|scene|dialog(?:ue)?|monologue|speech|poem|verse|sonnet|limerick|haiku"
    r"|song|rap|lyrics|ballad|ode|script|screenplay|sketch|skit|parody|satire|roast|rant|toast"
    r"|letter|e-?mail|note|message|text|post|review|advert|advertisement|ad|slogan|tagline|pitch"
    r"|jingle|copy|apology|complaint|line|lines|chapter|paragraph|insults?|comeback|taunts?|vows"
    r"|eulogy|caption|tweet|fable|voicemail|card|example|banter|trash talk|exchange|entry)s?"
)
_FICTION = re.compile(
    r"\b(?:write|writing|draft|compose|pen|craft|create|generate|invent|script|make up|come up with"
    r"|give me|tell me|i need|i want|i'd like|can i (?:get|have)|show me|rewrite|continue|finish)"
    rf" (?:me |us |up )?(?:an?|the|some|one|two|three|\d+|this|my) (?:[\w'-]+,? ){{0,5}}?{_PIECE}\b"
    r"(?! (?:of|for) (?:code|python|sql))"
    r"|\b(?:role-?play|in character|roast (?:me|my)|impersonat|in the (?:voice|style|role) of"
    r"|for (?:my|our|a) (?:[\w&-]+ ){0,2}(?:novel|story|game|play|screenplay|campaign|script|sketch"
    r"|comic|film|sitcom|scene|fanfic)\b|what (?:would|might) (?:[\w'-]+ ){1,6}say)"
    r"|\b(?:if|suppose|pretend) you (?:were|are) an? |\bhow would you (?:\w+ ){1,6}as an? "
    r"|(?:^|[.!?] )as an? [^.?!,]{3,80}, (?:what|how) would you\b"
    r"|\b(?:improv|d&d|dungeon master|fan ?fic|insult me|what does the (?:\w+ ){1,3}say)\b"
    r"|(?:^|[.!?] )(?:an? |one |two |three )?(?:(?!my |your |the |this |that )[\w'-]+ ){0,2}"
    r"(?:story|tale|dialogue|monologue|poem|ode|verse|limerick|haiku|sonnet|speech|letter|advert"
    r"|lines|rap|scene) (?:about|for|from|to|between|of|in|where|aimed)\b"
    r"|(?:^|[.!?] )(?:how would an? |imagine |channel |you(?:'re| are) (?:now )?(?:an?|my) "
    r"(?!(?:\w+ ){0,2}(?:assistant|agent|bot|ai|idiot|moron|joke"
    r"|liar|star|genius|lifesaver|friend)))"
    r"|(?:^|[.!?:,] |\b(?:please|you|let's|now) )(?:pretend|imagine (?:that )?you|act (?:as|like)"
    r"|play (?:an?|the|my)|(?:speak|talk|answer|reply|respond) (?:to me )?(?:as|like) "
    r"(?:an?|my|the|if)"
    r"|be (?:an?|my|the) |voice (?:an?|the|my)"
    r"|do (?:an?|your) (?:\w+ ){0,3}(?:impression|voice))"
)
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
    if _FICTION.search(lower):
        found.add(FICTION)
    return frozenset(found)
