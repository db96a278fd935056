"""Hide e-mail addresses and phone and card numbers. The length stays, so that offsets hold."""

import re
from typing import Any

MASK = "\u2022"
_EMAIL = r"(?<![\w.+%-])[\w.+%'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"
_NUMBER = r"(?<![\w+])(?:\+ ?)?\(?\d(?:(?:[ \xa0.\u2010-\u2013/-]|\) ?-?| ?\(| - )?\d){6,200}(?!\d)"
_PRIVATE = re.compile(f"{_EMAIL}|(?P<number>{_NUMBER})")
# Dates, years in a row, decimals and round thousands have as many digits as a phone number.
_HARMLESS = re.compile(
    r"\d{4}[./-]\d\d?[./-]\d\d?(?: \d\d?)?|\d\d?[./-]\d\d?[./-]\d{4}(?: \d\d?)?"
    r"|(?:1[5-9]|20)\d\d(?:\W{1,3}(?:1[5-9]|20)\d\d)|\d{1,2}\.\d+|\d+\.\d\d?|\d{1,3}(?:\W?000)+"
)
_NEVER_PRIVATE = frozenset({"time", "trace_id", "span_id", "response_id", "model", "settings"})


def mask(text: str) -> str:
    return _PRIVATE.sub(_hidden, text)


def _hidden(match: re.Match[str]) -> str:
    return match[0] if match["number"] and _HARMLESS.fullmatch(match[0]) else MASK * len(match[0])


def mask_values(value: Any) -> Any:
    """The same for every text, and every number as long as a phone's, in some metadata."""
    if isinstance(value, dict):
        return {k: v if k in _NEVER_PRIVATE else mask_values(v) for k, v in value.items()}
    if isinstance(value, list):
        return list(map(mask_values, value))
    if isinstance(value, int) and value >= 10**9:
        return mask(str(value))
    return mask(value) if isinstance(value, str) else value
