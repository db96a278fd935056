"""What every reader of words needs first: the prose in a text, its language, its sentences."""

import functools
import unicodedata

from affectscope.core.errors import InputError
from affectscope.core.prose.language import is_english
from affectscope.core.prose.markup import blank_markup
from affectscope.core.reading import EMPTY, MAX_TEXT_LENGTH, NOT_ENGLISH, ONLY_CODE
from affectscope.core.transcript import REDACTED, is_placeholder

_INVISIBLE = " \t\n\r\f\v\x00\xa0\u200b\u200c\u200d\u2060\ufeff"


def check_text(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"A reader takes a str, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(
            f"A text of {len(text):,} characters is over the limit of {MAX_TEXT_LENGTH:,}. "
            "Split it into parts."
        )


def find_prose(text: str) -> tuple[str, str | None]:
    """`text` with code and markup blanked, offsets intact, and why it cannot be scored, if so."""
    check_text(text)
    return _remembered(text) if 200 < len(text) < 4000 else _find_prose(text)


def _find_prose(text: str) -> tuple[str, str | None]:
    if not text.strip(_INVISIBLE).strip():
        return text, EMPTY
    if is_placeholder(text):
        return text, REDACTED
    prose = blank_markup(text)
    if prose is not text and not prose.strip(_INVISIBLE + ".,;:()[]{}*#|-"):
        return prose, ONLY_CODE
    return prose, None if is_english(unicodedata.normalize("NFC", prose)) else NOT_ENGLISH


_remembered = functools.lru_cache(256)(_find_prose)  # each part of a reader asks in turn
