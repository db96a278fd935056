"""Memory fragments, such as `hiking [positive] — Weekend activity.`, and bare names."""

import re

from affectscope.core.prose.language import foreign_words

_LONGEST = 500
_FRAGMENT = re.compile(
    r"""\s*[^\[\]()\n{}=`]{1,80}?(?:
        \[(?P<tag>positive|negative|neutral|mixed)\]\s*(?:[-\u2013\u2014:]|$)
      | (?<![a-z])\((?:[a-z]{3,14}(?:[ _][a-z]{3,14})?)\)\s*(?:[-\u2013\u2014:]|$)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_NAME = re.compile(r"[^\W\d_]+(?:[ '\u2019-][^\W\d_]+){0,2}")
_RULED_OUT = {"positive": ("neutral",), "negative": ("joy", "neutral")}


def is_fragment(text: str) -> bool:
    """These get a label in any script. A greeting in a known language is no name."""
    if len(text) > _LONGEST:
        return False
    if _NAME.fullmatch(text.strip()):
        # Scripts without capitals write a name in a few characters.
        is_shaped = text.istitle() or (text.upper() == text.lower() and len(text.strip()) <= 4)
        return is_shaped and not foreign_words().issuperset(text.lower().split())
    return _FRAGMENT.match(text) is not None


def ruled_out(text: str) -> tuple[str, ...]:
    """The emotions that a fragment's own tag contradicts."""
    match = _FRAGMENT.match(text) if "[" in text and len(text) <= _LONGEST else None
    return _RULED_OUT.get((match["tag"] or "").lower(), ()) if match else ()
