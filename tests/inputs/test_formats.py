import csv
import gzip
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from affectscope.inputs import Layout, Log

ASKED, ANSWERED = 'Is the "café" open, or not?', "Yes.\nUntil six."
SAID = [("c1", "user", ASKED), ("c1", "assistant", ANSWERED)]
MESSAGES = [{"role": "user", "content": ASKED}, {"role": "assistant", "content": ANSWERED}]
CHAT = {"id": "c1", "messages": MESSAGES}


def table(rows=SAID, header=("conversation", "role", "text"), delimiter=","):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([header, *rows])
    return out.getvalue()


def said(path, **layout):
    return [(c.id, t.role, t.text) for c in Log([path], Layout(**layout)) for t in c.turns]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", [CHAT]),
        ("a.json", json.dumps([CHAT], indent=2)),
        ("a.json", json.dumps({"data": [CHAT]})),
        ("a.json", json.dumps(CHAT, indent=1)),
        ("a.log", [CHAT]),
        ("a.JSONL.gz", gzip.compress(json.dumps(CHAT).encode())),
        ("a.jsonl", [{"session_id": c, "Speaker": r.title(), "message": t} for c, r, t in SAID]),
        ("a.jsonl", [{"id": "c1", "prompt": ASKED, "response": ANSWERED}]),
        ("a.csv", table()),
        ("a.csv", table([("c1", "User:", ASKED), ("c1", " ＡＩ", ANSWERED)])),
        ("a.csv", table(delimiter=";")),
        ("a.tsv", table(delimiter="\t")),
        ("a.txt", table(delimiter="\t").encode("utf-16")),
        ("a.csv", table().encode("utf-8-sig")),
        ("a.csv", table().encode("cp1252")),
        ("a.csv", "Support export, March\n\n" + table() + ",,\n\n"),
        ("a.csv", table(header=(" Conversation ID", "ROLE", "Text "))),
        ("a.csv", table([("c1", ASKED, ANSWERED)], ("id", "Question", "Answer"))),
    ],
)
def test_every_shape_gives_the_same_turns(write, name, content):
    assert said(write(name, content)) == SAID


def test_only_speech_is_a_turn(write):
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "42"},
        {"role": "assistant", "content": None, "refusal": "I can't."},
    ]
    (chat,) = Log([write("a.jsonl", [{"id": 7, "Model": "m", "messages": messages}])])
    assert [turn.text for turn in chat.turns] == ["Hi", "I can't."]
    assert (chat.id, chat.metadata) == ("7", {"model": "m", "system": "Be kind."})


def test_flags_name_paths_and_roles(write):
    rows = [
        {"t": {"n": 1}, "by": who, "parts": [{"s": "Hi"}]} for who in ("Customer", "agent", "Ana")
    ]
    layout = {"text": "parts.0.s", "role": "by", "conversation": "t.n"}
    turns = said(write("a.jsonl", rows), **layout, roles={"customer": "user", "agent": "assistant"})
    assert turns == [("1", "user", "Hi"), ("1", "assistant", "Hi"), ("1", "Ana", "Hi")]


def test_interleaved_conversations_are_numbered_through(write):
    path = write("a.csv", table([(c, "user", "hi") for c in "abab"]))
    assert [(c.id, c.first_turn) for c in Log([path])] == [("a", 0), ("b", 0), ("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("format_name", "texts"),
    [(None, ["a, b", "c", "d"]), ("paragraphs", ["a, b\nc", "d"]), ("whole", ["a, b\nc\n\nd"])],
)
def test_plain_text(write, format_name, texts):
    assert [text for *_, text in said(write("a.txt", "a, b\nc\n\nd"), format=format_name)] == texts


@pytest.mark.parametrize(
    "typed", ["2026-03-25", "25/03/2026", "3/25/2026", "25 March 2026", "46106"]
)
def test_dates_as_people_spell_them(write, typed):
    (chat,) = Log([write("a.csv", f"Date,text\n{typed},hi\n")])
    assert chat.turns[0].metadata == {"time": "2026-03-25T00:00:00"}


def test_an_ambiguous_date_is_not_guessed(write):
    path = write("a.csv", "date,text\n01/02/2026,hi\n")
    log = Log([path])
    assert next(iter(log)).turns[0].metadata["time"] == "01/02/2026"
    assert "--day-first" in log.problems.warnings[0]
    (chat,) = Log([path], Layout(day_first=True))
    assert chat.turns[0].metadata["time"].startswith("2026-02-01")


def test_a_large_json_array_is_streamed(write):
    path = write("a.json", json.dumps([{"text": f"row {n} " + "x" * 200} for n in range(30_000)]))
    log = Log([path])
    conversations = iter(log)
    next(conversations)
    assert log.bytes_read < log.total_bytes / 2
    assert sum(1 for _ in conversations) == 29_999


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('ab é😀,;"\n\t', min_size=1).map(lambda t: f"x{t}x"), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_comes_back_as_written(write, texts, delimiter, encoding):
    rows = [("1", "user", text) for text in texts]
    assert said(write("a.csv", table(rows, delimiter=delimiter).encode(encoding))) == rows
