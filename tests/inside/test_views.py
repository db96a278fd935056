import asyncio
from pathlib import Path

import pytest

from affectscope import load_reader
from affectscope.readers.views.tui import MoodApp, Page

STORY = "What a lovely day <script>. The table is brown. Then the awful storm hit us."


@pytest.fixture(params=["lens", "text", "rules"])
def flags(request, tiny_folders):
    return ["--reader", request.param, *(["--model", tiny_folders[0]] * (request.param == "lens"))]


def test_the_river_is_drawn_from_any_reader(run, flags):
    plain = run("read", STORY, *flags, "--json").json
    for name in ("mood.png", "mood.svg", "mood.html"):
        assert run("read", STORY, *flags, "--plot", name, "--json").json == plain
    assert Path("mood.png").read_bytes().startswith(b"\x89PNG")
    page = Path("mood.html").read_text(encoding="utf-8")
    assert "The table is brown." in page
    assert "neutral" in page
    assert "<script" not in page
    assert ".png, .svg, .html" in run("read", STORY, *flags, "--plot", "mood.gif").error


def test_the_lens_shows_sentences_or_tokens(run, tiny_folders):
    command = ("read", "The tea. It is.", "--reader", "lens", "--model", tiny_folders[0])
    assert [line[-6:] for line in run(*command).out.splitlines()[:2]] == ["e tea.", "It is."]
    tokens = run(*command, "--tokens", "--json").json["tokens"]
    lines = run(*command, "--tokens").out.splitlines()[2 : 2 + len(tokens)]
    assert [line.split()[0] for line in lines] == [token["emotion"] for token in tokens]


def test_the_full_screen_view_prints_where_there_is_no_terminal(run, flags):
    result = run("read", STORY, *flags, "--tui")
    assert ("needs a terminal" in result.err, "The table is brown." in result.out) == (True, True)


def test_the_full_screen_view_scrolls_through_a_long_text():
    text = "What a lovely day.\n" * 200 + "\x1b This is awful.\n" * 200
    app = MoodApp(text, load_reader("rules", sentences=True).read(text))

    async def screens():
        async with app.run_test(size=(60, 20)) as pilot:
            for key in ("home", "end"):
                await pilot.press(key)
                await pilot.wait_for_scheduled_animations()
                chart = str(app.query_one("Static").content).splitlines()
                first = next(iter(app.query_one(Page).render_line(0)))
                yield first, chart

    async def both():
        return [screen async for screen in screens()]

    (top, top_chart), (bottom, bottom_chart) = asyncio.run(both())
    assert (top.text, bottom.text) == ("What a lovely day.", "\ufffd This is awful.")
    assert top.style.color != bottom.style.color
    assert top_chart[0].startswith("positive")
    assert (top_chart[0].endswith(" 0%"), bottom_chart[0].endswith(" 0%")) == (False, True)
    assert (top_chart[3][-1], bottom_chart[3][-1]) == ("·", "━")
