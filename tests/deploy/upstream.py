"""A stand-in engine. Asked for the model "paced", it writes a word only when it is told to."""

import json
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# They flatter, so that the policy has something to flag.
WORDS = ["What", " a", " brilliant", " question!", " You", " are", " a", " genius."]


class Upstream(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.next_word, self.hung_up = threading.Semaphore(0), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for word in WORDS:
            self.send_chunk({"content": word})
            while body["model"] == "paced" and not self.server.next_word.acquire(timeout=0.02):
                if select.select([self.connection], [], [], 0)[0]:
                    self.server.hung_up.set()
                    return
        self.send_chunk({}, "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def send_chunk(self, delta, finish=None):
        chunk = {"id": "up", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass
