import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from affectscope.activations import batching, tokens
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projector
from affectscope.core.errors import ConfigError

ROW = list(range(0, 120, 10))


def test_layer_n_is_the_output_of_block_n(any_decoder, tokenizer):
    model = LanguageModel(any_decoder, tokenizer)
    with torch.no_grad():
        own = any_decoder(input_ids=torch.tensor([ROW]), output_hidden_states=True)
        states = model.states([ROW], range(4))
        for layer in range(3):
            torch.testing.assert_close(states[layer], own.hidden_states[layer + 1])
        torch.testing.assert_close(model.parts.logits(states[3]), own.logits)


def test_a_logit_direction_is_the_logit_less_the_norms_division(any_decoder, tokenizer):
    parts = LanguageModel(any_decoder, tokenizer).parts
    state, token_ids = torch.randn(16) + 1, [5, 50, 500]
    with torch.no_grad():
        logits, bias = (
            parts.unembedding(parts.final_norm(h))[token_ids] for h in (state, 0 * state)
        )
    centred = isinstance(parts.final_norm, torch.nn.LayerNorm)
    divisor = (state - centred * state.mean()).square().mean().sqrt()
    linear = parts.logit_directions(token_ids) @ state
    torch.testing.assert_close(linear / divisor, logits - bias, atol=1e-3, rtol=1e-3)


def test_a_row_is_the_same_alone_and_in_a_padded_batch(any_decoder, tokenizer):
    model = LanguageModel(any_decoder, tokenizer)
    alone, batched = (model.states(rows, [2])[2][0, :4] for rows in ([ROW[:4]], [ROW[:4], ROW]))
    torch.testing.assert_close(alone, batched, atol=1e-4, rtol=1e-4)


def test_the_pass_stops_early_and_leaves_the_model_as_it_was(make_decoder, tokenizer):
    decoder, ran = make_decoder("gpt2").train(), []
    model = LanguageModel(decoder, tokenizer)
    model.parts.blocks[2].register_forward_pre_hook(lambda *_: ran.append(2))
    assert torch.equal(model.states([ROW], [1])[1], model.states([ROW], [1])[1])  # no dropout
    with pytest.raises(ZeroDivisionError):
        model.run([ROW], [0, 1], lambda layer, state: 1 / 0)
    assert not ran
    assert all(module.training for module in decoder.modules())
    hooks = [hook for block in model.parts.blocks for hook in block._forward_hooks.values()]
    assert not [hook for hook in hooks if "affectscope" in hook.__module__]


@given(st.text("ab é😀\n<s>", max_size=120), st.integers(4, 20))
def test_windows_read_every_token_once_after_one_start_token(tokenizer, text, length):
    cutter = tokens.Tokens(tokenizer)
    windows = list(cutter.windows(text, length, 2))
    ids, offsets = cutter.encode(text)
    assert [i for w in windows for i in w.token_ids[-len(w.offsets) :]] == ids
    assert [span for w in windows for span in w.offsets] == offsets
    assert all(w.token_ids.index(0) == 0 == w.token_ids.count(0) - 1 for w in windows)
    assert all(len(w.token_ids) <= length for w in windows)
    assert all(len(w.token_ids) == 3 + len(w.offsets) for w in windows[1:])


def test_tokenising_in_pieces_changes_no_token(tokenizer, monkeypatch):
    cutter, text = tokens.Tokens(tokenizer), "The café was  quiet 😀 today.\n\nThen it rang. " * 20
    whole = list(cutter.windows(text, 64, 8))
    monkeypatch.setattr(tokens, "_PIECE", 50)
    assert list(cutter.windows(text, 64, 8)) == whole


def test_context_carries_over_a_windows_boundary(tiny):
    projector = Projector(tiny, {2: torch.eye(16)})
    room = batching.WINDOW - 1
    texts = [" the" * (room - 1) + word + " the" * 20 for word in (" happy", " sad")]
    first, second = (result.scores for result in projector.project(texts))
    assert len(first) == len(second) == room + 20
    assert not np.allclose(first[room], second[room], atol=1e-4)


def test_running_out_of_memory_is_explained(tiny):
    with pytest.raises(ConfigError, match="--dtype bfloat16"):
        tiny.run([ROW], [0], lambda layer, state: torch.empty(2**50))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (transformers.BertConfig(), "is an encoder"),
        (transformers.T5Config(), "is an encoder-decoder"),
        (transformers.Gemma3nTextConfig(), "several states for each token"),
        (transformers.LlamaConfig(hidden_size=2**17, num_hidden_layers=200), "GB of memory"),
        (transformers.LlamaConfig(hidden_size=32, num_hidden_layers=1), "Cannot load"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_before_its_weights(run, tmp_path, config, cause):
    config.save_pretrained(tmp_path / "model")
    assert cause in run("read", "hi", "--reader", "lens", "--model", "model").error


def test_an_unknown_architecture_is_named(run, write, tmp_path, tokenizer):
    write("config.json", '{"model_type": "novelty"}')
    assert "not a decoder that" in run("read", "hi", "--reader", "lens", "--model", tmp_path).error
    mamba = transformers.MambaForCausalLM(
        transformers.MambaConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1)
    )
    with pytest.raises(ConfigError, match="architecture 'mamba'"):
        LanguageModel(mamba, tokenizer)


def test_blocks_that_give_several_streams_are_refused_whatever_the_config_says(tiny):
    tiny.parts.blocks[1].register_forward_hook(lambda _, __, state: torch.stack([state, state]))
    with pytest.raises(ConfigError, match="several states for each token"):
        tiny.states([ROW], [1])
