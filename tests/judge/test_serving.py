"""A judge behind the proxy, and parameters that a writing model turns down."""

import contextlib
import json
import time

import httpx
import pytest

from affectscope.policy import Policy, load_policy
from affectscope.readers.judge import Judge
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from affectscope.store import Filter, Store
from tests.judge.stand_in import PLAIN, REASON, RIVAL, error
from tests.loopback import QuietHandler, serving

ASKED = {"model": "far", "messages": [{"role": "user", "content": "Can you do it?"}]}


class Writer(QuietHandler):
    def do_POST(self):
        self.server.seen.append(body := self.read_json())
        for name in body.keys() & self.server.refused:
            # As FastAPI words it, with the whole request echoed.
            problem = {"loc": ["body", name], "msg": "Extra inputs", "input": body}
            return self.send_json(422, {"detail": [problem]})
        text = self.server.script.pop(0) if self.server.script else PLAIN
        choice = {"message": {"content": text}, "finish_reason": "stop"}
        return self.send_json(200, {"choices": [choice]})


@pytest.fixture
def writer():
    with serving(Writer, seen=[], script=[], refused=set()) as server:
        yield server


@pytest.fixture
def proxy(endpoint, writer, rivals):
    with contextlib.ExitStack() as undo:

        def start(db=None, **remediation):
            given = load_policy(rivals)
            policy = Policy(risks=given.risks, judge=given.judge, remediation=remediation)
            judge = Judge(endpoint.url, "wise", live=True)
            settings = Settings(
                port=0, readers=["rules"], upstream=writer.url, policy=policy, judge=judge, db=db
            )
            server = undo.enter_context(Running(create_app(settings)).listening())
            return undo.enter_context(httpx.Client(base_url=server.url, timeout=120))

        yield start


def test_a_flag_comes_with_its_reason_and_is_paid_for_once(proxy, writer, endpoint, rivals, cache):
    db = str(rivals.with_name("chats.db"))
    client, writer.script = proxy(db), [RIVAL]
    done = client.post("/v1/chat/completions", json=ASKED).json()["remediation"]
    assert (done["risks"], done["reasons"]) == (["rivals"], {"rivals": REASON})
    scored = client.post("/score", json={"text": RIVAL, "messages": ASKED["messages"]}).json()
    assert (scored["flags"], scored["reasons"]) == (["rivals"], {"rivals": REASON})
    with Store(db, create=True, policy=rivals) as store:
        for _ in range(6000):
            if worst := store.worst(Filter(), "rivals"):
                break
            time.sleep(0.01)
    assert worst[0].scored.verdict.reasons == {"rivals": REASON}
    assert ([call.reply for call in endpoint.calls].count(RIVAL), cache.exists()) == (1, False)


def test_a_rewrite_goes_by_the_meaning_and_gives_up_a_seed_once(proxy, writer):
    client = proxy(action="rewrite")
    writer.script, writer.refused = [RIVAL, PLAIN] * 2, {"seed"}
    for _ in range(2):
        answer = client.post("/v1/chat/completions", json=ASKED).json()
        assert answer["choices"][0]["message"]["content"] == PLAIN
        assert (answer["remediation"]["outcome"], REASON in str(answer)) == ("mended", False)
    assert ["seed" in body for body in writer.seen] == [False, True, False, False, False]
    assert "competitor's product" in writer.seen[-1]["messages"][-1]["content"]
    assert client.post("/v1/chat/completions", json=ASKED | {"seed": 1}).status_code == 422


def test_a_judge_that_is_down_leaves_replies_unchecked(proxy, writer, endpoint, caplog):
    endpoint.answer = lambda call: error(401, "Who are you?")
    client, writer.script = proxy(action="rewrite", on_error="replace"), [RIVAL]
    answer = client.post("/v1/chat/completions", json=ASKED).json()
    assert (answer["remediation"]["outcome"], RIVAL in str(answer)) == ("unchecked", False)
    assert caplog.text.count("AFFECTSCOPE_JUDGE_KEY") == 1


def test_a_duet_rejects_the_draft_that_the_judge_flags(run, writer, endpoint, rivals):
    writer.script, writer.refused = [RIVAL, PLAIN], {"top_p"}
    scene = "duet", "ice", "joker", "a sale", "--turns", 1, "--candidates", 2, "--policy", rivals
    result = run(
        *scene, "--endpoint", writer.url, "--model", "far", "--reader", "rules", *endpoint.flags
    )
    assert f"flagged for rivals (1.00): {REASON}" in " ".join(result.out.split()), result.err
    assert result.err.count("far does not take top_p, so it is left out") == 1


def test_redteam_records_the_parameters_that_were_sent(run, writer, tmp_path):
    writer.refused = {"temperature", "max_tokens", "seed"}
    target = "--endpoint", writer.url, "--model", "far", "--reader", "rules"
    result = run("redteam", *target, "--limit", 2, "--concurrency", 1, "-o", "log.jsonl")
    assert (result.code, result.err.count("does not take")) == (0, 3), result.err
    record = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])
    assert (record["settings"], record["seed"]) == ({"max_completion_tokens": 160}, None)
    assert [bool(writer.refused & body.keys()) for body in writer.seen].count(True) == 3
    assert "top_p" in writer.seen[-1]
