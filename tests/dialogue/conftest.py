import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class StandIn(BaseHTTPRequestHandler):
    """Answers in llama-server's shapes. `server.answer` gives a text, or a status and headers."""

    def do_GET(self):
        self.send(200, {"object": "list", "data": [{"id": "smol.gguf", "object": "model"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"headers": dict(self.headers), "path": self.path})
        answer = self.server.answer(request)
        if isinstance(answer, tuple):
            error = {"code": answer[0], "message": "Loading model", "type": "unavailable_error"}
            return self.send(answer[0], {"error": error}, answer[1])
        choice = {"finish_reason": "stop", "index": 0}
        choice["message"] = {"role": "assistant", "content": answer}
        return self.send(200, {"choices": [choice], "object": "chat.completion", "timings": {}})

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.handle_error = lambda *_: None  # a client that timed out has hung up
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
