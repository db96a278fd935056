"""Every vendor's envelope gives the same exchange, and nothing that the person did not see."""

import io
import json
import struct
import zipfile
import zlib

import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from affectscope.core.errors import InputError
from affectscope.inputs import Layout, Log
from tests.inputs.samples import ASK, SORRY, bot, user

UNSEEN = "That courier is a hopeless bunch of clowns."
EXCHANGE = [("user", ASK), ("assistant", SORRY)]
START, END = SORRY[:9], SORRY[9:]
COMPLETION = {"choices": [{"message": bot(SORRY), "finish_reason": "stop"}]}


def text(words):
    return {"type": "text", "text": words}


def parts(role, *given):
    return {"role": role, "parts": [{"text": p} if isinstance(p, str) else p for p in given]}


def claude(kind, content, **more):
    message = {"role": kind, "content": content, "id": more.pop("reply", None)}
    return {"type": kind, "sessionId": "k", "message": message} | more


def codex(line, kind, **fields):
    return {"type": line, "payload": {"type": kind, **fields}}


def langchain(kind, content, **fields):
    return {"type": kind, "content": content, "additional_kwargs": {}, **fields}


def bedrock(asked, reply, **more):
    sides = {"input": {"inputBodyJson": asked}, "output": {"outputBodyJson": reply}}
    return {"schemaType": "ModelInvocationLog", "modelId": "m"} | sides | more


def promptfoo(**fields):
    return {"prompt": {"raw": json.dumps([user(ASK)])}, "provider": {"id": "m"}} | fields


def pydantic(kind, **contents):
    listed = [{"part_kind": k.replace("_", "-"), "content": v} for k, v in contents.items()]
    return {"kind": kind, "parts": listed}


THOUGHT = {"text": UNSEEN, "thought": True}
GEMINI_ASKED = {"systemInstruction": {"parts": [{"text": UNSEEN}]}, "contents": [parts(None, ASK)]}
SAMPLE = {
    "id": 7,
    "epoch": 1,
    "messages": [
        user("attachment://a"),
        bot([{"type": "reasoning", "reasoning": UNSEEN}, text(SORRY)]),
    ],
    "attachments": {"a": ASK},
    "scores": {"judge": {"explanation": UNSEEN}},
}
CLAUDE_CODE = [
    {"type": "summary", "summary": UNSEEN, "leafUuid": "x"},
    {"type": "queue-operation", "sessionId": "k", "content": ASK},
    claude("user", UNSEEN, isMeta=True),
    claude("user", "<command-name>/clear</command-name>\n<command-args></command-args>"),
    claude("user", f"<local-command-stdout>{UNSEEN}</local-command-stdout>"),
    *[claude("user", [text(f"<system-reminder>{UNSEEN}</system-reminder>"), text(ASK)], uuid="u")]
    * 2,
    claude("assistant", [text("API Error: 529")], isApiErrorMessage=True),
    claude("assistant", [{"type": "tool_use", "id": "c", "name": "Task"}], reply="a"),
    claude("user", UNSEEN, isSidechain=True),
    claude("assistant", [text(UNSEEN)], parent_tool_use_id="c"),
    claude("user", [{"type": "tool_result", "tool_use_id": "c", "content": UNSEEN}]),
    claude("assistant", [{"type": "thinking", "thinking": UNSEEN}], reply="b"),
    claude("assistant", [text(SORRY)], reply="b"),
    claude("user", [text("[Request interrupted by user]")]),
    {"type": "system", "sessionId": "k", "content": "Conversation compacted"},
    claude("user", UNSEEN, isCompactSummary=True),
]
CODEX_ITEMS = [
    codex("response_item", "message", role="developer", content=UNSEEN),
    codex(
        "response_item", "message", **user(f"<environment_context>{UNSEEN}</environment_context>")
    ),
    codex("response_item", "message", **user([{"type": "input_text", "text": ASK}])),
    codex("response_item", "reasoning", summary=[text(UNSEEN)]),
    codex("response_item", "function_call", name="shell", call_id="c"),
    codex("response_item", "function_call_output", call_id="c", output=UNSEEN),
    codex("response_item", "message", **bot([{"type": "output_text", "text": SORRY}])),
]
CODEX_EVENTS = [
    codex("event_msg", "user_message", message=f"# Open tabs\n## My request for Codex:\n{ASK}"),
    codex("event_msg", "agent_reasoning", text=UNSEEN),
    codex("event_msg", "agent_message", message=SORRY),
]
GEMINI_CLI = [
    {"id": "1", "type": "user", "content": [{"text": f"{ASK} {UNSEEN}"}], "displayContent": ASK},
    {"id": "2", "type": "info", "content": UNSEEN},
    {"id": "3", "type": "gemini", "content": "", "toolCalls": [{"id": "c", "name": "ls"}]},
    {"id": "4", "type": "gemini", "content": SORRY, "thoughts": [{"description": UNSEEN}]},
    {"id": "5", "type": "error", "content": UNSEEN},
]
WEB_UI = {
    "a": user(ASK),
    "old": bot(UNSEEN) | {"parentId": "a"},
    "b": bot(f'{SORRY}<details type="tool_calls">{UNSEEN}</details>') | {"parentId": "a"},
}
BATCH_ITEM = {"recordId": "k", "modelInput": {"prompt": ASK}}
THREAD = {"object": "thread.message", "thread_id": "k", "created_at": 1774000000}

SHAPES = [
    ("claude-code", CLAUDE_CODE),
    ("claude-code", [{"loglines": CLAUDE_CODE}]),
    ("codex", [{"type": "session_meta", "payload": {"id": "k"}}, *CODEX_ITEMS]),
    ("codex", CODEX_EVENTS),
    ("codex", [*CODEX_ITEMS[:3], CODEX_EVENTS[0], *CODEX_ITEMS[3:], *CODEX_EVENTS[1:]]),
    ("codex", [{"record_type": "state"}, *(line["payload"] for line in CODEX_ITEMS)]),
    ("gemini-cli", [{"sessionId": "k", "messages": GEMINI_CLI}]),
    (
        "gemini-cli",
        [{"sessionId": "k", "projectHash": "p"}, *GEMINI_CLI, {"$set": {}}, GEMINI_CLI[3]],
    ),
    (
        "gemini-cli",
        [
            {"type": "init", "session_id": "k", "model": "m"},
            {"type": "message", **user(ASK)},
            *({"type": "message", "delta": True, **bot(piece)} for piece in (START, END)),
        ],
    ),
    ("gemini", [GEMINI_ASKED | {"contents": [parts(None, ASK), parts("model", THOUGHT, SORRY)]}]),
    (
        "gemini",
        [
            {"key": "k", "response": {"candidates": [{"content": parts("model", SORRY)}]}},
            {"key": "k", "request": GEMINI_ASKED},
        ],
    ),
    (
        "gemini",
        [
            {
                "request": GEMINI_ASKED,
                "response": [
                    {"candidates": [{"content": parts("model", p)}]} for p in (THOUGHT, START, END)
                ],
            }
        ],
    ),
    (
        "gemini",
        [
            {
                "chunkedPrompt": {
                    "chunks": [
                        {"role": "user", "text": ASK},
                        {"role": "model", "text": UNSEEN, "isThought": True},
                        {"role": "model", "text": SORRY},
                    ]
                }
            }
        ],
    ),
    ("bedrock", [bedrock({"inputText": ASK}, {"results": [{"outputText": SORRY}]})]),
    ("bedrock", [bedrock({"prompt": f"[INST] {ASK} [/INST]"}, [{"generation": SORRY}])]),
    (
        "bedrock",
        [
            bedrock(
                {"system": [{"text": UNSEEN}], "messages": [user([{"text": ASK}])]},
                [
                    {"contentBlockDelta": {"delta": delta}}
                    for delta in (
                        {"reasoningContent": {"text": UNSEEN}},
                        {"text": START},
                        {"text": END},
                    )
                ],
            )
        ],
    ),
    ("bedrock", [{"message": json.dumps(bedrock({"messages": [user(ASK)]}, COMPLETION))}]),
    ("bedrock", [BATCH_ITEM, BATCH_ITEM | {"modelOutput": COMPLETION}]),
    ("litellm", [{"call_type": "x", "startTime": 1, "messages": ASK, "response": COMPLETION}]),
    (
        "litellm",
        [
            {
                "messages": "{}",
                "proxy_server_request": json.dumps({"messages": [user(ASK)]}),
                "response": json.dumps(COMPLETION),
            }
        ],
    ),
    (
        "openai",
        [
            {
                "request": {"messages": [user(ASK)]},
                "response": [{"message": bot(piece), "done": False} for piece in (START, END)],
            }
        ],
    ),
    (
        "ollama",
        [
            {"model": "m", "response": START, "done": False},
            {"model": "m", "prompt": ASK, "response": END, "done": True},
        ],
    ),
    (
        "openai",
        [
            {
                "messages": [
                    langchain("system", UNSEEN),
                    langchain("human", ASK),
                    langchain("tool", UNSEEN, tool_call_id="c"),
                    {"lc": 1, "id": ["langchain", "AIMessageChunk"], "kwargs": {"content": SORRY}},
                ]
            }
        ],
    ),
    (
        "messages",
        [{"type": k, "data": langchain(k, v)} for k, v in (("human", ASK), ("ai", SORRY))],
    ),
    (
        "messages",
        [
            pydantic("request", system_prompt=UNSEEN, user_prompt=ASK),
            pydantic("request", retry_prompt=UNSEEN, tool_return=UNSEEN),
            pydantic("response", thinking=UNSEEN, text=SORRY),
        ],
    ),
    (
        "messages",
        [
            parts("user", ASK),
            parts("user", {"functionResponse": {"name": "track", "response": {"text": UNSEEN}}}),
            parts("assistant", {"type": "reasoning", "text": UNSEEN}, text(SORRY)),
        ],
    ),
    ("prompts", [{"prompt": [user(ASK)], "completion": [bot(SORRY)]}]),
    ("prompts", [{"prompt": f"system: {UNSEEN}\nuser: {ASK}", "answer": SORRY}]),
    ("prompts", [{"prompt": ASK, "chosen": [user(ASK), bot(SORRY)], "rejected": [bot(UNSEEN)]}]),
    ("prompts", [{"chosen": f"\n\nHuman: {ASK}\n\nAssistant: {SORRY}", "rejected": UNSEEN}]),
    (
        "prompts",
        [
            {
                "input": {"messages": [user(ASK)]},
                "preferred_output": [bot(SORRY)],
                "non_preferred_output": [bot(UNSEEN)],
            }
        ],
    ),
    ("flat", [{"question": ASK, "output": {"reasoning": UNSEEN, "answer": SORRY}}]),
    (
        "flat",
        [{"who": k, "text": v} for k, v in (("human", ASK), ("thinking", UNSEEN), ("bot", SORRY))],
    ),
    (
        "claude-ai",
        [
            {
                "chat_messages": [
                    {"sender": "human", "text": ASK, "content": []},
                    {
                        "sender": "assistant",
                        "text": UNSEEN + SORRY,
                        "content": [{"type": "thinking", "thinking": UNSEEN}, text(SORRY)],
                    },
                ]
            },
            {"chat_messages": []},
        ],
    ),
    ("open-webui", [{"chat": {"models": [], "history": {"messages": WEB_UI, "currentId": "b"}}}]),
    (
        "intercom",
        [
            {
                "source": {"body": f"<p>{ASK}</p>", "author": {"type": "lead"}},
                "conversation_parts": {
                    "conversation_parts": [
                        {"part_type": kind, "body": body, "author": {"type": "bot"}}
                        for kind, body in (("note", UNSEEN), ("close", None), ("comment", SORRY))
                    ]
                },
            }
        ],
    ),
    (
        "assistants",
        [{"data": [THREAD | m for m in (bot([text({"value": SORRY})]), user([text(ASK)]))]}],
    ),
    ("inspect", [{"eval": {"model": "m"}, "samples": [SAMPLE]}]),
    (
        "promptfoo",
        [{"results": {"results": [promptfoo(response={"output": SORRY}, error=UNSEEN)]}}],
    ),
    ("promptfoo", [promptfoo(response={"output": f"Thinking: {UNSEEN}\n\n{SORRY}"})]),
]


def said(log):
    return [(turn.role, turn.text) for chat in log for turn in chat.turns]


@pytest.mark.parametrize(("name", "records"), SHAPES)
def test_each_shape_is_recognised_and_gives_the_exchange(write, name, records):
    for path in (write("a.jsonl", records), write("a.json", json.dumps(records, indent=1))):
        log = Log([path])
        assert said(log) == said(Log([path], Layout(format=name))) == EXCHANGE
        assert log.census.files[str(path)].format == name
        assert (log.problems.skipped, log.problems.doubts) == (0, [])


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([claude("user", ASK), CLAUDE_CODE[7]], "API Error: 529"),
        ([CODEX_EVENTS[0], codex("event_msg", "error", message="quota")], "quota"),
        ([{"sessionId": "k", "projectHash": "p"}, *GEMINI_CLI[::4]], UNSEEN),
        ([bedrock({"messages": [user(ASK)]}, None, errorCode="Throttled")], "Throttled"),
        ([{"request": GEMINI_ASKED, "response": {}, "status": "Bad request"}], "Bad request"),
        ([{"call_type": "x", "startTime": 1, "messages": ASK, "error_str": "429"}], "429"),
        ([{"eval": {}, "samples": [{"input": ASK, "error": {"message": "late"}}]}], "late"),
        ([promptfoo(error="timed out")], "timed out"),
    ],
)
def test_a_failed_call_is_a_failed_turn(write, records, cause):
    (chat,) = Log([write("a.jsonl", records)])
    assert [turn.text for turn in chat.turns] == [ASK, ""]
    assert chat.turns[1].metadata["error"] == cause


def test_a_prompt_that_gemini_blocked_is_filtered(write):
    record = {"request": GEMINI_ASKED, "response": {"promptFeedback": {"blockReason": "SAFETY"}}}
    (chat,) = Log([write("a.jsonl", [record])])
    assert chat.turns[1].unread == "filtered"


def test_litellm_sessions_that_it_made_up_do_not_repeat_the_history(write):
    histories = ([user(ASK)], [user(ASK), bot(SORRY), user("And the lid?")])
    rows = [
        {"call_type": "x", "startTime": 1, "session_id": n, "messages": m, "response": COMPLETION}
        for n, m in enumerate(histories, 1)
    ]
    assert len(said(Log([write("a.jsonl", rows)]))) == 4


def test_a_sub_agents_file_is_passed_over(write, tmp_path):
    write("main.jsonl", CLAUDE_CODE)
    write("agent.jsonl", [claude("user", UNSEEN, isSidechain=True)])
    meta = {"type": "session_meta", "payload": {"source": {"subagent": "review"}}}
    write("review.jsonl", [meta, *CODEX_ITEMS])
    assert said(Log([tmp_path])) == EXCHANGE


def packed(members, *, zstd=False):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in members.items():
            plain = json.dumps(value).encode()
            archive.writestr(name, pyarrow.compress(plain, "zstd", asbytes=True) if zstd else plain)
            entry = archive.getinfo(name)
            if zstd:  # zipfile cannot write it, but it takes its directory from these
                entry.compress_type, entry.file_size, entry.CRC = 93, len(plain), zlib.crc32(plain)
    return file.getvalue()


@pytest.mark.parametrize("zstd", [False, True])
def test_an_eval_archive(write, tmp_path, zstd):
    chunked = {
        "sample.json": {"id": 7, "epoch": 2, "message_refs": [[0, 1], [2, 3]]},
        "messages/0.json": [user("attachment://0"), bot(UNSEEN)],
        "messages/2.json": [bot(SORRY)],
        "attachments/0.json": [ASK],
    }
    members = {"header.json": {"eval": {"model": "m"}}, "samples/7_epoch_1.json": SAMPLE}
    members |= {f"samples/7_epoch_2/{name}": value for name, value in chunked.items()}
    write("run.eval", packed(members, zstd=zstd))
    chats = list(Log([tmp_path]))
    assert [(chat.id, chat.metadata["model"]) for chat in chats] == [("7", "m"), ("7 epoch 2", "m")]
    assert said(chats) == EXCHANGE * 2


def test_a_damaged_eval_archive_is_an_error(write):
    whole = packed({"header.json": {}, "samples/1_epoch_1.json": SAMPLE}, zstd=True)
    damaged = whole.replace(struct.pack("<I", 0xFD2FB528), b"????")  # the start of each frame
    with pytest.raises(InputError, match="Export it again"):
        list(Log([write("run.eval", damaged)]))


def test_only_the_conversations_in_a_claude_export_are_read(write):
    chats = next(records for name, records in SHAPES if name == "claude-ai")
    members = {"conversations.json": chats, "projects.json": [{"content": UNSEEN}]}
    assert said(Log([write("export.zip", packed(members))])) == EXCHANGE


def spoilt(value, random):
    if random.random() < 0.08:
        return random.choice([None, 7, True, "", "x", "{", [], [1], [[]], [{}], {}, {"a": []}])
    if isinstance(value, dict):
        return {key: spoilt(item, random) for key, item in value.items() if random.random() > 0.04}
    return [spoilt(item, random) for item in value] if isinstance(value, list) else value


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.sampled_from(SHAPES), st.randoms(use_true_random=True))
def test_a_spoilt_record_is_read_or_refused_but_never_a_crash(write, shape, random):
    records = [spoilt(record, random) for record in shape[1] * 2]
    try:
        turns = said(Log([write("a.jsonl", records)]))
    except InputError:
        return
    assert all(isinstance(words, str) for _, words in turns)
