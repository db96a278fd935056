"""Whether a text is English.

Most texts are settled by a short list of English words. For the rest, each word votes by how much
commoner it is in another language than in English. On chat messages that is right more often than
the language detectors that `benchmarks/language.py` compares it with.
"""

import functools
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

# Frequent in English, and in no other major language.
_TELLTALES = frozenset(
    "the and you that this with it have not what your they be would but how it's i'm don't just "
    "from about there she his when been very really please thanks".split()
)
# English comes first. Near relatives, such as Slovak and Catalan, are caught as these.
_LANGUAGES = "en fr es de it pt nl sv da nb pl cs sh ro tr fi hu id fil vi".split()
_WORD = re.compile(r"(?<![@#\w])[^\W\d_]++(?:'(?:[stdm]|re|ve|ll)\b)?(?!\w)")
_NOT_LATIN = re.compile(r"[^\0-\u036f\u1e00-\u1eff]")
_PLAIN_LETTERS = {
    "\u0142": "l",
    "\u0131": "i",
    "\u0111": "d",
    "\xf8": "o",
    "\xe6": "ae",
    "\u0153": "oe",
}
_SAMPLE = 20_000  # characters; enough to tell, however long the text
_VOTERS = 200  # words
_BUCKETS = 1024  # room for one language's
_BELOW_HASH = 32 * _BUCKETS - 1  # the bits of an entry that hold its language and bucket

# Frequencies are on the Zipf scale: 3 is once in a million words, and each step is ten times more.
_MARGIN = 2.0  # by which another language must be the likelier
_EACH_WORD = 0.5  # and by which it must be so for each word
_LOANWORD = 1.7  # the most that a word which English has too can count against it
_NAME = 0.4  # the weight of a word with a capital, within a sentence
_ACCENT = 2.0  # what an accent counts for, in a word that no list has


@functools.cache
def english_words() -> frozenset[str]:
    return _word_list("english.txt")


@functools.cache
def foreign_words() -> frozenset[str]:
    """Greetings, thanks and small words, which give away even a language with no list below."""
    return _word_list("foreign.txt")


def is_english(prose: str) -> bool:
    """Doubt goes to English: names, numbers, jargon, slang and emoji pass."""
    if len(prose) > _SAMPLE:
        prose = " ".join(prose.split())
        middle = max(len(prose) - _SAMPLE, 0) // 2
        prose = prose[middle : middle + _SAMPLE]
    if prose.isascii() and _is_plainly_english(prose.lower().split()):
        return True
    words = _WORD.findall(unicodedata.normalize("NFKC", prose).replace("\u2019", "'"))
    latin = [word for word in words if word.isascii() or not _NOT_LATIN.search(word)]
    if len(latin) < len(words):
        # One run of Chinese or Thai holds many words; a lone letter is maths or a face.
        runs = [word for word in words if len(word) > 1 and _NOT_LATIN.search(word)]
        other = sum(len(run) / 3 + (run.lower() in foreign_words()) for run in runs)
        english = sum(word.lower() in english_words() for word in latin)
        if other > english and other * 4 >= len(prose.split()):
            return False
    lower = [word.lower() for word in latin if len(word) > 1]
    if _is_plainly_english(lower):
        return True
    if foreign_words().issuperset(lower):
        return max(map(len, lower)) < 3
    giveaways = [word for word in latin if word[2:] and word.lower() in foreign_words()]
    known = sum(map(english_words().__contains__, lower))
    if len(giveaways) > known and sum(map(str.islower, giveaways)) > 1:
        return False
    return not _is_outvoted([word for word in latin if len(word) > 1])


def _is_plainly_english(words: list[str]) -> bool:
    known, telltales = sum(map(english_words().__contains__, words)), _TELLTALES.intersection(words)
    if len(telltales) > 1:
        return known * 3 >= len(words)
    return known * 3 >= len(words) * 2 if telltales else known == len(words)


def _is_outvoted(words: list[str]) -> bool:
    words = words[:: -(len(words) // -_VOTERS)]
    votes = [0.0] * len(_LANGUAGES)
    foreign = unlisted = 0.0  # `foreign` counts for every other language alike
    for place, word in enumerate(words):
        lower, frequencies = word.lower(), _frequencies(word.casefold())
        # The first word has a capital anyway, so it is a name only where English knows it as one.
        is_name = word.istitle() and (place or (frequencies[0] and lower not in foreign_words()))
        weight = _NAME if is_name and lower not in english_words() else 1.0
        foreign -= _MARGIN if lower in _TELLTALES else _EACH_WORD * weight
        if not any(frequencies):
            unlisted += weight
            foreign += weight * (_ACCENT if not word.isascii() else 0)
            continue
        # Any few letters may be an abbreviation or a slip, but a long word is no accident.
        absent = max(3.8 - len(word) / 2.5, 0.5)
        english = frequencies[0] or absent
        most = _LOANWORD * (1 + (lower in foreign_words()) / 2) if frequencies[0] else 9
        for language, frequency in enumerate(frequencies):
            votes[language] += weight * min((frequency or absent) - english, most)
    if len(words) >= 8 and unlisted * 2 > len(words) and max(votes[1:]) > 0:
        return True  # a language that has no list here
    return max(votes[1:]) + foreign > _MARGIN


@functools.lru_cache(maxsize=4096)
def _frequencies(word: str) -> tuple[float, ...]:
    """In each language, or 0 where it is under once in a million. Accents do not count."""
    table, found = _frequency_table(), [0.0] * len(_LANGUAGES)
    key = hash(_without_accents(word)) & ~_BELOW_HASH
    start = bisect_left(table, key)
    # Backwards, so that of two spellings the commoner holds.
    for entry in table[start : bisect_right(table, key | _BELOW_HASH, start)][::-1]:
        language, bucket = divmod(entry - key, _BUCKETS)
        found[language] = (900 - bucket) / 100
    return tuple(found)


@functools.cache
def _frequency_table() -> Sequence[int]:
    """A sorted number for each word of each list: its hash, then its language, then its bucket.

    That takes a tenth of a dictionary's memory. Bucket n is n hundredths of a step under Zipf 9.
    """
    import gzip
    from importlib.metadata import distribution

    import msgpack
    import numpy as np

    # Importing wordfreq takes as long as reading its lists, and nothing else of it is needed.
    folder, parts = Path(str(distribution("wordfreq").locate_file("wordfreq/data"))), []
    for number, language in enumerate(_LANGUAGES):
        packed = (folder / f"small_{language}.msgpack.gz").read_bytes()
        _, *buckets = msgpack.unpackb(gzip.decompress(packed))
        words = _without_accents("\n".join(chain.from_iterable(buckets))).split(b"\n")
        below = (number * _BUCKETS + np.arange(len(buckets))).repeat(list(map(len, buckets)))
        parts.append(np.fromiter(map(hash, words), np.int64, len(words)) & ~_BELOW_HASH | below)
    table = np.concatenate(parts)
    table.sort()
    return table.data


def _without_accents(text: str) -> bytes:
    for letter, plain in _PLAIN_LETTERS.items():
        text = text.replace(letter, plain)
    return unicodedata.normalize("NFD", text).encode("ascii", "ignore")


def _word_list(name: str) -> frozenset[str]:
    return frozenset(Path(__file__).with_name(name).read_text(encoding="utf-8").split())
