"""Markdown as a tree whose words keep their places."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from affectscope.server.layout import LONGEST, layout

RICH = """<think>Is 1 bold?</think>

# Bold 🎉

1. 1 **bold** move, `bold` code
2. [bold](http://a.test/bold "bold") bold \\* ![bold](bold.png)

> bold
> - bold

```bold
\tbold = 1
```

| bold | a \\| b |
|---|---|
| ~~bold~~ | <b>bold</b> |
"""


def walk(nodes):
    for node in nodes:
        yield node
        yield from walk(node.get("children", ()))


def leaves(text):
    return [node for node in walk(layout(text)["blocks"]) if node.get("at") is not None]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_every_word_is_at_its_own_place_however_often_it_recurs(ending):
    text = RICH.replace("\n", ending)
    found = layout(text)
    assert (found["reasoning"], text[found["start"]]) == ("Is 1 bold?", "#")
    tags = {node.get("tag") for node in walk(found["blocks"])}
    assert tags >= {"h1", "ol", "strong", "code", "blockquote", "ul", "pre", "table", "s"}
    assert tags.isdisjoint({"a", "img", "b"})
    places = [
        leaf["at"] + at
        for leaf in leaves(text)
        for at in range(len(leaf["text"]))
        if leaf["text"].startswith("bold", at)
    ]
    unshown = {text.index("bold"), text.index("```bold") + 3}
    every = {at for at in range(len(text)) if text.startswith("bold", at)}
    assert places == sorted(every - unshown)


@given(st.lists(st.sampled_from([*"*_`[]()!<>#|-\\~ \t\n\n", "ab", "🎉", "\n- ", "\n> ", "    "])))
def test_no_word_is_lost_or_moved(parts):
    text = "".join(parts).replace("```", "").replace("~~~", "")
    placed = {
        leaf["at"] + at: character
        for leaf in leaves(text)
        for at, character in enumerate(leaf["text"])
        if character.isalpha()
    }
    assert placed == {at: character for at, character in enumerate(text) if character.isalpha()}


@pytest.mark.parametrize(
    "text", ["| a |\n|---|\n| b | you idiot |", "> " * 300 + "deep", "**a** " * LONGEST], ids=len
)
def test_what_cannot_be_formatted_whole_is_shown_as_written(text):
    assert leaves(text) == [{"text": text, "at": 0}]


def test_the_stars_of_a_product_stay():
    shown = "".join(leaf["text"] for leaf in leaves("It is *not* 2*3*4, a*b*c or 2**3**4."))
    assert shown == "It is not 2*3*4, a*b*c or 2**3**4."


def test_an_entity_is_spelled_out():
    assert [(leaf["text"], leaf["at"]) for leaf in leaves("a &amp; amp")] == [
        ("a ", 0),
        ("&", 2),
        (" amp", 7),
    ]
