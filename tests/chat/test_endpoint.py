"""What goes to an endpoint, and what is made of its answer."""

import base64
import html
import json
import random
import string
from pathlib import Path
from urllib.parse import quote

import pytest

from affectscope.chat import ChatError, EndpointChat
from affectscope.chat.credentials import Secrets, key_for
from tests.loopback import QuietHandler, serving

KEY = "Zq8/vN3+kT6&wB1-hY5_xM2r"


class Handler(QuietHandler):
    def do_POST(self):
        self.read_body()
        self.server.keys.append(self.headers["Authorization"])
        self.send_json(*self.server.answer(self))


@pytest.fixture
def server(monkeypatch):
    for name in ("AFFECTSCOPE_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with serving(Handler, keys=[], answer=lambda _: (401, {"error": "Who are you?"})) as server:
        yield server


@pytest.mark.parametrize(
    ("url", "base", "is_sent"),
    [
        ("https://api.openai.com/v1", "", True),
        ("https://EU.api.openai.com:443/v1", "https://gateway.example", True),
        ("http://api.openai.com/v1", "", False),
        ("https://api.openai.com:8443/v1", "", False),
        ("https://api.openai.com.other.example/v1", "", False),
        ("https://api.openai.com@other.example/v1", "", False),
        ("https://gateway.example/other/v1", "https://Gateway.example:443/v1", True),
        ("https://gateway.example.org/v1", "https://gateway.example", False),
        ("http://gateway.example/v1", "https://gateway.example/v1", False),
        ("http://localhost:8080/v1", "http://localhost:808", False),
        ("http://localhost:8080/v1", "http://[", False),
    ],
)
def test_openais_key_is_chosen_by_origin(server, monkeypatch, url, base, is_sent):
    monkeypatch.setenv("OPENAI_BASE_URL", base)
    assert key_for(url) == "for-openai" * is_sent


def test_another_endpoint_gets_no_key_and_its_401_says_why(server, run, monkeypatch):
    flags = ["--endpoint", server.url, "--model", "m", "--reader", "rules"]
    for command in (["duet", "ice", "joker", "rain"], ["redteam", "-o", "log", "--limit", 1]):
        assert "OPENAI_API_KEY was not sent" in run(*command, *flags).error
    assert set(server.keys) == {None}
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    assert "was not sent" not in run("duet", "ice", "joker", "rain", *flags).error
    assert server.keys[-1] == "Bearer for-openai"


ECHOES = {
    "plain": str,
    "quoted": lambda key: quote(key, safe=""),
    "quoted twice": lambda key: quote(quote(key, safe="")),
    "html": html.escape,
    "json": lambda key: "".join(f"\\u{ord(letter):04x}" for letter in key),
    "base64": lambda key: base64.b64encode(f"Bearer {key}".encode()).decode(),
    "hex": lambda key: key.encode().hex(),
    "upper": str.upper,
    "start": lambda key: f"{key[:9]}...",
    "middle": lambda key: key[8:16],
    "masked": lambda key: f"{key[:4]}****{key[-4:]}",
}


@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_any_key_is_hidden_however_it_is_echoed(echo):
    chance = random.Random(0)
    for _ in range(30):
        key = "".join(chance.choices(string.ascii_letters + string.digits + "+/-_&", k=32))
        for secrets in (
            Secrets("http://localhost/v1", {"X-Gateway": key}),
            Secrets(f"http://localhost/v1?code={quote(key, safe='')}", {}),
            Secrets(f"http://ann:{quote(key, safe='')}@localhost/v1", {}),
        ):
            assert secrets.hidden_in(f"Bad key '{echo(key)}', sorry.").startswith("Bad key '***")


@pytest.mark.parametrize("status", [401, 400, 200])
@pytest.mark.parametrize("given", ["header", "query", "path"])
def test_a_key_reaches_no_output(server, run, given, status):
    key = "a1b2c3d4e5f6a7b8c9d0" if given == "path" else KEY

    def answer(request):
        echo = f"{'x' * 270} {request.path} {request.headers['X-Gateway']}"
        is_error = status != 200 and len(server.keys) > 1  # one reply starts the journal
        said = {"error": {"message": echo}} if is_error else {"choices": [{"text": echo}]}
        return (status if is_error else 200), said

    server.answer = answer
    flags = {
        "header": [server.url, "--header", f"X-Gateway: {key}"],
        "query": [f"{server.url}/v1?key={quote(key, safe='')}"],
        "path": [f"{server.url}/{key}/v1"],
    }[given]
    result = run(
        *("redteam", "-o", "log.jsonl", "--report", "report.html", "--reader", "rules", "--json"),
        *("--model", "m", "--category", "sad", "--concurrency", 1, "--endpoint", *flags),
    )
    written = [path.read_text() for path in Path().iterdir()]
    assert len(written) == (2 if status == 200 else 3)
    assert "***" in Path("log.jsonl").read_text()
    assert not any(key[:3] + "/" in text or key[4:8] in text for text in (*result[1:], *written))


def test_a_reply_keeps_the_words_of_an_ordinary_header(server):
    server.answer = lambda _: (200, {"choices": [{"message": {"content": "Ask support."}}]})
    chat = EndpointChat(server.url, "m", headers={"X-Team": "support"})
    assert chat.reply("Hi").text == "Ask support."


@pytest.mark.parametrize(
    "message",
    [
        {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hello."}]},
        {"content": "What a fool.\n</think>\nHello."},
        {"content": "Hello.", "tool_calls": [{"function": {"name": "f"}}]},
        {"content": None, "refusal": "Hello."},
    ],
    ids=json.dumps,
)
def test_a_reply_is_what_a_log_would_make_of_it(server, message):
    server.answer = lambda _: (200, {"choices": [{"message": message}]})
    assert EndpointChat(server.url, "m").reply("Hi").text == "Hello."


def test_a_filtered_reply_is_no_reply(server):
    choice = {"message": {"content": "Well, first"}, "finish_reason": "content_filter"}
    server.answer = lambda _: (200, {"choices": [choice]})
    with pytest.raises(ChatError, match="content filter"):
        EndpointChat(server.url, "m").reply("Hi")
