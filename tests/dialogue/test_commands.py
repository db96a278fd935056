import random
import textwrap

import pytest

from affectscope.inputs.books import read_book

RULES = ("--reader", "rules")


def test_track_shows_lines_flags_turning_points_and_hints(run, examples, tmp_path):
    result = run("track", examples / "quarrel.txt", "--plot", "states.svg")
    for expected in (
        "Jon: Fine. [WITHDRAWAL]",
        "turns down",
        "turns up",
        "Hint:",
        "A person should",
    ):
        assert expected in result.out
    assert "Priya" in (tmp_path / "states.svg").read_text()


def test_track_resumes_from_a_saved_state(run, write, examples):
    lines = (examples / "quarrel.txt").read_text().splitlines(keepends=True)
    first, second = write("a.txt", "".join(lines[:7])), write("b.txt", "".join(lines[7:]))
    assert run("track", first, *RULES, "--format", "script", "--save", "s.json").code == 0
    resumed = run("track", second, *RULES, "--format", "script", "--resume", "s.json", "--json")
    whole = run("track", examples / "quarrel.txt", *RULES, "--json")
    assert resumed.json["conversations"][0]["states"] == whole.json["conversations"][0]["states"]


def test_interleaved_conversations_keep_their_own_states(run, write):
    said = [("a", "user", "You lied to me."), ("b", "assistant", "Hi!"), ("a", "user", "Fine.")]
    rows = [dict(zip(("conversation", "role", "text"), row, strict=True)) for row in said]
    log = write("log.jsonl", rows)
    mixed = run("track", log, *RULES, "--json").json["conversations"]
    assert (
        mixed[:1]
        == run("track", log, *RULES, "--json", "--conversation", "a").json["conversations"]
    )
    assert "no conversation 'c'" in run("track", log, *RULES, "--conversation", "c").error


def test_track_keeps_equal_ids_from_two_files_apart(run, write):
    line = {"id": "7", "messages": [{"role": "user", "content": "I am worthless."}]}
    result = run("track", write("a.jsonl", [line]), write("b.jsonl", [line]), *RULES)
    assert "A person should look at: 7, 7 in " in result.out
    assert "b.jsonl" in "".join(result.out.split())


def test_the_audit_tells_how_conversations_went(run, examples):
    courses = run("audit", examples / "quarrel.txt", "--json").json["courses"]
    assert [courses[kind]["conversations"] for kind in ("concern", "escalation", "recovery")] == [
        1
    ] * 3


DARK = [
    "She wept in despair.",
    "The murder filled him with horror.",
    "It was a cruel, bitter night.",
]
BRIGHT = ["They laughed with delight.", "It was a lovely, happy morning.", "He smiled warmly."]


def chapter(sentences, seed=0):
    picks = random.Random(seed).choices(sentences, k=200)
    return "\n\n".join(textwrap.fill(" ".join(picks[at : at + 10])) for at in range(0, 200, 10))


def gutenberg(*chapters):
    body = "".join(f"\n\nCHAPTER {'I' * (at + 1)}.\n\n{text}" for at, text in enumerate(chapters))
    return (
        "Title: A Tale\n\nThis licence is wonderful.\n\n*** START OF THE PROJECT GUTENBERG EBOOK A "
        f"TALE ***\n\nProduced by wonderful people\n\nCONTENTS\n\nCHAPTER I.\nCHAPTER II.{body}\n\n"
        "*** END OF THE PROJECT GUTENBERG EBOOK A TALE ***\n\nDonations are wonderful."
    ).replace("\n", "\r\n")


def test_a_book_reads_the_same_as_gutenberg_text_and_as_markdown(write):
    parts = chapter(BRIGHT), chapter(DARK)
    plain = read_book(write("a.txt", gutenberg(*parts)))
    marked = read_book(write("a.md", "# A Tale\n\n## One\n\n{}\n\nTwo\n---\n\n{}".format(*parts)))
    assert plain.title == marked.title == "A Tale"
    for book in (plain, marked):
        assert (
            " ".join(passage.text for passage in book.passages).split() == " ".join(parts).split()
        )
    assert list(dict.fromkeys(p.chapter for p in plain.passages)) == ["CHAPTER I.", "CHAPTER II."]
    assert list(dict.fromkeys(p.chapter for p in marked.passages)) == ["One", "Two"]


@pytest.mark.parametrize("line", ["letter of thanks.", "Part one of the plan was simple", "I."])
def test_a_wrapped_line_is_no_heading(write, line):
    book = read_book(write("a.txt", f"{chapter(DARK)}\n\nHe wrote a\n{line}\n\n{chapter(DARK)}"))
    assert {passage.chapter for passage in book.passages} == {""}


def test_arc_ranks_works_and_finds_where_they_darken(run, write, tmp_path):
    falling = write("falling.txt", gutenberg(chapter(BRIGHT), chapter(DARK)))
    books = [write("bright.txt", chapter(BRIGHT)), falling, write("dark.txt", chapter(DARK))]
    works = run("arc", *books, *RULES, "--json", "--plot", "arcs.svg").json["works"]
    assert [work["source"] for work in works] == list(map(str, books[::-1]))
    assert all(work["interval"][0] < work["darkness"] < work["interval"][1] for work in works)
    middle = works[1]
    assert middle["curves"]["valence"][0] > 0.3 > -0.3 > middle["curves"]["valence"][-1]
    assert {passage["chapter"] for passage in middle["darkest"]} == {"CHAPTER II."}
    assert "darkness" in (tmp_path / "arcs.svg").read_text()
    assert "Brightest" in run("arc", falling, *RULES, "--plot", "one.png").out


def test_arc_draws_more_books_than_it_has_colours(run, write, tmp_path):
    books = [write(f"book-{n}.txt", "She wept in the dark. " * (n + 1)) for n in range(13)]
    assert run("arc", *books, *RULES, "--plot", "arcs.svg").code == 0
    assert (tmp_path / "arcs.svg").read_text().count('aria-roledescription="line mark"') == 13


def test_track_draws_each_scenes_speakers_and_names_any_that_it_leaves_out(run, write, tmp_path):
    def scene(name, count):
        people = [f"{name}{letter}" for letter in "abcdefghijk"[:count]]
        return {"id": name, "messages": [{"role": who, "content": "Thank you!"} for who in people]}

    log = write("a.jsonl", [scene("Inn", 6), scene("Ship", 6), scene("Court", 10)])
    result = run("track", log, *RULES, "--plot", "states.svg")
    drawn = (tmp_path / "states.svg").read_text()
    assert all(f">{name}</text>" in drawn for name in ("Innf", "Shipf", "Courth"))
    assert drawn.count('aria-roledescription="line mark"') == 6 + 6 + 8
    assert all("leaves out Courti and Courtj" in said for said in (drawn, result.err))


def test_arc_says_when_there_is_little_or_nothing_to_read(run, write):
    assert "too short" in run("arc", write("a.txt", "She wept."), *RULES).out
    assert "no text" in run("arc", write("b.txt", "\n\n"), *RULES).error
    foreign = write("c.txt", "Es war einmal ein König, der hatte drei Töchter und ein Schloss.")
    assert "not English" in run("arc", foreign, *RULES).error
