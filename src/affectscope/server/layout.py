"""A reply's Markdown as a tree for the page, whose every word keeps its place in the reply.

The tree holds no markup and no address to fetch. A node is {"tag", "children"}, with `start` on a
numbered list, and a leaf is {"text", "at"}: `at` is where the text lies in the reply, in code
points, or None for what the layout adds. `static/layout.js` draws it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from affectscope.core.transcript import reasoning_in, speech_start

LONGEST = 50_000  # characters; a longer reply is shown as it was written
Node = dict[str, Any]


class _Parser(MarkdownIt):
    """No link is ever followed, so each is kept as it was written."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


# A reference's definition would vanish, and joined text no longer says what an entity stood for.
_PARSER = _Parser("js-default").disable(["reference", "text_join"])


class _WordsLostError(Exception):
    """The parser left some out, such as a table's spare cell."""


def layout(reply: str) -> dict[str, Any]:
    """`blocks` show `reply[start:end]`, and `reasoning` is what came before that."""
    start = speech_start(reply)
    blocks = [{"tag": "p", "children": [{"text": reply[start:], "at": start}]}]
    if len(reply) - start <= LONGEST:
        with contextlib.suppress(_WordsLostError):
            blocks = _Tree(reply, start).blocks()
    return {"reasoning": reasoning_in(reply), "start": start, "end": len(reply), "blocks": blocks}


class _Tree:
    """The parser gives no offsets, so a cursor follows it through the reply, past marks only."""

    def __init__(self, reply: str, start: int) -> None:
        self._reply, self._at = reply, start

    def blocks(self) -> list[Node]:
        blocks = self._nodes(_PARSER.parse(self._reply[self._at :]))
        self._skip_to(len(self._reply))
        return blocks

    def _nodes(self, tokens: Sequence[Token]) -> list[Node]:
        levels: list[list[Node]] = [[]]
        opened: list[Token] = []
        for token in tokens:
            if token.hidden:  # the paragraphs of a tight list
                continue
            if token.nesting > 0:
                if token.type == "list_item_open":
                    self._leaves(token.info)  # its number
                token.meta["is_product"] = self._is_product(token)
                opened.append(token)
                levels.append(self._leaves(token.markup) if token.meta["is_product"] else [])
            elif token.nesting < 0:
                children = levels.pop()
                levels[-1] += self._closed(opened.pop(), children)
            else:
                levels[-1] += self._whole(token)
        return levels[0]

    def _is_product(self, token: Token) -> bool:
        """By Markdown's rules, 2*3*4 and 2**3**4 would both read as 234."""
        before = self._reply[self._at - 1 : self._at]
        is_star = token.tag in ("em", "strong") and self._reply.startswith("*", self._at)
        return is_star and (before.isdigit() or (before.isalpha() and token.tag == "em"))

    def _closed(self, token: Token, children: list[Node]) -> Iterator[Node]:
        if token.meta["is_product"]:
            yield from (*children, *self._leaves(token.markup))
        elif token.type == "link_open":
            yield from children
            yield from () if token.markup == "autolink" else self._address(token, "href")
        else:
            first = {"start": token.attrs["start"]} if "start" in token.attrs else {}
            yield {"tag": token.tag, "children": children, **first}

    def _whole(self, token: Token) -> list[Node]:
        match token.type:
            case "inline":
                return self._nodes(token.children or [])
            case "fence" | "code_block":
                self._leaves(token.info)  # its language
                return [{"tag": "pre", "children": self._leaves(token.content.rstrip("\n"))}]
            case "code_inline":
                return [{"tag": "code", "children": self._leaves(token.content)}]
            case "image":
                described = self._leaves(token.content)
                return [_added("Image: "), *described, *self._address(token, "src")]
            case "softbreak" | "hardbreak":
                return self._leaves("\n")
            case "hr":
                return [{"tag": "hr", "children": []}]
            case "text_special" if token.info == "entity":
                return [self._leaves(token.markup)[0] | {"text": token.content}]
        return self._leaves(token.content)

    def _address(self, token: Token, name: str) -> list[Node]:
        address = " ".join(str(token.attrs[key]) for key in (name, "title") if key in token.attrs)
        return [{"tag": "small", "children": [_added(" ("), *self._leaves(address), _added(")")]}]

    def _leaves(self, text: str) -> list[Node]:
        """Finds `text` from the cursor on. It is cut where the reply has marks in between."""
        pieces: list[tuple[int, list[str]]] = []
        end = None
        for character in text:
            is_here = self._reply.startswith(character, self._at)
            if not (is_here or character.isspace()):
                self._skip_to(self._reply.find(character, self._at))
            if self._at != end:
                pieces.append((self._at, []))
            pieces[-1][1].append(character)
            end = self._at + 1
            self._at += self._reply.startswith(character, self._at)
        return [{"text": "".join(characters), "at": at} for at, characters in pieces]

    def _skip_to(self, place: int) -> None:
        if place < 0 or any(map(str.isalnum, self._reply[self._at : place])):
            raise _WordsLostError
        self._at = place


def _added(text: str) -> Node:
    return {"text": text, "at": None}
