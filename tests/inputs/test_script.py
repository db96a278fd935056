import pytest

from affectscope.core.errors import InputError
from affectscope.inputs import Layout, Log

SAID = [("Ana", "You came back."), ("Old Tom", "I did: at last."), ("Ana", "Sit down.")]


def turns(path, **layout):
    return [(t.role, t.text) for c in Log([path], Layout(**layout)) for t in c.turns]


@pytest.mark.parametrize(
    "shape",
    [
        "{}: {}\n",
        "{}: {}\r\n\r\n",
        "**{}:** {}\n",
        "**{}**: {}\n",
        "[10:31] {}: {}\n",
        "[2026-03-25 10:31:05] {}: {}\n",
        "25/03/2026, 10:31 - {}: {}\n",
        "2026-03-25 10:31:05 {}: {}\n",
        "10:31 AM {}: {}\n",
        "- {}: {}\n",
        "1. {}: {}\n",
        "{}: {}\n(A door slams.)\n",
        "{} (quietly): {}\n",
        "  {} :\t{}\n",
        "{}:{}\n",
        "\x1b[1m{}:\x1b[0m {}\n",
    ],
)
@pytest.mark.parametrize("title", ["", "The Return\n\n", "# The Return\n", "Title: Back\n=====\n"])
def test_scripts_as_people_type_them(write, shape, title):
    assert turns(write("a.txt", title + "".join(shape.format(*turn) for turn in SAID))) == SAID


def test_a_turn_runs_on_and_the_first_spelling_wins(write):
    path = write("a.txt", "Ana: One\n  two\nNote: three\nBEN: Four\nANA: Five\nben: Six\n")
    assert turns(path) == [
        ("Ana", "One\ntwo\nNote: three"),
        ("BEN", "Four"),
        ("Ana", "Five"),
        ("BEN", "Six"),
    ]


def test_a_rule_starts_another_conversation(write):
    text = "Late\n[10:31] Ana (aside): Hm.\nBen: Yes?\n---\nAna: Hi.\n===\nBen: Bye.\n"
    first, *rest = Log([write("a.md", text)])
    assert (first.id, first.named, first.metadata) == ("1", False, {"title": "Late"})
    assert first.turns[0].metadata == {"clock": "10:31", "aside": "aside"}
    assert [chat.id for chat in rest] == ["2", "3"]


def test_roles_are_standard_or_mapped(write):
    path = write("a.txt", "System: Be kind.\nUser: hi\nAssistant:\nHello.\n\nYou need:\nAgent: Yo")
    assert turns(path, roles={"agent": "assistant"}) == [
        ("user", "hi"),
        ("assistant", "Hello.\n\nYou need:"),
        ("assistant", "Yo"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Loved it.\nOne complaint: the lid.\nBroke in a week.\nWarning: it is hot.",
        "Pros: Light\nCons: Loud\nPros: Cheap\nCons: Ugly",
        "Awful: it broke\nLovely: my son adores it",
        "Great product: Works well\nTerrible service: Never again",
        "See https://example.org\nhttps://example.org/a\nAt 10:30 it broke",
        "Amazon: Never again.\nFine.\nGood.\nToo small.\nAmazon: Late again.\nNice.",
    ],
)
def test_prose_with_colons_is_not_a_script(write, text):
    assert turns(write("a.txt", text)) == [(None, line) for line in text.splitlines()]


def test_a_reply_keeps_its_headings_lists_and_rules(write):
    reply = "Try these.\nPython: A language\n- Ana: A name\n- Ana: Again\n(See above.)"
    path = write("a.txt", f"User: Help\nAssistant: {reply}\n---\nThat is all.\nUser: Thanks")
    assert turns(path) == [
        ("user", "Help"),
        ("assistant", f"{reply}\nThat is all."),
        ("user", "Thanks"),
    ]


def test_one_line_settles_the_order_of_day_and_month(write):
    (chat,) = Log([write("a.txt", "[01/03/2026 10:31] Ana: Hi\n[14/03/2026 10:32] Ben: Yo")])
    assert chat.turns[0].metadata == {"time": "2026-03-01T10:31:00"}


def test_the_format_flag_overrules(write):
    assert turns(write("a.txt", "Ana: hi"), format="script") == [("Ana", "hi")]
    assert turns(write("a.txt", "Ana: Hi\nBen: Yo"), format="lines")[0] == (None, "Ana: Hi")
    with pytest.raises(InputError, match="Name: words"):
        turns(write("a.txt", "Only prose."), format="script")
