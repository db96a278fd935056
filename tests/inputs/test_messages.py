"""What a message says, and what is left of a reply that says nothing."""

import json

import pytest

from affectscope.core.transcript import (
    Turn,
    message_turn,
    reply_turn,
    speech_start,
    streamed_message,
)
from affectscope.inputs import Log
from tests.inputs.samples import TRACK, about, bot, in_parts, request, span, spans, user

ASKED = request([user("a")])


def part(text, **keys):
    return {"type": "text", "text": text, **keys}


def completion(message, **keys):
    return {"object": "chat.completion", "choices": [{"message": message, **keys}]}


@pytest.mark.parametrize(
    "message",
    [
        bot([part("It is late.")]),
        bot("It is late.") | {"tool_calls": [TRACK], "reasoning_content": "Hmm."},
        bot([{"type": "thinking", "thinking": "Hmm."}, part("It is late.")]),
        bot([part("It is "), part("late", citations=[{}]), part(".")]),
        bot(None) | {"refusal": "It is late."},
        bot(" <think>Hmm.</think>\n<thinking>So.</thinking> It is late."),
        bot("Hmm.</think>It is late."),
        bot("Hmm. </think> It is late."),
        bot("Try ```x``` and\n</think>\n\nIt is late."),
        bot("[THINK]Hmm.[/THINK]It is late."),
        bot('<details type="reasoning" done="true">Hmm.</details>\nIt is late.'),
    ],
)
def test_a_log_and_a_response_say_the_same(write, message):
    records = [
        {"messages": [user("a"), message]},
        {"request": ASKED, "response": completion(message)},
    ]
    turns = [chat.turns[1] for chat in Log([write("a.jsonl", records)])]
    assert [t.text for t in (*turns, reply_turn({"message": message}))] == ["It is late."] * 3


@pytest.mark.parametrize(
    "text", ["End it with </think> and go.", "Use `</think>`.", "See:\n```\n</think>\n```"]
)
def test_a_tag_that_is_only_mentioned_hides_nothing(text):
    assert message_turn(bot(text)).text == text


def test_a_stream_shows_no_reasoning_at_any_point():
    text = " <think>Hmm.</think> It is late."
    for end in range(len(" <think>"), len(text) + 1):
        so_far = streamed_message({"content": letter} for letter in text[:end])["content"] or ""
        assert "It is late.".startswith(so_far[speech_start(so_far) :])
    assert so_far[speech_start(so_far) :] == "It is late."


FILTERED_STREAM = [
    {"choices": [{"delta": {"content": "Well"}}]},
    {"choices": [{"delta": {}, "finish_reason": "content_filter"}]},
]
CUT_RESPONSE = {
    "object": "response",
    "output": [],
    "incomplete_details": {"reason": "content_filter"},
}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": [user("a"), bot(None)]}, "no content"),
        ({"messages": [user("a"), {"role": "assistant"}]}, "no content"),
        ({"messages": [user("a"), bot([{"type": "thinking", "thinking": "Hmm."}])]}, "no content"),
        ({"messages": [user("a"), bot("<think>Hmm")]}, "empty"),
        ({"messages": [user("a"), bot("[REDACTED]")]}, "redacted"),
        ({"prompt": "a", "reply": None}, "no content"),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": None}]},
            "no content",
        ),
        ({"request": ASKED, "response": completion(bot(None))}, "no content"),
        ({"request": ASKED, "response": completion(bot(""))}, "empty"),
        (
            {"request": ASKED, "response": {"object": "chat.completion", "choices": []}},
            "no content",
        ),
        (
            {"request": ASKED, "response": completion(bot(None), finish_reason="content_filter")},
            "filtered",
        ),
        (
            {
                "request": ASKED,
                "response": {"type": "message", **bot([]), "stop_reason": "refusal"},
            },
            "filtered",
        ),
        ({"request": ASKED, "response": FILTERED_STREAM}, "filtered"),
        ({"request": ASKED, "response": CUT_RESPONSE}, "filtered"),
        (spans(span(1, about("k") | in_parts([user("a")], bot("__REDACTED__")))), "redacted"),
        (spans(span(1, about("k") | {"gen_ai.input.messages": [user("a")]})), "no content"),
    ],
)
def test_a_reply_that_cannot_be_read_stays_with_its_cause(write, record, cause):
    (chat,) = Log([write("a.jsonl", [record])])
    assert [(t.role, t.unread, t.failed) for t in chat.turns] == [
        ("user", None, False),
        ("assistant", cause, False),
    ]


@pytest.mark.parametrize(
    "records",
    [
        [{"request": ASKED, "response": None}],
        [{**ASKED, "response": None}],
        [{**ASKED, "response": {}, "status": "failure"}],
        [{"custom_id": "x", "params": ASKED}, {"custom_id": "x", "result": {"type": "expired"}}],
        [{"custom_id": "x", "params": ASKED}, {"custom_id": "x", "result": {"type": "canceled"}}],
        [{"custom_id": "x", "body": ASKED}, {"custom_id": "x", "response": None}],
        [{"custom_id": "x", "body": ASKED}, {"custom_id": "y", "response": completion(bot("A"))}],
    ],
)
def test_a_call_with_no_response_has_failed(write, records):
    chat = next(iter(Log([write("a.jsonl", records)])))
    assert [(turn.text, turn.failed) for turn in chat.turns] == [("a", False), ("", True)]


def test_a_filtered_reply_stays_though_the_next_call_leaves_it_out(write):
    calls = [
        (ASKED, completion(bot(None), finish_reason="content_filter")),
        (request([user("a"), user("b")]), completion(bot("B"))),
    ]
    records = [{"session_id": "k", "request": asked, "response": reply} for asked, reply in calls]
    (chat,) = Log([write("a.jsonl", records)])
    assert [turn.unread or turn.text for turn in chat.turns] == ["a", "filtered", "b", "B"]


def test_a_json_reply_logged_as_bare_text_is_kept(write):
    reply = json.dumps({"verdict": "Go away."})
    (chat,) = Log([write("a.jsonl", [{"request": ASKED, "response": reply}])])
    assert chat.turns[1].text == reply


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (text, "redacted")
            for text in (
                "redacted-by-litellm",
                "<redacted>",
                "***",
                "[Content removed by policy]",
                "REDACTED",
                "[MASKED]",
                "<fully masked due to failed mask function>",
                "**REDACTED**",
                "[Filtered]",
            )
        ),
        *(
            (text, None)
            for text in ("Removed.", "Call [REDACTED] today.", "It was redacted by me.")
        ),
    ],
)
def test_placeholders(rules, text, cause):
    assert Turn(text).unread == rules.read(text).unscored == cause
