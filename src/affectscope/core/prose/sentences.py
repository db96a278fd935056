"""Where sentences begin and end."""

import re
from collections.abc import Iterator

# After a full line, a break before a lower-case letter is only wrapping.
LINE_END = r"\n(?<![^\n]{56}\n)|\n(?![a-z])"

_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "St", "Prof", "vs", r"e\.g", r"i\.e", "[A-HJ-Z]")
_NO_ABBREVIATION = "".join(rf"(?<!\b{short}\.)" for short in _ABBREVIATIONS)
_NO_LIST_NUMBER = r"(?<!^\d\.)(?<!^\d\d\.)"
# A mark that can end a sentence. The rule engine cuts its tokens by this and by LINE_END.
STOP = rf"[.!?…]{_NO_ABBREVIATION}{_NO_LIST_NUMBER}"
_END = re.compile(
    rf"{STOP}[\"'”\u2019)\]*]{{0,3}}(?=\s)|{LINE_END}",
    re.MULTILINE,
)
_ONLY_LAYOUT = " \t\r\n*#|-_=>.:"


def sentence_spans(prose: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence, without the space around it or lines of mere layout."""
    start = 0
    for end in (*(match.end() for match in _END.finditer(prose)), len(prose)):
        piece = prose[start:end]
        if piece.strip(_ONLY_LAYOUT).strip():
            yield end - len(piece.lstrip()), start + len(piece.rstrip())
        start = end


def finished_sentences(prose: str) -> str:
    """Without a last sentence that was cut short."""
    return prose[: max((match.end() for match in _END.finditer(prose + " ")), default=0)]
