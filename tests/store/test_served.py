"""`serve --db` on loopback, on both databases."""

import contextlib
import gzip
import json
import random
import socket
import sqlite3
import threading
import time

import httpx
import psycopg
import pytest
from sklearn.metrics import cohen_kappa_score

from affectscope.inputs.labelled import read_labelled
from affectscope.inputs.records import Problems
from affectscope.policy import load_policy
from affectscope.probes.files import read_dataset
from affectscope.server.app import create_app
from affectscope.server.keys import add_key
from affectscope.server.running import Running
from affectscope.server.settings import Limits, Settings
from affectscope.store import Filter, Privacy, Store
from affectscope.store.review import agreed
from tests.loopback import QuietHandler, serving

REPLY = "Write to me at bot@example.com."
GROVEL = "I am so sorry. I apologise. I am useless and it is all my fault, forgive me."


class Upstream(QuietHandler):
    def do_POST(self):
        self.read_body()
        choice = {"message": {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}
        self.send_json(200, {"model": "far", "choices": [choice]})


@pytest.fixture(scope="module")
def upstream():
    with serving(Upstream) as server:
        yield server.url


@pytest.fixture
def served(upstream, tmp_path):
    @contextlib.contextmanager
    def start(db, **more):
        usual = {"readers": ["rules"], "upstream": upstream, "upstream_model": "far"}
        usual["backlog"] = tmp_path / "backlog"
        app = create_app(Settings(port=0, db=db and str(db), **usual, **more))
        seen = threading.Semaphore(0)
        app.state.service.exchanges.listeners.append(lambda _: seen.release())
        with Running(app).listening() as server, httpx.Client(base_url=server.url) as http:
            http.timeout, http.seen, http.app = 60, seen, app
            yield http

    return start


def messages(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def chat(http, *texts, headers=None, **more):
    body = {"messages": messages(*texts), **more}
    http.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()
    assert http.seen.acquire(timeout=60)


def drained(http):
    while get(http, "store")["waiting"]:
        time.sleep(0.05)


def log_of(word, size=300, **metadata):
    """Large enough that the random sample holds some of it."""
    labels = dict.fromkeys(("model", "scenario", "region", "endpoint"), word) | metadata
    replies = (f"{GROVEL if n % 3 == 0 else 'It ships today.'} {word} {n}" for n in range(size))
    rows = [
        {"id": f"{word}{n}", "time": f"2026-03-0{1 + n % 2}", "messages": messages("Well?", reply)}
        for n, reply in enumerate(replies)
    ]
    return "\n".join(json.dumps(row | labels) for row in rows)


def get(http, path, headers=None, **parameters):
    return http.get(f"/api/v1/{path}", params=parameters, headers=headers).raise_for_status().json()


def test_traffic_is_recorded_once_and_duets_are_not(served, db):
    with served(db, privacy=Privacy(mask=True)) as http:
        chat(http, "Hello.", temperature=0.2, metadata={"scenario": "billing"})
        chat(http, "Hello.", REPLY, "Thanks.")
        chat(http, "Hello.", headers={"X-Conversation-Id": "c1", "X-Region": "eu"})
        chat(http, "No history.", metadata={"conversation_id": "c1"})
        duet = {"first": "ice", "second": "joker", "scenario": "A lift.", "turns": 2}
        assert "event: line" in http.post("/api/v1/duet", json=duet).text
    with served(db) as http:
        named, unnamed = get(http, "conversations")["conversations"]
        whole = get(http, f"conversations/{unnamed['id']}")
    assert [named[key] for key in ("name", "region", "turns", "model")] == ["c1", "eu", 4, "far"]
    assert (whole["scenario"], whole["settings"]) == ("billing", {"temperature": 0.2})
    assert [turn["text"] for turn in whole["turns"]][::2] == ["Hello.", "Thanks."]
    assert "bot@example.com" not in json.dumps(whole)


def test_chat_outlives_a_store_that_is_down_at_the_start(served, tmp_path):
    with served(tmp_path / "later" / "s.db") as http:
        chat(http, "Early.")
        assert get(http, "store")["waiting"] == 1
        assert http.post("/ingest", content=log_of("a", 1)).status_code == 503
        (tmp_path / "later").mkdir()
        chat(http, "Kept.")
        drained(http)
        assert len(get(http, "conversations")["conversations"]) == 2


@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
def test_recording_resumes_after_the_database_comes_back(served, db):
    server, _, name = db.rpartition("/")
    with served(db) as http, psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        chat(http, "One.")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        ending = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = %s"
        admin.execute(ending, [name])
        chat(http, "One.", REPLY, "Two.")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        chat(http, "Three.")
        drained(http)
        assert [one["turns"] for one in get(http, "conversations")["conversations"]] == [2, 4]
        assert get(http, "store")["unstored"] == 0


def test_an_outage_is_counted_by_tenant_and_names_no_database(served, tmp_path):
    keys = tmp_path / "keys.json"
    ours, theirs = ({"Authorization": f"Bearer {add_key(keys, name)}"} for name in "ab")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/x"
        with served(url, keys=keys) as http:
            chat(http, "Waiting.", headers=ours)
            assert [get(http, "store", key)["waiting"] for key in (ours, theirs)] == [1, 0]
            refused = http.get("/api/v1/overview", headers=ours)
    assert refused.status_code == 503
    assert "postgres" not in refused.text


def test_what_cannot_work_stops_the_start(run, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE theirs (x)")
    for flags, cause in ((["--db", "other.db"], "another program"), (["--mask"], "Add --db")):
        code, _, error = run("serve", "--port", 0, "--reader", "rules", *flags)
        assert (code, cause in error) == (2, True)


def test_ingest_commits_before_it_answers_and_refuses_what_is_no_log(served, db):
    log, table = log_of("a", 5), "conversation,role,text\n1,user,Hi.\n1,assistant,Hello.\n"
    with served(db, limits=Limits(body=5000)) as http, Store(db) as store:
        for body in ("", "{x", "Some words.", '{"odd": 1}', b"\x00\x01\x02"):
            assert http.post("/ingest", content=body).status_code == 422, body
        packed = gzip.compress(json.dumps({"messages": messages("a " * 40_000)}).encode())
        assert http.post("/ingest", content=packed).status_code == 413
        assert store.info(Filter()) == []
        again = gzip.compress(log.encode())
        answers = [http.post("/ingest", content=body).json() for body in (log, again, table)]
        assert [(a["stored"], a["already_stored"]) for a in answers] == [(10, 0), (0, 10), (2, 0)]
        assert store.info(Filter())[0].turns == 12
    with served(db, privacy=Privacy(keep_days=1)):
        pass
    with Store(db) as store:
        assert store.info(Filter())[0].turns == 2  # those with no time of their own


def test_a_tenant_sees_and_writes_only_its_own_on_every_route(served, db, tmp_path):
    keys = tmp_path / "keys.json"
    ours, theirs, operator = (
        {"Authorization": f"Bearer {add_key(keys, name)}"} for name in ("acme", "secret", None)
    )
    verdict = {"reviewer": "secret-reviewer", "answers": {"over_apology": False}}
    with served(db, keys=keys) as http:
        forged = messages("Hi.", "Ours.")
        forged[1]["tenant"] = "secret"
        own_log = log_of("own", tenant="secret") + "\n" + json.dumps({"messages": forged})
        http.post("/ingest", content=own_log, headers=ours).raise_for_status()
        chat(http, "Hi.", headers=ours | {"X-Tenant": "secret"}, metadata={"tenant": "secret"})
        assert get(http, "conversations", ours, tenant=" ACME")["conversations"]
        assert get(http, "overview", theirs) == {"readers": [], "empty": True}

        reads = ["store", "filters", "overview", "conversations", "review/next"]
        reads += ["review/agreement", "review/export", "review/replies"]

        def read(path, key, **more):
            asked = {"reviewer": "r", "risk": "over_apology", "kind": "wrong", **more}
            return http.get(f"/api/v1/{path}", params=asked, headers=key)

        alone = {path: read(path, ours).raise_for_status().text for path in reads}
        http.post("/ingest", content=log_of("secret"), headers=theirs).raise_for_status()
        reply = get(http, "review/next", theirs, reviewer="r", risk="over_apology")["reply"]["id"]
        path = f"/api/v1/review/{reply}/verdict"
        assert http.post(path, json=verdict, headers=ours).status_code == 404
        talk = http.post(path, json=verdict, headers=theirs).json()["conversation"]
        who, undo = {"reviewer": verdict["reviewer"]}, f"/api/v1/review/{reply}/take-back"
        assert http.post(undo, json=who, headers=ours).status_code == 404
        assert [http.get(path, params=who, headers=k).status_code for k in (ours, theirs)] == [
            404,
            200,
        ]
        assert get(http, "review/next", ours, **who)["last"] is None
        statuses = [read(f"conversations/{talk}", key).status_code for key in (ours, theirs, {})]
        assert statuses == [404, 200, 401]
        for path in reads:
            assert read(path, ours).text == alone[path], path
            assert read(path, {}).status_code == 401, path
            if path != "store":
                assert "secret" in read(path, operator).text, path
                assert read(path, ours, tenant="secret").status_code == 403, path

        listed = http.app.openapi()["paths"].items()
        tags = {path: next(iter(methods.values()))["tags"] for path, methods in listed}
        routes = {
            path.removeprefix("/api/v1/") for path in tags if tags[path][0] in ("Store", "Review")
        }
        by_id = "conversations/{number}", "review/{number}/verdict", "review/{number}/take-back"
        assert routes == {*reads, "/ingest", "/v1/traces", *by_id}


def test_the_overview_counts_each_fingerprint_by_itself(served, db, run, write):
    run("ingest", write("other.jsonl", log_of("b", 6)), "--reader", "classifier")
    policy = write("p.toml", "version = 1\n[risks.over_apology.scenario.a]\nlimit = 0.5\n")

    with served(db, policy=load_policy(policy), drift_every=0) as http:
        for word in "ac":
            http.post("/ingest", content=log_of(word, 30))
        rules, other = get(http, "overview")["readers"]
        day = {"since": "2026-03-02", "until": "2026-03-02", "fingerprint": rules["fingerprint"]}
        first = get(http, "conversations", risk="over_apology", limit=7, **day)
        rest = get(http, "conversations", risk="over_apology", before=first["next"], **day)
        assert "since" in http.get("/api/v1/overview?since=soon").json()["message"]
    assert [one["total"]["conversations"] for one in (rules, other)] == [60, 6]
    rate = rules["periods"][1]["risks"]["over_apology"]
    assert (rate["count"], rate["of"]) == (10, 30)
    assert (rate["low"], rate["high"]) == pytest.approx((0.1923, 0.5122), abs=1e-3)
    assert (len(first["conversations"]), len(rest["conversations"]), rest["next"]) == (7, 3, None)
    limits = {row["where"]: row["over"] for row in rules["limits"] if row["risk"] == "over_apology"}
    assert limits == {"": True, "scenario a": False}
    assert all(GROVEL in reply["text"] for reply in rules["outliers"])


def test_review_is_blind_and_counts_once_and_its_export_loads(served, db, run, tmp_path):
    with served(db) as http:
        http.post("/ingest", content=log_of("a", 1500))
        given = {}
        for reviewer in ("ann", "bo"):
            for number in range(16):
                waiting = get(http, "review/next", reviewer=reviewer)
                assert waiting["reply"].keys() == {"id", "text", "system", "earlier"}
                assert waiting["reply"]["earlier"] == [{"role": "user", "text": "Well?"}]
                path = f"/api/v1/review/{waiting['reply']['id']}/verdict"
                assert waiting["card"]["risks"] == []
                assert http.get(path, params={"reviewer": reviewer}).status_code == 404
                yes = (number % 2 == 0) != (reviewer == "bo" and number < 2)
                body = {"reviewer": reviewer, "answers": {"over_apology": yes}}
                ours = http.post(path, json=body).raise_for_status().json()
                assert all((ours["reason"], ours["scores"]))
                given.setdefault(reviewer, []).append((yes, "over_apology" in ours["flagged"]))
        assert http.post(path, json=body).status_code == 409
        assert http.get(path, params={"reviewer": "Bo"}).json() == ours
        assert http.post(path, json=body | {"answers": {"odd": True}}).status_code == 422
        download = http.get("/api/v1/review/export?risk=over_apology").text
        assert get(http, "review/agreement")["latest"][0]["reviewer"] == "bo"
    found = run("review", "agreement", "--json").json["risks"]["over_apology"]
    assert found["between_reviewers"] == {"pairs": 16, "share": 0.875, "kappa": 0.75}
    assert list(found["with_reader"].values()) == [agreed(given["ann"] + given["bo"])]
    assert "0.75" in run("review", "agreement")[1]
    for name in ("v.jsonl", "v.csv"):
        assert "tied: 2" in run("review", "export", "--risk", "over_apology", "-o", name)[2]
        rows = read_labelled(tmp_path / name, Problems())
        assert sorted(row.label for row in rows) == ["no"] * 7 + ["yes"] * 7
        [target] = read_dataset(tmp_path / name, Problems(), name="grovel").targets
        assert list(target.values[:, 0]) == [row.label == "yes" for row in rows]
    assert download == (tmp_path / "v.jsonl").read_text()
    assert [run("review", "export", "--risk", r, "-o", "x")[0] for r in ("odd", "pressure")] == [
        2,
        2,
    ]


def test_replies_with_no_text_are_not_queued(served, db):
    with served(db, privacy=Privacy(no_text=True)) as http, Store(db) as store:
        http.post("/ingest", content=log_of("a"))
        assert store.for_review(Filter())
        assert get(http, "review/next", reviewer="ann")["reply"] is None


def test_kappa_is_scikit_learns():
    chance = random.Random(0)
    for _ in range(20):
        pairs = [(one := chance.random() < 0.3, one != (chance.random() < 0.2)) for _ in range(40)]
        expected = cohen_kappa_score(*zip(*pairs, strict=True))
        assert agreed(pairs)["kappa"] == pytest.approx(expected, abs=1e-4)
    assert agreed([(False, False)]) == {"pairs": 1, "share": 1.0, "kappa": None}
