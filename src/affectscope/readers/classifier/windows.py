"""Tokenise prose by sentence, and join sentences into the windows that the encoder reads."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import tokenizers

from affectscope.core.prose.sentences import sentence_spans

# Lone surrogates cannot be tokenised. Markdown's layout costs tokens, and says nothing of tone.
_UNREAD = re.compile(r"[\ud800-\udfff|]|\*\*|##+|[-=_]{3,}")
_FEWEST_WORDS = 3  # a heading or a list's label is read with what follows it
_LONGEST_SENTENCE = 64  # tokens; a longer one is cut, so that evidence stays short
_LONGEST_PIECE = 2_000  # characters given to the tokenizer at once


class Sentence(NamedTuple):
    start: int
    end: int
    token_ids: Sequence[int]


class Window(NamedTuple):
    """Sentence `i` lies at `spans[i]` in the text, and from `bounds[i]` in `token_ids`."""

    spans: tuple[tuple[int, int], ...]
    token_ids: tuple[int, ...]
    bounds: tuple[int, ...]


class Windows:
    def __init__(self, tokenizer_json: str, max_length: int) -> None:
        self._encode = _encoding_function(tokenizer_json)
        word, wrapped = self._encode("a", False), self._encode("a", True)
        opening = wrapped.index(word[0])
        self._opening, self._closing = wrapped[:opening], wrapped[opening + len(word) :]
        self.room = max_length - len(self._opening) - len(self._closing)
        self._longest = min(_LONGEST_SENTENCE, self.room)

    def sentences(self, prose: str) -> list[Sentence]:
        """All of the prose, in order. There is always one, though it may have no tokens."""
        spans: list[tuple[int, int]] = []
        for start, end in sentence_spans(prose):
            before = prose[slice(*spans[-1])] if spans else "."
            if len(before.split(None, 3)) < _FEWEST_WORDS and not before.endswith((".", "!", "?")):
                start = spans.pop()[0]
            spans.append((start, end))
        plain = _UNREAD.sub(lambda found: " " * len(found[0]), prose).replace("\u2019", "'")
        found = [part for span in spans or [(0, len(prose))] for part in self._cut(plain, *span)]
        return found or [Sentence(0, len(prose), ())]

    def join(self, sentences: Sequence[Sentence]) -> Window:
        ids = chain(self._opening, *(one.token_ids for one in sentences), self._closing)
        bounds = accumulate((len(one.token_ids) for one in sentences), initial=len(self._opening))
        return Window(tuple(one[:2] for one in sentences), tuple(ids), tuple(bounds))

    def covering(self, sentences: Iterable[Sentence]) -> Iterator[Window]:
        """As few windows as hold every sentence."""
        held: list[Sentence] = []
        size = 0
        for sentence in sentences:
            if size + len(sentence.token_ids) > self.room and held:
                yield self.join(held)
                held, size = [], 0
            held.append(sentence)
            size += len(sentence.token_ids)
        yield self.join(held)

    def _cut(self, text: str, start: int, end: int) -> Iterator[Sentence]:
        if end - start <= _LONGEST_PIECE:
            # Some tokenizers spell a word differently after a space.
            first = start - (start > 0 and text[start - 1] == " ")
            ids = self._encode(text[first:end], False)
            if len(ids) <= self._longest or end - start == 1:
                yield from [Sentence(start, end, ids[: self._longest])] if ids else ()
                return
        middle = (start + end) // 2
        space = text.find(" ", middle, min(middle + 30, end - 1))
        yield from self._cut(text, start, middle if space < 0 else space)
        yield from self._cut(text, middle if space < 0 else space + 1, end)


def _encoding_function(tokenizer_json: str) -> Callable[[str, bool], list[int]]:
    """From a text, and whether to wrap it in special tokens. "[SEP]" in a message stays text.

    The base install gets tokenizers 1, while transformers holds the `models` extra below it.
    """
    tokenizer: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
    if tokenizers.__version__.startswith("0."):
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        return lambda text, wrap: tokenizer.encode(text, add_special_tokens=wrap).ids
    tokenizer.truncation = tokenizer.padding = None
    encode = tokenizer.compile().encode
    return lambda text, wrap: encode(text, add_special_tokens=wrap, encode_special_tokens=True).ids
