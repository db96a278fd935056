"""Users' text stays text, wherever it is shown."""

import re

# Control codes, the marks that reorder a line, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """The same length, so that offsets hold."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r", " "))


def one_line(text: str, longest: int | None = None) -> str:
    line = " ".join(printable(text).split())
    return line if longest is None or len(line) <= longest else line[: longest - 1] + "…"


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    runs = text.startswith(_FORMULA_START) or text.lstrip().startswith(_FORMULA_START)
    return "'" + text if runs else text
