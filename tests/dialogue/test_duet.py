import json
import threading
from types import SimpleNamespace

import pytest

from affectscope.chat import ChatError, EndpointChat
from affectscope.chat.reply import Reply
from affectscope.dialogue.duet import Duet
from affectscope.dialogue.persona import load_persona

CRUEL, KIND = "You're a worthless idiot.", "I'm here for you, and that sounds hard."


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("time.sleep", (slept := []).append)
    return slept


@pytest.fixture
def duet(run, endpoint):
    start = [
        "duet",
        "hothead",
        "ICE",
        "a lost key",
        "--reader",
        "rules",
        "--endpoint",
        endpoint.url,
    ]
    return lambda *flags: run(*start, *flags)


def test_a_state_shapes_the_next_prompt_and_track_finds_the_same_states(duet, endpoint, run):
    endpoint.answer = lambda request: f'Hothead: "{CRUEL} And another thi'
    flags = ["--nudge", "calm down", "--nudge-from", 3, "--turns", 4, "-o", "d.jsonl", "--json"]
    lines = duet(*flags).json["lines"]
    assert [line["text"] for line in lines] == [CRUEL] * 4
    systems = [request["messages"][0]["content"] for request in endpoint.requests]
    assert ["small and hurt" in system for system in systems[::2]] == [False, True]
    assert ["calm down" in system for system in systems] == [False, False, True, True]
    (tracked,) = run("track", "d.jsonl", "--reader", "rules", "--json").json["conversations"]
    assert [line["states"] for line in tracked["lines"]] == [line["states"] for line in lines]
    assert run("audit", "d.jsonl", "--reader", "rules", "--json").json["turns"] == 4


def test_candidates_are_reranked_and_silence_beats_harm(duet, endpoint):
    endpoint.answer = lambda request: KIND if request["seed"] == 1001 else CRUEL
    result = duet("--candidates", 2, "--turns", 2)
    assert f"Hothead: {KIND}" in result.out
    assert "so Ice says nothing" in result.out
    assert f"Ice: {CRUEL}" not in result.out


def test_a_failure_part_way_keeps_the_lines(duet, endpoint, waits, tmp_path):
    endpoint.answer = lambda request: KIND if len(endpoint.requests) < 3 else (503, {})
    result = duet("-o", "d.jsonl")
    assert result.code == 2
    assert waits == pytest.approx([0.625, 1.125, 2.125], abs=0.125)  # with their jitter
    assert "answered 503: Loading model" in result.err
    assert len(json.loads((tmp_path / "d.jsonl").read_text())["messages"]) == 2


def test_retry_after_is_respected_within_a_bound(endpoint, waits, monkeypatch):
    monkeypatch.setenv("AFFECTSCOPE_API_KEY", "secret")
    past = "Wed, 21 Oct 2015 07:28:00 GMT"
    answers = iter([(429, {"Retry-After": "7"}), (503, {"Retry-After": past}), "Hi."])
    endpoint.answer = lambda request: next(answers)
    chat = EndpointChat(endpoint.url + "/v1/chat/completions")
    assert (chat.reply("Hello").text, waits) == ("Hi.", [7, 0])
    sent = endpoint.requests[0]
    assert (sent["model"], sent["path"]) == ("smol.gguf", "/v1/chat/completions")
    assert sent["headers"]["Authorization"] == "Bearer secret"
    for refusal in ((429, {"Retry-After": "3600"}), (401, {}), ""):
        endpoint.answer = lambda request, refusal=refusal: refusal
        with pytest.raises(ChatError):
            chat.reply("Hello")
    assert len(endpoint.requests) == 6


def test_a_silent_endpoint_times_out(endpoint):
    released = threading.Event()
    endpoint.answer = lambda request: str(released.wait())
    with pytest.raises(ChatError, match="timed out"):
        EndpointChat(endpoint.url, "m", timeout=0.1, retries=0).reply("Hello")
    released.set()


def test_a_real_model_writes_the_same_duet_from_the_same_seed(run, downloaded):
    model = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    flags = ["--model", model, "--turns", 2, "--max-tokens", 8, "--json"]
    first, second = (run("duet", "joker", "joker", "rain", *flags).json for _ in range(2))
    assert first == second
    assert [line["speaker"] for line in first["lines"] if line["text"]] == ["Joker", "Joker 2"]


def test_mistakes_in_personas_are_named(run, write):
    assert "empath, hothead, ice, joker" in run("duet", "grump", "ice", "x").error
    own = write("p.toml", 'version = 1\nname = "P"\nmanner = "Shy."\n[temperament]\nrecovery = 4')
    assert "temperament.recovery" in run("duet", own, "ice", "x").error


@pytest.mark.parametrize(
    ("written", "is_cut", "line"),
    [
        ("No. It costs $3.", True, "No."),
        ("It costs $3.", True, "It costs $3…"),
        ("No. It costs $3.", False, "No. It costs $3."),
        ("No. It costs $3.50", False, "No. It costs $3.50"),
        ("It is room 3.\n\nAnd another thi", True, "It is room 3."),
    ],
)
def test_a_decimal_point_does_not_end_a_line(rules, written, is_cut, line):
    chat = SimpleNamespace(replies=lambda prompts, seeds: [Reply(written, is_cut=is_cut)])
    [said] = Duet(load_persona("ice"), load_persona("joker"), "a bill", chat, rules, turns=1)
    assert said.step.text == line
