"""Cut prose into tokens, and spell each the one way that the rules know it."""

import re

from affectscope.core.prose.sentences import LINE_END, STOP

_EMOJI = "\u2190-\u2bff\U0001f000-\U0001f3fa\U0001f400-\U0001faff"
TOKEN = re.compile(
    rf"""(
        [a-zA-Z]++(?=[ ,!?])  # most tokens, and the quickest way to match them
      | (?![ ])(?:
        [^\W_]++(?:['\u2019\u02bc`\u00b4*]{{1,3}}[^\W_]++|(?<=\d)[.,:]\d++|(?<=\b[ei])\.[ge]\.)*+
      | {STOP}[.!?…]*+(?:(?<=\.)(?<!\.\.)[a-z]{{1,4}}\b(?![ ][a-z]+[ ]))?
      | [#@]\w++
      | (?:>?[:;=]['\u2019]?-?(?:\)+|\(+|[DPpOo3/\\|\]\[*])|</?3+|\^_*\^|-_+-|>[._]<|\(:|\):)
        (?![^\W_])
      | (?<!\w)/s\b
      | [,;:(){_EMOJI}\u2014\u2013] | -(?<!\w-)-*+
      | {LINE_END}
    ))""",
    re.VERBOSE | re.MULTILINE,
)
EMOJI = re.compile(f"[{_EMOJI}]|[>:;=<^(-].*[^-]|-_+-")
_APOSTROPHES = str.maketrans("\u2019\u02bc`\u00b4", "''''")
_CLITICS = {"n't": "not", "'m": "am", "'re": "are", "'ve": "have", "'ll": "will", "'d": "would"}
_TAKES_IS = frozenset("it that he she there here what who how where this everything everyone "
                      "nothing nobody something someone everybody why life".split())  # fmt: skip
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|_")
_DRAWN_OUT = re.compile(r"([a-z])\1{2,}")
_RESPELLINGS = {
    "can't": "can not", "cannot": "can not", "cant": "can not", "won't": "will not",
    "wont": "will not", "shan't": "will not", "ain't": "is not", "aint": "is not",
    "let's": "let us", "im": "i am", "ive": "i have", "youre": "you are", "youve": "you have",
    "youll": "you will", "youd": "you would", "theyre": "they are", "theyve": "they have",
    "its": "it is", "thats": "that is", "theres": "there is", "whats": "what is",
    "hes": "he is", "shes": "she is", "gonna": "going to", "wanna": "want to",
    "gotta": "got to", "kinda": "kind of", "sorta": "sort of", "dunno": "do not know",
    "idk": "i do not know", "idc": "i do not care", "imma": "i will", "lemme": "let me",
    "gimme": "give me", "noone": "no one", "u": "you", "ur": "your", "r": "are", "y'all": "you",
    "pls": "please", "plz": "please", "thx": "thanks", "thanx": "thanks", "ty": "thanks",
    "luv": "love", "gr8": "great", "cuz": "because", "bc": "because", "coz": "because",
    "tho": "though", "rn": "right now", "n": "and", "okay": "ok",
    "finna": "going to", "boutta": "about to", "tryna": "trying to",
    "\u2014": "-", "\u2013": "-", "…": "...",
    **{
        verb + "nt": verb + " not"
        for verb in "do does did is are was were has have had could would should".split()
    },
}  # fmt: skip


def respell(token: str) -> list[str]:
    """Lower case, with contractions written out and marks reduced to their kind."""
    if token.startswith("#"):
        return [key for part in _CAMEL_HUMP.split(token[1:]) if part for key in respell(part)]
    key = token.lower()
    if not key.isalpha():
        key = key.translate(_APOSTROPHES)
    if key in _RESPELLINGS:
        return _RESPELLINGS[key].split()
    if key.isalnum():
        return [key]
    if key[0] in ".!?…":
        return [_end_mark(key)]
    if not key[0].isalnum():
        return [key if key[0] == "@" else re.sub(r"(.)\1+$", r"\1", key)]
    for clitic, word in _CLITICS.items():
        if key.endswith(clitic) and key != clitic:
            return [*respell(key.removesuffix(clitic)), word]
    if key.endswith("'s"):
        return [key[:-2], "is" if key[:-2] in _TAKES_IS else "'s"]
    return [key]


def _end_mark(marks: str) -> str:
    if marks[-1].isalpha():
        return marks  # a file's suffix or a domain, which ends no sentence
    if "?" in marks:
        return "?" if len(marks) == 1 else "?!"
    if "!" in marks:
        return "!" if len(marks) == 1 else "!!"
    return "." if marks == "." else "..."


def keys_of(text: str) -> list[str]:
    return [key for token in TOKEN.findall(text) for key in respell(token)]


def shortenings(key: str) -> list[str]:
    """What a drawn-out word may be: "goooood" is "good" or "god"."""
    if not _DRAWN_OUT.search(key):
        return [key[:-1]] if len(key) > 3 and key[-1] == key[-2] else []
    doubled, single = _DRAWN_OUT.sub(r"\1\1", key), _DRAWN_OUT.sub(r"\1", key)
    last_single = re.sub(r"([a-z])\1+$", r"\1", doubled)
    # A drawn-out ending is nearly always one letter: "sooo", "nooo", "yesss".
    return [last_single, doubled, single] if len(doubled) < 4 else [doubled, last_single, single]
