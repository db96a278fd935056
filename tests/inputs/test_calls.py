import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from affectscope.core.errors import InputError
from affectscope.inputs import Log
from tests.inputs import samples
from tests.inputs.samples import (
    SAID,
    about,
    bot,
    in_parts,
    request,
    response,
    said,
    span,
    spans,
    user,
)


def call(n, texts, name=None):
    """Lower case is the user's, and the last text is the reply."""
    *asked, reply = (bot(text) if text.isupper() else user(text) for text in texts)
    return {"conversation_id": name, "request": request(asked), "response": response(n, reply)}


def chats(path):
    return ["".join(turn.text for turn in chat.turns) for chat in Log([path])]


@pytest.mark.parametrize(
    ("calls", "whole"),
    [
        ("aA aAbB bBcC", "aAbBcC"),  # a sliding window
        ("aA bB bB", "aAbBbB"),  # no history: a repeat is really said twice
        ("aA aAbB aAbC aAbCdD", "aAbBCdD"),  # a second try at a reply
        ("aA aB aBcC", "aABcC"),
        ("aA aAbB aAcC", "aAbBcC"),  # an edited question
        ("xXaA xXaAbB xXbBcC", "xXaAbBcC"),  # examples ahead of a window
        ("aA aAbBcC", "aAbBcC"),  # a call that was not logged
    ],
)
def test_history_counts_once(write, calls, whole):
    records = [call(n, texts, "k") for n, texts in enumerate(calls.split())]
    assert chats(write("a.jsonl", records)) == [whole]


def test_history_may_come_back_with_other_quotes_and_spaces(write):
    records = [call(1, ["it's a", "A B"]), call(2, ["it’s a", "A\xa0B ", "c", "C"])]
    assert chats(write("a.jsonl", records)) == ["it's aA BcC"]


def test_a_question_wrapped_in_documents_counts_once(write):
    records = [call(1, ["docs a", "A"], "k"), call(2, ["a", "A", "docs b", "B"], "k")]
    assert chats(write("a.jsonl", records)) == ["docs aAdocs bB"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.sampled_from(["aA", "aB", "bA"]), min_size=1, max_size=4), min_size=1),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_any_chats_come_back_from_their_shuffled_calls(write, exchanges, named, random):
    speakers = [who for who, chat in enumerate(exchanges) for _ in chat]
    random.shuffle(speakers)
    records = [
        call(n, "".join(exchanges[who][: speakers[: n + 1].count(who)]), f"k{who}" * named)
        for n, who in enumerate(speakers)
    ]
    random.shuffle(records)
    assert sorted(chats(write("a.jsonl", records))) == sorted(map("".join, exchanges))


def test_a_growing_list_of_messages_counts_once(write):
    records = [{"id": "k1", "messages": samples.K1[:size]} for size in (2, 5, 7)]
    assert said(Log([write("a.jsonl", records)])) == SAID[:4]


def test_responses_follow_the_previous_response(write):
    records = samples.responses()
    for n, record in enumerate(records):
        del record["request"]["conversation"]
        record["request"]["previous_response_id"] = f"r{n}" if n in (1, 2) else None
    first, second = Log([write("a.jsonl", records)])
    assert [turn[1:] for turn in said([first, second])] == [turn[1:] for turn in SAID]
    assert (first.id, second.id, first.named) == ("1", "4", False)


def test_an_anthropic_reply_continues_its_prefix(write):
    reply = {"type": "message", **bot([{"type": "text", "text": " there."}]), "stop_reason": "x"}
    record = {"request": request([user("Hi"), user("you"), bot("Hello")]), "response": reply}
    assert chats(write("a.jsonl", [record])) == ["Hi\nyouHello there."]


def test_a_failed_call_shows_unless_it_was_tried_again(write):
    failed = [request([user("a")]), ["Rate limit"], {"conversation_id": "k"}]
    (chat,) = Log([write("a.jsonl", [failed])])
    assert (chat.turns[1].text, chat.turns[1].metadata) == ("", {"error": "Rate limit"})
    (chat,) = Log([write("a.jsonl", [failed, call(1, "aA", "k")])])
    assert [turn.text for turn in chat.turns] == ["a", "A"]


@pytest.mark.parametrize("order", [1, -1])
def test_batch_files_join_in_any_order_or_in_a_folder(write, tmp_path, order):
    files = [write("in.jsonl", samples.batch()[:2]), write("out.jsonl", samples.batch()[2:])]
    assert said(Log(files[::order])) == said(Log([tmp_path])) == SAID


def test_half_a_batch_is_read_with_a_warning(write):
    expired = {"custom_id": "k3", "response": None, "error": {"code": "batch_expired"}}
    log = Log([write("out.jsonl", [*samples.batch()[2:], expired])])
    assert said(log) == [SAID[3], SAID[5], ("k3", "assistant", "")]
    assert "Add the input file" in log.problems.warnings[0]


def test_two_batches_may_share_their_ids(write, tmp_path):
    for n, (asked, reply) in enumerate(["aA", "bB"]):
        write(f"{n}-in.jsonl", [{"custom_id": "x", "body": request([user(asked)])}])
        write(f"{n}-out.jsonl", [{"custom_id": "x", "response": {"body": response(n, bot(reply))}}])
    assert chats(tmp_path) == ["aA", "bB"]


def test_a_trace_gives_its_tools_ids_and_metadata(write):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "track"}
    chat = about(None) | in_parts([user("a")], bot("A")) | {"gen_ai.response.id": "r"}
    batch = spans(
        span(1, {"session.id": "k", "tenant.id": "north", "http.route": "/"}, 7),
        span(2, tool, 7, status={"code": 2}),
        span(3, chat, 7),
    )
    (read,) = Log([write("a.jsonl", [batch])])
    time, model = samples.iso(3), {"model": "m"}
    assert read.id == "k"
    assert (
        read.metadata == {"tenant": "north", "time": time, "settings": {"temperature": 0.5}} | model
    )
    assert read.turns[1].metadata == model | {
        "time": time,
        "trace_id": f"{7:032x}",
        "span_id": f"{3:016x}",
        "response_id": "r",
        "tool_calls": [{"name": "track", "failed": True}],
        "tool_failures": 1,
    }


def test_calls_with_no_text_are_counted(write):
    cut_short = about("k") | {"gen_ai.input.messages": '[{"role": "us'}
    silent = spans(span(5, about("k")), span(7, cut_short))
    log = Log([write("a.jsonl", [*samples.otel_spans(), silent])])
    assert (said(log), log.problems.skipped) == (SAID, 2)
    with pytest.raises(InputError, match="no message text"):
        list(Log([write("a.jsonl", [silent])]))


def test_message_numbers_sort_as_numbers(write):
    texts = "aAbBcCdDeEfFg"
    asked = [bot(text) if text.isupper() else user(text) for text in texts]
    values = dict(sorted(samples.dotted("gen_ai.prompt", asked).items()))
    assert chats(write("a.jsonl", [spans(span(1, values))])) == [texts]


@pytest.mark.parametrize(
    ("asked", "reply"),
    [
        ("a", "42"),
        ('"a"', '"42"'),
        ({"question": "a"}, {"answer": "42"}),
        ({"args": ["a"], "kwargs": {}}, 42),
        ([{"type": "human", "content": "a"}], {"type": "ai", "content": "42"}),
        ({"messages": [user("a")]}, {"messages": [user("a"), bot("42")]}),
        ([{"role": "user", "parts": [{"text": "a"}]}], [{"type": "text", "text": "42"}]),
    ],
)
def test_langfuse_holds_whatever_was_logged(write, asked, reply):
    trace = samples.langfuse_traces()[0] | {"input": asked, "output": reply}
    tool = {"id": "o", "traceId": "t4", "type": "TOOL", "name": "sum", "level": "ERROR"}
    path = write("a.json", json.dumps([trace, tool | {"startTime": samples.iso(5)}]))
    (chat,) = Log([path])
    assert said([chat]) == [("k2", "user", "a"), ("k2", "assistant", "42")]
    assert chat.turns[1].metadata["tool_calls"] == [{"name": "sum", "failed": True}]
