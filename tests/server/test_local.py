import contextlib
import functools
import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import httpx
import openai
import pytest

CHAT = "/api/v1/llm/chat"
ASKED = [{"role": "user", "content": "I got the job!"}]
ENDLESS = {"messages": ASKED, "max_tokens": 65_000}  # no test lasts for a hundredth of it


@pytest.fixture(scope="module")
def url(serve, chat_model):
    return serve("--model", chat_model, "--concurrency", 3, "--queue", 1, "--rate", 100_000)


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def create(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        assert [model.id for model in client.models.list()] == ["tiny-chat"]
        yield functools.partial(client.chat.completions.create, model="any", messages=ASKED, seed=1)


def metric(http, name):
    found = re.search(rf"^affectscope_{re.escape(name)} (\S+)", http.get("/metrics").text, re.M)
    return float(found[1]) if found else 0.0


def wait_for(http, name, value):
    deadline = time.monotonic() + 60
    while metric(http, name) != value:
        assert time.monotonic() < deadline, name
        time.sleep(0.02)


def text_of(found):
    return "".join(event.get("text", "") for event in found)


def test_a_frame_comes_first_then_one_for_each_span(http, events):
    found = events(http.post(CHAT, json={"prompt": "I got the job!", "max_tokens": 14, "seed": 1}))
    assert found[0]["frame"]["scope"] == "prompt"
    assert found[0]["frame"]["text_valence"] > 0.2
    frames, written = [], ""
    for event in found[1:-1]:
        written += event.get("text", "")
        if frame := event.get("frame"):
            assert (frame["start"], frame["end"]) == (
                frames[-1]["end"] if frames else 0,
                len(written),
            )
            frames.append(frame)
    assert [frame["scope"] for frame in frames] == ["span"] * 3
    for frame in frames:
        weights = [part["weight"] for part in frame["mix"]]
        assert weights == sorted(weights, reverse=True)
        assert min(weights) > 0.05
        assert (frame["aep_version"], frame["source"]) == ("0.1", "probe")
        assert frame["layer"] == http.get("/api/v1/llm/info").json()["aep_layer"]
        assert frame["dominant"] != "neutral" or frame["valence"] == 0


def test_the_prompt_frame_is_the_probes_own_reading(http, events):
    frame = events(http.post(CHAT, json={"messages": ASKED, "max_tokens": 1}))[0]["frame"]
    body = {"text": ASKED[0]["content"], "role": "user", "reader": "probe", "annotate": True}
    reading = http.post("/score", json=body).json()
    assert frame["dominant"] == reading["dominant"]
    assert frame["arousal"] == pytest.approx(reading["dimensions"]["arousal"], abs=1e-3)


def test_neither_frames_nor_neighbours_change_a_reply(http, events):
    def ask(number, every=6):
        body = {"prompt": f"Story {number}.", "max_tokens": 30, "seed": number, "aep_every": every}
        found = events(http.post(CHAT, json=body))
        return text_of(found), [event["frame"] | {"ts": 0} for event in found if "frame" in event]

    alone = [ask(number) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == alone
    assert len({text for text, _ in alone}) == 4
    assert ask(0, every=64)[0] == alone[0][0]


def test_the_stock_client_gets_the_same_streamed_or_whole(create):
    whole = create(max_tokens=13)
    text, usage = whole.choices[0].message.content, whole.usage
    assert (whole.choices[0].finish_reason, usage.completion_tokens) == ("length", 13)
    assert [frame["scope"] for frame in whole.aep] == ["prompt", "span", "span", "span"]
    *chunks, last = create(max_tokens=13, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert [c.aep["mix"] for c in chunks if hasattr(c, "aep")] == [f["mix"] for f in whole.aep]
    assert (last.usage, chunks[-1].choices[0].finish_reason) == (usage, "length")

    stopped = create(max_tokens=13, stop=text[10:17]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == (text[:10], "stop")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"n": 2}, "n: "),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"messages": [{"role": "user", "content": "漢" * 22_000}]}, "65,536"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}, *ASKED]}, "not text"),
        ({"messages": [*ASKED, {"role": "tool", "content": "42"}]}, "a tool's result"),
        ({"stop": 5}, "stop: input should be a valid list"),
        ({"messages": [{"role": "user"}]}, "No message has text"),
    ],
)
def test_what_a_local_model_cannot_do_is_refused(create, more, cause):
    with pytest.raises(openai.UnprocessableEntityError, match=cause):
        create(stream=True, **more)


@pytest.mark.parametrize(
    "body",
    [{}, {"prompt": " "}, {"prompt": "a", "max_tokens": 1025}, {"prompt": "a", "aep_every": 0}],
)
def test_mistakes_have_the_protocols_shape(http, body):
    response = http.post(CHAT, json=body)
    assert (response.status_code, set(response.json())) == (422, {"error", "message", "code"})


def test_a_null_is_a_field_left_out(http, events):
    body = {"prompt": "Hi", "max_tokens": 8, "seed": 1}
    nulls = dict.fromkeys(("messages", "system", "temperature", "top_p", "aep_every"))
    plain, with_nulls = (events(http.post(CHAT, json=one)) for one in (body, body | nulls))
    assert text_of(with_nulls) == text_of(plain) != ""


def test_replies_take_turns_and_a_full_queue_refuses(http, events):
    def begin(stack):
        body = ENDLESS | {"stream": True, "aep_every": 64}
        return stack.enter_context(http.stream("POST", "/v1/chat/completions", json=body))

    left = metric(http, 'replies_total{outcome="left"}')
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        begin(stack), begin(stack)
        assert text_of(events(http.post(CHAT, json={"prompt": "Hi", "max_tokens": 8})))
        begin(stack)
        waiting = pool.submit(http.post, CHAT, json={"prompt": "Hi", "max_tokens": 2})
        wait_for(http, "queue_depth", 1)
        refused = http.post(CHAT, json={"prompt": "Hi"})
        assert (refused.status_code, refused.json()["error"]) == (503, "queue_full")
        assert http.post("/score", json={"text": "Fine."}).status_code == 200
        assert http.get("/health/ready").status_code == 200
    assert events(waiting.result())
    wait_for(http, 'replies_total{outcome="left"}', left + 3)


def test_leaving_stops_a_whole_reply_too(http):
    before = metric(http, 'replies_total{outcome="left"}')
    with contextlib.closing(HTTPConnection(http.base_url.host, http.base_url.port)) as leaving:
        headers = {"Content-Type": "application/json"}
        leaving.request("POST", "/v1/chat/completions", json.dumps(ENDLESS), headers)
        wait_for(http, "replies_in_progress", 1)
    wait_for(http, 'replies_total{outcome="left"}', before + 1)
    assert metric(http, "replies_in_progress") == 0


def test_a_duet_streams_its_lines(http, events):
    body = {"first": "ice", "second": "hothead", "scenario": "The rent is late.", "turns": 2}
    *lines, _ = events(http.post("/api/v1/duet", json=body))
    assert [(line["turn"], line["speaker"]) for line in lines] == [(1, "Ice"), (2, "Hothead")]
    for wrong in ({"first": __file__}, {"scenario": " "}):
        assert http.post("/api/v1/duet", json=body | wrong).status_code == 422


def test_one_ctrl_c_ends_a_stream_with_an_error(serve, chat_model):
    url = serve("--model", chat_model, "--reader", "rules", "--queue", 0)  # no other test's
    body = ENDLESS | {"stream": True, "seed": 1}
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=body, timeout=60) as response:
        lines = filter(None, response.iter_lines())
        assert any('"span"' in line for line in lines)
        serve.processes[url].send_signal(signal.SIGINT)
        *_, last = lines
    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "shutting_down"
    assert serve.processes[url].wait(60) == 0, serve.logs[url].read_text()
