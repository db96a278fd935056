"""Records from plain text: its lines, its paragraphs, or a script of `Name: line`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from affectscope.core.files import TextFile, UnrelatedFileError
from affectscope.core.transcript import ASSISTANT, SYSTEM, USER
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import MAX_RECORD_LENGTH, Record

_CUE = re.compile(
    r"""\s*(?P<bullet>[-*>\u2022]\s|\d{1,4}[.)]\s)?
    (?:[\[(](?P<stamp>\d[^\])]{2,34})[\])]\s*
    |(?P<bare_stamp>(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:T|,?\s))?
        \d\d?:\d\d(?::\d\d)?(?:\s?[AaPp][Mm]|Z)?)\s+(?:-\s)?)?
    (?P<mark>\*{0,2}|__)
    (?P<name>[^\W\d_][\w.'\u2019#-]{0,29}(?:[ ][\w.'\u2019#-]{1,30}){0,3}?)(?P=mark)?
    \s?(?:[\[(](?P<aside>[^\])]{1,80})[\])])?(?P=mark)?
    \s?(?::(?!//|\d|[)(\\])|\uff1a)(?P=mark)?\s*(?P<words>.*)""",
    re.VERBOSE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in text copied from a terminal
_BREAK = re.compile(r"\s*(?:-{3,}|={3,})\s*")
_DIRECTION = re.compile(r"\(([^()]+)\)|\[([^\[\]]+)\]")  # (She slams the door.)
_TITLE = re.compile(r".{0,80}[^.!?:]")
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


class _Said(NamedTuple):
    line: int
    cue: _Cue
    lines: list[str]


def line_records(file: TextFile) -> Iterator[Record]:
    return (Record(number, {"text": line}) for number, line in numbered_lines(file) if line.strip())


def paragraph_records(file: TextFile) -> Iterator[Record]:
    for has_text, group in groupby(numbered_lines(file), key=lambda pair: bool(pair[1].strip())):
        if has_text:
            numbers, lines = zip(*group, strict=True)
            yield Record(numbers[0], {"text": "\n".join(lines)})


def whole_record(file: TextFile) -> Iterator[Record]:
    yield Record(1, {"text": file.stream.read(MAX_RECORD_LENGTH)})


def numbered_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    lines = iter(lambda: file.stream.readline(MAX_RECORD_LENGTH), "")
    return enumerate((line.rstrip() for line in lines), 1)


def looks_like_script(head: str, layout: Layout) -> bool:
    lines = _sample(head)
    cast = _Cast(lines, layout)
    cues = [cast.cue(line) for line in lines]
    title = next((at for at, cue in enumerate(cues) if cue), len(cues))
    spoken = [cue for cue in cues if cue]
    if len(spoken) < 2 or title > max(_TITLE_LINES, len(spoken)):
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
    cast = _Cast(_sample(file.head), layout)
    title, heading, turns = "", "", list[_Said]()
    for is_break, lines in groupby(numbered_lines(file), lambda n: bool(_BREAK.fullmatch(n[1]))):
        above, said = _stretch(() if is_break else lines, cast)
        written = [line for line in above if line]
        is_title = len(written) < 2 and all(map(_TITLE.fullmatch, written))
        if turns and cast.is_chat and not is_title:  # an assistant draws rules within a reply
            turns[-1].lines.extend(above)
            turns += said
            continue
        heading = heading or "".join(written[:1]).strip("#* \t")
        if said:
            if turns:
                yield _record(title, turns, cast)
            title, heading, turns = heading, "", said
    if not turns:
        raise UnrelatedFileError(f"{file.name} has no line like 'Name: words'. Try --format lines.")
    yield _record(title, turns, cast)


class _Cast:
    """Tells a speaker's name from other words before a colon, and keeps its first spelling."""

    def __init__(self, lines: list[str], layout: Layout) -> None:
        matches = [match for line in lines if (match := _CUE.match(_COLOUR.sub("", line)))]
        # Unless the whole script is a list, a list is part of what somebody says.
        self._listed = all(m["bullet"] or _HEADING.fullmatch(m["name"]) for m in matches)
        names = [match["name"] for match in matches if self._listed or not match["bullet"]]
        self.is_chat = {USER, ASSISTANT} <= set(map(layout.role_of, names))
        self._counts = Counter(name.casefold() for name in names)
        self._all_lower = all(name.islower() for name in names)
        self._layout = layout
        self._mapped = {name.casefold() for name in layout.roles}
        self._spellings: dict[str, str] = {}

    def cue(self, line: str) -> _Cue | None:
        match = _CUE.match(_COLOUR.sub("", line))
        if not match or (match["bullet"] and not self._listed):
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
        if self.is_chat:  # a reply is full of `Term: meaning`
            return False
        capitalised = not (words[0][0].islower() or words[-1][0].islower())
        return bool(match["words"]) and (capitalised or (self._all_lower and len(words) == 1))


def _sample(head: str) -> list[str]:
    lines = head.splitlines()[:_LINES_SAMPLED]
    return [line for line in lines if line.strip() and not _BREAK.fullmatch(line)]


def _stretch(lines: Iterable[tuple[int, str]], cast: _Cast) -> tuple[list[str], list[_Said]]:
    """The lines above the first cue, and the turns."""
    above: list[str] = []
    turns: list[_Said] = []
    for number, line in lines:
        if cue := cast.cue(line):
            turns.append(_Said(number, cue, [cue.words]))
        else:
            (turns[-1].lines if turns else above).append(line.strip())
    return above, turns


def _record(title: str, turns: list[_Said], cast: _Cast) -> Record:
    messages = [_message(said, cast) for said in turns]
    return Record(turns[0].line, {"title": title, "messages": messages})


def _message(said: _Said, cast: _Cast) -> dict[str, Any]:
    cue, asides, spoken = said.cue, [said.cue.aside], said.lines[:1]
    for line in said.lines[1:]:
        if not cast.is_chat and (direction := _DIRECTION.fullmatch(line)):
            asides.append(direction[1] or direction[2])
        else:
            spoken.append(line)
    # An hour with no date is not a time that can be sorted or filtered by.
    dated = cue.stamp and re.search(r"\d[-/.]\d+[-/.]\d|\d{4}", cue.stamp)
    return {
        "role": cue.name,
        "content": "\n".join(spoken).strip(),
        "time" if dated else "clock": cue.stamp,
        "aside": " ".join(filter(None, asides)),
    }
