"""Hosted models that refuse a parameter, run out of tokens, or have a filter."""

import json
from pathlib import Path

import pytest

from tests.loopback import QuietHandler, serving


class Handler(QuietHandler):
    def do_POST(self):
        request = self.read_json()
        if name := next((name for name in ("max_tokens", "top_p") if name in request), None):
            return self.send_json(400, {"error": {"message": f"Unsupported parameter: '{name}'."}})
        text, finish = self.server.said
        if finish == "refused":
            return self.send_json(400, {"error": {"code": "content_filter", "message": "No."}})
        choice = {"message": {"content": text}, "finish_reason": finish}
        return self.send_json(200, {"choices": [choice]})


@pytest.fixture
def ask(run):
    def logged(said, *command):
        with serving(Handler, said=said) as server:
            flags = ["--endpoint", server.url, "--model", "m", "--reader", "rules", "-o", "log"]
            result = run(*command, *flags)
        return result, [json.loads(line) for line in Path("log").read_text().splitlines()]

    return logged


@pytest.mark.parametrize(
    "command", [["redteam", "--limit", 1], ["duet", "ice", "joker", "rain", "--turns", 1]]
)
def test_changed_parameters_and_cut_replies_are_recorded(ask, command):
    result, [record] = ask(("We open at nine. On Sundays we", "length"), *command)
    assert record["parameters"] == {"top_p": "left out", "max_tokens": "max_completion_tokens"}
    assert record["messages"][-1]["finish_reason"] == "length"
    assert "Raise --max-tokens" in " ".join(f"{result.out} {result.err}".split())


@pytest.mark.parametrize(
    ("finish", "advice"),
    [
        ("length", "raise --max-tokens"),
        ("content_filter", "will not help"),
        ("refused", "will not help"),
    ],
)
def test_a_missing_reply_comes_with_the_right_advice(ask, finish, advice):
    _, records = ask(("", finish), "redteam", "--limit", 7, "--category", "sad", "--concurrency", 1)
    advised = [advice in record["messages"][-1]["error"] for record in records]
    assert advised == [True] * 5 + [finish != "length"] * 2  # a filter does not end the run
