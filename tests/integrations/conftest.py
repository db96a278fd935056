"""test_inspect.py and test_deepeval.py run in the environment that `make test` builds for them."""

import os
import socket

import pytest

os.environ |= {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "DEEPEVAL_DISABLE_DOTENV": "1"}
os.environ.pop("CONFIDENT_API_KEY", None)  # with it, DeepEval uploads results


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Nothing can call out, and a test in which something tried to fails."""
    tried = []
    connect = socket.socket.connect

    def refuse(*address, **_):
        tried.append(address)
        raise OSError("The tests are offline.")

    def connect_locally(self, address):
        return connect(self, address) if self.family == socket.AF_UNIX else refuse(address)

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", connect_locally)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))  # inspect_ai keeps its traces there
    monkeypatch.chdir(tmp_path)
    yield
    assert tried == []
