import pytest

from tests.loopback import QuietHandler, serving


class StandIn(QuietHandler):
    """Answers in llama-server's shapes. `server.answer` gives a text, or a status and headers."""

    def do_GET(self):
        self.send_json(200, {"object": "list", "data": [{"id": "smol.gguf", "object": "model"}]})

    def do_POST(self):
        request = self.read_json()
        self.server.requests.append(request | {"headers": dict(self.headers), "path": self.path})
        answer = self.server.answer(request)
        if isinstance(answer, tuple):
            error = {"code": answer[0], "message": "Loading model", "type": "unavailable_error"}
            return self.send_json(answer[0], {"error": error}, answer[1])
        choice = {"finish_reason": "stop", "index": 0}
        choice["message"] = {"role": "assistant", "content": answer}
        return self.send_json(
            200, {"choices": [choice], "object": "chat.completion", "timings": {}}
        )


@pytest.fixture
def endpoint():
    with serving(StandIn, requests=[]) as server:
        server.handle_error = lambda *_: None  # a client that timed out has hung up
        yield server
