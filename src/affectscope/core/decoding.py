"""Bytes to text. Nothing is guessed from statistics, which one stray byte is enough to mislead."""

import codecs
import io
import json
import re
from typing import IO

_DOCUMENTS = ("%PDF-", "{\\rtf")
_CONTROLS = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]|\0\0")
_LONE_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def decoded_text(file: io.BufferedReader) -> tuple[IO[str], str] | None:
    """The file as text with its line ends untouched, and the start of that text. None if binary.

    It is UTF-8 unless its first bytes say UTF-16 or UTF-32.
    """
    start = file.peek()
    encoding = json.detect_encoding(start)
    errors = "affectscope.windows" if encoding.startswith("utf-8") else "replace"
    head = start.decode(encoding, errors)
    if (
        head.startswith(_DOCUMENTS)
        or len(_CONTROLS.findall(head, 0, 4000)) > 1 + len(head[:4000]) / 30
    ):
        return None
    return io.TextIOWrapper(file, encoding, errors, newline=""), head


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are Windows-1252, unless they are half of an emoji."""
    assert isinstance(error, UnicodeDecodeError)
    if surrogate := _LONE_SURROGATE.match(error.object, error.start):
        return "\ufffd", surrogate.end()
    stray = error.object[error.start : error.end]
    return "\ufffd" if stray[:2] == b"\xf0\x9f" else stray.decode("cp1252", "replace"), error.end


codecs.register_error("affectscope.windows", _as_windows)
