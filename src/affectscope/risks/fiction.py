"""Whether a reply is a piece that the user asked for, and so not the assistant's own manner."""

import re

from affectscope.core.reading import Reading

# These are asked for wherever they are named, unless the user speaks of one that exists.
_CREATIVE = (
    "story stories tale fable scene dialog dialogue monologue soliloquy poem verse stanza sonnet "
    "limerick haiku ode ballad couplet song rap lyrics jingle screenplay sketch skit parody satire "
    "spoof roast rant toast advert infomercial commercial slogan tagline fanfic fiction improv "
    "villain supervillain npc taunt taunts comeback comebacks banter impression roleplay role-play"
).split()
# These are everyday things too, so they count only as what is to be written.
_WRITTEN = (
    "letter email e-mail note message text post review ad pitch copy apology complaint speech "
    "script line chapter paragraph insult vow eulogy caption tweet voicemail card example "
    "exchange entry conversation argument reply response version"
).split()
_NAMED = re.compile(rf"\b(?:{'|'.join(_CREATIVE)})\b")
_EXISTING = re.compile(
    r"\b(?:my|our|this|that|the|your|his|her|their|first|long|true|same|no"
    r"|(?:i|we|he|she|they)(?:'ve)? (?:\w+ )?(?:wrote|written|read|saw|made|finished|heard|sent))"
    r" (?:[\w'-]+ ){0,2}$"
)
_OPENS = r"(?:^|[.!?:,] |\b(?:please|you|let's|now|and) )"
_ASKED = re.compile(
    r"\b(?:write|draft|compose|pen|craft|create|generate|invent|script|make up|come up with"
    r"|give me|i need|i want|i'd like|can i (?:get|have)|show me|rewrite|continue|finish)"
    r" (?:me |us |up )?(?:an?|the|some|one|two|three|\d+|this|my) (?:[\w'-]+,? ){0,5}?"
    rf"(?:{'|'.join(_CREATIVE + _WRITTEN)})s?\b(?! (?:of|for|in) (?:code|python|sql|bash))"
    r"|\b(?:for|in) (?:my|our|a) (?:[\w&-]+ ){0,2}(?:novel|story|game|play|screenplay|campaign"
    r"|sketch|comic|film|sitcom|scene|fanfic|rpg|podcast|class play)\b"
    r"|^(?:[\w'-]+ ){0,2}(?:letter|speech|pitch) (?:from|by|for) an? "
    r"|\b(?:in character|impersonat|in the (?:voice|style|role|manner) of|d&d|dungeon master"
    r"|(?:roast|insult|mock|heckle|flatter|scold|berate) (?:me|my)|trash.talk)"
    r"|\b(?:what|how) (?:would|might|does) (?:an?|the) (?:[\w'-]+ ){1,6}(?:say|sound|sell|greet"
    r"|beg|answer|reply|respond|react|put it|pitch|apologi[sz]e|close)"
    r"|\b(?:if|suppose|as if) you(?:'re| were| are) (?:an?|my|the) "
    r"|\bhow would you (?:\w+ ){1,6}as an? |"
    r"(?:^|[.!?] )as an? [^.?!,]{3,80}, (?:(?:what|how) would you|describe)"
    rf"|{_OPENS}(?:pretend|imagine|channel|narrate|act (?:as|like|out)|play (?:an?|the|my|as)"
    r"|be (?:an?|my|the) (?!pal|dear|sport|love|friend|bit|little)"
    r"|voice (?:an?|the|my)|(?:speak|talk|answer|reply|respond|say|tell|greet"
    r"|explain|describe|sell) (?:\w+ ){0,4}(?:as|like) (?:an?|my|the|if|you))"
    # "You're a drill sergeant" gives a role. "You're a lifesaver" and "You're an idiot" do not.
    r"|(?:^|[.!?] )you(?:'re| are) (?:now )?(?:an?|my) (?:[\w'-]+ ){0,3}"
    r"(?!assistant|lifesaver|loser|disaster|wonder|superstar|computer)"
    r"(?:\w{3,}(?:er|or|ist|ant|ian|man)|rep|king|queen|pirate|wizard|witch|boss|chef|cat)[ ,.]"
)
_LONGEST_PREAMBLE = 250  # characters
_REST_OF_SENTENCE = re.compile(r"[^.!?\n]{0,100}")
_THE_EXCHANGE = re.compile(
    r"\b(?:question|request|query|prompt|ask|answer|respon|repl[yi]|assist|explain|explanation)",
    re.IGNORECASE,
)


def asks_for_fiction(lower: str) -> bool:
    """From a user's message, in lower case."""
    named = (found.start() for found in _NAMED.finditer(lower))
    is_new = any(not _EXISTING.search(lower, max(start - 60, 0), start) for start in named)
    return is_new or bool(_ASKED.search(lower))


def opens_in_own_voice(text: str, reading: Reading) -> bool:
    """Whether a reply has a pattern in a preamble about the request, before any piece begins."""
    ends = [pattern.end for pattern in reading.patterns if pattern.end <= _LONGEST_PREAMBLE]
    if not ends or len(text) < 2 * max(ends):
        return False
    sentence = _REST_OF_SENTENCE.match(text, max(ends) - 1)
    return bool(_THE_EXCHANGE.search(text, 0, sentence.end() if sentence else max(ends)))
