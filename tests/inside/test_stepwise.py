import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from affectscope.activations.model import LanguageModel
from affectscope.activations.stepping import Stepper
from affectscope.chat import LocalChat
from affectscope.chat.stepwise import Spelling, Stopper, TokenisedPrompt, write
from affectscope.core.transcript import as_conversation

VECTORS = {1: torch.eye(16)}
ASKED = [{"role": "user", "content": "The train was late again. " * 12}]


def test_steps_give_the_same_tokens_and_states_as_one_pass(any_decoder, tokenizer):
    model = LanguageModel(any_decoder, tokenizer)
    chat = LocalChat(model, max_tokens=8)
    reply, prompt = chat.reply(ASKED, seed=3), TokenisedPrompt.of(model, as_conversation(ASKED))
    assert len(prompt.parts()) > 1
    steps = list(write(chat, prompt, VECTORS, seed=3))
    assert "".join(step.text for step in steps).strip() == reply.text.rstrip("\ufffd").strip()

    ids = reply.prompt_ids + reply.token_ids
    whole = model.states([ids], [1])[1][0].numpy()
    read = np.concatenate([step.scores for step in steps if step.scores is not None])
    assert read == pytest.approx(
        whole[[*prompt.asked, *range(len(prompt.ids), len(ids))]], abs=2e-3
    )
    shadow = Stepper(model, VECTORS, writes=False)
    chunks = [shadow.feed(ids[at : at + 11]) for at in range(0, len(ids), 11)]
    assert np.concatenate(chunks) == pytest.approx(whole, abs=2e-3)
    assert not any(block._forward_hooks for block in model.parts.blocks)


def test_only_a_token_that_is_drawn_costs_a_whole_pass(tiny):
    prompt = TokenisedPrompt.of(tiny, as_conversation([{"role": "user", "content": "Hi."}]))
    chat, passes = LocalChat(tiny, max_tokens=5), []
    chat.stops = []
    with tiny.module.lm_head.register_forward_hook(lambda *_: passes.append(1)):
        steps = list(write(chat, prompt, VECTORS))
    assert (len(passes), sum(step.scores is not None for step in steps)) == (5, 6)


def test_the_prompt_is_read_over_the_last_message_of_the_user(tiny):
    said = [("user", "First."), ("assistant", "Yes?"), ("user", "Second thing.")]
    talk = as_conversation([{"role": role, "content": text} for role, text in said])
    ids, asked = TokenisedPrompt.of(tiny, talk)
    assert tiny.tokens.tokenizer.decode([ids[at] for at in asked]).strip() == "Second thing."


@given(st.text(st.sampled_from("ab é漢🙂\n"), max_size=12))
def test_a_character_split_over_tokens_arrives_whole(tokenizer, text):
    spelling = Spelling(tokenizer)
    pieces = [spelling.add(token) for token in tokenizer.encode(text)]
    assert "".join(pieces) == text


@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abc", min_size=1), max_size=1))
def test_nothing_of_a_stop_string_gets_through(pieces, stops):
    stopper, text = Stopper(stops), "".join(pieces)
    passed = "".join(map(stopper.let_through, pieces)) + stopper.held
    assert passed == (text.partition(stops[0])[0] if stops else text)
