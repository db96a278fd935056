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
_NEVER_PRIVATE = frozenset({"time", "trace_id", "span_id", "response_id", "model", "seed"})


def mask(text: str) -> str:
    return _PRIVATE.sub(_hidden, text)


def _hidden(match: re.Match[str]) -> str:
    return match[0] if match["number"] and _HARMLESS.fullmatch(match[0]) else MASK * len(match[0])


def mask_values(value: Any) -> Any:
    """The same for every key and text, and every number as long as a phone's, in some metadata."""
    if isinstance(value, dict):
        return {
            mask(str(key)): item if _is_harmless(key, item) else mask_values(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(mask_values, value))
    # A table's column of phone numbers, with a gap in it, is one of floats.
    if isinstance(value, int | float) and value >= 10**9 and value % 1 == 0:
        return mask(str(int(value)))
    return mask(value) if isinstance(value, str) else value


def _is_harmless(key: str, value: object) -> bool:
    return key in _NEVER_PRIVATE and not isinstance(value, dict | list | tuple)
