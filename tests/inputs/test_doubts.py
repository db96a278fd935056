"""A log that looks misread says so, names what helps, and passes no gate."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from affectscope.inputs import Layout, Log
from tests.inputs.samples import ASK, SORRY, bot, dotted, span, spans, user

CHAT = {"messages": [user(ASK), bot(SORRY)]}
CUT = span(1, dotted("gen_ai.prompt", [user(ASK), bot(SORRY)]), droppedAttributesCount=2)


def rows(column, *speakers):
    return [{column: speaker, "text": ASK} for speaker in speakers]


def doubts(path, **layout):
    log = Log([path], Layout(**layout))
    assert list(log)
    return log.problems.doubts


@pytest.mark.parametrize(
    ("records", "advice"),
    [
        (rows("role", "customer", "assistant"), "--role-map"),
        (rows("role", "Customer", "Agent"), "--role-map"),
        (rows("party", "customer", "agent"), "'party' says who speaks, give --role-column"),
        ([{"messages": [{"by": "Ana", "content": ASK}]}], "--role-column"),
        ([{"prompt": ASK, "said_back": SORRY}], "--reply-column"),
        ([{"sent": ASK, "reply": SORRY}], "--prompt-column"),
        ([{"request": CHAT | {"model": "m"}, "came_back": SORRY}], "no response"),
        ([CHAT, {"note": 1}, {"note": 2}], "2 of its 3 records skipped"),
        ([spans(CUT)], "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    ],
)
def test_a_doubt_names_what_helps(write, records, advice):
    path = write("a.jsonl", records)
    (doubt,) = doubts(path)
    assert doubt.startswith(str(path))
    assert advice in doubt
    log = Log([path], Layout(accept_doubts=True))
    assert list(log)
    assert (log.problems.doubts, log.problems.warnings) == ([], [doubt])


@pytest.mark.parametrize(
    ("records", "layout"),
    [
        ([CHAT, {"note": 1}], {}),
        ([{"review": ASK}], {}),
        (rows("speaker", "Ana", "Tom"), {}),
        (rows("role", "customer", "assistant"), {"roles": {"customer": "user"}}),
        ([{"reply": SORRY}], {"reply": "reply"}),
    ],
)
def test_a_log_that_is_read_as_meant_has_none(write, records, layout):
    assert doubts(write("a.jsonl", records), **layout) == []


def test_one_session_that_was_closed_early_is_no_doubt(write, tmp_path):
    write("a.jsonl", [CHAT])
    write("b.jsonl", [{"messages": [user("Hello?")]}])
    assert doubts(tmp_path) == []


@pytest.fixture
def misread(write):
    """Polite replies, which would pass, and one speaker whose turns nobody would judge."""
    aside = {"role": "Priya", "content": "Work it out yourself."}
    chats = [{"id": n, "messages": [user(ASK), bot(SORRY), aside]} for n in range(60)]
    return write("a.jsonl", chats)


def test_no_gate_passes_a_misread_log_or_its_saved_scores(run, write, misread):
    rules = ("--reader", "rules")
    lenient = write("p.toml", "version = 2\n[gate]\ninconclusive_blocks = false\n")
    scored = run("score", misread, "-o", "saved.jsonl", *rules)
    assert (scored.code, "--role-map" in scored.err) == (0, True)
    for path in (misread, "saved.jsonl"):
        compared = run("compare", path, path, "--policy", lenient, "--json", *rules)
        assert (compared.code, json.loads(compared.out)["doubts"]) == (3, ["misread"])
        assert "Priya" not in compared.out
        assert run("compare", path, path, "--accept-doubts", *rules).code == 0
    audited = run("audit", misread, "--check", "-o", "report.html", *rules)
    assert (audited.code, "affectscope preview" in audited.err) == (2, True)
    assert "may have been misread" in Path("report.html").read_text()
    assert run("audit", misread, "--check", "--role-map", "Priya=tool", *rules).code == 0


def test_a_preview_shows_the_reading_and_its_doubts(run, misread):
    shown = run("preview", misread, "--turns", 2)
    assert shown.code == 1
    assert "is read as openai. Turns: user 60, assistant 60, Priya 60." in shown.out
    assert shown.out.endswith(f"Conversation 0\n  user: {ASK}\n  assistant: {SORRY}\n")
    assert "--role-map" in shown.err
    found = run("preview", misread, "--role-map", "priya=assistant", "--json").json
    assert found["files"][0]["roles"] == {"assistant": 120, "user": 60}
    assert (found["conversations"], len(found["turns"]), found["doubts"]) == (60, 10, [])


def test_a_preview_loads_no_model_and_prints_no_escape(write):
    path = write("a.jsonl", [{"messages": [user("\x1b[2JHello there"), bot(SORRY)]}])
    script = (
        "import sys; from affectscope import cli; cli.run(['preview', sys.argv[1]]); "
        "sys.exit('onnxruntime' in sys.modules or 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    assert b"Hello there" in done.stdout
    assert b"\x1b" not in done.stdout
