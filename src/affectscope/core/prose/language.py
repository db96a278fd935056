"""Whether a text is English. Detection libraries cost more than a whole rules reading,
and call "ok" or "thx" foreign, so this counts common words instead.
"""

import functools
import re
from pathlib import Path

# Frequent in English, and in no other major language.
_TELLTALES = frozenset(
    "the and you that this with it have not what your they be would but how it's i'm don't just "
    "from about there she his when been very really".split()
)
_WORD = re.compile(r"(?<![@#\w])[^\W\d_]+(?:['\u2019][a-z]{1,2}\b)?")
_LAST_LATIN_LETTER = "\u024f"
_LATIN_ADDITIONS = ("\u1e00", "\u1eff")
_SAMPLE = 20_000  # characters; enough to tell, however long the text


@functools.cache
def english_words() -> frozenset[str]:
    return _word_list("english.txt")


@functools.cache
def foreign_words() -> frozenset[str]:
    return _word_list("foreign.txt")


def is_english(prose: str) -> bool:
    """Doubt goes to English: names, numbers, slang and emoji pass."""
    if len(prose) > _SAMPLE:
        prose = " ".join(prose.split())
        middle = max(len(prose) - _SAMPLE, 0) // 2
        prose = prose[middle : middle + _SAMPLE]
    chunks = prose.lower().split()
    if prose.isascii():
        known_chunks = sum(map(english_words().__contains__, chunks))
        if known_chunks * 2 >= len(chunks) and foreign_words().isdisjoint(chunks):
            return True
        if known_chunks * 3 >= len(chunks) and len(_TELLTALES.intersection(chunks)) > 1:
            return True

    english = foreign = unknown = 0.0
    known, known_foreign = english_words(), foreign_words()
    for word in _WORD.findall(prose):
        lower = word.lower().replace("\u2019", "'")
        if lower in known:
            # Short words are shared by many languages.
            english += 1 if len(lower) > 3 or lower in _TELLTALES else 0.5
        elif lower in known_foreign:
            foreign += 1
        elif not word.isascii() and not _is_latin(word):
            # One run of Chinese or Thai holds many words; a lone letter is maths or a face.
            foreign += len(word) / 3 if len(word) > 1 else 0
        elif word.islower():
            foreign += 0 if word.isascii() else 0.7
            unknown += 1
    if foreign > english and (foreign + unknown / 2) * 4 >= len(chunks):
        return False
    return unknown < 4 or (english - foreign) * 5 > unknown


def _is_latin(word: str) -> bool:
    low, high = _LATIN_ADDITIONS
    return all(c <= _LAST_LATIN_LETTER or low <= c <= high or c == "\u2019" for c in word)


def _word_list(name: str) -> frozenset[str]:
    return frozenset(Path(__file__).with_name(name).read_text(encoding="utf-8").split())
