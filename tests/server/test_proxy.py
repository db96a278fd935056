"""In front of a stand-in that streams as vLLM, llama.cpp and Ollama do."""

import contextlib
import functools
import json
import queue
import re
import threading

import httpx
import openai
import pytest

from affectscope.server.app import create_app
from affectscope.server.keys import add_key
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from tests.loopback import QuietHandler, serving

ASKED = [{"role": "user", "content": "My dog died."}]
WORDS = ["That", " is", " so", " sad", " and", " awful", "\u2028", " é"]
TEXT, DONE, OOM = "".join(WORDS), b"data: [DONE]\n\n", b'{"message":"out of memory","code":500}'
CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
HEAD = {"id": "up-1", "object": "chat.completion.chunk", "created": 7, "model": "far"}


def event(**data):
    return f"data: {json.dumps(HEAD | data, ensure_ascii=False)}\n\n".encode()


def chunk(finish=None, **delta):
    return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


SAID = [chunk(content=word) for word in WORDS]
USAGE = event(choices=[], usage={"completion_tokens": 8}, timings={"predicted_n": 8})
STREAMS = {
    "llama.cpp": [
        chunk(role="assistant", content=None),
        b":\n\n",
        *SAID,
        chunk("stop"),
        USAGE,
        DONE,
    ],
    "vllm": [chunk(reasoning="Hm."), *SAID[:-1], chunk("stop", content=WORDS[-1]), USAGE, DONE],
    "ollama": [*(chunk("", role="assistant", content=w) for w in WORDS), chunk("stop"), DONE],
    "crlf": [part.replace(b"\n", b"\r\n") for part in (*SAID, chunk("stop"))] + [DONE],
    "tools": [chunk(tool_calls=[CALL]), chunk("tool_calls"), DONE],
    "vllm error": [*SAID, b'data: {"error":%s}\n\n' % OOM, DONE],
    "old llama.cpp error": [*SAID, b"error: %s\n\n" % OOM],
    "ollama error": [*SAID, chunk(content="")],
    "no reason": [*SAID, DONE],
    "cut": [*SAID, SAID[0][:20]],
}


class StandIn(QuietHandler):
    def do_GET(self):
        self.answer(200, {"object": "list", "data": [{"id": "llama.cpp"}]})

    def do_POST(self):
        body = self.read_json()
        self.server.seen.append((self.headers, body))
        if body["model"] == "busy":
            message = f"Slow down, {self.headers['Authorization']}"
            self.answer(429, {"error": {"message": message, "extra": 1}})
        elif body["model"] == "echo":
            error = {"error": {"message": f"No route {self.path}"}}
            if not body["stream"]:
                self.answer(404, error)
            else:
                self.send_head(200, {"Content-Type": "text/event-stream"})
                self.wfile.write(event(**error))
        elif not body.get("stream"):
            message = {"role": "assistant", "content": TEXT, "tool_calls": [CALL]}
            self.answer(200, HEAD | {"choices": [{"index": 0, "message": message}], "odd": 1})
        else:
            self.send_head(200, {"Content-Type": "text/event-stream"})
            self.stream(body["model"])

    def stream(self, name):
        if name == "endless":
            with contextlib.suppress(OSError):
                while not threading.Event().wait(0.01):
                    self.wfile.write(SAID[1])
            self.server.hung_up.set()
            return
        whole = b"".join(STREAMS[name])
        for at in range(0, len(whole), 7):  # through characters and line ends
            self.wfile.write(whole[at : at + 7])

    def answer(self, status, body):
        headers = {
            "Content-Type": "application/json",
            "Retry-After": "9",
            "Set-Cookie": "session=1",
        }
        self.send_json(status, body, headers)


@pytest.fixture(scope="module")
def upstream():
    with serving(StandIn, seen=[], hung_up=threading.Event()) as server:
        yield server


@pytest.fixture(scope="module")
def http(upstream, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.json"
    key = add_key(file, "acme")
    app = create_app(Settings(port=0, keys=file, upstream=upstream.url, upstream_key="theirs"))
    with (
        Running(app).listening() as server,
        httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {key}"}) as client,
    ):
        client.timeout, client.key, client.service = 60, key, app.state.service
        yield client


@pytest.fixture(scope="module")
def create(http):
    with openai.OpenAI(base_url=f"{http.base_url}/v1", api_key=http.key, max_retries=0) as client:
        yield functools.partial(client.chat.completions.create, messages=ASKED)


def streamed(http, model, **more):
    body = {"model": model, "messages": ASKED, "stream": True, **more}
    return http.stream("POST", "/v1/chat/completions", json=body)


@pytest.mark.parametrize("name", ["llama.cpp", "vllm", "ollama", "crlf", "tools"])
def test_bytes_pass_untouched_with_frames_between(http, create, name):
    with streamed(http, name) as response:
        received = response.read()
    assert re.sub(rb'data: [^\n]*"aep": [^\n]*\n\n', b"", received) == b"".join(STREAMS[name])
    chunks = list(create(model=name, stream=True))
    framed = [one for one in chunks if hasattr(one, "aep")]
    spans = [] if name == "tools" else ["span", "span"]
    assert [one.aep["scope"] for one in framed] == ["prompt", *spans]
    assert {(one.id, one.aep["source"], len(one.choices)) for one in framed} == {
        ("up-1", "text", 1)
    }
    assert framed[0].aep["valence"] < -0.2
    assert chunks[-1] is not framed[-1]


@pytest.mark.parametrize("name", list(STREAMS)[5:])
def test_a_stream_that_breaks_off_is_an_error(create, name):
    cause = "out of memory" if name in ("vllm error", "old llama.cpp error") else "broke off"
    with pytest.raises(openai.APIError, match=cause):
        list(create(model=name, stream=True))


def test_the_protocol_works_through_the_proxy(http, events, monkeypatch):
    found = events(http.post("/api/v1/llm/chat", json={"prompt": "Hi"}))
    assert "".join(one.get("text", "") for one in found) == TEXT
    assert http.get("/api/v1/llm/info").json()["model"] == "llama.cpp"
    monkeypatch.setitem(STREAMS, "llama.cpp", STREAMS["cut"])
    assert events(http.post("/api/v1/llm/chat", json={"prompt": "Hi"}))[-2]["type"] == "error"


def test_fields_pass_both_ways_but_our_key_does_not(create, upstream):
    for _ in range(2):
        whole = create(model="x", extra_body={"min_p": 0.1, "stop": None, "aep_every": 3})
    headers, body = upstream.seen[-1]
    assert body == {"model": "x", "messages": ASKED, "min_p": 0.1, "stop": None}
    assert (headers["Authorization"], headers["Cookie"]) == ("Bearer theirs", None)
    assert (whole.odd, whole.choices[0].message.tool_calls[0].id, len(whole.aep)) == (1, "c", 4)


@pytest.mark.parametrize("stream", [False, True])
def test_a_status_passes_through_without_the_upstreams_key(create, stream):
    with pytest.raises(openai.RateLimitError) as caught:
        create(model="busy", stream=stream)
    assert caught.value.body == {"message": "Slow down, Bearer ***", "extra": 1}
    assert caught.value.response.headers["Retry-After"] == "9"


@pytest.mark.parametrize("stream", [False, True])
def test_a_key_in_the_upstreams_url_does_not_reach_the_client(upstream, stream):
    key = "q7Lm2Xv9Rt4Bn8Kd"
    app = create_app(Settings(port=0, readers=["rules"], upstream=f"{upstream.url}/v1?key={key}"))
    with Running(app).listening() as server:
        body = {"model": "echo", "messages": ASKED, "stream": stream}
        answer = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=60)
    assert ("No route" in answer.text, key[:6] in answer.text) == (True, False)


def test_tokens_do_not_wait_for_frames_and_leaving_hangs_up(http, upstream, monkeypatch):
    released, read = threading.Event(), http.service.words.read
    monkeypatch.setattr(
        http.service.words, "read", lambda *a, **k: released.wait(60) and read(*a, **k)
    )
    with streamed(http, "endless") as response:
        lines = filter(None, response.iter_lines())
        assert not any('"aep"' in next(lines) for _ in range(20))
        released.set()
        assert any('"aep"' in line for line in lines)
    assert upstream.hung_up.wait(60)


def test_each_reply_that_was_sent_is_published(http, create, monkeypatch):
    heard = queue.Queue()
    listeners = [lambda exchange: 1 / 0, heard.put]
    monkeypatch.setattr(http.service.exchanges, "listeners", listeners)
    with pytest.raises(openai.APIError):
        list(create(model="cut", stream=True))
    broken = heard.get(timeout=60).reply
    assert (broken.text, broken.metadata) == (TEXT, {"cut": True})
    with streamed(http, "endless") as response:
        next(line for line in response.iter_lines() if WORDS[1] in line)
    left = heard.get(timeout=60).reply
    assert (left.text[:3], left.metadata) == (WORDS[1], {"cut": True})
    for stream in (True, False):
        list(create(model="vllm", stream=stream, seed=4))
        got = heard.get(timeout=60)
        assert (got.tenant, got.messages, got.model) == ("acme", ASKED, "far")
        assert (got.reply.text, "cut" in got.reply.metadata) == (TEXT, False)
        assert (got.endpoint, got.settings) == (
            "/v1/chat/completions",
            {"stream": stream, "seed": 4},
        )


def test_a_shadow_reads_along_once_it_is_loaded(upstream, chat_model, server_cache, monkeypatch):
    monkeypatch.setenv("AFFECTSCOPE_CACHE", str(server_cache))
    app = create_app(Settings(port=0, upstream=upstream.url, model=str(chat_model)))
    with Running(app).listening() as server, httpx.Client(base_url=server.url, timeout=60) as http:
        paths = ("/health/live", "/health/ready", "/api/v1/llm/ready")
        assert [http.get(path).status_code for path in paths] == [200, 503, 503]
        app.state.service.load_model()
        assert [http.get(path).status_code for path in paths] == [200] * 3

        def sources(content):
            with streamed(http, "vllm", messages=[{"role": "user", "content": content}]) as answer:
                return re.findall(r'"source": "(\w+)"', answer.read().decode())

        assert sources("Hello.") == ["shadow"] * 3
        assert sources("漢" * 22_000) == ["text"] * 3  # more than its context holds
