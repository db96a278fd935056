"""Everything that the rules know about a word, worked out once and remembered."""

from collections import defaultdict

from affectscope.core.prose.language import english_words
from affectscope.readers.rules import context
from affectscope.readers.rules.context import VALENCE, Unit
from affectscope.readers.rules.grammar import Grammar
from affectscope.readers.rules.lexicon import NEGATED_PREFIX, Lexicon
from affectscope.readers.rules.tokens import EMOJI, TOKEN, respell, shortenings

# The classes that steer the walk through a sentence. A word takes the first that it is in.
ROLES = (
    "STOP", "PAUSE", "NEGATOR", "INTENSIFIER", "HEDGE", "CONTRAST", "CONCESSION", "CONDITION",
    "WISH", "ALTERNATIVE", "JOINER", "SPEAKER", "SUBJECT", "DETERMINER", "LINK",
)  # fmt: skip
(
    STOP, PAUSE, NEGATOR, INTENSIFIER, HEDGE, CONTRAST, CONCESSION, CONDITION,
    WISH, ALTERNATIVE, JOINER, SPEAKER, SUBJECT, DETERMINER, LINK, CONTENT,
) = range(len(ROLES) + 1)  # fmt: skip

# What a word says about its whole sentence. PERSONAL is no context, so it takes a free bit.
PERSONAL = 1 << len(context.CONTEXTS)
_MARKS = {
    "QUESTION_MARK": context.QUESTION,
    "EXCLAMATION": context.EXCLAIMED,
    "TECHNICAL": context.TECHNICAL,
    "PERSONAL": PERSONAL,
    "EMOJI": PERSONAL,
}
_MARK_CLASSES = {
    "\n": ["STOP"],
    ".": ["STOP"],
    "...": ["PAUSE"],
    **{mark: ["STOP", "EXCLAMATION"] for mark in ("!", "!!")},
    "?": ["STOP", "QUESTION_MARK"],
    "?!": ["STOP", "QUESTION_MARK", "EXCLAMATION"],
    **{mark: ["PAUSE"] for mark in ",;:()-"},
}
_SUFFIXES = "ing", "ed", "ly", "est"
_SUFFIX_CLASSES = {suffix[-2:]: suffix.upper() for suffix in _SUFFIXES}
STYLE_UNITS = {context.CAPITALS: "<capitals>", context.ELONGATED: "<elongated>"}
_CHARGED = 0.25  # from this valence on, a word is POSITIVE or NEGATIVE
_REMEMBERED = 100_000
_LONGEST_WORD = 60
_PAIR = {2}


class Word:
    """A word or fixed phrase. `style` holds the contexts that its spelling gives it."""

    __slots__ = (
        "bits", "bits_after", "charged", "followers", "key", "marks", "negated", "role", "style",
        "tags", "unit",
    )  # fmt: skip

    def __init__(self, key: str, style: int, vocabulary: "Vocabulary") -> None:
        self.key = key
        self.style = style
        self.followers = vocabulary.followers.get(key)
        rows, sieve = vocabulary.lexicon.rows, vocabulary.grammar.sieve
        self.unit = vocabulary.unit(key) if key in rows else None
        self.negated = vocabulary.unit(name) if (name := NEGATED_PREFIX + key) in rows else None
        valence = 0.0 if self.unit is None else self.unit.weights[VALENCE]
        self.charged = abs(valence) >= _CHARGED

        classes = [*vocabulary.grammar.classes_of.get(key, ())]
        if key[0].isalnum():
            classes.append("WORD")
            if key[0].isdigit():
                classes.append("NUMBER")
            elif len(key) > 4 and key.endswith(_SUFFIXES):
                classes.append(_SUFFIX_CLASSES[key[-2:]])
        else:
            classes += _MARK_CLASSES.get(key) or (["EMOJI"] if EMOJI.match(key) else [])
        if self.charged:
            classes.append("POSITIVE" if valence > 0 else "NEGATIVE")
        self.tags = (key, *classes)
        self.role, self.marks, bits = vocabulary.traits(tuple(classes))
        self.bits = sieve.bits((key,), bits)
        self.bits_after = sieve.bits_after(key, self.bits)


_ROLE_OF = {name: role for role, name in enumerate(ROLES)}


class Vocabulary(dict[str, tuple[Word, ...]]):
    """`vocabulary[token]` is the words of a token as it was typed."""

    def __init__(self, lexicon: Lexicon, grammar: Grammar) -> None:
        self.lexicon = lexicon
        self.grammar = grammar
        self._words: dict[tuple[str, int], Word] = {}
        self._units: dict[str, Unit] = {}
        self._traits: dict[tuple[str, ...], tuple[int, int, int]] = {}
        self._acronyms = {words[0] for words in grammar.members["ACRONYM"]}
        self._phrases = {name for name in lexicon.rows if " " in name}
        for role in ROLES:
            self._phrases.update(" ".join(m) for m in grammar.members.get(role, ()) if len(m) > 1)
        # By a phrase's first word, then its second: the lengths to try.
        self.followers: dict[str, dict[str, set[int]]] = defaultdict(dict)
        for phrase in self._phrases:
            first, second, *rest = phrase.split(" ")
            self.followers[first].setdefault(second, set()).add(2 + len(rest))

    def split(self, prose: str) -> tuple[list[Word], list[int], list[int]]:
        """The words of a text, with the start and the end of each."""
        words, starts, ends, end = [], [], [], 0
        pieces = iter(TOKEN.split(prose))
        for gap, token in zip(pieces, pieces):  # noqa: B905 (the last gap has no token)
            start = end + len(gap)
            end = start + len(token)
            for word in self[token]:
                words.append(word)
                starts.append(start)
                ends.append(end)
        return words, starts, ends

    def traits(self, classes: tuple[str, ...]) -> tuple[int, int, int]:
        """The role, marks and sieve's bits that these classes give. Most words share them."""
        if classes not in self._traits:
            role, marks = CONTENT, 0
            for name in classes:
                role = min(role, _ROLE_OF.get(name, CONTENT))
                marks |= _MARKS.get(name, 0)
            self._traits[classes] = role, marks, self.grammar.sieve.bits(classes)
        return self._traits[classes]

    def longest_phrase(self, words: list[Word], at: int, lengths: set[int]) -> tuple[Word, int]:
        """The phrase that starts at `at` and its length, or else the word there and 1."""
        if lengths == _PAIR:
            one, two = words[at], words[at + 1]
            return self._word(f"{one.key} {two.key}", one.style | two.style), 2
        for length in sorted(lengths, reverse=True):
            parts = words[at : at + length]
            name = " ".join([word.key for word in parts])
            if name in self._phrases:
                return self._word(name, parts[0].style | parts[-1].style), len(parts)
        return words[at], 1

    def unit(self, name: str) -> Unit | None:
        if name not in self.lexicon.rows:
            return None
        if name not in self._units:
            settled = context.NEGATED if name.startswith(NEGATED_PREFIX) else 0
            if "myself" in name or name.startswith(("i ", "my ")) or name.endswith(" me"):
                settled |= context.ABOUT_SELF
            label = name[1:-1] if name in STYLE_UNITS.values() else "word"
            weights = self.lexicon.weights(name) or context.NO_WEIGHTS
            self._units[name] = Unit(name, weights, self.lexicon.factors, label, settled)
        return self._units[name]

    def __missing__(self, token: str) -> tuple[Word, ...]:
        if len(self) > _REMEMBERED:
            self.clear()
            self._words.clear()
        words = []
        shouted = len(token) > 2 and token.isupper()
        for key in respell(token[:_LONGEST_WORD]) or ["#"]:
            style = 0
            if not self._knows(key):
                short = next(filter(self._knows, shortenings(key)), None)
                if short:
                    key, style = respell(short)[0], context.ELONGATED
            # An acronym is not a shout.
            if shouted and key in english_words() and key not in self._acronyms:
                style |= context.CAPITALS
            words.append(self._word(key, style))
        if len(token) <= _LONGEST_WORD:
            self[token] = tuple(words)
        return tuple(words)

    def _knows(self, key: str) -> bool:
        return key in self.lexicon.rows or key in english_words()

    def _word(self, key: str, style: int) -> Word:
        word = self._words.get((key, style))
        if word is None:
            word = self._words[key, style] = Word(key, style, self)
        return word
