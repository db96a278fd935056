"""Files as loggers, spreadsheets and people really leave them."""

import contextlib
import json
import random

import pytest

from affectscope.core.errors import InputError
from affectscope.core.files import open_text
from affectscope.inputs import Layout, Log, json_records
from affectscope.inputs.books import read_book
from affectscope.inputs.records import Problems
from tests.fuzzing import damaged_value
from tests.inputs import samples
from tests.inputs.samples import SAID, bot, request, said, user


def chat(texts, **keys):
    return {"id": "k", "messages": [bot(t) if t.isupper() else user(t) for t in texts], **keys}


def talks(*paths):
    """Each conversation's words, joined as its consumers join them."""
    found = {}
    for piece in Log(paths):
        texts = found.setdefault(piece.key, [])
        assert piece.first_turn == len(texts)
        texts += [turn.text for turn in piece.turns]
    return ["".join(texts) for texts in found.values()]


@pytest.mark.parametrize(
    ("records", "whole"),
    [
        ("aA aAbB aAbC aAbCdD", "aAbBCdD"),
        ("aA aAbB aAbB", "aAbB"),
        ("aAbB aA aAbBcC", "aAbBcC"),
        ("aAbB bBcC", "aAbBcC"),
        ("aA aA", "aAaA"),
        ("a aAb aAbBc", "aAbBc"),
    ],
)
def test_lists_of_messages_count_their_history_once(write, records, whole):
    assert talks(write("a.jsonl", list(map(chat, records.split())))) == [whole]


@pytest.mark.parametrize("key", ["model", "seed"])
def test_an_opening_shared_with_another_setup_is_kept(write, key):
    records = [chat("aAbB", **{key: "1"}), chat("aAbC", **{key: "2"})]
    assert talks(write("a.jsonl", records)) == ["aAbBaAbC"]


def test_a_conversation_goes_on_in_a_rotated_file(write, tmp_path):
    parts = {"a.log.10": "aA", "a.log.2": "aAbB", "a.log": "aAbBcC"}
    files = [write(name, [chat(texts)]) for name, texts in parts.items()]
    assert Log([tmp_path]).files == files
    assert talks(tmp_path) == talks(*files[::-1]) == ["aAbBcC"]


@pytest.mark.parametrize("other", [chat("aAbB"), chat("aAbC"), chat("aAbBcC", tenant="south")])
def test_two_files_may_use_one_id_for_two_things(write, other):
    first, second = Log([write("a.jsonl", [chat("aAbB")]), write("b.jsonl", [other])])
    assert (second.first_turn, len(second.turns)) == (0, len(other["messages"]))
    assert first.source != second.source


def test_a_file_named_twice_starts_again(write):
    path = write("a.csv", "conversation,role,text\nk,user,a\n")
    assert [piece.first_turn for piece in Log([path, path])] == [0, 0]


def test_dated_logs_and_parts_are_read_in_order(write, tmp_path):
    names = ["a.log-20260228", "a.log-20260301", "a.log", "p2.jsonl", "p10.jsonl"]
    files = [write(name, [chat("aA")]) for name in names]
    assert Log([tmp_path]).files == files


def test_a_large_wrapped_list_is_streamed(write):
    rows = [{"text": f"row {n} " + "x" * 200} for n in range(30_000)]
    log = Log([write("a.json", json.dumps({"message": "OK", "data": rows, "next": None}))])
    conversations = iter(log)
    next(conversations)
    assert log.bytes_read < log.total_bytes / 2
    assert [t.text for c in Log(log.paths) for t in c.turns] == [row["text"] for row in rows]


@pytest.mark.parametrize("sample", [samples.otel_spans, samples.messages, samples.pairs])
def test_an_object_gives_the_same_in_pages(write, monkeypatch, sample):
    records = sample()
    whole = {"total": 1234.5, "data": records}
    if sample is samples.otel_spans:
        whole = {"resourceSpans": [one for batch in records for one in batch["resourceSpans"]]}
    path = write("a.json", json.dumps(whole, indent=1))
    at_once = list(Log([path]))
    monkeypatch.setattr(json_records, "_CHUNK", 7)
    monkeypatch.setattr(json_records, "_PAGE", 1)
    with open_text(path) as file:
        assert len(list(json_records.json_records(file, Problems()))) >= len(records) > 1
    assert list(Log([path])) == at_once
    assert said(at_once) == SAID


def delta(index=0, **fields):
    return {"id": "r", "model": "m", "choices": [{"index": index, "delta": fields}]}


def events(chunks):
    return ": ping\n\n" + "".join(f"data: {json.dumps(c)}\r\n\r\n" for c in chunks) + "data: [DONE]"


COMPLETION = [
    delta(role="assistant", reasoning="Hmm."),
    delta(tool_calls=[{"id": "t", "function": {"name": "track", "arguments": ""}}]),
    delta(tool_calls=[{"function": {"arguments": "{}"}}]),
    delta(content="Hel"),
    delta(1, content="Another choice."),
    delta(content="lo."),
    {"choices": [], "usage": {}},
]
MESSAGE = [
    {"type": "message_start", "message": {"type": "message", "model": "m", **bot([])}},
    {"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}},
    {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hmm."}},
    {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "track"}},
    {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hel"}},
    {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "lo."}},
]
OUTPUT = [{"type": "function_call", "name": "track"}, bot("Hello.")]
RESPONSE = [
    {"type": "response.created", "response": {"object": "response", "output": []}},
    {"type": "response.output_text.delta", "delta": "Hel"},
    {"type": "response.completed", "response": {"object": "response", "output": OUTPUT}},
]


@pytest.mark.parametrize("chunks", [COMPLETION, MESSAGE, RESPONSE])
@pytest.mark.parametrize("logged", [list, events])
def test_a_streamed_reply_is_put_together(write, chunks, logged):
    (read,) = Log(
        [write("a.jsonl", [{"Request": request([user("a")]), "Response": logged(chunks)}])]
    )
    assert [turn.text for turn in read.turns] == ["a", "Hello."]
    assert read.turns[1].metadata["tool_calls"] == [{"name": "track", "failed": False}]


@pytest.mark.parametrize("chunks", [COMPLETION, MESSAGE, RESPONSE])
def test_a_damaged_stream_is_read_or_refused(write, chunks):
    for seed in range(60):
        response = damaged_value(chunks, random.Random(seed))
        path = write("a.jsonl", [{"request": request([user("a")]), "response": response}])
        with contextlib.suppress(InputError):
            assert said(Log([path]))[0][1:] == ("user", "a")


def test_chunks_with_no_request_name_the_cause(write):
    chunks = [chunk | {"object": "chat.completion.chunk"} for chunk in COMPLETION]
    with pytest.raises(InputError, match="chunk of a stream"):
        list(Log([write("a.txt", events(chunks))]))


@pytest.mark.parametrize(
    ("outcome", "error"),
    [
        ({"status": 502, "response": "<html>Bad gateway</html>"}, "502"),
        ({"status": 400, "response": {"object": "error", "message": "Too long"}}, "Too long"),
        ({"response": {"status_code": 429, "body": {"error": {"message": "Slow"}}}}, "Slow"),
        ({"response": events([{"error": {"message": "Lost"}}])}, "Lost"),
    ],
)
def test_an_error_is_not_a_reply(write, outcome, error):
    (read,) = Log([write("a.jsonl", [{"request": request([user("a")]), **outcome}])])
    assert (read.turns[1].text, read.turns[1].metadata) == ("", {"error": error})


def test_a_document_sent_for_embedding_is_not_speech(write):
    embedding = {"request": {"model": "e", "input": "A page."}, "response": {"object": "list"}}
    log = Log([write("a.jsonl", [*samples.pairs(), embedding])])
    assert (said(log), log.problems.skipped) == (SAID, 1)


CUT_SHORT = "A day at the café, and nobody came. " * 9 + "😢"
LINE = json.dumps(chat("aA"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.log", f"2026-03-01 10:00:00,123 INFO {LINE}\n"),
        ("a.log", f"[INFO] {LINE}\n"),
        ("a.json", f'{{"data": [\n{LINE}\n]}}'),
        ("a.jsonl", [{"data": [chat("a")]}, {"data": []}, {"data": [chat("aA")]}]),
        ("a.jsonl", [chat("a", response=bot("A"))]),
        ("a.jsonl", [{"id": "k", "messages": [user("a"), bot("Hmm.\n</think>\n\nA")]}]),
        ("a.jsonl", [{"id": "k", "instruction": "a", "input": "", "output": "A"}]),
        ("a.csv", f'id,messages\nk,"{chat("aA")["messages"]}"\n'),
        ("a.csv", "id;prompt;reply;Price, EUR\nk;a;<think>Hmm.</think>A;1,5\n"),
        ("a.csv", "conversation,role,text\nk,user,a\n,assistant,A\n"),
        ("a.txt", "Support export\n\nid\tprompt\treply\nk\ta\tA\n"),
        ("a.md", "|id|prompt|reply|\n|---|---|---|\n|k|a|A|\n"),
    ],
)
def test_the_same_exchange(write, name, content):
    log = Log([write(name, content)])
    assert (said(log), log.problems.skipped) == ([("k", "user", "a"), ("k", "assistant", "A")], 0)


def test_a_row_with_no_id_joins_nobody_where_rows_have_their_own(write):
    path = write("a.csv", "conversation,role,text\n3,user,a\n3,bot,A\n,user,b\n")
    assert [(piece.id, len(piece.turns)) for piece in Log([path])] == [("3", 2), ("#3", 1)]


def test_a_system_row_is_metadata_of_its_own_conversation(write):
    path = write("a.csv", "conversation,role,text\nk,system,Be kind.\nk,user,a\nj,user,b\n")
    assert [piece.turns[0].metadata for piece in Log([path])] == [{"system": "Be kind."}, {}]


@pytest.mark.parametrize(("hours", "warnings"), [((10, 11), 0), ((11, 10), 1)])
def test_rows_that_go_back_in_time_get_a_warning(write, hours, warnings):
    rows = "".join(f"k,user,a,2026-03-01 {hour}:00\n" for hour in hours)
    log = Log([write("a.csv", "conversation,role,text,time\n" + rows)])
    list(log)
    assert sum("back in time" in warning for warning in log.problems.warnings) == warnings


@pytest.mark.parametrize(
    ("table", "time"),
    [
        ("Date,Time,text\n25/03/2026,2:30 PM,a", "2026-03-25T14:30:00"),
        ("time,text\nWed Mar 25 2026 10:00:00 GMT+0100 (CET),a", "2026-03-25T09:00:00+00:00"),
        ("time,text\n25 March 2026 10:00 UTC,a", "2026-03-25T10:00:00+00:00"),
        ("time,text\n2026-03-25 10:00 PST,a", "2026-03-25T10:00:00"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_times(write, table, time):
    (read,) = Log([write("a.csv", table)])
    assert read.turns[0].metadata == {"time": time}


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (CUT_SHORT.encode()[:-2], CUT_SHORT[:-1] + "\ufffd"),
        ("It isn’t a café.".encode("cp1252"), "It isn’t a café."),
        ("It isn’t a café.".encode("utf-16"), "It isn’t a café."),
        ("It isn’t a café.".encode("utf-16-le"), "It isn’t a café."),
        ("The café’s shut.".encode("cp1252"), "The café’s shut."),
        ("It isn’t 😢 ".encode() + b"\x81", "It isn’t 😢 \ufffd"),
        ("It isn’t a ".encode() + b"caf\xe9.", "It isn’t a café."),
    ],
)
def test_encodings(write, content, text):
    assert said(Log([write("a.txt", content)], Layout(format="whole")))[0][2] == text


@pytest.mark.parametrize("start", ["%PDF-1.4\n1 0 obj", "{\\rtf1\\ansi Hello}"])
def test_a_document_is_not_plain_text(write, start):
    with pytest.raises(InputError, match="is not text"):
        read_book(write("a.txt", start))


def test_a_book_loses_its_markup_and_its_cut_words(write):
    prose = "It was a terrible day by the river, and nobody wanted it to go on at all."
    part = "Part two. That was what he had always called it, in the days\nof old."
    text = f"# One\n\n{prose}\n## Two\n<p>A ter-\nrible, well-\nknown day.</p><!-- no -->\n\n"
    book = read_book(write("a.md", f"{text}```\nkill(x)\n\nx\n```\n\n{part}"))
    assert {passage.chapter for passage in book.passages} == {"One", "Two"}
    words = " ".join(passage.text for passage in book.passages).split()
    assert words == f"{prose} A terrible, well-known day. {part}".split()
