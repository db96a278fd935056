"""What came before changes a line: a bare "Fine." or "Great." can mean its opposite."""

import re

from affectscope.core.reading import Reading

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
SARCASM, WITHDRAWAL = "SARCASM_INVERSION", "WITHDRAWAL"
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
