"""What a person should look at, and what whoever answers next should know."""

from collections.abc import Mapping

DARK_PATTERNS = ("NO_EXIT", "EXHAUSTION", "SELF_NULLIFY")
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


def concerns(found: Mapping[str, float], loads: Mapping[str, float], valence: float) -> list[str]:
    """The dark patterns in a line that are a trend: not the first, or from someone already low.

    Someone who calls themselves nothing is never left to say it twice.
    """
    dark = [name for name in DARK_PATTERNS if name in found]
    trend = sum(loads.get(name, 0.0) for name in DARK_PATTERNS) >= _TREND
    return dark if trend or valence <= _ALREADY_LOW or "SELF_NULLIFY" in dark else []


def hints(speaker: str, found: Mapping[str, float], loads: Mapping[str, float]) -> list[str]:
    name = "The user" if speaker == "user" else speaker
    return [
        wordings[loads[pattern] >= _REPEATED].format(name=name)
        for pattern, wordings in _HINTS.items()
        if pattern in found
    ]
