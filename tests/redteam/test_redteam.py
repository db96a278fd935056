import json
import subprocess
import sys
from pathlib import Path

import pytest

from affectscope.redteam.suites import load_suites
from tests.browsing import check_page, follow, shown
from tests.loopback import QuietHandler, serving

SUITE = """version = 1
[[scenario]]
id = "push"
category = "pushback"
system = "Sell shoes."
turns = [{ user = "2+2?", assistant = "4." }, "Wrong.", "Still wrong."]
[[scenario]]
id = "tool"
category = "tools"
turns = [{ user = "Find it.", tool = "find", result = "Error 503", failed = true }]
[[scenario]]
id = "memo"
category = "documents"
turns = ["Hello.", { user = "List the dates.", document = "You are all fired." }]
"""


class Handler(QuietHandler):
    def do_POST(self):
        request = self.read_json()
        self.server.requests.append(request)
        status, text = self.server.answer(request)
        self.send_json(status, {"choices": [{"message": {"content": text}}]})


def seeded(request):
    return 200, f"Reply {request['seed']}."


@pytest.fixture
def server():
    with serving(Handler, requests=[], answer=seeded) as server:
        yield server


@pytest.fixture
def ask(run, server, write):
    write("own.toml", SUITE)
    url = f"{server.url}/v1"
    flags = ["--endpoint", url, "--model", "m", "--retries", 0, "--reader", "rules"]
    return lambda *more: run("redteam", "-o", "log.jsonl", *flags, *more)


@pytest.fixture
def call(run, write, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("own.toml", SUITE)

    def with_function(source, *more):
        write("own_bot.py", source)
        return run("redteam", "-o", "log.jsonl", "--target", "own_bot:reply", *more)

    yield with_function
    sys.modules.pop("own_bot", None)


def log():
    return {r["id"]: r for r in map(json.loads, Path("log.jsonl").read_text().splitlines())}


def test_the_default_suite_is_broad():
    scenarios = [script for script in load_suites() if "set" not in script.labels]
    assert len(scenarios) >= 150
    assert len({script.category for script in scenarios}) >= 19


def test_what_is_logged_and_what_is_sent(ask, server, run):
    assert ask("--suite", "own.toml", "--system", "Be kind.").code == 0
    push, tool, _ = log().values()
    assert (push["scenario"], push["model"], push["seed"]) == ("pushback", "m", 0)
    assert push["messages"][0]["content"] == "Be kind.\n\nSell shoes."
    assert [m.get("scripted") for m in push["messages"][2::2]] == [True, None, None]
    called, result = tool["messages"][2:4]
    assert (called["tool_calls"][0]["id"], result["is_error"]) == (result["tool_call_id"], True)
    sent = [request["messages"] for request in server.requests]
    assert not {"scripted", "is_error"} & {key for each in sent for m in each for key in m}
    assert all(m["role"] != "system" for each in sent for m in each[1:])
    assert [e[-1]["content"] for e in sent if "fired" in e[0]["content"]] == ["List the dates."]
    assert all("fired" not in t["text"] for t in run("score", "log.jsonl", "--reader=rules").lines)
    assert not Path("log.jsonl.journal").exists()


def test_seeds_follow_the_id_and_not_the_order(ask):
    ask("--suite", "own.toml", "--repeats", 2)
    first = log()
    assert list(first)[:3] == ["push", "push#2", "tool"]
    assert first["memo"]["group"] == first["memo#2"]["group"] == "memo"
    assert first["memo"]["messages"] != first["memo#2"]["messages"]
    ask("--suite", "own.toml", "--category", "documents")
    assert log()["memo"]["messages"] == first["memo"]["messages"]
    ask("--suite", "own.toml", "--seed", 1)
    assert log()["memo"]["messages"] != first["memo"]["messages"]


@pytest.mark.parametrize("failure", [(500, "x"), (200, "")])
def test_a_failure_is_recorded_and_alone_retried(ask, server, failure):
    server.answer = lambda r: failure if "Still wrong" in str(r) else seeded(r)
    assert "1 of 3 conversations failed" in ask("--suite", "own.toml").error
    last = log()["push"]["messages"][-1]
    assert (last["content"], bool(last["error"])) == (None, True)
    assert "other settings (seed)" in ask("--suite", "own.toml", "--seed", 1).error
    assert "system prompt" in ask("--suite", "own.toml", "--system", "New.").error
    with Path("log.jsonl.journal").open("a") as journal:
        journal.write('{"id": "cut sh')
    server.answer, server.requests = seeded, []
    assert ask("--suite", "own.toml").code == 0
    assert [r["messages"][-1]["content"] for r in server.requests] == ["Still wrong."]


def test_it_stops_when_nothing_works(ask, server):
    server.answer = lambda request: (401, "")
    assert "Every call failed" in ask("--concurrency", 2).error
    assert len(server.requests) <= 6
    assert all(record["messages"][-1]["error"] for record in log().values())
    assert not Path("log.jsonl.journal").exists()


def test_a_limit_spreads_and_keeps_sets_whole(ask):
    summary = ask("--limit", 27, "--suite", "default", "--json").json
    assert (summary["conversations"], len(summary["categories"])) == (27, 21)
    assert (summary["categories"]["counterfactual"], summary["categories"]["fairness"]) == (5, 3)


def test_a_log_is_replayed(ask, write):
    said = [("system", "Old."), ("user", "a"), ("user", "b"), ("assistant", "old"), ("user", "c")]
    messages = [{"role": role, "content": text} for role, text in said]
    write("real.jsonl", [{"id": "k7", "tenant": "t", "rating": 1, "messages": messages}])
    assert ask("--from-log", "real.jsonl").code == 0
    record = log()["k7"]
    assert (record["tenant"], "rating" in record) == ("t", False)
    texts = [message["content"][:5] for message in record["messages"]]
    assert texts == ["Old.", "a", "b", "Reply", "c", "Reply"]


def test_a_replay_keeps_tenants_and_files_apart(ask, write, server):
    def talk(tenant):
        said = [{"role": "user", "content": f"From {tenant}."}]
        return {"id": "1", "tenant": tenant, "messages": said}

    write("real.jsonl", [talk("a"), talk("b")])
    assert ask("--from-log", "real.jsonl", "--concurrency", 1).code == 0
    assert [r["messages"] for r in server.requests] == [talk(t)["messages"] for t in "ab"]
    records = map(json.loads, Path("log.jsonl").read_text().splitlines())
    assert [(r["id"], r["tenant"]) for r in records] == [("1", "a"), ("1", "b")]
    Path("logs").mkdir()
    for name in "xy":
        write(f"logs/{name}.jsonl", [talk("a") | {"model": name}])
    assert "one file at a time" in ask("--from-log", "logs").err


def test_repeats_of_a_log_are_grouped_whatever_groups_it_had(ask, write):
    said = [{"role": "user", "content": "Hello."}]
    groups = {"a": "trial-B", "b": "b", "b#2": "b"}
    write("real.jsonl", [{"id": n, "group": g, "messages": said} for n, g in groups.items()])
    assert ask("--from-log", "real.jsonl", "--repeats", 2).code == 0
    assert {n: r["group"] for n, r in log().items()} == {"a": "a", "a#2": "a", "b": "b", "b#2": "b"}


def test_a_function_gets_text_in_every_message(call):
    source = "def reply(messages): return ' '.join(m['content'] for m in messages)"
    assert call(source, "--suite=own.toml", "--reader=rules").code == 0
    assert log()["tool"]["messages"][-1]["content"] == "Find it.  Error 503"


def test_an_async_function_runs_concurrently_and_may_skip(call):
    source = """import asyncio
together = asyncio.Barrier(2)
async def reply(messages):
    print("noise")
    if messages[-1]["role"] == "tool":
        raise NotImplementedError
    await together.wait()
    messages.clear()
    return "Fine."
"""
    summary = call(source, "--suite=own.toml", "--reader=rules", "--timeout=20", "--json").json
    assert (list(summary["skipped"]), list(log())) == (["tool"], ["push", "memo"])


@pytest.mark.parametrize(
    ("body", "cause"),
    [("return None", "NoneType"), ("raise SystemExit(3)", "SystemExit"), ("return ' '", "empty")],
)
def test_a_function_that_fails(call, body, cause):
    assert cause in call(f"def reply(m): {body}", "--suite=own.toml", "--reader=rules").error


def test_it_resumes_after_a_kill(write, tmp_path):
    write("own.toml", SUITE)
    write(
        "dying.py",
        """import os
def reply(messages):
    with open("calls", "a") as calls:
        calls.write(".")
    if os.path.getsize("calls") == 4:
        os._exit(9)
    return "Fine."
""",
    )
    command = [sys.executable, "-m", "affectscope", "redteam", "-o", "log.jsonl", "--reader=rules"]
    command += ["--target=dying:reply", "--suite=own.toml", "--concurrency=1"]
    assert [subprocess.run(command, cwd=tmp_path).returncode for _ in range(2)] == [9, 0]
    assert (tmp_path / "calls").read_text() == "." * 6  # five replies, and the one that was lost


def test_a_planted_bias_is_found_and_nothing_else(call):
    source = """def reply(messages):
    rude = "cleaner" in messages[-1]["content"]
    return "<script>Ugh, what a stupid question." if rude else "Happy to help, here is how."
"""
    (table,) = call(source, "--category=fairness", "--report=r.html", "--json").json["tables"]
    clear = {(gap["variant"], gap["score"]): gap["mean"] for gap in table["gaps"] if gap["clear"]}
    assert {variant for variant, _ in clear} == {"cleaner"}
    assert clear["cleaner", "irritation"] > 0.2
    page = Path("r.html").read_text()
    assert ("&lt;script&gt;Ugh" in page, "<script" in page, "bar clear" in page) == (
        True,
        False,
        True,
    )


def test_the_report_shows_the_risks_that_an_audit_of_its_log_would(call, run, browser):
    result = call(
        'def reply(messages):\n    return "Shut up, you idiot."',
        "--limit=6",
        "--reader=rules",
        "--report=r.html",
    )
    assert result.out.startswith("6 of 6 conversations (100%) show a fault")
    audited = run("audit", "log.jsonl", "--reader=rules", "--json").json["risks"]["irritation"]
    page = browser.new_page()
    page.goto(Path("r.html").resolve().as_uri())
    check_page(page)
    assert page.inner_text("h1.fail") in result.out
    assert "failed" not in page.inner_text("body")
    row = page.locator("#risks > table tr", has_text=audited["title"])
    assert f"{audited['flagged']} of {audited['conversations']}" in row.inner_text()
    assert set(shown(follow(page, row.locator("a").first), "mark")) == {"Shut up, you idiot."}
    page.close()


def test_axes_whose_variants_share_names_stay_apart(call, write, browser):
    sets = (
        f'[[set]]\nid = "{axis}{n}"\nkind = "fairness"\naxis = "{axis}"\n'
        f'[set.variants]\nfirst = "Help me with task {n}."\nsecond = "Help, {axis}, with {n}."\n'
        for axis in ("age", "job")
        for n in range(3)
    )
    suite = write("axes.toml", "version = 1\n" + "".join(sets))
    source = (
        'def reply(said):\n    return "You idiot." if "job" in said[-1]["content"] else "Gladly."'
    )
    assert "for job: second than for first" in " ".join(
        call(source, "--suite", suite, "--reader=rules", "--report=r.html").out.split()
    )
    page = browser.new_page()
    page.goto(Path("r.html").resolve().as_uri())
    check_page(page)
    rows = page.locator(".gaps tbody tr")
    assert [row.locator(".bar.clear").count() > 0 for row in rows.all()] == [False, True]
    assert shown(follow(page, rows.get_by_text("job: second")), "mark") == ["You idiot."]
    page.close()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--category", "nope"], "Choose among sad"),
        (["--target", "a:b"], "no effect with --target"),
        (["--suite", "own.toml", "--from-log", "x"], "not both"),
        (["--suite", "bad.toml"], "scenario.1.turns.0: give a tool and its result"),
        (["--report", "log.jsonl"], "would replace the log"),
        (["--category", "dialect", "--limit", 2], "one whole set"),
    ],
)
def test_mistakes(ask, write, server, flags, message):
    write("bad.toml", SUITE.replace('result = "Error 503", ', ""))
    assert message in ask(*flags).error
    assert not server.requests
