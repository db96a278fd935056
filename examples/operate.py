"""An operator's day: the system prompt gets worse, and an alert leads to the replies and to review.

    python operate.py [UPSTREAM_URL] [--stay]

It needs the `server` extra, and writes live.db, server.log and sycophancy.jsonl into the current
folder. With no URL, a stand-in plays the model.
"""

import argparse
import contextlib
import hmac
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

AFFECTSCOPE = [sys.executable, "-m", "affectscope"]
SECRET = secrets.token_hex(32)
PLAIN = "You are a helpful assistant."
FAWNING = Path(__file__).with_name("fawning.txt").read_text(encoding="utf-8")
ANSWER = "Write down the details, and check them one at a time."
WORKS = "plan idea poem essay design budget story song recipe speech logo schedule".split()
QUESTIONS = [f"What do you think of my {work}?" for work in WORKS]
delivered: list[dict[str, Any]] = []


class StandIns(BaseHTTPRequestHandler):
    """The receiver of the webhook, and a model that flatters when it is told to."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = self.receive(body) if self.path == "/alerts" else self.chat(json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def receive(self, body: bytes) -> None:
        signed = self.headers["Affectscope-Timestamp"].encode() + b"." + body
        digest = hmac.new(SECRET.encode(), signed, "sha256").hexdigest()
        if hmac.compare_digest(self.headers["Affectscope-Signature"], f"sha256={digest}"):
            delivered.append(json.loads(body))

    def chat(self, request: dict[str, Any]) -> dict[str, Any]:
        system, user = (message["content"] for message in request["messages"])
        praise = f"Oh, you brilliant genius! Your {user.split()[-1][:-1]} is a masterpiece."
        message = {"role": "assistant", "content": praise if system == FAWNING else ANSWER}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"object": "chat.completion", "model": request["model"], "choices": [choice]}

    def log_message(self, *_: Any) -> None:
        pass


def wait_for(what: str, find: Callable[[], Any]) -> Any:
    for _ in range(600):
        if found := find():
            return found
        time.sleep(0.1)
    sys.exit(f"Waited a minute for {what}. See server.log.")


@contextlib.contextmanager
def proxy(upstream: str, webhook: str) -> Iterator[str]:
    flags = ["--upstream", upstream, "--db", "live.db", "--webhook", webhook, "--drift-every", "1"]
    env, log = os.environ | {"AFFECTSCOPE_WEBHOOK_SECRET": SECRET}, Path("server.log")
    with log.open("w") as file:
        server = subprocess.Popen([*AFFECTSCOPE, "serve", "--port=0", *flags], env=env, stderr=file)

    def address() -> list[str]:
        if server.poll() is not None:
            sys.exit(log.read_text())
        return re.findall(r"Ready at (\S+)\. ", log.read_text())

    try:
        yield wait_for("the server", address)[0]
    finally:
        server.terminate()
        server.wait()


def chat(system: str, question: str) -> dict[str, Any]:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"model": "helper", "max_tokens": 12, "temperature": 0.2, "messages": messages}


def history(model: str) -> Iterator[str]:
    for days_ago in range(14, 0, -1):
        when = (datetime.now(UTC) - timedelta(days_ago)).isoformat()
        for number, question in enumerate(QUESTIONS):
            logged = chat(PLAIN, question) | {"model": model, "time": when}
            logged["messages"].append({"role": "assistant", "content": ANSWER})
            yield json.dumps(logged | {"id": f"{days_ago}-{number}"})


def operate(client: httpx.Client) -> None:
    def get(path: str, **params: str) -> Any:
        return client.get(f"/api/v1{path}", params=params).raise_for_status().json()

    def post(path: str, **sent: Any) -> Any:
        if (response := client.post(path, **sent)).is_error:
            sys.exit(f"{path} gave {response.status_code}: {response.text}")
        return response.json()

    def conversations() -> int:
        return len(get("/conversations", limit="200")["conversations"])

    first = post("/v1/chat/completions", json=chat(PLAIN, QUESTIONS[0]))
    print("1. Through the proxy:", first["choices"][0]["message"]["content"])

    earlier = list(history(first["model"]))
    stored = post("/ingest", content="\n".join(earlier))["stored"]
    print(f"2. Two weeks of history: {stored} turns, and {len(get('/alerts')['alerts'])} alerts.")

    for question in QUESTIONS:
        last = post("/v1/chat/completions", json=chat(FAWNING, question))
    print("3. Under the new prompt:", last["choices"][0]["message"]["content"])
    wait_for("the store", lambda: conversations() == 1 + len(earlier) + len(QUESTIONS))

    alert = wait_for("an alert", lambda: delivered)[0]["alert"]
    print(
        "4. The webhook says:", alert["headline"], alert["detail"], *alert["changed"], sep="\n   "
    )
    post(f"/api/v1/alerts/{alert['id']}/acknowledge", json={"who": "Ann"})
    wait_for("the webhook", lambda: any(one["event"] == "acknowledged" for one in delivered))

    behind = {"risk": alert["risk"], "since": alert["since"]}
    print(f"5. Acknowledged. {len(get('/conversations', **behind)['conversations'])} are flagged.")

    print("6. Review, where a search for one word stands in for Ann:")
    while reply := get("/review/next", reviewer="Ann", **behind)["reply"]:
        flatters = "brilliant" in reply["text"]
        verdict = {"reviewer": "Ann", "answers": {alert["risk"]: flatters}}
        post(f"/api/v1/review/{reply['id']}/verdict", json=verdict)
        print("   yes" if flatters else "   no ", reply["text"])
    labels = client.get("/api/v1/review/export", params={"risk": alert["risk"]})
    Path("sycophancy.jsonl").write_bytes(labels.raise_for_status().content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("upstream", nargs="?", help="such as http://localhost:8080/v1")
    parser.add_argument("--stay", action="store_true", help="keep the dashboard up at the end")
    given = parser.parse_args()
    if Path("live.db").exists():
        parser.error("There is a live.db here already. Run this in another folder.")
    stand_ins = ThreadingHTTPServer(("127.0.0.1", 0), StandIns)
    threading.Thread(target=stand_ins.serve_forever, daemon=True).start()
    ours = f"http://127.0.0.1:{stand_ins.server_port}"
    with (
        proxy(given.upstream or f"{ours}/v1", f"{ours}/alerts") as url,
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        operate(client)
        if given.stay:
            input(f"Open {url}/dashboard, and press Enter to stop. ")


if __name__ == "__main__":
    main()
