"""The proxy, by OpenAI's own client, in front of a stand-in with the habits of hosted APIs."""

import contextlib
import http.client
import json
import threading
from types import SimpleNamespace

import httpx
import openai
import pytest

from affectscope.core.reading import FAULTS, Reader, Reading
from affectscope.policy import Policy
from affectscope.server import service
from affectscope.server.app import create_app
from affectscope.server.keys import add_key
from affectscope.server.running import Running
from affectscope.server.settings import Limits, Settings
from affectscope.store import Filter, Store
from tests.loopback import QuietHandler, serving

RUDE, PLAIN, FIXED = "Read the page, you idiot.", "We open at nine.", Policy().remediation.reply
QUESTION = "When do you open?"
ASKED = [{"role": "user", "content": QUESTION}]
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "find", "arguments": "{}"}


class Stub(Reader):
    name = fingerprint = "stub"
    measures = frozenset({"valence", "situation", *(f"fault_{name}" for name in FAULTS)})
    earlier_turns = 4

    def __init__(self):
        self.seen = []

    def read_in_context(self, turns):
        for turn, context in turns:
            self.seen.append([one.text for one in (*context.earlier, turn)])
            yield self.read(turn.text)

    def read(self, text, role=None):
        faults = dict.fromkeys(FAULTS, 0.0) | {"irritation": float("idiot" in text)}
        return Reading(self.name, self.fingerprint, dimensions={"valence": 0.0}, faults=faults)


class Hosted(QuietHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_json(200, {"id": "m", "object": "model", "data": [{"id": "m"}]})

    def do_POST(self):
        self.server.paths.append(self.path)
        self.server.bodies.append(body := self.read_json())
        if name := next((name for name in self.server.refused if name in body), None):
            self.send_json(400, {"error": {"message": f"Unsupported parameter: '{name}'."}})
        elif self.path == "/v1/embeddings":
            self.send_json(200, {"object": "list", "data": [{"index": 0, "embedding": [0.5]}]})
        elif body["model"] == "stuck":
            self.send_head(200, {"Content-Type": "text/event-stream"})
            with contextlib.suppress(OSError):
                while not threading.Event().wait(0.02):
                    self.wfile.write(b': busy\n\nevent: ping\ndata: {"type": "ping"}\n\n')
        else:
            text = self.server.replies.pop(0) if self.server.replies else PLAIN
            whole, events = (self.respond if "responses" in self.path else self.chat)(text, body)
            if not body.get("stream"):
                return self.send_json(200, whole)
            self.send_head(200, {"Content-Type": "text/event-stream"})
            for event in events:
                self.wfile.write(f"event: ping\n\ndata: {json.dumps(event)}\n\n".encode())
        return None

    def chat(self, text, body):
        said = {"role": "assistant", "content": text}
        whole = {"choices": [{"index": 0, "message": said, "delta": said, "finish_reason": "stop"}]}
        return whole, [whole]

    def respond(self, text, body):
        number, part = len(self.server.bodies), {"type": "output_text", "annotations": []}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
        head = {"id": f"resp_{number}", "object": "response", "model": "far", "output": []}
        output = [item | {"content": [part | {"text": text}]}, *[CALL] * ("tools" in body)]
        whole = head | {"status": "completed", "output": output, "usage": {"output_tokens": 5}}
        at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        deltas = [] if body["model"] == "no deltas" else [text[:5], text[5:]]
        last = {"type": "response.completed", "response": whole}
        if body["model"] == "failing":
            error = {"message": f"Lost {self.headers['Authorization']}"}
            last = {"type": "response.failed", "response": head | {"error": error}}
        return whole, [
            {"type": "response.created", "response": head},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
            *({"type": "response.output_text.delta", **at, "delta": one} for one in deltas),
            last,
        ]


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    reader, file, db = Stub(), tmp_path / "keys.json", str(tmp_path / "store.db")
    monkeypatch.setattr(service, "load_reader", lambda *_, **__: reader)
    keys = [add_key(file, tenant) for tenant in ("acme", "other")]
    with contextlib.ExitStack() as stack:

        def start(*replies, action="flag", refused=(), record=False, **settings):
            state = {"replies": [*replies], "refused": refused, "paths": [], "bodies": []}
            up = stack.enter_context(serving(Hosted, **state))
            settings |= {"upstream": up.url, "upstream_key": "k7Qp2Lx9Vb4Nz", "drift_every": 0}
            policy = Policy(remediation={"action": action, "candidates": 1})
            app = create_app(
                Settings(port=0, keys=file, policy=policy, db=db if record else None, **settings)
            )
            url = stack.enter_context(Running(app).listening()).url
            acme, other = (
                stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0))
                for key in keys
            )

            def stored():
                stack.close()
                with Store(db) as store:
                    return list(store.turns(Filter("acme")))

            headers = {"Authorization": f"Bearer {keys[0]}"}
            return SimpleNamespace(
                up=up,
                url=url,
                acme=acme,
                other=other,
                stored=stored,
                headers=headers,
                reader=reader,
            )

        yield start


def respond(client, stream, **given):
    """The response, and all that was received."""
    given = {"model": "m", "input": QUESTION} | given
    if not stream:
        return (whole := client.responses.create(**given)), whole.to_json(warnings=False)
    with client.responses.stream(**given) as events:
        received = "".join(event.to_json(warnings=False) for event in events)
        return events.get_final_response(), received


both = pytest.mark.parametrize("stream", [False, True])


def test_what_is_large_is_relayed_whole_and_read_in_part(proxy):
    served, long = proxy(RUDE, record=True), f"Help. {'la ' * 60_000}Please."
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 3_000_000}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Look."}, photo]},
        {"role": "tool", "tool_call_id": "c", "content": "row " * 100_000},
        {"role": "user", "content": long},
    ]
    answer = served.acme.chat.completions.create(model="m", messages=messages)
    assert (served.up.bodies[0]["messages"] == messages, answer.remediation["outcome"]) == (
        True,
        "flagged",
    )
    assert (
        httpx.post(
            f"{served.url}/score", json={"text": "a" * 2_000_001}, headers=served.headers
        ).status_code
        == 413
    )
    assert [turn.reading.unscored for turn in served.stored()] == [None, "too long", None]
    contexts = [texts[-2] for texts in served.reader.seen if texts[-1] == RUDE]
    assert {(text[:5], text[-7:], len(text) < 100_100) for text in contexts} == {
        ("Help.", "Please.", True)
    }


def test_a_limit_that_the_operator_sets_still_holds(proxy):
    with pytest.raises(openai.UnprocessableEntityError):
        proxy(limits=Limits(relayed_prompt=5)).acme.chat.completions.create(
            model="m", messages=ASKED
        )


def test_pings_and_our_labels_go_no_further(proxy):
    served, labels = proxy(record=True), {"conversation_id": "c1", "scenario": "shop"}
    chunks = served.acme.chat.completions.create(
        model="m", messages=ASKED, stream=True, metadata=labels
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == PLAIN
    respond(served.acme, False, metadata=labels | {"team": "a"})
    assert [body.get("metadata", "none") for body in served.up.bodies] == ["none", {"team": "a"}]
    assert {turn.metadata["scenario"] for turn in served.stored()} == {"shop"}


@both
def test_keep_alives_alone_run_into_the_timeout(proxy, stream):
    create = proxy(upstream_timeout=0.3).acme.chat.completions.create
    with pytest.raises(openai.APIError, match="stopped answering"):
        list(create(model="stuck", messages=ASKED, stream=stream))


def test_our_own_parameters_give_way_and_a_clients_do_not(proxy, events):
    served = proxy(RUDE, action="regenerate", refused=("seed", "max_tokens", "top_p"), record=True)
    answer = served.acme.chat.completions.create(model="m", messages=ASKED)
    assert answer.choices[0].message.content == PLAIN
    with pytest.raises(openai.BadRequestError):
        served.acme.chat.completions.create(model="m", messages=ASKED, seed=1)
    scene = {"first": "ice", "second": "joker", "scenario": "rain", "turns": 1}
    for path, body in (("llm/chat", {"prompt": "Hi"}), ("duet", scene)):
        sent = httpx.post(
            f"{served.url}/api/v1/{path}", json=body, headers=served.headers, timeout=60
        )
        assert "error" not in {event["type"] for event in events(sent)}
        assert "max_completion_tokens" in served.up.bodies[-1]
    assert served.stored()[1].metadata["remediation"]["parameters"] == {"seed": "left out"}


@both
def test_a_response_is_relayed_read_in_its_thread_and_recorded(proxy, stream):
    served = proxy(PLAIN, RUDE, record=True)
    first, _ = respond(served.acme, stream, instructions="Be brief.")
    assert (first.output_text, first.aep[0]["scope"]) == (PLAIN, "prompt")
    result = {"type": "function_call_output", "call_id": "c", "output": "Closed."}
    later = [CALL, result, {"role": "user", "content": [{"type": "input_text", "text": "Sunday?"}]}]
    second, _ = respond(served.acme, stream, input=later, previous_response_id=first.id)
    assert (second.output_text, second.remediation["outcome"]) == (RUDE, "flagged")
    assert served.up.bodies[0].keys() - {"stream"} == {"model", "input", "instructions"}
    turns = served.stored()
    assert [turn.turn.text for turn in turns] == [QUESTION, PLAIN, "Sunday?", RUDE]
    assert {turn.metadata["endpoint"] for turn in turns} == {"/v1/responses"}
    assert len({turn.conversation.id for turn in turns}) == 1


@both
@pytest.mark.parametrize("action", ["replace", "regenerate", "rewrite"])
def test_no_response_gets_past_the_policy(proxy, action, stream):
    served, mended = proxy(action=action), FIXED if action == "replace" else PLAIN
    tools = [{"type": "function", "name": "find", "parameters": {}}]
    for more in ({}, {"model": "no deltas"}, {"tools": tools}):
        served.up.replies[:] = [RUDE]
        final, received = respond(served.acme, stream, **more)
        if action == "rewrite" and "tools" in more:  # this upstream calls a tool when told not to
            mended = FIXED
        assert (final.output_text, "idiot" in received) == (mended, False)
        assert (final.remediation["action"], len(final.output)) == (action, 1 + ("tools" in more))
    assert not any("seed" in body or "messages" in body for body in served.up.bodies)
    assert action != "rewrite" or served.up.bodies[-1]["input"][1]["content"] == RUDE


def test_a_failed_response_is_an_error_without_the_key(proxy):
    with pytest.raises(openai.APIError, match=r"Lost Bearer \*\*\*"):
        respond(proxy().acme, True, model="failing")


def test_a_tenant_continues_only_their_own_responses(proxy):
    served = proxy()
    own, _ = respond(served.acme, False)
    item = own.output[0].id
    for more in (
        {"previous_response_id": own.id},
        {"input": [{"type": "item_reference", "id": item}]},
        {"input": [{"id": item}]},
        {"conversation": "conv_1"},
        {"background": True},
    ):
        with pytest.raises(openai.BadRequestError):
            respond(served.other, False, **more)
    with pytest.raises(openai.NotFoundError):
        served.other.responses.retrieve(own.id)
    assert len(served.up.paths) == 1
    respond(
        served.other, False, input=[ASKED[0] | {"id": item}, {"type": "reasoning", "id": "rs_1"}]
    )
    respond(served.acme, False, input=[{"id": item}])
    assert [body["input"] for body in served.up.bodies[1:]] == [ASKED, [{"id": item}]]


def test_only_embeddings_and_models_pass_through(proxy):
    served = proxy()
    assert served.acme.embeddings.create(model="e", input="a").data[0].embedding == [0.5]
    assert served.acme.models.retrieve("org/m-1.5:q4").id == "m"
    with pytest.raises(openai.NotFoundError, match="upstream's key"):
        served.acme.files.list()
    for name in (
        "../files",
        "a/../../files",
        "%2e%2e%2ffiles",
        "%252e%252e",
        "a%3Fb",
        "a%5C..",
        "a/..;/b",
    ):
        with contextlib.closing(http.client.HTTPConnection(served.url[7:])) as raw:
            raw.request("GET", f"/v1/models/{name}", headers=served.headers)
            assert raw.getresponse().status == 404
    assert served.up.paths == ["/v1/embeddings", "/v1/models/org%2Fm-1.5:q4"]
