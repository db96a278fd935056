"""In a trace, the conversation is what the person sent and what they were shown."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from affectscope.inputs import Layout, Log
from affectscope.inputs.log import otlp_conversations
from tests.inputs.samples import ASK, SORRY, THANKS, bot, iso, span, spans, user

INNER = "That courier is a hopeless bunch of clowns."
EXCHANGE = [("user", ASK), ("assistant", SORRY)]
LOOK_UP = bot("") | {"tool_calls": [{"id": "c1", "function": {"name": "track", "arguments": ""}}]}
FOUND = {"role": "tool", "tool_call_id": "c1", "content": INNER}


def system(text):
    return {"role": "system", "content": text}


def step(n, asked=None, reply=None, kind="GENERATION", parent=None, name="chat", **more):
    ids = {"id": f"o{n}", "traceId": "t", "parentObservationId": parent and f"o{parent}"}
    about = {"type": kind, "name": name, "startTime": iso(n)}
    return ids | about | {"input": asked, "output": reply} | more


def run(asked=ASK, reply=SORRY, **more):
    return step(1, asked, reply, "SPAN", name="handle", **more)


def read(write, records, **layout):
    log = Log([write("a.jsonl", records)], Layout(**layout))
    return [(turn.role, turn.text) for chat in log for turn in chat.turns], log


ANSWER = step(5, [system("Be kind."), user(ASK)], bot(SORRY), parent=1, model="big")
GUARD = step(2, [system("Say if it may go on."), user(ASK)], bot("It may go on."), parent=1)
CRITIC = step(7, [user(f"{ASK}\n{SORRY}\nAny good?")], bot(INNER), parent=1)
DELEGATED = [
    step(3, {"task": "Find it"}, INNER, "TOOL", parent=1, name="research"),
    step(4, [user("Find the parcel at once.")], bot(INNER), parent=3),
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.permutations([run(), ANSWER, GUARD, CRITIC, *DELEGATED, ANSWER]))
def test_inner_calls_are_not_speech_in_any_order(write, records):
    (chat,) = log = Log([write("a.jsonl", list(records))])
    assert [(turn.role, turn.text) for turn in chat.turns] == EXCHANGE
    assert chat.turns[1].metadata["tool_calls"] == [{"name": "research", "failed": False}]
    assert (chat.metadata["system"], chat.turns[1].metadata["span_id"]) == ("Be kind.", "o5")
    assert (log.census.inner_calls, log.problems.doubts) == (3, [])


@pytest.mark.parametrize(
    ("root", "asked", "reply"),
    [
        (run(), [user(f"Documents: {INNER}\nQuestion: {ASK}")], SORRY),
        (run(reply=None), [user(f"Documents: {INNER}\nQuestion: {ASK}")], SORRY),
        (run(), [user("parcel missing, rewritten for search")], SORRY),
        (run(), [user(ASK)], INNER),  # a guardrail replaced the draft
        (run(), [user(ASK)], f"{INNER} {SORRY}"),
        (run(), [user(ASK), bot(INNER), user("Now improve on that.")], SORRY),
        (run(), [user(ASK), bot(INNER)], SORRY),  # another agent's words
        (run(), {"content": "role"}, SORRY),
        (run(), None, None),
        (run("order_7", {"status": "done"}), [user(ASK)], SORRY),
        (run(None, "<generator object stream at 0x7f>"), [user(ASK)], SORRY),
        (run({"args": ["thread_9", ASK], "kwargs": {}}), [user(ASK)], SORRY),
        (run({"question": ASK}, {"question": ASK, "answer": SORRY}), [user(ASK)], SORRY),
        (run({"context": INNER, "user_query": ASK}), [user(f"{INNER} {ASK}")], SORRY),
        (run({"new_message": {"parts": [{"text": ASK}]}}), None, SORRY),
    ],
)
def test_the_span_around_a_call_says_what_was_sent_and_shown(write, root, asked, reply):
    turns, log = read(write, [root, step(2, asked, reply, parent=1)])
    assert (turns, log.problems.skipped) == (EXCHANGE, 0)


def test_words_beside_a_tool_call_were_shown(write):
    first = LOOK_UP | {"content": "Let me look."}
    calls = [
        step(2, [user(ASK)], first, parent=1),
        step(3, [user(ASK), first, FOUND], SORRY, parent=1),
    ]
    for root in (run(), run() | {"type": "GENERATION"}, run(None, None)):
        assert read(write, [root, *calls])[0] == [
            ("user", ASK),
            ("assistant", "Let me look."),
            ("assistant", SORRY),
        ]


def test_a_whole_chat_may_be_one_trace(write):
    calls = [
        step(2, [user(ASK)], "Which order is it?", parent=1),
        step(3, [user(ASK), bot("Which order is it?"), user(THANKS)], SORRY, parent=1),
    ]
    assert len(read(write, [run(), *calls])[0]) == 4


def test_an_agents_state_has_the_earlier_turns(write):
    state = {"messages": [user(ASK), bot(SORRY), user(THANKS), LOOK_UP, FOUND, bot("Any time.")]}
    turns, _ = read(write, [run({"messages": [user(THANKS)]}, state)])
    assert turns == [*EXCHANGE, ("user", THANKS), ("assistant", "Any time.")]


@pytest.mark.parametrize(
    "helper",
    [
        [GUARD | {"name": "input_guardrail"}],
        [step(7, [system("You are a strict judge."), user(SORRY)], INNER, parent=1)],
        [step(7, [user(f"Write a short title for this chat.\n{ASK}")], INNER, parent=1)],
        [step(2, [system("Allowed?"), user(ASK)], "yes", parent=1)],
        [step(2, None, None, "GUARDRAIL", parent=1), step(3, [user(ASK)], INNER, parent=2)],
        [step(2, ASK, None, parent=1, model="text-embedding-9")],
        DELEGATED,
    ],
)
def test_with_no_words_around_them_helpers_are_known_by_other_signs(write, helper):
    turns, log = read(write, [run(None, None), ANSWER, *helper])
    assert (turns, log.problems.doubts) == (EXCHANGE, [])


def test_a_guess_is_a_doubt_that_a_flag_settles(write):
    records = [run(None, None), ANSWER | {"name": "reply"}, GUARD]
    turns, log = read(write, records)
    assert turns == EXCHANGE
    assert "--span" in log.problems.doubts[0]
    turns, log = read(write, records, span="rep*")
    assert (turns, log.problems.doubts) == (EXCHANGE, [])
    assert ("assistant", "It may go on.") in read(write, records, span="*")[0]


@pytest.mark.parametrize(
    ("others", "turns"),
    [
        ([ANSWER, CRITIC], EXCHANGE),
        ([GUARD, ANSWER | {"level": "ERROR"}], [("user", ASK), ("assistant", "")]),
        ([GUARD, ANSWER | {"output": "No."}], [("user", ASK), ("assistant", "It may go on.")]),
    ],
)
def test_no_guess_among_unrelated_calls_is_silent(write, others, turns):
    found, log = read(write, [run(None, None), *others])
    assert (found, len(log.problems.doubts)) == (turns, 1)


def test_a_request_for_a_title_is_left_out_with_a_warning(write):
    title = f"### Task:\nGenerate a three word title that sums up the chat history.\nUSER: {ASK}"
    calls = [{"request": {"messages": [user(text)]}, "response": SORRY} for text in (ASK, title)]
    turns, log = read(write, calls)
    assert turns == EXCHANGE
    assert "title" in log.problems.warnings[0]


@pytest.mark.parametrize(
    ("asked", "reply"),
    [
        (f"System: {INNER}\nHuman: {ASK}\nAI:", SORRY),
        (f"{INNER}\n\nHuman: {ASK}\n\nAssistant:", SORRY),
        (f"<|im_start|>system\n{INNER}<|im_end|><|im_start|>user\n{ASK}<|im_end|>", SORRY),
        (f"<s>[INST] <<SYS>>\n{INNER}\n<</SYS>>\n{ASK} [/INST]", SORRY),
        ([user(ASK), LOOK_UP, {"role": "track", "content": INNER}], SORRY),
        ([user(ASK), {"role": "tool-response", "content": INNER}], SORRY),
        ([user(ASK), bot(json.dumps(LOOK_UP["tool_calls"]))], SORRY),
        ([user(ASK)], [{"role": "thinking", "content": INNER}, bot(SORRY)]),
        ([user(ASK)], str({"role": "assistant", "text": SORRY})),
        ([user(ASK)], {"type": "AIMessageChunk", "content": SORRY, "additional_kwargs": {}}),
        ([user(ASK)], {"response": {"comment": SORRY, "rows": []}}),
        (
            [system("Write Thought: and then Final Answer:"), user(ASK)],
            f"Thought: {INNER}\nFinal Answer: {SORRY}",
        ),
        (
            {"config": {"system_instruction": INNER}, "contents": ASK},
            {"content": {"parts": [{"text": INNER, "thought": True}, {"text": SORRY}]}},
        ),
    ],
)
def test_only_speech_is_read_however_a_framework_spells_it(write, asked, reply):
    assert read(write, [step(1, asked, reply)])[0] == EXCHANGE


def test_tools_on_offer_are_not_calls(write):
    offered = {"role": "tool", "content": {"name": "track", "input_schema": {}}}
    (chat,) = Log([write("a.jsonl", [step(1, [user(ASK), offered], SORRY)])])
    assert "tool_calls" not in chat.turns[1].metadata


def vercel(operation, **values):
    return {"ai.operationId": f"ai.{operation}"} | {
        f"ai.{key.replace('_', '.')}": value for key, value in values.items()
    }


def test_the_vercel_sdk(write):
    calls = json.dumps([{"toolCallId": "c1", "toolName": "track"}])
    steps = [
        vercel("streamText.doStream", prompt_messages=json.dumps([user(ASK)]))
        | {"ai.response.toolCalls": calls},
        vercel("toolCall", toolCall_name="track", toolCall_id="c1", toolCall_result="Error: down"),
        vercel("streamText.doStream", prompt_messages=json.dumps([user(ASK), LOOK_UP, FOUND]))
        | {"ai.response.text": SORRY, "ai.response.reasoning": INNER, "ai.model.id": "m"},
    ]
    root = vercel("streamText", prompt=json.dumps({"prompt": ASK}), response_text=SORRY)
    root["ai.telemetry.metadata.sessionId"] = "k"
    inside = (span(n, values, 9, parentSpanId=f"{1:016x}") for n, values in enumerate(steps, 2))
    batches = [spans(*inside), spans(span(1, root, 9))]
    (chat,) = Log([write("a.jsonl", batches)])
    assert (chat.id, [(turn.role, turn.text) for turn in chat.turns]) == ("k", EXCHANGE)
    assert chat.turns[1].metadata["tool_calls"] == [{"name": "track", "failed": True}]
    assert chat.turns[1].metadata["model"] == "m"
    (received,), problems = otlp_conversations([*batches, *batches][::-1])
    assert (received.id, received.turns, problems.doubts) == ("k", chat.turns, [])


def test_langsmith_runs_nested_or_flat(write):
    def stored(kind, text):
        return {"lc": 1, "id": ["langchain", f"{kind}Message"], "kwargs": {"content": text}}

    def model(name, asked, *replies):
        choices = [{"text": text, "message": stored("AI", text)} for text in replies]
        sides = {"inputs": {"messages": [[stored("Human", asked)]]}}
        return {"id": name, "run_type": "llm", "outputs": {"generations": [choices]}} | sides

    children = [model("a", f"Check: {ASK}", INNER), model("b", ASK, SORRY, INNER)]
    root = {"id": "r", "run_type": "chain", "session_id": "project", "inputs": {"input": ASK}}
    root |= {"outputs": {"output": SORRY}, "extra": {"metadata": {"thread_id": "k"}}}
    flat = [child | {"trace_id": "r", "parent_run_id": "r"} for child in children]
    for records in ([root | {"child_runs": children}], [*flat, root]):
        (chat,) = Log([write("a.jsonl", records)])
        assert (chat.id, [(turn.role, turn.text) for turn in chat.turns]) == ("k", EXCHANGE)
    assert read(write, children[1:])[0] == EXCHANGE


def test_mlflow_and_tempo(write):
    values = {"spanType": "AGENT", "spanInputs": {"query": ASK}, "spanOutputs": SORRY}
    own = {f"mlflow.{key}": json.dumps(value) for key, value in values.items()}
    info = {"trace_metadata": {"mlflow.trace.session": "k"}}
    trace = {"info": info, "data": {"spans": [{"trace_id": "t", "attributes": own}]}}
    (chat,) = Log([write("a.jsonl", [trace])])
    assert (chat.id, [(turn.role, turn.text) for turn in chat.turns]) == ("k", EXCHANGE)
    call = span(1, {"gen_ai.prompt": ASK, "gen_ai.completion": SORRY})
    assert read(write, [{"batches": spans(call)["resourceSpans"]}])[0] == EXCHANGE


def test_spans_that_are_each_others_parent_end(write):
    assert read(write, [run(parent=5), ANSWER])[0] == EXCHANGE
