"""A log that looks misread says so, names what helps, and passes no gate."""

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
