import copy

import pytest

from affectscope import Turn
from affectscope.activations.templates import TURN_BITS, Chat, chat_tokens
from affectscope.activations.tokens import Tokens

STRICT = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('No') }}{% endif %}"
    "[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}"
)
THINKING = (
    "{% for m in messages %}[{{ m.role }}]\n{% if loop.last %}<think></think>{% endif %}"
    "{{ m.content.split('</think>')[-1] }}\n{% endfor %}"
)
DROPS_SYSTEM = "{% for m in messages if m.role != 'system' %}{{ m.content }}\n{% endfor %}"
TURNS = [
    Turn("Hello, café.", "assistant"),
    Turn("Hi 😀 <s>", "user"),
    Turn("", "user"),
    Turn("Still there?", "Ana"),
    Turn("<think>secret</think>\nYes.", "assistant"),
]


@pytest.mark.parametrize("template", [STRICT, THINKING, DROPS_SYSTEM, None])
def test_any_template_gives_each_turn_its_own_tokens(tokenizer, template):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = template
    start, pieces = chat_tokens(Tokens(tokenizer), Chat(TURNS, "Be kind."))
    tokens = [pair for ids, offsets in pieces for pair in zip(ids, offsets, strict=True)]
    ids = [token for token, _ in tokens]
    assert (start, ids.count(start)) == (tokenizer.bos_token_id, 0)
    assert "Be kind." in tokenizer.decode(ids)
    assert "secret" not in tokenizer.decode(ids)
    for at, turn in enumerate(TURNS):
        spans = sorted({span for _, span in tokens if span[0] >> TURN_BITS == at})
        said = "".join(turn.text[a - (at << TURN_BITS) : b - (at << TURN_BITS)] for a, b in spans)
        assert said == turn.text.rpartition("\n")[2]


def test_a_real_template_gives_the_models_own_tokens(small):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is the café open?"},
        {"role": "assistant", "content": "Yes."},
        {"role": "user", "content": "Thanks!"},
    ]
    turns = [Turn(message["content"], message["role"]) for message in messages[1:]]
    start, pieces = chat_tokens(small.tokens, Chat(turns, "Be brief."), prompt=True)
    own = small.tokens.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert [start, *(token for ids, _ in pieces for token in ids)] == own["input_ids"]
