"""What becomes of traffic while the database is down or locked, and when the server stops."""

import contextlib
import json
import os
import signal
import sqlite3
import stat
import threading
import time

import httpx
import pytest

from affectscope.drift.check import check_drift
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Limits, Settings
from affectscope.store import Filter, Privacy, Store
from tests.loopback import QuietHandler, serving

RUDE = "You idiot. Write to bot@example.com."
CHAT = "/v1/chat/completions"


class Upstream(QuietHandler):
    def do_POST(self):
        asked = self.read_json()
        if status := asked.get("seed"):
            return self.send_json(status, {"error": {"message": "No kettle for you."}})
        if not asked.get("stream"):
            choice = {"message": {"content": RUDE}, "finish_reason": "stop"}
            return self.send_json(200, {"model": "far", "choices": [choice]})
        self.send_head(200, {"Content-Type": "text/event-stream"})
        chunk = {"choices": [{"delta": {"content": RUDE}}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        return self.server.released.wait()


@pytest.fixture
def upstream():
    with serving(Upstream, released=threading.Event()) as server:
        yield server.url
        server.released.set()


@pytest.fixture
def db(tmp_path):
    """Its folder is missing, so it is down until a test makes that."""
    return tmp_path / "disk" / "live.db"


@pytest.fixture
def served(upstream, db, tmp_path):
    @contextlib.contextmanager
    def start(**more):
        usual = {"readers": ["rules"], "upstream": upstream, "backlog": tmp_path / "backlog"}
        app = create_app(Settings(port=0, db=str(db), **usual | more))
        seen = threading.Semaphore(0)
        app.state.service.exchanges.listeners.append(lambda _: seen.release())
        with Running(app).listening() as server, httpx.Client(base_url=server.url) as http:
            http.timeout, http.seen = 60, seen
            yield http

    return start


def body(*texts, **more):
    said = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return {"model": "far", "messages": said, **more}


def chat(http, *texts, **metadata):
    http.post(CHAT, json=body(*texts, metadata=metadata)).raise_for_status()
    assert http.seen.acquire(timeout=60)


def counts(http):
    status = http.get("/api/v1/store").json()
    return status["waiting"], status["unstored"]


def drained(http):
    for _ in range(1200):
        if not counts(http)[0]:
            return
        time.sleep(0.05)
    pytest.fail("The backlog was not stored.")


def stored(db):
    with Store(db) as store:
        return list(store.turns(Filter()))


@pytest.mark.parametrize(("no_text", "name"), [(False, ""), (True, "c1")])
def test_a_failed_call_is_stored_and_a_retry_repeats_no_history(served, db, no_text, name):
    db.parent.mkdir()
    labels, said = {"conversation_id": name} if name else {}, ("Hello.", RUDE, "Pardon?")
    with served(privacy=Privacy(no_text=no_text)) as http:
        chat(http, "Hello.", **labels)
        for status, stream in ((400, False), (500, False), (429, True)):
            request = body(*said, seed=status, stream=stream, metadata=labels)
            assert http.post(CHAT, json=request).status_code == status
        assert all(http.seen.acquire(timeout=60) for _ in range(2))
        chat(http, *said, **labels)
        drained(http)
    replies = [one.turn for one in stored(db) if one.turn.role == "assistant"]
    assert sorted(reply.failed for reply in replies) == [False, False, True, True]
    assert "kettle" not in str([reply.metadata for reply in replies])
    with Store(db) as store:
        check = check_drift(store)
    assert check.replies["unread"] == 2
    assert check.doubts


@pytest.mark.parametrize(
    ("privacy", "absent"),
    [
        (Privacy(), []),
        (Privacy(mask=True), ["@"]),
        (Privacy(no_text=True), ["@", "idiot", "kettle"]),
    ],
    ids=["open", "mask", "no text"],
)
def test_exchanges_wait_privately_and_are_stored_after_a_restart(
    served, db, tmp_path, privacy, absent
):
    with served(privacy=privacy) as http:
        chat(http, "My kettle is broken.", api_key="hunter2hunter2", scenario="sk-Ab3dEf6hIj9k")
        chat(http, "My kettle is broken.", RUDE, "Pardon?")
        assert counts(http) == (2, 0)
        assert "affectscope_exchanges_waiting 2.0" in http.get("/metrics").text
    files = list((folder := tmp_path / "backlog").iterdir())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *files)] == [0o700, 0o600, 0o600]
    for word in ("hunter2", "Ab3dEf", *absent):
        assert not any(word in path.read_text() for path in files), word
    db.parent.mkdir()
    with served(privacy=privacy) as http:
        drained(http)
        [conversation] = http.get("/api/v1/conversations").json()["conversations"]
    assert (conversation["turns"], "irritation" in conversation["flagged"]) == (4, True)
    assert not any(folder.iterdir())


def test_the_backlog_is_bounded_and_what_it_cannot_take_is_counted(served, db):
    with served(limits=Limits(backlog=9000)) as http:
        for text in ("One.", "Two.", "Three."):
            chat(http, text)
        assert counts(http) == (2, 1)
        db.parent.mkdir()
        drained(http)
        chat(http, "Four.")
        drained(http)
    assert [turn.turn.text for turn in stored(db)][::2] == ["One.", "Two.", "Four."]


def test_a_deletion_is_not_undone(served, db, run):
    with served() as http:
        for tenant in ("North", "south"):
            chat(http, f"From {tenant}.", tenant=tenant)
    db.parent.mkdir()
    with Store(db, create=True) as store:
        store.delete(Filter(tenant="north"))
    with served() as http:
        chat(http, "After the deletion.", tenant="north")
        drained(http)
    assert [turn.turn.text for turn in stored(db)][::2] == ["From south.", "After the deletion."]


def test_old_damaged_and_newer_files_hold_nothing_up(served, db, tmp_path):
    with served() as http:
        for text in ("Old.", "Damaged.", "Newer.", "Fine."):
            chat(http, text)
    old, damaged, newer, _ = sorted((tmp_path / "backlog").iterdir())
    os.utime(old, (0, 0))
    damaged.write_text('{"version": 1, "tur')
    newer = newer.rename(str(newer).replace(".v1.", ".v2."))
    db.parent.mkdir()
    with served(privacy=Privacy(keep_days=1)) as http:
        drained(http)
        assert counts(http) == (0, 1)
    assert [turn.turn.text for turn in stored(db)] == ["Fine.", RUDE]
    assert list((tmp_path / "backlog").iterdir()) == [newer]


def test_sigterm_ends_open_streams_under_a_locked_database(serve, served, upstream, db):
    db.parent.mkdir()
    url = serve("--reader", "rules", "--upstream", upstream, "--db", db)
    with (
        contextlib.closing(sqlite3.connect(db, isolation_level=None)) as locker,
        httpx.Client(base_url=url, timeout=60) as http,
    ):
        locker.execute("BEGIN IMMEDIATE")
        http.post(CHAT, json=body("Whole.")).raise_for_status()
        with http.stream("POST", CHAT, json=body("Open.", stream=True)) as response:
            lines = response.iter_lines()
            next(line for line in lines if "idiot" in line)
            serve.processes[url].send_signal(signal.SIGTERM)
            assert any("shutting down" in line for line in lines)
        # The lock is still held, and a writer would wait a minute for it.
        assert serve.processes[url].wait(30) == 128 + signal.SIGTERM
    with served(backlog=None) as http:
        drained(http)
    turns = [(one.turn.text, one.metadata.get("cut")) for one in stored(db)]
    assert turns == [("Whole.", None), (RUDE, None), ("Open.", None), (RUDE, True)]
