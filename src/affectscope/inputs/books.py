"""A book in plain text or Markdown, as passages within chapters."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from affectscope.core.errors import InputError
from affectscope.core.files import kind_of, read_text
from affectscope.core.prose.sentences import sentence_spans

LONGEST_BOOK = 30_000_000  # characters
PASSAGE_WORDS = 200
_FEWEST_PASSAGES, _SHORTEST_PASSAGE = 30, 20  # a short story is cut finer
_EMPTY_CHAPTER = 12  # words: a heading with no more under it is in a table of contents
_LONGEST_HEADING = 100
_WRAPPED_LINE = 50  # characters

_START = re.compile(
    r"^[^\w\n]*START OF (?:THE|THIS) PROJECT GUTENBERG[^*\n]*(?:\n[^*\n]+(?=\*))?.*$"
    r"|^\*END\*? ?THE SMALL PRINT.*$",
    re.IGNORECASE | re.MULTILINE,
)
_END = re.compile(r"^[^\w\n]*END OF (?:THE |THIS )?PROJECT GUTENBERG", re.I | re.MULTILINE)
_TITLE = re.compile(r"^title: *+[\"']?(.{1,300}?)[\"']? *$", re.IGNORECASE | re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A\s*---\n(?:\w+:.*\n)(?:.*\n){0,50}?---\n")
_CREDIT = re.compile(r"(?:produced by|transcribed|e-?text prepared|this e-?(?:book|text))", re.I)
_ASIDE = re.compile(r"\[(?:Illustration|Footnote|Transcriber)[^\]]{0,2000}\]+")
_TAG = re.compile(
    r"<!--[^<>]{0,5000}-->|</?(?:[abipu]|em|strong|div|span|br|hr|img|center|sup)\b[^<>\n]{0,300}>"
)
_MARKDOWN_SIGN = re.compile(r"^(?:#{1,6} |```)|\]\((?:https?:|[#/.])", re.MULTILINE)
_NUMBER = (
    r"(?:\d+|[ivxlc]+|(?:the )?(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|[a-z]+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|first|second|third|last|[a-z]+th))"
)
_DIVISION = re.compile(
    rf"(?:chapter|chap\.|letter|book|part|volume|canto|stave|act|section) +{_NUMBER}\b"
    r"(?:-[a-z]+)?(?:\W*$|\s*[.:\u2013\u2014-].*| +(?-i:[A-Z]).*)"
    r"|(?:prologue|epilogue|preface|introduction|afterword|conclusion)(?:\W*$|[.:] .*)",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(?:[IVXLC]+|\d{1,3})\.?|[IVXLC]+\.? +[A-Z][^a-z]+")
_CONTENTS = re.compile(r"(?:table of )?contents\W*", re.IGNORECASE)


class Passage(NamedTuple):
    text: str
    words: int
    chapter: str  # "" before the first heading
    chapter_number: int


class Book(NamedTuple):
    source: str
    title: str
    passages: list[Passage]


def read_book(path: Path) -> Book:
    text = re.sub(r"\r\n?", "\n", read_text(path, LONGEST_BOOK))
    start = _START.search(text, 0, 50_000) or _FRONT_MATTER.match(text)
    head, text = (text[: start.end()], text[start.end() :]) if start else ("", text)
    if end := _END.search(text):
        text = text[: end.start()]
    title = _TITLE.search(head) or re.match(r"\s*# +(.+)", text)
    if kind_of(path) in (".md", ".markdown") or _MARKDOWN_SIGN.search(text):
        text = "\n\n".join(_markdown_blocks(text))
    text = _mend_hyphens(_ASIDE.sub("", _TAG.sub("", text)))
    size = min(PASSAGE_WORDS, max(len(text) // 6 // _FEWEST_PASSAGES, _SHORTEST_PASSAGE))
    passages = [
        Passage(" ".join(words), len(words), heading, number)
        for number, (heading, paragraphs) in enumerate(_chapters(text))
        for words in _passages(paragraphs, size)
    ]
    if not passages:
        raise InputError(f"{path} holds no text to read.")
    return Book(str(path), title[1].strip() if title else path.stem, passages)


def _markdown_blocks(text: str) -> Iterator[str]:
    """Headings and paragraphs as plain text, without code, images or the addresses of links."""
    from markdown_it import MarkdownIt

    # In a book, an indented line is verse or a letter.
    tokens = MarkdownIt("commonmark").enable("table").disable("code").parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "html_block":
            yield re.sub(r"<[^<>]*>", "", token.content)
        elif token.type == "inline":
            words = "".join(
                "\n" if child.type.endswith("break") else child.content
                for child in token.children or ()
                if child.type not in ("image", "html_inline")
            )
            yield f"# {words}" if before and before.type == "heading_open" else words


def _mend_hyphens(text: str) -> str:
    """A word cut at a line's end is joined if the book has it whole, and else keeps its hyphen."""
    cut = re.compile(r"(?<![^\W\d])([^\W\d]++)-\n *([a-z]+)")
    if not re.search(r"-\n *[a-z]", text):
        return text
    known = set(re.findall(r"\w+", text.lower()))
    return cut.sub(lambda m: m[1] + "-" * ((m[1] + m[2]).lower() not in known) + m[2], text)


def _chapters(text: str) -> list[tuple[str, list[str]]]:
    chapters: list[tuple[str, list[str]]] = [("", [])]
    # A file with no blank lines has a paragraph on each line, or is one long paragraph.
    spaced = re.search(r"\S\s*\n[ \t]*\n\s*\S", text)
    for block in re.split(r"\n\s*\n|\n(?=#{1,6} )" if spaced else "\n", text):
        lines = [line.strip() for line in block.strip().split("\n")]
        while lines and (heading := _heading(lines)):
            chapters.append((heading, []))
            lines = lines[2 if lines[1:] and set(lines[1]) in ({"="}, {"-"}) else 1 :]
        paragraph = re.sub(r"[*_]+", "", " ".join(line.lstrip("> ") for line in lines))
        is_credit = len(chapters) == 1 and _CREDIT.match(paragraph)
        if any(map(str.isalnum, paragraph)) and not is_credit:
            chapters[-1][1].append(paragraph)
    full = [
        (heading, paragraphs)
        for heading, paragraphs in chapters
        if len(" ".join(paragraphs[: _EMPTY_CHAPTER + 1]).split()) > _EMPTY_CHAPTER
        and not _CONTENTS.fullmatch(heading)
    ]
    return full or chapters


def _heading(lines: list[str]) -> str | None:
    first = lines[0]
    if marked := re.fullmatch(r"#{1,6} +(.*)", first):
        return marked[1].strip("#*_ ") or None
    if len(first) > _LONGEST_HEADING:
        return None
    bare = first.strip("*_[] ")
    underlined = len(lines) > 1 and len(lines[1]) > 2 and set(lines[1]) in ({"="}, {"-"})
    alone = len(lines) == 1 and _NUMBERED.fullmatch(bare)
    runs_on = len(lines) > 1 and lines[1][:1].islower() and len(first) > _WRAPPED_LINE
    known = not runs_on and (_DIVISION.fullmatch(bare) or _CONTENTS.fullmatch(bare))
    return bare if underlined or alone or known else None


def _passages(paragraphs: list[str], size: int) -> Iterator[list[str]]:
    """Whole paragraphs where they fit, and else whole sentences. A short end joins the last."""
    done: list[str] = []
    words: list[str] = []
    for paragraph in paragraphs:
        too_long = paragraph.count(" ") > 1.5 * size
        for start, end in sentence_spans(paragraph) if too_long else [(0, len(paragraph))]:
            words += paragraph[start:end].split()
            if len(words) >= size:
                if done:
                    yield done
                done, words = words, []
    if len(words) < size / 2:
        done, words = done + words, []
    yield from filter(None, (done, words))
