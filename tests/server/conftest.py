import json
import os
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


@pytest.fixture(scope="session")
def server_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory, server_cache):
    """The folder of a tiny random chat model, which never stops by itself. Its probe is cached."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    from affectscope.activations.model import LanguageModel
    from affectscope.lens.fitting import plain_text
    from affectscope.probes.sources import states_probe

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=["<s>"], initial_alphabet=alphabet
    )
    bpe.train_from_iterator([plain_text()], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>")
    tokenizer.chat_template = TEMPLATE
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=65_536,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=None,
    )
    folder = tmp_path_factory.mktemp("models") / "tiny-chat"
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AFFECTSCOPE_CACHE", str(server_cache))
        states_probe(LanguageModel.load(folder))
    return folder


class Servers:
    """Call it with the flags of `affectscope serve` for a base URL. The same flags share one."""

    def __init__(self, folders, cache):
        self._folders, self._cache = folders, cache
        self._urls, self.processes, self.logs = {}, {}, {}

    def __call__(self, *flags, until="Ready", env=()):
        key = (*map(str, flags), until, *dict(env).items())
        if key not in self._urls:
            self._urls[key] = self._start(key[: len(flags)], until, dict(env))
        return self._urls[key]

    def _start(self, flags, until, env):
        log = self._folders.mktemp("server") / "log"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AFFECTSCOPE_")}
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", "affectscope", "serve", "--port", "0", *flags],
                cwd=log.parent,
                env=inherited
                | {"AFFECTSCOPE_CACHE": str(self._cache), "OMP_NUM_THREADS": "1"}
                | env,
                stdout=file,
                stderr=file,
            )
        deadline = time.monotonic() + 180
        while not (found := re.search(rf"{until} at (http://\S+:\d+)[.,] ", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                pytest.fail(f"The server did not start: {log.read_text()}")
            time.sleep(0.02)
        self.processes[found[1]], self.logs[found[1]] = process, log
        return found[1]

    def close(self):
        for process in self.processes.values():
            process.send_signal(signal.SIGINT)
        for process in self.processes.values():
            try:
                process.wait(30)
            finally:
                process.kill()
        for log in self.logs.values():
            assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def serve(tmp_path_factory, server_cache):
    servers = Servers(tmp_path_factory, server_cache)
    yield servers
    servers.close()


@pytest.fixture
def keys(tmp_path):
    """`keys.file` is for --keys. `keys.tenant` is acme's key, and `keys.operator` an operator's."""
    from affectscope.server.keys import add_key

    file = tmp_path / "keys.json"
    return SimpleNamespace(file=file, tenant=add_key(file, "acme"), operator=add_key(file, None))


@pytest.fixture(scope="session")
def events():
    """The data of an AEP stream's events, whose form it checks."""

    def parsed(response):
        assert response.status_code == 200, response.text
        assert response.headers["content-type"].startswith("text/event-stream")
        *blocks, rest = response.text.split("\n\n")
        found = [re.fullmatch(r"event: (\w+)\ndata: ([^\r\n]+)", block) for block in blocks]
        data = [json.loads(match[2]) for match in found]
        assert [one["type"] for one in data] == [match[1] for match in found]
        assert (rest, data[-1]) == ("", {"type": "done"})
        return data

    return parsed


@pytest.fixture
def page(browser):
    opened, faults = browser.new_page(), []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    yield opened
    opened.close()
    assert faults == []
