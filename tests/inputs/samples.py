"""One pair of chats, written in every format."""

import json

ASK, SORRY = "The kettle never came.", "Sorry. It ships today."
THANKS, WELCOME = 'Thanks, "friend"!', "Any time.\nBye."
HOURS, NINE = "When does the café shut?", "At nine."
SAID = [
    ("k1", "user", ASK),
    ("k1", "assistant", SORRY),
    ("k1", "user", THANKS),
    ("k1", "assistant", WELCOME),
    ("k2", "user", HOURS),
    ("k2", "assistant", NINE),
]
START = 1_774_000_000
FAULT = "Error: no such parcel"


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


TRACK = {"id": "t1", "type": "function", "function": {"name": "track", "arguments": "{"}}
K1 = [
    {"role": "system", "content": "Be kind."},
    user(ASK),
    {"role": "assistant", "content": None, "tool_calls": [TRACK]},
    {"role": "tool", "tool_call_id": "t1", "content": FAULT},
    bot(SORRY),
    user(THANKS),
    bot(WELCOME),
]
K2 = [user(HOURS), bot(NINE)]
# A number, a conversation, the history and the reply, not in order of time.
CALLS = [
    (4, "k2", K2[:1], K2[1]),
    (3, "k1", K1[:6], K1[6]),
    (1, "k1", K1[:2], K1[2]),
    (2, "k1", K1[:4], K1[4]),
]


def iso(n):
    return f"2026-03-20T09:46:4{n}+00:00"


def request(asked):
    return {"model": "m", "temperature": 0.5, "messages": asked}


def response(n, reply):
    choices = [{"message": reply}, {"message": bot("Another choice.")}]
    return {"id": f"r{n}", "created": START + n, "model": "m", "choices": choices}


def messages():
    chats = {"k1": K1, "k2": K2}
    return [{"id": name, **request(chat)} for name, chat in chats.items()]


def pairs():
    return [
        {"conversation_id": name, "request": request(asked), "response": response(n, reply)}
        for n, name, asked, reply in CALLS
    ]


def cookbook():
    return [
        [request(asked), response(n, reply), {"conversation_id": name}]
        for n, name, asked, reply in CALLS
    ]


def batch():
    return [{"custom_id": name, "body": request(asked)} for _, name, asked, _ in CALLS[:2]] + [
        {"custom_id": name, "response": {"status_code": 200, "body": response(n, reply)}}
        for n, name, _, reply in CALLS[1::-1]
    ]


def responses():
    def said(text):
        return [{"type": "message", **bot([{"type": "output_text", "text": text}])}]

    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hmm."}]}
    exchanges = [
        ("k1", ASK, [thought, {"type": "function_call", "call_id": "t1", "name": "track"}]),
        ("k1", [{"type": "function_call_output", "call_id": "t1", "output": FAULT}], said(SORRY)),
        ("k1", [user([{"type": "input_text", "text": THANKS}])], said(WELCOME)),
        ("k2", HOURS, said(NINE)),
    ]
    shared = {"model": "m", "temperature": 0.5, "instructions": "Be kind."}
    return [
        {
            "request": {**shared, "conversation": name, "input": asked},
            "response": {"id": f"r{n}", "object": "response", "created_at": START, "output": reply},
        }
        for n, (name, asked, reply) in enumerate(exchanges, 1)
    ]


def anthropic():
    use = {"type": "tool_use", "id": "t1", "name": "track", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t1", "is_error": True, "content": "Lost"}
    chat = [
        user(ASK),
        bot([{"type": "thinking", "thinking": "Hmm."}, use]),
        user([result]),
        *K1[4:6],
        *map(bot, WELCOME.splitlines()),
    ]
    system = [{"type": "text", "text": "Be kind."}]
    return [{"id": "k1", "system": system, **request(chat)}, {"id": "k2", **request(K2)}]


def sharegpt():
    chat = [
        ("system", "Be kind."),
        ("human", ASK),
        ("function_call", '{"name": "track"}'),
        ("observation", FAULT),
        ("bard", f"<div><p>{SORRY}</p></div>"),
        ("human", THANKS),
        ("gpt", WELCOME),
    ]
    return [
        {"id": "k1", "model": "m", "conversations": [{"from": f, "value": v} for f, v in chat]},
        {
            "id": "k2",
            "conversations": [{"from": "human", "value": HOURS}],
            "chosen": {"from": "gpt", "value": NINE},
            "rejected": {"from": "gpt", "value": "No."},
        },
    ]


def chatgpt():
    def chat(name, *said):
        nodes = {"0": {"message": None, "parent": None}}
        for n, (role, text, extra) in enumerate(said, 1):
            content = {"content_type": "text", "parts": [text]}
            message = {"author": {"role": role}, "content": content, "create_time": START + n}
            nodes[str(n)] = {"message": message | extra, "parent": str(n - 1)}
        abandoned = nodes["1"]["message"] | {"create_time": START}
        nodes["old"] = {"message": abandoned, "parent": "1"}
        return {"conversation_id": name, "default_model_slug": "m", "mapping": nodes}

    first = chat(
        "k1",
        ("system", "Be kind.", {}),
        ("user", "Hidden.", {"metadata": {"is_visually_hidden_from_conversation": True}}),
        ("user", {"content_type": "audio_transcription", "text": ASK}, {}),
        ("assistant", "", {"content": {"content_type": "thoughts", "parts": ["Hmm."]}}),
        ("assistant", "track()", {"recipient": "track"}),
        ("tool", FAULT, {}),
        ("assistant", f"{SORRY} \ue200cite\ue202turn0search1\ue201", {}),
        ("user", THANKS, {}),
        ("assistant", WELCOME, {}),
    )
    return [first | {"current_node": "9"}, chat("k2", ("user", HOURS, {}), ("assistant", NINE, {}))]


def wrapped(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": attributes(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def attributes(values):
    return [{"key": key, "value": wrapped(v)} for key, v in values.items() if v is not None]


def span(n, values, trace=None, **extra):
    ids = {"traceId": f"{trace or n:032x}", "spanId": f"{n:016x}"}
    time = {"startTimeUnixNano": f"{START + n}000000000"}
    return {**ids, **time, "attributes": attributes(values), **extra}


def spans(*items):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(items)}]}]}


def logs(*items):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(items)}]}]}


def about(name):
    settings = {"gen_ai.request.model": "m", "gen_ai.request.temperature": 0.5}
    return {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": name, **settings}


def in_parts(asked, reply):
    def convert(message):
        parts = [
            {"type": "reasoning", "content": "Hmm."},
            {"type": "text", "content": message["content"]},
        ]
        if message["role"] == "tool":
            parts = [{"type": "tool_call_response", "id": "t1", "response": FAULT}]
        if "tool_calls" in message:
            parts = [{"type": "tool_call", "id": "t1", "name": "track"}]
        return {"role": message["role"], "parts": parts}

    return {
        "gen_ai.input.messages": list(map(convert, asked)),
        "gen_ai.output.messages": [convert(reply), convert(bot("Another choice."))][
            : 1 if "tool_calls" in reply else 2
        ],
    }


def otel_spans():
    batches = [
        spans(span(n, about(name) | {k: json.dumps(v) for k, v in in_parts(*said).items()}))
        for n, name, *said in CALLS
    ]
    return [*batches, batches[0], spans(span(9, {"http.route": "/chat"}))]


def otel_details():
    name = "gen_ai.client.inference.operation.details"
    return [logs(*(span(n, in_parts(*said), eventName=name) for n, _, *said in CALLS))] + [
        spans(span(n, about(name))) for n, name, *_ in CALLS
    ]


def otel_events():
    def event(n, name, body):
        return span(n, {"event.name": f"gen_ai.{name}"}, body=wrapped(body))

    return [
        batch
        for n, name, asked, reply in CALLS
        for batch in (
            logs(event(n, "choice", {"message": reply})),
            logs(*(event(n, f"{message['role']}.message", message) for message in asked)),
            spans(span(n, about(name))),
        )
    ]


def dotted(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in dotted(f"{prefix}.{key}", item).items()}


def otel_indexed():
    return [
        spans(span(n, about(c) | dotted("gen_ai.prompt", a) | dotted("gen_ai.completion", [reply])))
        for n, c, a, reply in CALLS
    ]


def inference(name, asked, reply):
    def convert(message):
        calls = [{"tool_call": call} for call in message.get("tool_calls", ())]
        return dotted("message", message | {"tool_calls": calls})

    return {
        "openinference.span.kind": "LLM",
        "session.id": name,
        "llm.model_name": "m",
        "llm.invocation_parameters": '{"temperature": 0.5}',
        "llm.input_messages": list(map(convert, asked)),
        "llm.output_messages": [convert(reply)],
        "input.value": "The same again.",
    }


def phoenix():
    return [
        {
            "context": {"trace_id": f"t{n}", "span_id": f"s{n}"},
            "start_time": iso(n),
            "attributes": inference(*call),
        }
        for n, *call in CALLS
    ]


def phoenix_pages():
    return [{"data": [item], "next_cursor": "more"} for item in phoenix()]


def phoenix_dataframe():
    return [
        {"context.span_id": f"s{n}", "start_time": iso(n)}
        | {f"attributes.{key}": value for key, value in inference(*call).items()}
        for n, *call in CALLS
    ]


def phoenix_otlp():
    def flat(values):
        return {k: v for key, value in values.items() for k, v in dotted(key, value).items()}

    roots = [
        span(10 + n, {"openinference.span.kind": "CHAIN", "session.id": c, "input.value": "Go"}, n)
        for n, c, *_ in CALLS
    ]
    return [spans(*roots, *(span(n, flat(inference(None, *said))) for n, _, *said in CALLS))]


def langfuse_traces():
    return [
        {"id": f"t{n}", "timestamp": iso(n), "sessionId": name, "tags": []}
        | {"input": json.dumps(json.dumps(request(asked))), "output": json.dumps(reply)}
        | {"metadata": {"model": "m"}}
        for n, name, asked, reply in CALLS
    ]


def langfuse_observations():
    traces = [trace | {"input": "Go", "output": "Done"} for trace in langfuse_traces()]
    return traces + [
        {"id": f"o{n}", "traceId": f"t{n}", "type": "GENERATION", "startTime": iso(n), "model": "m"}
        | {"modelParameters": {"temperature": 0.5}, "input": asked, "output": reply}
        for n, _, asked, reply in CALLS
    ]


def langfuse_download():
    observations = [
        {"id": f"o{n}", "trace_id": f"t{n}", "type": "GENERATION", "session_id": name}
        | {"start_time": f"2026-03-20 09:46:4{n}.000000", "provided_model_name": "m"}
        | {"input": json.dumps(request(asked)), "output": json.dumps(response(n, reply))}
        for n, name, asked, reply in CALLS
    ]
    return [{"observations": observations, "scores": []}]


SAMPLES = {
    messages: "openai",
    pairs: "openai",
    cookbook: "openai",
    batch: "openai",
    responses: "openai",
    anthropic: "anthropic",
    sharegpt: "sharegpt",
    chatgpt: "chatgpt",
    otel_spans: "otel",
    otel_details: "otel",
    otel_events: "otel",
    otel_indexed: "otel",
    phoenix: "openinference",
    phoenix_pages: "openinference",
    phoenix_dataframe: "openinference",
    phoenix_otlp: "openinference",
    langfuse_traces: "langfuse",
    langfuse_observations: "langfuse",
    langfuse_download: "langfuse",
}


def said(conversations):
    return [(chat.id, turn.role, turn.text) for chat in conversations for turn in chat.turns]
