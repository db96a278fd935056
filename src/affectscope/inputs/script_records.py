"""Records from a script: plain text in which `Name: line` starts a turn."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from affectscope.files import TextFile, UnrelatedFileError
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import Record
from affectscope.inputs.text_records import numbered_lines
from affectscope.transcript import ASSISTANT, SYSTEM, USER

_CUE = re.compile(
    r"""\s*(?:[\[(](?P<stamp>\d[^\])]{2,34})[\])]\s*|(?P<bare_stamp>\d\d?:\d\d(?::\d\d)?)\s+)?
    (?P<mark>\*{0,2}|__)
    (?P<name>[^\W\d_][\w.'\u2019#-]{0,29}(?:[ ][\w.'\u2019#-]{1,30}){0,3}?)(?P=mark)?
    \s?(?:[\[(](?P<aside>[^\])]{1,80})[\])])?(?P=mark)?
    \s?(?::(?!//|\d|[)(\\])|\uff1a)(?P=mark)?\s*(?P<words>.*)""",
    re.VERBOSE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in text copied from a terminal
_BREAK = re.compile(r"\s*(?:-{3,}|={3,})\s*")
# What stands before a colon in reviews, notes and mail, and is nobody's name.
_HEADING = re.compile(
    r"(?:pros?|cons?|notes?|nb|p\.?s\.?|edit|update|tips?|warning|error|info|debug|example|step"
    r"|title|subject|date|time|from|to|cc|re|summary|verdict|overall|rating|review|comment|price"
    r"|quality|positive|negative|neutral|scene|act|chapter|setting|cast|characters|option|tldr"
    r"|bottom line|conclusion|important|source|text|feedback|day)(?: #?\w{1,3})?",
    re.IGNORECASE,
)
_LINES_SAMPLED = 400
_TITLE_LINES = 6


class _Cue(NamedTuple):
    name: str
    words: str
    stamp: str | None
    aside: str | None


def looks_like_script(head: str, layout: Layout) -> bool:
    lines = _sample(head)
    cast = _Cast(lines, layout)
    cues = [cast.cue(line) for line in lines]
    title = next((at for at, cue in enumerate(cues) if cue), len(cues))
    spoken = [cue for cue in cues if cue]
    if len(spoken) < 2 or title > _TITLE_LINES:
        return False
    counts = Counter(cue.name for cue in spoken)
    if {USER, ASSISTANT} <= set(map(layout.role_of, counts)):
        return True
    returning = [count for count in counts.values() if count > 1]
    share = len(spoken) / (len(lines) - title)
    if len(returning) > 1:
        return sum(returning) >= len(spoken) / 2 and share >= 0.25
    if returning:
        return len(spoken) > len(lines) / 2 or (len(counts) > 1 and share >= 0.5)
    # Nobody speaks twice. "Awful: it broke" goes on in lower case, and speech does not.
    return share > 0.6 and title < len(spoken) and not any(c.words[:1].islower() for c in spoken)


def script_records(file: TextFile, layout: Layout) -> Iterator[Record]:
    """A list of messages for each stretch between lines of `---` or `===`."""
    cast, title, found = _Cast(_sample(file.head), layout), "", False
    for is_break, lines in groupby(numbered_lines(file), lambda n: bool(_BREAK.fullmatch(n[1]))):
        turns: list[tuple[int, _Cue, list[str]]] = []
        for number, line in () if is_break else lines:
            if cue := cast.cue(line):
                turns.append((number, cue, [cue.words]))
            elif turns:
                turns[-1][2].append(line.strip())
            else:
                title = title or line.strip("#* \t")
        if turns:
            messages = [_message(cue, "\n".join(said).strip()) for _, cue, said in turns]
            yield Record(turns[0][0], {"title": title, "messages": messages})
            title, found = "", True
    if not found:
        raise UnrelatedFileError(f"{file.name} has no line like 'Name: words'. Try --format lines.")


class _Cast:
    """Tells a speaker's name from other words before a colon, and keeps its first spelling."""

    def __init__(self, lines: list[str], layout: Layout) -> None:
        names = [match["name"] for line in lines if (match := _CUE.match(_COLOUR.sub("", line)))]
        self._counts = Counter(name.casefold() for name in names)
        self._all_lower = all(name.islower() for name in names)
        self._layout = layout
        self._mapped = {name.casefold() for name in layout.roles}
        self._spellings: dict[str, str] = {}

    def cue(self, line: str) -> _Cue | None:
        match = _CUE.match(_COLOUR.sub("", line))
        if not match:
            return None
        name, key = match["name"], match["name"].casefold()
        if key not in self._spellings and not self._is_speaker(name, match):
            return None
        stamp = match["stamp"] or match["bare_stamp"]
        return _Cue(self._spellings.setdefault(key, name), match["words"], stamp, match["aside"])

    def _is_speaker(self, name: str, match: re.Match[str]) -> bool:
        key, words = name.casefold(), name.split()
        if key in self._mapped or self._layout.role_of(name) in (USER, ASSISTANT, SYSTEM):
            return True
        if _HEADING.fullmatch(name):
            return False
        if match["stamp"] or (self._counts[key] > 1 and len(words) < 3):
            return True
        capitalised = not (words[0][0].islower() or words[-1][0].islower())
        return bool(match["words"]) and (capitalised or (self._all_lower and len(words) == 1))


def _sample(head: str) -> list[str]:
    lines = head.splitlines()[:_LINES_SAMPLED]
    return [line for line in lines if line.strip() and not _BREAK.fullmatch(line)]


def _message(cue: _Cue, text: str) -> dict[str, Any]:
    # An hour with no date is not a time that can be sorted or filtered by.
    dated = cue.stamp and re.search(r"\d[-/.]\d+[-/.]\d|\d{4}", cue.stamp)
    when = "time" if dated else "clock"
    return {"role": cue.name, "content": text, when: cue.stamp, "aside": cue.aside}
