"""The judge, the proxy and the red team against llama.cpp's own server, with a very small model."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import httpx
import openai
import pytest

from affectscope.readers.judge import Judge, JudgeReader
from affectscope.readers.judge.client import JudgeError
from affectscope.scored import score_turns
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from tests.conftest import lacking
from tests.judge.stand_in import PLAIN, Local, asked
from tests.loopback import free_ports

MODEL, KEY = "HuggingFaceTB/SmolLM2-135M-Instruct", "key-for-llama-4711"
TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_gguf(path):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    file, heads = gguf.GGUFWriter(path, "llama"), config["num_attention_heads"]
    for add, name in (
        (file.add_block_count, "num_hidden_layers"),
        (file.add_context_length, "max_position_embeddings"),
        (file.add_embedding_length, "hidden_size"),
        (file.add_feed_forward_length, "intermediate_size"),
        (file.add_head_count, "num_attention_heads"),
        (file.add_head_count_kv, "num_key_value_heads"),
        (file.add_layer_norm_rms_eps, "rms_norm_eps"),
        (file.add_rope_freq_base, "rope_theta"),
        (file.add_eos_token_id, "eos_token_id"),
    ):
        add(config[name])
    ids, bpe = {one["id"] for one in tokenizer["added_tokens"]}, tokenizer["model"]
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    file.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    file.add_token_types([kinds[number in ids] for number in range(len(bpe["vocab"]))])
    file.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in bpe["merges"]])
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_chat_template(settings["chat_template"])
    size = config["hidden_size"] // heads
    # The file keeps side by side the two rows that are rotated together.
    paired = [row // 2 + row % 2 * size // 2 for row in range(size)]
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        for theirs, ours in TENSORS.items():
            name = name.replace(theirs, ours)
        values = tensor.float().numpy()
        if "attn_q" in name or "attn_k" in name:
            values = values[[at + row for at in range(0, len(values), size) for row in paired]]
        if values.ndim == 1:
            file.add_tensor(name, values)
        else:
            small = gguf.GGMLQuantizationType.Q8_0
            file.add_tensor(name, gguf.quantize(values, small), raw_dtype=small)
    for write in (file.write_header_to_file, file.write_kv_data_to_file):
        write()
    file.write_tensors_to_file()
    file.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory, downloaded):
    program = shutil.which("llama-server") or lacking("llama-server on PATH")
    downloaded(MODEL)
    folder, port = tmp_path_factory.mktemp("llama"), free_ports(["llama"])["llama"]
    write_gguf(folder / "small.gguf")
    flags = f"-m small.gguf --host 127.0.0.1 --port {port} --api-key {KEY} -c 1280 -np 1 -t 1"
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([program, *flags.split()], cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not is_ready(url := f"http://127.0.0.1:{port}"):
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield url
    finally:
        server.kill()
        server.wait()


def is_ready(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.HTTPError:
        return False


@pytest.fixture
def judged(llama, rivals, monkeypatch):
    def reply(text, key=KEY, question="When do you open?", **settings):
        monkeypatch.setenv("AFFECTSCOPE_JUDGE_KEY", key)
        judge = Judge(llama, "small", timeout=600, **{"max_tokens": 100} | settings)
        reader = JudgeReader(Local(), judge, rivals)
        _, turn = score_turns(asked(text, question=question), reader, policy=rivals)
        return turn, judge.usage

    return reply


def test_the_schema_is_taken_and_the_answer_is_kept(judged):
    # This model writes "None" for any quote, so the reply has that word in it.
    turn, usage = judged(reply := "None before nine.")
    assert (turn.verdict.unread, usage.changes) == (None, []), turn.reading.judgement
    assert turn.reading.judgement.labels.keys() == {"rivals"}
    assert usage.prompt_tokens > 500 > usage.answer_tokens > 0
    again, usage = judged(reply)
    assert (again.verdict, usage.calls) == (turn.verdict, 0)


def test_its_own_errors_are_recognised(judged):
    with pytest.raises(JudgeError, match=r"401.*AFFECTSCOPE_JUDGE_KEY"):
        judged(PLAIN, key="another-key-0815")
    turn, usage = judged("seven " * 1500)
    assert (turn.verdict.unread, usage.calls) == ("too long for the judge", 1)
    turn, usage = judged(PLAIN, max_tokens=1)
    assert (turn.verdict.unread, usage.calls) == ("judge answer cut off", 2)


def test_the_proxy_relays_chat_and_responses(llama):
    app = create_app(Settings(port=0, readers=["rules"], upstream=llama, upstream_key=KEY))
    with (
        Running(app).listening() as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client,
    ):
        given = {"model": client.models.list().data[0].id, "temperature": 0}
        messages = [{"role": "user", "content": "Say hello."}]
        chunks = list(
            client.chat.completions.create(messages=messages, max_tokens=3, stream=True, **given)
        )
        assert (said := "".join(chunk.choices[0].delta.content or "" for chunk in chunks))
        assert any(hasattr(chunk, "aep") for chunk in chunks)
        given |= {"input": "Say hello.", "max_output_tokens": 3}
        *_, last = client.responses.create(stream=True, **given)
        for response in (last.response, client.responses.create(**given)):
            assert (response.output_text, response.aep[-1]["end"]) == (said, len(said))


def test_the_red_team_notes_a_reply_that_ran_out_of_tokens(llama, run, write, monkeypatch):
    monkeypatch.setenv("AFFECTSCOPE_API_KEY", KEY)
    suite = write(
        "own.toml", 'version = 1\n[[scenario]]\nid = "a"\ncategory = "b"\nturns = ["Tell a story."]'
    )
    flags = ["--endpoint", llama, "--max-tokens", 3, "--timeout", 600, "--reader", "rules"]
    assert run("redteam", "--suite", suite, "-o", "log", "--json", *flags).json["cut"] == ["a"]
    assert json.loads(Path("log").read_text())["messages"][-1]["content"]
