"""Cut prose into the windows that the encoder reads. Nothing is left out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokenizers import Tokenizer

from affectscope.core.prose.sentences import sentence_spans

_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD = re.compile(" [A-Za-z]")  # each is at least a token
_FEWEST_WORDS = 3  # a heading or a list's label is read with what follows it
_LONGEST_TOKEN = 12  # characters; beyond this times the limit, a text cannot be one window
_LONGEST_PIECE = 20_000  # characters given to the tokenizer at once


class Window(NamedTuple):
    start: int
    end: int
    token_ids: tuple[int, ...]


class Windows:
    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a message is text
        self._tokenizer = tokenizer
        sample = tokenizer.encode("a")
        opening = sample.special_tokens_mask.index(0)
        closing = len(sample.ids) - sample.special_tokens_mask[::-1].index(0)
        self._opening, self._closing = tuple(sample.ids[:opening]), tuple(sample.ids[closing:])
        self._room = max_length - len(self._opening) - len(self._closing)

    def whole(self, prose: str) -> Window | None:
        """The text as one window, if it fits."""
        if len(prose) > self._room * _LONGEST_TOKEN or len(_WORD.findall(prose)) > self._room:
            return None
        start, end = len(prose) - len(prose.lstrip()), len(prose.rstrip())
        first, *rest = self._cut(prose, start, end)
        return None if rest else first

    def sentences(self, prose: str) -> list[Window]:
        """A window a sentence, or several where one is too long."""
        spans: list[tuple[int, int]] = []
        for start, end in sentence_spans(prose):
            before = prose[slice(*spans[-1])] if spans else "."
            if len(before.split()) < _FEWEST_WORDS and not before.endswith((".", "!", "?")):
                start = spans.pop()[0]
            spans.append((start, end))
        return [
            window
            for start, end in spans or [(0, len(prose))]
            for piece in range(start, end, _LONGEST_PIECE)
            for window in self._cut(prose, piece, min(piece + _LONGEST_PIECE, end))
        ]

    def _cut(self, prose: str, start: int, end: int) -> Iterator[Window]:
        piece = _SURROGATE.sub(" ", prose[start:end])
        encoding = self._tokenizer.encode(piece, add_special_tokens=False)
        ids = encoding.ids
        if len(ids) <= self._room:
            yield Window(start, end, (*self._opening, *ids, *self._closing))
            return
        offsets = encoding.offsets
        size = -(-len(ids) // -(-len(ids) // self._room))  # equal parts, so that none is a stub
        for first in range(0, len(ids), size):
            part = ids[first : first + size]
            span = start + offsets[first][0], start + offsets[first + len(part) - 1][1]
            yield Window(*span, (*self._opening, *part, *self._closing))
