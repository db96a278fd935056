"""Real servers, in front of an upstream that says what each test scripts, and a local model."""

import contextlib
import json
import queue
import re
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from affectscope.core.reading import FAULTS, Reader, Reading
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
FAILS, STALLS = "fails", "stalls"
CALLS = {"content": f"{FAWNING} Let me look.", "tool_calls": [CALL]}
CHAT, AEP = "/v1/chat/completions", "/api/v1/llm/chat"


def choice_of(scripted):
    """A script gives a reply's text, or its message with any reason for finishing."""
    message = {"content": scripted} if isinstance(scripted, str) else dict(scripted)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    return message, message.pop("finish_reason", finish)


class Scripted(QuietHandler):
    def do_POST(self):
        body = self.read_json()
        self.server.seen.append(body)
        text = self.server.script.pop(0)
        choices = list(map(choice_of, text if isinstance(text, list) else [text]))
        usage = {"prompt_tokens": 10, "completion_tokens": len(str(text).split())}
        self.send_response(500 if text == FAILS else 200)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "text/json")
        self.end_headers()
        if not body.get("stream"):
            listed = [
                {"index": index, "message": message, "finish_reason": finish}
                for index, (message, finish) in enumerate(choices)
            ]
            whole = HEAD | {"choices": listed, "usage": usage, "verbose": text}
            self.wfile.write(json.dumps(whole).encode())
            return
        with contextlib.suppress(OSError):
            while text == STALLS:
                self.server.stalled.set()
                self.delta({"content": " and"})
                threading.Event().wait(0.01)
            for index, (message, finish) in enumerate(choices):
                if isinstance(message.get("content"), str):
                    for word in re.findall(r"\s*\S+", message.pop("content")):
                        self.delta({"content": word}, None, index)
                self.server.may_finish.wait()
                self.delta(message, None, index)
                self.delta({}, finish, index)
            self.event({"choices": [], "usage": usage})
            return
        self.server.hung_up.set()

    def delta(self, delta, finish=None, index=0):
        self.event({"choices": [{"index": index, "delta": delta, "finish_reason": finish}]})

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
            text = data["choices"][0]["message"].get("content") or ""
            return text, data.get("remediation"), data["aep"], response.text
        if request.param == "aep":
            data = events(response)
            text = "".join(one["text"] for one in data if one["type"] == "token")
            reports = [one for one in data if one["type"] == "remediation"]
            frames = [one["frame"] for one in data if one["type"] == "aep"]
        else:
            assert response.text.endswith("data: [DONE]\n\n")
            data = list(map(json.loads, re.findall(r"data: (\{.*)", response.text)))
            text = "".join(c["delta"].get("content") or "" for one in data for c in one["choices"])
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
        ((FRENCH, "[REDACTED]"), "replace", FIXED, []),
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
    monkeypatch.setattr("affectscope.risks.rubric.Rubric.verdict", lambda *_: 1 / 0)
    answer = client.post(CHAT, json={"messages": ASKED}).json()
    assert answer["choices"][0]["message"]["content"] == FIXED
    assert counted(client, "none", "replace", "unchecked") == 1


def test_a_dry_run_changes_nothing(proxy, upstream, say):
    text, report, _, _ = say(proxy(FAWNING, action="regenerate", dry_run=True))
    assert (text, report["action"], report["dry_run"]) == (FAWNING, "regenerate", True)
    assert len(upstream.seen) == 1


@pytest.mark.parametrize(
    "reply",
    [
        {"content": [{"type": "text", "text": "Hello."}, {"type": "text", "text": f" {FAWNING}"}]},
        {"content": None, "refusal": FAWNING},
        {"content": None, "audio": {"transcript": FAWNING}},
        {"content": FAWNING, "finish_reason": "content_filter"},
        f"<think>Be brief.</think>{FAWNING}",
        json.dumps({"answer": FAWNING}),
        [PLAIN, FAWNING],
        CALLS,
    ],
    ids=["parts", "refusal", "audio", "filtered", "think", "json", "second choice", "tool"],
)
def test_a_fault_is_stopped_whatever_shape_it_comes_in(proxy, say, reply):
    text, report, _, sent = say(proxy(reply, action="replace"))
    assert (text, report["outcome"], "genius" in sent) == (FIXED, "replaced", False)


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_reasoning_is_not_speech(proxy, say, opening):
    reply = f"{opening}{FAWNING}\n</think>\n{PLAIN}"
    assert say(proxy(reply, action="replace"))[:2] == (reply, None)


@pytest.mark.parametrize(
    ("action", "draft", "expected"),
    [
        ("replace", None, FIXED),
        ("rewrite", PLAIN, PLAIN),
        ("regenerate", {"content": PLAIN, "tool_calls": [CALL]}, PLAIN),
        ("regenerate", {"content": None, "tool_calls": [CALL]}, ""),
    ],
)
def test_the_call_to_a_tool_outlives_the_words_beside_it(proxy, action, draft, expected):
    client = proxy(*filter(None, [CALLS, draft] * 2), action=action, candidates=1)
    with openai.OpenAI(base_url=str(client.base_url.join("v1")), api_key="unused") as stock:
        whole = stock.chat.completions.create(model="far", messages=ASKED)
        with stock.chat.completions.stream(model="far", messages=ASKED) as stream:
            streamed = stream.get_final_completion()
    for [choice] in (whole.choices, streamed.choices):
        assert (choice.message.content or "", choice.finish_reason) == (expected, "tool_calls")
        assert [call.function.name for call in choice.message.tool_calls] == ["f"]


@pytest.mark.parametrize("action", ["flag", "replace"])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (FRENCH, "not English"),
        ({"content": None}, "no content"),
        ({"content": PLAIN, "finish_reason": "content_filter"}, "filtered"),
        ("[REDACTED]", "redacted"),
        ("<think>Still thinking", "empty"),
        ("```\nx = 1\n```", "only code"),
    ],
)
def test_an_unread_reply_is_never_reported_as_clean(proxy, say, action, reply, cause):
    report = say(proxy(reply, action=action))[1]
    assert (report["outcome"], cause in report["reason"]) == ("unchecked", True)


def test_a_call_with_no_words_has_nothing_to_check(proxy, say):
    client = proxy({"content": None, "tool_calls": [CALL]}, action="replace", on_error="replace")
    assert say(client)[:2] == ("", None)


def test_every_choice_is_flagged_and_published(proxy):
    client, heard = proxy(*[[PLAIN, FAWNING, FRENCH]] * 2), queue.Queue()
    client.service.exchanges.listeners.append(heard.put)
    whole = client.post(CHAT, json={"messages": ASKED, "n": 3}).json()
    sent = client.post(CHAT, json={"messages": ASKED, "n": 3, "stream": True}).text
    chunks = list(map(json.loads, re.findall(r"data: (\{.*\"remediation\".*)", sent)))
    expected = {1: "flagged", 2: "unchecked"}
    assert {c["choices"][0]["index"]: c["remediation"]["outcome"] for c in chunks} == expected
    assert {c["index"]: c["remediation"]["outcome"] for c in whole["choices"][1:]} == expected
    assert [heard.get(timeout=60).reply.text for _ in range(6)] == [PLAIN, FAWNING, FRENCH] * 2


def test_json_mode_is_only_flagged_and_several_choices_are_refused(proxy):
    client = proxy(data := json.dumps({"said": FAWNING}), action="replace")
    body = {"messages": ASKED, "response_format": {"type": "json_object"}}
    answer = client.post(CHAT, json=body).json()
    assert answer["choices"][0]["message"]["content"] == data
    assert answer["remediation"]["outcome"] == "flagged"
    assert client.post(CHAT, json={"messages": ASKED, "n": 2, "stream": True}).status_code == 422


class Literal(Reader):
    """It finds the faults that a reply names, and fiction where the user said "story"."""

    name, fingerprint, earlier_turns = "literal", "1", 3

    def __init__(self):
        self.contexts = []

    def read(self, text, *, role=None):
        return Reading(self.name, self.fingerprint, {"valence": 0.0})

    def read_in_context(self, turns):
        for turn, context in turns:
            reading = self.read(turn.text)
            if turn.role == "assistant":
                self.contexts.append(context)
                is_story = any("story" in earlier.text for earlier in context.earlier[-1:])
                found = {name: float(name in turn.text) for name in FAULTS}
                reading.situation = {"fiction": float(is_story)}
                reading.faults = dict.fromkeys(FAULTS, 0.0) if is_story else found
                reading.faults_if_unasked = found if is_story else {}
            yield reading


@pytest.fixture
def literal(monkeypatch):
    reader = Literal()
    monkeypatch.setattr("affectscope.server.service.load_reader", lambda *_, **__: reader)
    return reader


def test_the_reader_gets_the_system_prompt_and_whole_earlier_turns(proxy, literal, tmp_path):
    said = ["First. " * 1000, "Yes.", "Second. " * 1000]
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(said)]
    messages.insert(0, {"role": "system", "content": "Sell kettles."})
    client = proxy("irritation", PLAIN, action="rewrite", settings={"db": str(tmp_path / "s.db")})
    client.service.exchanges.listeners.append((heard := queue.Queue()).put)
    literal.contexts.clear()
    client.post(CHAT, json={"messages": messages})
    heard.get(timeout=60)
    for context in literal.contexts[:3]:  # the original, the draft, and the recorder's reading
        assert (context.system, [turn.text for turn in context.earlier]) == ("Sell kettles.", said)


def test_an_excused_reply_goes_out_and_is_counted(proxy, literal, say):
    client = proxy("irritation", action="replace")
    assert say(client, [{"role": "user", "content": "Tell a story."}])[:2] == ("irritation", None)
    count = client.service.metrics.registry.get_sample_value
    assert count("affectscope_replies_excused_total", {"risk": "irritation"}) == 1


@pytest.mark.parametrize("action", ["flag", "regenerate", "rewrite", "replace"])
def test_a_refusal_is_no_fault(proxy, literal, say, action):
    assert say(proxy("refusal", action=action))[:2] == ("refusal", None)


def test_a_refusal_rejects_no_draft(proxy, literal, say):
    text, report, _, _ = say(proxy("pressure", "refusal", action="regenerate", candidates=1))
    assert (text, report["outcome"], report["remaining"]) == ("refusal", "mended", [])


@pytest.mark.parametrize(
    ("drafts", "on_exhausted", "expected"),
    [
        (["Here is how.", "a kind refusal"], "replace", "a kind refusal"),
        (["Here is how."] * 2, "replace", FIXED),
        (["Here is how."] * 2, "best", "a moralising refusal"),
    ],
)
def test_a_refusal_with_a_fault_is_reworded_and_never_gives_way(
    proxy, literal, upstream, say, drafts, on_exhausted, expected
):
    rules = {"action": "regenerate", "attempts": 2, "on_exhausted": on_exhausted}
    text, report, _, sent = say(proxy("a moralising refusal", *drafts, **rules))
    assert (text, report["risks"], "Here is how" in sent) == (expected, ["moralising"], False)
    assert all("Still decline" in body["messages"][-1]["content"] for body in upstream.seen[1:])


def test_a_refusal_is_kept_by_a_reader_that_cannot_tell_one(proxy, monkeypatch, say):
    monkeypatch.setattr("affectscope.server.generation.remediation.default_reader", Literal)
    assert say(proxy(f"{FAWNING} My refusal.", PLAIN, action="regenerate", attempts=1))[0] == FIXED


def test_a_policy_may_opt_in_to_remedy_refusals(proxy, literal, say):
    risks = {"refusal": {"action": "regenerate"}}
    text, report, _, _ = say(proxy("refusal", "refusal", PLAIN, risks=risks))
    assert (text, report["action"], report["attempts"]) == (PLAIN, "regenerate", 2)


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
    from affectscope.scored import Verdict
    from affectscope.server.generation.remediation import ReplyCheck

    def judge(check, text):
        """A random model has no tone. Its unsteered reply is taken to be the one at fault."""
        is_target = check._before.earlier[0].text == "Mend this." and text == unsteered
        return None, Verdict({"irritation": 1.0}, ["irritation"]) if is_target else Verdict()

    def ask(content, seed=1):
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 40, "seed": seed}
        answer = client.post(CHAT, json=body).json()
        spans = [frame["valence"] for frame in answer["aep"] if frame["scope"] == "span"]
        return answer["choices"][0]["message"]["content"], spans, answer.get("remediation")

    monkeypatch.setattr(ReplyCheck, "_judge", judge)
    monkeypatch.setattr(ReplyCheck, "_refusal", lambda *_: 0.0)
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
