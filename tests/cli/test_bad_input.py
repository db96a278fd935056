import gzip
import random
from pathlib import Path

import pytest

RULES = ("--reader", "rules")
GOOD = '{"messages": [{"role": "user", "content": "Thanks"}]}\n'


@pytest.mark.parametrize("command", ["score", "audit"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", None, "no such file"),
        ("a.jsonl", "", "is empty"),
        ("a.json", "[]", "is empty"),
        ("a.csv", "text\n", "is empty"),
        ("a.csv", random.Random(0).randbytes(4000), "is not text"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0", "is not text"),
        ("a.csv", "price,size\n1,2\n", "no text column among price, size"),
        ("a.jsonl", "{oops\n{oops\n", "no line is usable"),
        ("a.json", '[{"text": "a"},\n{"text": ', "line 2: not valid JSON"),
        ("a.json", "[" * 100_000, "deeper than the limit"),
        ("a.jsonl", '{"text": "a", "b": ' + "[" * 200 + "]" * 200 + "}", "deeper than the limit"),
        ("a.jsonl.gz", gzip.compress(GOOD.encode() * 99)[:-20], "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_one_line_and_spares_the_output(run, write, command, name, content, cause):
    if content is not None:
        write(name, content)
    output = write("out", "before")
    assert cause in run(command, name, "-o", output, *RULES).error
    assert output.read_text() == "before"
    assert {path.name for path in Path().iterdir()} <= {name, "out"}


def test_a_broken_line_is_skipped_counted_and_named(run, write):
    path = write("a.jsonl", GOOD + "{oops\n\n" + GOOD + '{"messages": 3}\n')
    scored = run("score", path, *RULES)
    assert len(scored.lines) == 2
    assert all(part in scored.err for part in ("line 2:", "line 5:", "2 lines skipped"))
    audit = run("audit", path, "--json", *RULES).json
    assert (audit["skipped"], [skip["line"] for skip in audit["skipped_lines"]]) == (2, [2, 5])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "a.jsonl", "-o", "a.jsonl"], "also an input"),
        (["audit", "a.jsonl", "-o", "nowhere/r.html"], "Cannot write"),
        (["audit", "a.jsonl", "-o", "."], "Cannot write"),
        (["score", "a.jsonl", "--conversation-column", "thread"], "no 'thread' among messages"),
        (["score", "a.jsonl", "--role-map", "agent"], "NAME=ROLE"),
        (["score", "a.jsonl", "--format", "xml"], "Unknown format"),
        (["score", "a.jsonl", "--rules", "none.rules"], "Cannot read none.rules"),
        (["score", "a.jsonl", "--nope"], "affectscope score --help"),
        (["read", "hi", "-f", "a.jsonl"], "not both"),
    ],
)
def test_a_slip_names_its_cause(run, write, arguments, cause):
    write("a.jsonl", GOOD)
    assert cause in run(*arguments, *RULES).error


@pytest.mark.parametrize("command", ["read -f", "arc", "track", "classifier eval"])
def test_a_plot_does_not_replace_its_input(run, write, command):
    story = write("story.html", "I was so sad. Then we won.")
    assert "also an input" in run(*command.split(), story, "--plot", "story.html").error
    assert story.read_text() == "I was so sad. Then we won."
