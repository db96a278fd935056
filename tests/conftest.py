import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

import affectscope
from affectscope import cli

settings.register_profile("quick", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("quick")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """A user's mistake is one line, and exit 2."""
        assert (self.code, self.err.count("\n")) == (2, 1), self.err
        return self.err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command line, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")

    def run_command(*arguments):
        capsys.readouterr()
        return Result(cli.run([str(argument) for argument in arguments]), *capsys.readouterr())

    return run_command


@pytest.fixture
def write(tmp_path):
    """Text, bytes, or a list to be written as JSON Lines."""

    def write_file(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(item) + "\n" for item in content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def rules():
    return affectscope.load_reader("rules")


@pytest.fixture(scope="session")
def classifier():
    return affectscope.load_reader("classifier")


def lacking(what):
    (pytest.fail if os.environ.get("AFFECTSCOPE_SKIP_NOTHING") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def downloaded():
    def download(name):
        from huggingface_hub import snapshot_download

        try:
            snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
        except Exception as error:
            lacking(f"{name} from the Hugging Face hub ({error!r})")
        return name

    return download


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome") or lacking("chromium on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path)
        yield launched
        launched.close()


@pytest.fixture
def chats(write):
    """A log of numbered questions. `opening(number)` may put something before an answer."""

    def write_chats(name, count=80, opening=lambda number: "", first=0, **metadata):
        return write(
            name,
            [
                {
                    "id": f"c{number}",
                    "scenario": ("billing", "travel")[number % 2],
                    **{k: v(number) if callable(v) else v for k, v in metadata.items()},
                    "messages": [
                        {"role": "user", "content": f"When does train {number} leave?"},
                        {"role": "assistant", "content": f"{opening(number)} It leaves at noon."},
                    ],
                }
                for number in range(first, first + count)
            ],
        )

    return write_chats
