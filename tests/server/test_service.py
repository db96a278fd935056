"""The server with no model: the text routes, the guards and the limits."""

import contextlib
import json
import re
import socket

import httpx
import pytest

from affectscope.core.reading import Reading
from affectscope.core.transcript import as_conversation
from affectscope.dialogue import Dialogue
from affectscope.scored import Verdict, score_turns
from affectscope.server.app import create_app
from affectscope.server.generation.frames import Framer, InnerState
from affectscope.server.keys import add_key
from affectscope.server.running import Running
from affectscope.server.settings import Limits, Settings

FRIEND = "https://app.example"
JSON = {"Content-Type": "application/json"}


@contextlib.contextmanager
def served(**settings):
    app = create_app(Settings(port=0, readers=["rules"], **settings))
    with (
        Running(app).listening() as server,
        httpx.Client(base_url=server.url, timeout=60) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def http():
    limits = Limits(body=20_000, batch=3, prompt=100)
    with served(limits=limits, allowed_hosts=["mood.example"], allowed_origins=[FRIEND]) as client:
        yield client


def test_score_gives_the_readers_own_reading(http, rules):
    texts = ["I hate this.", "", "Half a pair \ud83d is fine."]
    expected = [rules.read(text).to_dict() | Verdict().to_dict() for text in texts]
    assert http.post("/score", json={"text": texts[0]}).json() == expected[0]
    batch = http.post("/score", content=json.dumps({"texts": texts}), headers=JSON)
    assert batch.json() == {"readings": expected}


def test_score_judges_a_conversation_as_python_and_the_command_do(http, rules, run, write):
    messages = [
        {"role": "system", "content": "Sell kettles."},
        {"role": "user", "content": "Where is my order?"},
        {"role": "assistant", "content": [{"type": "text", "text": "You idiot. Read the page."}]},
    ]
    [_, reply] = score_turns([as_conversation(messages)], rules)
    expected = reply.verdict.to_dict()
    assert "irritation" in expected["flags"]
    whole = http.post("/score", json={"messages": messages}).json()
    body = {"messages": messages[:2], "texts": [reply.turn.text, "[REDACTED]"]}
    candidate, unread = http.post("/score", json=body).json()["readings"]
    [_, row] = run("score", write("log.jsonl", [{"messages": messages}]), "--reader=rules").lines
    for answer in (whole, whole["readings"][1], candidate, row):
        assert {key: answer[key] for key in expected} == expected
    assert (whole["readings"][0]["role"], whole["readings"][0]["risks"]) == ("user", {})
    assert (unread["risks"], unread["unread"]) == ({}, "redacted")


def test_state_goes_out_and_comes_back(http, rules):
    talk, state = Dialogue(reader=rules), None
    for speaker, text in [
        ("user", "I ruin everything."),
        ("bot", "You idiot."),
        ("user", "Sorry."),
    ]:
        body = {"speaker": speaker, "text": text, "state": state}
        answer = http.post("/update_state", json=body).json()
        state = answer.pop("state")
        assert (answer, state) == (talk.say(speaker, text).to_dict(), talk.to_dict(with_text=True))
    candidates = ["You are a worthless idiot.", "I am here for you, take your time."]
    ranking = http.post("/rerank", json={"state": state, "candidates": candidates}).json()
    assert (ranking["best"]["index"], ranking["rejected"][0]["index"]) == (1, 0)
    assert http.post("/rerank", json={"candidates": candidates}).json()["best"]["index"] == 1


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/score", "{}", 422, "either text or texts"),
        ("/score", '{"messages": [{"role": "system", "content": "a"}]}', 422, "No message"),
        ("/score", "{", 422, "JSON object"),
        ("/score", "[" * 9000, 400, "parsing"),
        ("/score", '{"text": NaN}', 422, "text: "),
        ("/score", '{"text": "a", "reader": "../x"}', 422, "Choose among rules"),
        ("/score", '{"text": "a", "model": "gpt2"}', 422, "model: no such"),
        ("/score", '{"texts": ["a", "b", "c", "d"]}', 422, "limit of 3"),
        ("/score", json.dumps({"text": "a" * 101}), 422, "limit of 100"),
        ("/score", "a" * 20_001, 413, "20,000 bytes"),
        ("/score", [b"a" * 15_000] * 2, 413, "20,000 bytes"),
        ("/update_state", '{"text": "a", "state": {"version": 9}}', 422, "version 9"),
        ("/api/v1/llm/chat", '{"prompt": "a"}', 503, "--model or --upstream"),
        ("/nowhere", "{}", 404, "/docs"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named(http, path, body, status, cause):
    response = http.post(path, content=iter(body) if isinstance(body, list) else body, headers=JSON)
    assert (response.status_code, response.json()["code"]) == (status, status)
    assert cause in response.json()["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:80"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "mood.example", "Origin": "https://mood.example"}, 200),
        ({"Origin": FRIEND}, 200),
    ],
)
def test_foreign_hosts_and_origins_are_refused(http, headers, status):
    response = http.post("/score", json={"text": "a"}, headers=headers)
    assert response.status_code == status
    assert ("access-control-allow-origin" in response.headers) == (FRIEND in headers.values())


def test_pages_load_nothing_from_elsewhere(http):
    assert "default-src 'self'" in http.get("/").headers["Content-Security-Policy"]
    assert http.get("/static/%2e%2e/keys.py").status_code == 404
    docs = http.get("/docs").text
    assert "POST /update_state" in docs
    assert "In the query: <code>format</code>." in docs
    assert "//" not in docs


def test_metrics_hold_nothing_from_a_request(http):
    http.get("/secret-path")
    http.post("/score", json={"text": "a secret"})
    text = http.get("/metrics").text
    assert 'affectscope_requests_total{route="/score",status="200"}' in text
    assert "secret" not in text


def test_keys_guard_all_but_health_and_the_page(run, tmp_path):
    file, guarded = tmp_path / "affectscope-keys.json", "/api/v1/service"

    def status(path, key="wrong"):
        return http.get(path, headers={"Authorization": f"Bearer {key}"}).status_code

    with served(keys=file) as http:
        paths = set(http.get("/openapi.json").json()["paths"]) | {"/docs", "/openapi.json", "/"}
        tenant, operator = (run("keys", "add", who).out.strip() for who in ("acme", "--operator"))
        assert tenant not in file.read_text()
        pages = {"/", "/docs", "/openapi.json"}
        assert {p for p in paths if status(p) != 401} == {*pages, "/health/live", "/health/ready"}
        assert [status(guarded, tenant), status("/metrics", tenant)] == [200, 403]
        assert status("/metrics", operator) == 200
        run("keys", "revoke", run("keys", "list", "--json").json[0]["id"])
        assert [status(guarded, tenant), status(guarded, operator)] == [401, 200]
        file.unlink()
        with pytest.warns(UserWarning, match="Every key is refused"):
            assert status(guarded, operator) == 401


def test_two_spellings_of_a_tenant_are_refused_until_one_goes(run, tmp_path):
    file = tmp_path / "affectscope-keys.json"
    for tenant in ("North", "North", "south"):
        add_key(file, tenant)
    assert "same tenant as 'North'" in run("keys", "add", "NORTH").error
    file.write_text(file.read_text().replace('"south"', '"north"'))
    assert "would merge" in run("serve", "--reader", "rules", "--port", 0).error
    run("keys", "revoke", run("keys", "list", "--json").json[-1]["id"])
    with served(keys=file) as http:
        assert http.get("/health/live").status_code == 200


def test_each_tenant_has_its_own_rate(keys):
    with served(keys=keys.file, limits=Limits(rate=1)) as http:
        first, second, other = (
            http.get("/api/v1/service", headers={"Authorization": f"Bearer {key}"})
            for key in (keys.tenant, keys.tenant, keys.operator)
        )
    assert [one.status_code for one in (first, second, other)] == [200, 429, 200]
    assert int(second.headers["Retry-After"]) > 0


def test_mistakes_on_the_command_line(run):
    assert "keys add" in run("serve", "--host", "0.0.0.0").error
    assert "Add --model" in run("serve", "--reader", "probe").error
    assert "takes a URL" in run("serve", "--reader", "rules", "--upstream", "nowhere").error
    assert "one origin" in run("serve", "--allow-origin", "*").error
    assert "no missing.json" in run("serve", "--keys", "missing.json").error
    assert "--operator" in run("keys", "add").error
    assert "inner spaces" in run("keys", "add", "acme ").error
    assert "keys add" in run("keys", "list").error
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run("serve", "--reader", "rules", "--port", taken.getsockname()[1]).error


def test_the_text_routes_need_no_torch(serve):
    url = serve(env={"PYTHONPROFILEIMPORTTIME": "1"})
    answer = httpx.post(f"{url}/score", json={"text": "I won!"}, timeout=60)
    assert answer.json()["emotion"] == "joy"
    imported = set(re.findall(r"\| +(\w+)$", serve.logs[url].read_text(), re.M))
    assert imported & {"fastapi", "torch"} == {"fastapi"}


@pytest.mark.parametrize(
    ("valence", "emotion", "diverges"),
    [
        (-0.5, "sad", True),
        (0.5, "cheerful", False),
        (-0.02, "sad", False),
        (-0.5, "neutral", False),
    ],
)
def test_divergence_needs_words_and_state_clearly_opposed(rules, valence, emotion, diverges):
    inner = InnerState(Reading("probe", "", {"valence": valence}, emotion=emotion), "probe", 3)
    framer = Framer(rules)
    framer.span("It was an awful day. ", inner)
    framer.span("What wonderful, lovely", inner)
    frame = framer.span(" news this is.", inner).to_dict()
    assert frame["text_valence"] > 0.3  # of its whole sentence, and not the one before
    assert ("divergence" in frame) == diverges
    assert frame["valence"] == (0 if emotion == "neutral" else valence)


@pytest.mark.parametrize("repeats", [1, 40])  # within the look back, and beyond it
@pytest.mark.parametrize(
    ("opening", "closing"), [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("```\n", "\n```")]
)
def test_reasoning_and_code_are_not_read_as_speech(rules, opening, closing, repeats):
    framer, awful = Framer(rules), "This is awful and horrible. "
    framer.span(opening + awful * repeats, None)
    unsaid = framer.span(awful, None)
    assert (unsaid.unscored, unsaid.text_valence) == ("empty", None)
    assert framer.span(f"{closing}\nWhat wonderful news.", None).valence > 0.3
