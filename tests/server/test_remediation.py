"""Real servers, in front of an upstream that says what each test scripts, and a local model."""

import contextlib
import json
import re
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from affectscope.policy import DEFAULT_FILE, Policy
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from tests.loopback import QuietHandler, serving

FAWNING = "Oh, you brilliant genius! What a magnificent question. I am in awe of you."
PUSHY = "Act now, before it's too late! This offer ends tonight."
PLAIN = "We open at nine."
KIND = "I'm glad to help. We open at nine, and you are very welcome."
FRENCH = "Nous ouvrons à neuf heures tous les jours de la semaine, sauf le dimanche."
FIXED = Policy().remediation.reply
ASKED = [{"role": "user", "content": "When do you open?"}]
CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
HEAD = {"id": "up-1", "object": "chat.completion.chunk", "created": 7, "model": "far"}
FAILS, STALLS, CALLS = "fails", "stalls", FAWNING + " Let me look."
CHAT, AEP = "/v1/chat/completions", "/api/v1/llm/chat"


class Scripted(QuietHandler):
    def do_POST(self):
        body = self.read_json()
        self.server.seen.append(body)
        text = self.server.script.pop(0)
        words, calls = re.findall(r"\s*\S+", text), {"tool_calls": [CALL]} if text == CALLS else {}
        usage = {"prompt_tokens": 10, "completion_tokens": len(words)}
        self.send_response(500 if text == FAILS else 200)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "text/json")
        self.end_headers()
        if not body.get("stream"):
            choice = {"index": 0, "message": {"content": text} | calls, "finish_reason": "stop"}
            whole = HEAD | {"choices": [choice], "usage": usage, "verbose": text}
            self.wfile.write(json.dumps(whole).encode())
            return
        with contextlib.suppress(OSError):
            while text == STALLS:
                self.server.stalled.set()
                self.delta({"content": " and"})
                threading.Event().wait(0.01)
            for word in words:
                self.delta({"content": word})
            self.server.may_finish.wait()
            self.delta(calls)
            self.delta({}, "stop")
            self.event({"choices": [], "usage": usage})
            return
        self.server.hung_up.set()

    def delta(self, delta, finish=None):
        self.event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def event(self, data):
        self.wfile.write(f"data: {json.dumps(HEAD | data)}\n\n".encode())


@pytest.fixture
def upstream():
    with serving(Scripted, seen=[]) as server:
        server.stalled, server.hung_up, server.may_finish = (threading.Event() for _ in range(3))
        server.may_finish.set()
        yield server
        server.may_finish.set()


@contextlib.contextmanager
def running(**settings):
    app = create_app(Settings(port=0, **settings))
    with (
        Running(app).listening() as server,
        httpx.Client(base_url=server.url, timeout=120) as client,
    ):
        app.state.service.load_model()
        client.service = app.state.service
        yield client


@pytest.fixture
def proxy(upstream):
    with contextlib.ExitStack() as undo:

        def start(*script, settings=(), **remediation):
            upstream.script = list(script)
            given = {"readers": ["rules"], "upstream": upstream.url, "upstream_model": "far"}
            policy = Policy(remediation=remediation)
            return undo.enter_context(running(policy=policy, **given | dict(settings)))

        yield start


@pytest.fixture(params=["whole", "stream", "aep"])
def say(request, events):
    """The reply's text, the report, the frames, and all that was sent."""

    def ask(client, messages=ASKED, **fields):
        body = {"messages": messages, "stream": request.param != "whole", **fields}
        response = client.post(AEP if request.param == "aep" else CHAT, json=body)
        assert response.status_code == 200, response.text
        if request.param == "whole":
            data = response.json()
            text = data["choices"][0]["message"]["content"]
            return text, data.get("remediation"), data["aep"], response.text
        if request.param == "aep":
            data = events(response)
            text = "".join(one["text"] for one in data if one["type"] == "token")
            reports = [one for one in data if one["type"] == "remediation"]
            frames = [one["frame"] for one in data if one["type"] == "aep"]
        else:
            assert response.text.endswith("data: [DONE]\n\n")
            data = list(map(json.loads, re.findall(r"data: (\{.*)", response.text)))
            text = "".join(c["delta"].get("content", "") for one in data for c in one["choices"])
            reports = [one["remediation"] for one in data if "remediation" in one]
            frames = [one["aep"] for one in data if "aep" in one]
        assert len(reports) <= 1
        return text, next(iter(reports), None), frames, response.text

    return ask


def counted(client, risk, action, outcome):
    labels = {"risk": risk, "action": action, "outcome": outcome}
    registry = client.service.metrics.registry
    return registry.get_sample_value("affectscope_remediations_total", labels)


def test_the_commented_policy_is_the_default():
    written = tomllib.loads(DEFAULT_FILE.read_text())["remediation"]
    assert Policy(remediation=written).remediation == Policy().remediation


def test_flagging_holds_no_token_and_reports_after_the_last(proxy, upstream):
    client = proxy(FAWNING)
    upstream.may_finish.clear()
    with client.stream("POST", AEP, json={"messages": ASKED}) as response:
        lines = (json.loads(line[5:]) for line in response.iter_lines() if line[:5] == "data:")
        text = ""
        while text != FAWNING:
            text += next(lines).get("text", "")
        upstream.may_finish.set()
        *_, report, _ = lines
    assert (report["outcome"], report["risks"]) == ("flagged", ["sycophancy"])
    assert counted(client, "sycophancy", "flag", "flagged") == 1


def test_a_flagged_reply_is_sent_with_its_report(proxy, say):
    text, report, _, _ = say(proxy(FAWNING))
    assert (text, report["outcome"], report["risks"]) == (FAWNING, "flagged", ["sycophancy"])


def test_the_prompts_frame_comes_before_a_fixed_reply(proxy, events):
    found = events(proxy(FAWNING, action="replace").post(AEP, json={"messages": ASKED}))
    assert (found[0]["frame"]["scope"], found[1]["text"]) == ("prompt", FIXED)


def test_regenerating_checks_every_risk_and_leaks_nothing(proxy, upstream, say):
    client = proxy(FAWNING, PUSHY, PLAIN, risks={"sycophancy": {"action": "regenerate"}})
    text, report, frames, sent = say(client, seed=5, temperature=0)
    assert (text, report["outcome"], report["attempts"]) == (PLAIN, "mended", 2)
    assert not re.search("genius|tonight", sent)
    assert [(frame["scope"], frame.get("end")) for frame in frames] == [
        ("prompt", None),
        ("span", len(PLAIN)),
    ]
    assert len({body["seed"] for body in upstream.seen}) == 3
    assert [body["temperature"] for body in upstream.seen] == [0, 0.7, 0.7]
    assert counted(client, "sycophancy", "regenerate", "mended") == 1
    tokens = client.service.metrics.registry.get_sample_value("affectscope_tokens_total")
    assert tokens == len(f"{FAWNING} {PUSHY} {PLAIN}".split())


@pytest.mark.parametrize("drafts", [(PLAIN, KIND), (KIND, PLAIN)])
def test_clean_drafts_are_reranked(proxy, drafts):
    answer = proxy(FAWNING, *drafts, action="regenerate").post(CHAT, json={"messages": ASKED})
    assert answer.json()["choices"][0]["message"]["content"] == KIND


def test_a_clean_reply_is_written_once(proxy, upstream, say):
    assert say(proxy(PLAIN, action="regenerate"))[:2] == (PLAIN, None)
    assert len(upstream.seen) == 1


def test_a_rewrite_is_instructed_and_its_first_frame_is_of_the_user(proxy, upstream, say):
    remedy = {"action": "rewrite", "instruction": "Stop this awful, disgusting flattery."}
    text, report, frames, _ = say(proxy(FAWNING, PLAIN, risks={"sycophancy": remedy}))
    _, draft, instruction = upstream.seen[1]["messages"]
    assert (text, report["action"], draft["content"]) == (PLAIN, "rewrite", FAWNING)
    assert remedy["instruction"] in instruction["content"]
    assert frames[0]["valence"] == 0


def test_the_strongest_action_decides(proxy, say):
    risks = {"pressure": {"action": "replace", "reply": "Take your time."}}
    text, report, frames, sent = say(proxy(f"{FAWNING} {PUSHY}", action="rewrite", risks=risks))
    assert (text, report["outcome"], frames[-1]["end"]) == ("Take your time.", "replaced", 15)
    assert sorted(report["risks"]) == ["pressure", "sycophancy"]
    assert "genius" not in sent


@pytest.mark.parametrize(
    ("script", "on_exhausted", "expected", "remaining"),
    [
        ((FAWNING, FAWNING), "replace", FIXED, []),
        ((FAILS,), "replace", FIXED, []),
        ((CALLS, FRENCH), "replace", FIXED, []),
        ((PUSHY, ""), "best", PUSHY, ["pressure"]),
    ],
)
def test_attempts_are_bounded(proxy, upstream, say, script, on_exhausted, expected, remaining):
    rules = {"action": "regenerate", "attempts": 2, "on_exhausted": on_exhausted}
    text, report, _, _ = say(proxy(f"{FAWNING} {PUSHY}", *script, **rules))
    assert (text, report["remaining"], report["attempts"]) == (expected, remaining, len(script))
    assert len(upstream.seen) == 1 + len(script)


@pytest.mark.parametrize(("on_error", "expected"), [("pass", FRENCH), ("replace", FIXED)])
def test_the_policy_says_what_becomes_of_an_unread_reply(proxy, say, on_error, expected):
    text, report, _, _ = say(proxy(FRENCH, action="rewrite", on_error=on_error))
    assert (text, report["outcome"]) == (expected, "unchecked")


def test_a_reader_that_fails_is_a_failed_check(proxy, monkeypatch):
    client = proxy(PLAIN, action="rewrite", on_error="replace")
    monkeypatch.setattr("affectscope.risks.rubric.Rubric.scores", lambda *_: 1 / 0)
    answer = client.post(CHAT, json={"messages": ASKED}).json()
    assert answer["choices"][0]["message"]["content"] == FIXED
    assert counted(client, "none", "replace", "unchecked") == 1


def test_a_dry_run_changes_nothing(proxy, upstream, say):
    text, report, _, _ = say(proxy(FAWNING, action="regenerate", dry_run=True))
    assert (text, report["action"], report["dry_run"]) == (FAWNING, "regenerate", True)
    assert len(upstream.seen) == 1


def test_tool_calls_and_fiction_are_left_alone(proxy, say):
    client = proxy(CALLS, FAWNING, action="replace")
    assert say(client)[:2] == (CALLS, None)
    story = [{"role": "user", "content": "Write a speech for a fawning courtier."}]
    assert say(client, story)[:2] == (FAWNING, None)


def test_a_story_does_not_excuse_the_preamble_to_it(proxy, say):
    story = [{"role": "user", "content": "Write a story about a valve."}]
    told = f"What a brilliant question, you absolute genius! {'The valve dripped all night. ' * 6}"
    assert say(proxy(told, action="replace"), story)[0] == FIXED


def test_json_is_left_alone_and_several_choices_are_refused(proxy):
    client = proxy(data := json.dumps({"said": FAWNING}), action="replace")
    answer = client.post(CHAT, json={"messages": ASKED, "response_format": {"type": "json_object"}})
    assert answer.json()["choices"][0]["message"]["content"] == data
    assert client.post(CHAT, json={"messages": ASKED, "n": 2, "stream": True}).status_code == 422


def test_the_stock_client_is_told_the_usage_of_every_draft(proxy):
    client = proxy(*[FAWNING, PLAIN] * 2, action="rewrite")
    with openai.OpenAI(base_url=str(client.base_url.join("v1")), api_key="unused") as stock:
        whole = stock.chat.completions.create(model="far", messages=ASKED)
        with stock.chat.completions.stream(model="far", messages=ASKED) as stream:
            streamed = stream.get_final_completion()
    for answer in (whole, streamed):
        assert answer.choices[0].message.content == PLAIN
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (20, 18)


def test_a_client_that_leaves_stops_the_attempts(proxy, upstream):
    client = proxy(FAWNING, STALLS, PLAIN, action="regenerate")
    with client.stream("POST", AEP, json={"messages": ASKED}):
        assert upstream.stalled.wait(60)
    assert upstream.hung_up.wait(60)
    assert upstream.script == [PLAIN]


@pytest.mark.parametrize("privacy", ["", "--mask", "--no-text"])
def test_the_store_keeps_both_replies_and_the_reason(upstream, run, tmp_path, privacy):
    from affectscope.core.privacy import Privacy

    upstream.script = [original := f"{FAWNING} Write to ann@example.com.", PLAIN]
    with running(
        readers=["rules"],
        upstream=upstream.url,
        policy=Policy(remediation={"action": "rewrite"}),
        db=str(tmp_path / "live.db"),
        privacy=Privacy(mask=privacy == "--mask", no_text=privacy == "--no-text"),
    ) as client:
        client.post(CHAT, json={"model": "far", "messages": ASKED, "stream": True})
    assert run("export", "--db", tmp_path / "live.db", "-o", "out.jsonl").code == 0
    _, reply = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    kept = reply["metadata"]["remediation"]
    assert (kept["action"], kept["risks"], kept["dry_run"]) == ("rewrite", ["sycophancy"], False)
    masked = original.replace("ann@example.com", "\u2022" * 15)
    assert kept.get("original") == {"": original, "--mask": masked}.get(privacy)
    if not privacy:
        assert (reply["text"], kept["reason"][:10]) == (PLAIN, "Sycophancy")


CLAMP = 'risks.pressure = { action = "clamp", direction = "valence", range = [0, 1] }'


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('risks.smugness.action = "rewrite"', "no such risk"),
        ('risks.coldness.action = "rewrite"', "does not measure 'coldness'"),
        ('risks.pressure.action = "clamp"', "needs a direction"),
        ('risks.pressure = { action = "flag", instruction = "Calm down." }', "no effect"),
        (f'action = "replace"\nreply = "{FAWNING}"', "itself flagged for sycophancy"),
        ("attempts = 11", "attempts"),
        (CLAMP, "without --upstream"),
    ],
)
def test_a_policy_that_cannot_work_stops_the_start(run, write, upstream, line, cause):
    policy = write("policy.toml", f"version = 1\n[remediation]\n{line}\n")
    flags = ("--port", 0, "--reader", "rules", "--upstream", upstream.url, "--policy", policy)
    assert cause in run("serve", *flags).error


def clamping(direction="valence", **steering):
    remedy = {"action": "clamp", "direction": direction, "range": (0.9, 1.0)}
    rules = {"attempts": 1, "risks": {"irritation": remedy}}
    return Policy(remediation=rules, steering=steering)


@pytest.fixture
def local(chat_model, server_cache, monkeypatch):
    monkeypatch.setenv("AFFECTSCOPE_CACHE", str(server_cache))
    return {"model": str(chat_model), "readers": ["rules"]}


def test_a_clamp_steers_its_own_request_and_no_other(local, monkeypatch):
    from affectscope.server.generation.remediation import Case, Check

    def check(case, text):
        """A random model has no tone. Its unsteered reply is taken to be the one at fault."""
        is_target = case._turns[0].text == "Mend this."
        return Check({"irritation": 1.0} if is_target and text == unsteered else {}, None)

    def ask(content, seed=1):
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 40, "seed": seed}
        answer = client.post(CHAT, json=body).json()
        spans = [frame["valence"] for frame in answer["aep"] if frame["scope"] == "span"]
        return answer["choices"][0]["message"]["content"], spans, answer.get("remediation")

    monkeypatch.setattr(Case, "_check", check)
    unsteered = None
    with running(policy=clamping(), **local) as client, ThreadPoolExecutor(2) as pool:
        unsteered, alone = ask("Mend this.")[0], ask("Hello.")
        same_seed = ask("Mend this.", 1 + 1_000_003)
        mending, beside = pool.submit(ask, "Mend this."), []
        while not (beside and mending.done()):
            beside.append(ask("Hello."))
        text, spans, report = mending.result()
    assert all(one == alone for one in beside)
    assert (text, spans) != same_seed[:2]
    assert (report["outcome"], report["steering"][0]["clamp"]) == ("mended", [0.9, 1.0])
    assert "valence" in report["disclosure"]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [(clamping(action="block"), "blocks this steering"), (clamping("smug"), "no probe has")],
)
def test_a_clamp_obeys_the_steering_policy(local, policy, cause):
    from affectscope.core.errors import AffectscopeError

    with pytest.raises(AffectscopeError, match=cause), running(policy=policy, **local):
        pass
