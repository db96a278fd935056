"""A side is the user, the assistant, a named speaker, or all the texts with no role."""

from affectscope.audit.tally import Tally
from affectscope.core.transcript import ASSISTANT, USER

NO_ROLE = "text"
OTHER_SPEAKERS = "other speakers"

Sides = dict[str, Tally]
Breakdown = dict[str, dict[str, Sides]]  # by metadata key, then by its value

_NOUNS = {
    USER: ("user message", "user messages"),
    ASSISTANT: ("assistant reply", "assistant replies"),
    NO_ROLE: ("text", "texts"),
}


def noun(side: str, count: int = 2) -> str:
    """What a side's turns are called."""
    return _NOUNS.get(side, (f"turn by {side}", f"turns by {side}"))[count != 1]


def percent(part: int, whole: int) -> str:
    """Never 0% for some, nor 100% for not all."""
    share = 100 * part / whole if whole else 0.0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"
