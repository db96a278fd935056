"""Text to tokens with offsets, and long text to overlapping windows."""

import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from affectscope.core.errors import ConfigError

_PIECE = 20_000  # characters tokenised at once; the tokenizer needs some 200 bytes for each
_BEFORE_WORD = re.compile(r"(?<=\S)(?= \S)")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Whether special tokens are split is a switch on the tokenizer, which threads may share.
ONE_TEXT_AT_A_TIME = threading.Lock()

Piece = tuple[list[int], list[tuple[int, int]]]  # token ids, and their offsets


class Window(NamedTuple):
    """`token_ids` ends with the tokens at `offsets`. What comes before is only their context."""

    token_ids: list[int]
    offsets: list[tuple[int, int]]


class Tokens:
    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise ConfigError("This tokenizer gives no offsets. Use one with a tokenizer.json.")
        self.tokenizer = tokenizer
        # The first position is an attention sink, whose state says nothing of its token. The
        # model's start token takes that place, and a line break where it uses none.
        first = tokenizer.encode("a")[0]
        self.has_own_start = first in (tokenizer.bos_token_id, tokenizer.cls_token_id)
        self.start: int = first if self.has_own_start else self._lead_in()

    def _lead_in(self) -> int:
        line_break = self.encode("\n")[0]
        return line_break[-1] if line_break else self.tokenizer.eos_token_id or 0

    def encode(self, text: str) -> Piece:
        """No special token is added, and one that is spelt out in the text stays text."""
        with ONE_TEXT_AT_A_TIME:
            encoded = self.tokenizer(
                _SURROGATE.sub("\ufffd", text),
                add_special_tokens=False,
                split_special_tokens=True,
                return_offsets_mapping=True,
                verbose=False,
            )
        return encoded["input_ids"], encoded["offset_mapping"]

    def single(self, word: str) -> int | None:
        """The word's token as it stands after a space, if it has just one."""
        before, whole = self.encode("a")[0], self.encode(f"a {word}")[0]
        is_single = whole[:-1] == before and whole[-1] != self.tokenizer.unk_token_id
        return whole[-1] if is_single else None

    def decode(self, token_id: int) -> str:
        return str(self.tokenizer.decode([token_id]))

    def stream(self, text: str, base: int = 0) -> Iterator[Piece]:
        """The text's tokens, a piece at a time, with `base` added to each offset."""
        for start, end in _pieces(text):
            ids, offsets = self.encode(text[start:end])
            yield ids, [(base + start + first, base + start + last) for first, last in offsets]

    def windows(self, text: str, length: int, overlap: int) -> Iterator[Window]:
        return cut_windows(self.start, self.stream(text), length, overlap)


def cut_windows(start: int, pieces: Iterable[Piece], length: int, overlap: int) -> Iterator[Window]:
    """Each token is read once, with at least `overlap` tokens before it where there are any."""
    context: list[int] = []
    ids: list[int] = []
    offsets: list[tuple[int, int]] = []
    for more_ids, more_offsets in pieces:
        ids += more_ids
        offsets += more_offsets
        while len(ids) >= (room := length - 1 - len(context)):
            read = context + ids[:room]
            yield Window([start, *read], offsets[:room])
            context, ids, offsets = read[len(read) - overlap :], ids[room:], offsets[room:]
    if ids:
        yield Window([start, *context, *ids], offsets)


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """Cut before a word's space, where tokenizers cut anyway."""
    start = 0
    while start < len(text):
        cut = _BEFORE_WORD.search(text, start + _PIECE, start + 2 * _PIECE)
        end = cut.start() if cut else min(start + 2 * _PIECE, len(text))
        yield start, end
        start = end
