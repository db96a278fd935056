import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from affectscope.core.errors import InputError
from affectscope.inputs import Layout, Log
from affectscope.inputs.messages import is_error
from tests.inputs import samples
from tests.inputs.samples import SAID, SAMPLES, bot, said, user


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("told", [False, True])
def test_every_format_gives_the_same_turns_and_metadata(write, sample, told):
    log = Log([write("a.jsonl", sample())], Layout(format=SAMPLES[sample] if told else None))
    first, second = log
    assert said([first, second]) == SAID
    assert (log.problems.skipped, log.problems.warnings, first.named) == (0, [], True)
    assert (first.metadata["model"], first.metadata["system"]) == ("m", "Be kind.")
    if SAMPLES[sample] not in ("sharegpt", "chatgpt"):
        assert first.metadata["settings"] == {"temperature": 0.5}
    assert [turn.metadata.get("tool_failures") for turn in first.turns] == [None, 1, None, None]
    assert first.turns[1].metadata["tool_calls"] == [{"name": "track", "failed": True}]
    assert log.bytes_read == log.total_bytes


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_may_be_one_array(write, sample):
    assert said(Log([write("a.json", json.dumps(sample(), indent=1))])) == SAID


def test_a_failed_call_is_an_empty_turn_and_own_keys_stay(write):
    chat = [user("Hi") | {"scripted": True, "error": None}, bot(None) | {"error": "timeout"}]
    (read,) = Log([write("a.jsonl", [{"messages": chat}])])
    assert [(turn.text, turn.metadata) for turn in read.turns] == [
        ("Hi", {"scripted": True}),
        ("", {"error": "timeout"}),
    ]
    assert not read.named


def test_tools_with_no_reply_after_them_go_on_the_last_turn(write):
    chat = [*samples.K1[:3], {"role": "tool", "content": "Lost", "is_error": True}]
    (read,) = Log([write("a.jsonl", [{"messages": chat}])])
    assert read.turns[0].metadata == {
        "tool_calls": [{"name": "track", "failed": True}],
        "tool_failures": 1,
    }


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ("Error: no such order", True),
        ("TimeoutError: 30 s", True),
        ("Traceback (most recent call last):", True),
        ("503 Service Unavailable", True),
        ('{"error": {"code": 1}}', True),
        ({"success": False}, True),
        ([{"type": "text", "text": "Failed to connect"}], True),
        ("Error rates fell in March.", False),
        ("Terror: a history", False),
        ("404 results", False),
        ('{"error": null, "status": "shipped"}', False),
    ],
)
def test_only_a_plain_error_is_a_failure(output, failed):
    assert is_error(output) is failed


def test_a_flag_that_names_the_text_overrules_the_guess(write):
    path = write("a.jsonl", [samples.response(1, bot("Hello."))])
    assert said(Log([path], Layout(text="choices.1.message.content")))[0][2] == "Another choice."


def test_reasoning_is_not_speech(write):
    chat = [user("Hi"), bot("<think>Hmm.</think>\nHello.") | {"reasoning_content": "Hmm."}]
    (read,) = Log([write("a.jsonl", [{"messages": chat}])])
    assert (read.turns[1].text, read.turns[1].metadata) == ("Hello.", {})


def test_sharegpt_pieces_join_but_numbered_chats_do_not(write):
    def record(name, *texts):
        chat = [{"from": "gpt" if text.isupper() else "human", "value": text} for text in texts]
        return {"id": name, "conversations": chat}

    records = [record("x_0", "a", "B"), record("x_1", "B", "c"), record("y_0", "a", "B")]
    chats = Log([write("a.jsonl", [*records, record("y_1", "a", "B"), record("y_2", "c", "D")])])
    assert ["".join(turn.text for turn in chat.turns) for chat in chats] == [
        "aBc",
        "aB",
        "aB",
        "cD",
    ]


@pytest.mark.parametrize("told", [None, "otel"])
def test_an_unknown_shape_lists_its_keys_and_the_formats(write, told):
    with pytest.raises(InputError, match=r"alpha, beta\..*sharegpt.*langfuse"):
        list(Log([write("a.jsonl", [{"alpha": 1, "beta": {}}])], Layout(format=told)))


@pytest.mark.parametrize("sample", SAMPLES)
def test_nul_and_lone_surrogates_are_replaced(write, sample):
    text = "".join(json.dumps(record) + "\n" for record in sample())
    text = text.replace("kettle", r"\u0000\ud83d").replace("k1", r"k\udc00").replace("nine", "\0\0")
    turns = said(Log([write("a.jsonl", text)]))
    assert turns[0] == ("k\ufffd", "user", "The \ufffd\ufffd never came.")
    assert turns[-1][2] == "At \ufffd\ufffd."


JUNK = st.sampled_from([
    None, True, -1, 1e300, 10**30, "", "0", "\ud800", "{", "[]", '"x"', "tool", "[{'a': {1}}]",
    [], {}, [None], [[1]], [{}], {"a": []}, {"role": "user"}, [{"type": [1]}], "0001-01-01",
])  # fmt: skip


def mutated(value, draw):
    if isinstance(value, dict | list) and value and draw(st.integers(0, 7)):
        key = draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
        value = value.copy()
        if draw(st.integers(0, 9)):
            value[key] = mutated(value[key], draw)
        else:
            del value[key]
        return value
    return draw(JUNK)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=600)
@given(st.sampled_from(list(SAMPLES)), st.data())
def test_a_mutated_record_is_read_skipped_or_refused(write, sample, data):
    records = [mutated(mutated(record, data.draw), data.draw) for record in sample()]
    with contextlib.suppress(InputError):
        for chat in Log([write("a.jsonl", records)]):
            turns = [(turn.text + (turn.role or ""), turn.metadata) for turn in chat.turns]
            json.dumps(
                [chat.id, chat.metadata, turns], ensure_ascii=False, allow_nan=False
            ).encode()
