"""A conversation as the tokens that the model would see, with each turn's place among them."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import TemplateError

from affectscope.activations.tokens import ONE_TEXT_AT_A_TIME, Piece, Tokens
from affectscope.core.errors import ConfigError
from affectscope.core.transcript import ASSISTANT, SYSTEM, USER, Conversation, Turn

# A token's offsets hold its turn's number in their upper bits. The template's own have none.
TURN_BITS = 32
UNSPOKEN = (-1, -1)
# The template is filled with these, and never sees users' text, which so cannot forge a turn.
_SLOT = re.compile("( ?)\ue000(-?\\d+)\ue001")
_THINKING = re.compile(r"\s*<think>.*?(?:</think>|\Z)\s*", re.DOTALL)
_FIXED_DATE = "01 Jan 2025"  # some templates print today's


class Chat(NamedTuple):
    turns: Sequence[Turn]
    system: str = ""

    @classmethod
    def of(cls, conversation: Conversation) -> "Chat":
        return cls(conversation.turns, str(conversation.metadata.get("system", "")))


def chat_tokens(tokens: Tokens, chat: Chat, *, prompt: bool = False) -> tuple[int, Iterator[Piece]]:
    """The first token, and the rest. `prompt` ends it where the next reply would begin."""
    opening, *rest = _SLOT.split(_frame(tokens.tokenizer, chat, prompt))
    ids = _template_ids(tokens, opening)
    # Exactly one start token, whether or not the template writes it.
    if tokens.has_own_start and ids[:1] == [tokens.start]:
        del ids[0]
    has_template = bool(ids and tokens.tokenizer.chat_template)
    start = ids.pop(0) if has_template and not tokens.has_own_start else tokens.start

    def pieces() -> Iterator[Piece]:
        yield ids, [UNSPOKEN] * len(ids)
        for space, slot, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            yield from _spoken(tokens, chat, int(slot), space)
            between = _template_ids(tokens, after)
            yield between, [UNSPOKEN] * len(between)

    return start, pieces()


def _spoken(tokens: Tokens, chat: Chat, slot: int, space: str) -> Iterator[Piece]:
    if slot < 0:
        yield from ((ids, [UNSPOKEN] * len(ids)) for ids, _ in tokens.stream(space + chat.system))
        return
    turn = chat.turns[slot]
    # Templates leave reasoning out of the history, and it is not what was said.
    thinking = _THINKING.match(turn.text) if turn.role == ASSISTANT else None
    skipped = thinking.end() if thinking else 0
    base = (slot << TURN_BITS) + skipped
    for ids, offsets in tokens.stream(space + turn.text[skipped:], base - len(space)):
        yield ids, [(max(start, base), max(end, base)) for start, end in offsets]


def _template_ids(tokens: Tokens, text: str) -> list[int]:
    with ONE_TEXT_AT_A_TIME:
        encoded = tokens.tokenizer(text, add_special_tokens=False, split_special_tokens=False)
    return list(encoded.input_ids)


def _frame(tokenizer: Any, chat: Chat, prompt: bool) -> str:
    """Many templates demand that the user begins and the two sides take turns."""
    sides = groupby(
        enumerate(chat.turns), lambda pair: ASSISTANT if pair[1].role == ASSISTANT else USER
    )
    messages = [
        {"role": role, "content": "\n\n".join(_slot(at) for at, _ in run)} for role, run in sides
    ]
    if not messages or messages[0]["role"] != USER:
        messages.insert(0, {"role": USER, "content": ""})
    attempts = [messages]
    if chat.system:
        folded = {"role": USER, "content": f"{_slot(-1)}\n\n{messages[0]['content']}"}
        attempts = [[{"role": SYSTEM, "content": _slot(-1)}, *messages], [folded, *messages[1:]]]
    problem: object = "it leaves out a turn"
    for attempt in attempts:
        try:
            frame = _render(tokenizer, attempt, prompt)
        except TemplateError as error:
            problem = error
            continue
        if len(_SLOT.findall(frame)) == len(chat.turns) + bool(chat.system):
            return frame
    raise ConfigError(f"The model's chat template refuses this conversation ({problem}).")


def _render(tokenizer: Any, messages: list[dict[str, str]], prompt: bool) -> str:
    if not tokenizer.chat_template:
        lines = [f"{message['role'].title()}: {message['content']}" for message in messages]
        return "\n".join(lines + ["Assistant:"] * prompt)
    settings = {"enable_thinking": False, "date_string": _FIXED_DATE, "tokenize": False}
    return str(tokenizer.apply_chat_template(messages, add_generation_prompt=prompt, **settings))


def _slot(number: int) -> str:
    return f"\ue000{number}\ue001"
