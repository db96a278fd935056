"""A local model with seeded sampling, which may also be shown tools' results."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from jinja2 import TemplateError
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from transformers import LogitsProcessorList

from affectscope.activations.loading import memory_explained
from affectscope.activations.model import LanguageModel
from affectscope.activations.templates import Chat, chat_tokens
from affectscope.chat.reply import (
    Message,
    Prompt,
    Reply,
    UnsupportedError,
    as_messages,
    check_sampling,
)
from affectscope.core.devices import quiet_transformers
from affectscope.core.errors import InputError
from affectscope.core.transcript import TOOL, USER, Turn, as_conversation, speech_start

_CANDIDATES = 256  # sampling is among this many of the likeliest tokens


class LocalChat:
    """A prompt and a seed give the same draws alone, in a batch, and under any steering."""

    def __init__(
        self,
        model: Any = None,
        *,
        max_tokens: int = 80,
        temperature: float = 0.7,
        top_p: float = 0.9,
        raw: bool = False,
    ) -> None:
        """`raw` continues a prompt that is a string, where otherwise it is answered."""
        self.raw = raw
        check_sampling(max_tokens, temperature, top_p)
        self.model = LanguageModel.load(model)
        self.max_tokens, self.temperature, self.top_p = max_tokens, temperature, top_p
        tokenizer = self.model.tokens.tokenizer
        stops = getattr(self.model.module.generation_config, "eos_token_id", None)
        known = {tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
        self.stops = sorted(known - {None})

    def reply(self, prompt: Prompt, seed: int = 0) -> Reply:
        return self.replies([prompt], [seed])[0]

    def replies(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> list[Reply]:
        """One batch."""
        rows = [self.prompt_ids(prompt) for prompt in prompts]
        metadata = {
            "model": self.model.name,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "steered": bool(self.model.edits),
            "steering": list(self.model.edits),
        }
        return [
            Reply(
                self._speech(ids),
                tuple(ids),
                tuple(row),
                metadata | {"seed": seed},
            )
            for ids, row, seed in zip(self._generate(rows, seeds), rows, seeds, strict=True)
        ]

    def _speech(self, ids: list[int]) -> str:
        text = str(self.model.tokens.tokenizer.decode(ids, skip_special_tokens=True))
        return (text if self.raw else text[speech_start(text) :]).strip()

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        tokens = self.model.tokens
        if self.raw and isinstance(prompt, str):
            start, pieces = tokens.start, tokens.stream(prompt)
        else:
            conversation = as_conversation(
                [Turn(prompt, USER)] if isinstance(prompt, str) else prompt
            )
            start, pieces = chat_tokens(tokens, Chat.of(conversation), prompt=True)
        ids = [start, *(token for piece, _ in pieces for token in piece)]
        if len(ids) + self.max_tokens > self.model.longest:
            raise InputError(
                f"A prompt of {len(ids):,} tokens and a reply of {self.max_tokens:,} do not fit "
                f"the model's {self.model.longest:,}. Shorten it, or lower --max-tokens."
            )
        return ids

    @torch.no_grad()
    def surprise(self, reply: Reply) -> float | None:
        """The mean negative log-likelihood of a reply's tokens. Perplexity is its exponential."""
        if not reply.token_ids:
            return None
        last = self.model.depth - 1
        states = self.model.states([reply.prompt_ids + reply.token_ids], [last])[last][0]
        logits = self.model.parts.logits(states[len(reply.prompt_ids) - 1 : -1]).cpu()
        return float(cross_entropy(logits, torch.tensor(reply.token_ids)))

    @torch.no_grad()
    def _generate(self, rows: Sequence[list[int]], seeds: Sequence[int]) -> list[list[int]]:
        device, longest = self.model.device, max(map(len, rows))
        ids = torch.tensor([[row[0]] * (longest - len(row)) + row for row in rows], device=device)
        mask = torch.tensor(
            [[0] * (longest - len(row)) + [1] * len(row) for row in rows], device=device
        )
        draws = [torch.Generator().manual_seed(seed) for seed in seeds]

        def force_draws(so_far: Tensor, logits: Tensor) -> Tensor:
            chosen = [self.sample(*pair) for pair in zip(logits.float().cpu(), draws, strict=True)]
            return one_hot(torch.tensor(chosen), logits.shape[1]).log().to(logits)

        with self.model.evaluating(), memory_explained(), quiet_transformers():
            written = self.model.module.generate(
                input_ids=ids,
                attention_mask=mask,
                max_new_tokens=self.max_tokens,
                do_sample=False,
                num_beams=1,
                repetition_penalty=1.0,
                eos_token_id=self.stops or None,
                pad_token_id=self.model.tokens.start,
                logits_processor=LogitsProcessorList([force_draws]),
            )
        replies = written[:, longest:].tolist()
        return [list(takewhile(lambda token: token not in self.stops, row)) for row in replies]

    def sample(self, logits: Tensor, draw: torch.Generator) -> int:
        """Each token has its own noise, so a small change in the odds seldom changes the choice."""
        if not self.temperature:
            return int(logits.argmax())
        noise = torch.rand(len(logits), generator=draw)
        top = (
            (logits.nan_to_num() / self.temperature).softmax(0).topk(min(_CANDIDATES, len(logits)))
        )
        within = top.values.cumsum(0) - top.values < self.top_p
        return int(top.indices[(top.values * within / -noise[top.indices].log()).argmax()])


# The template is filled with these, and never sees users' text, which so cannot forge a turn.
_SLOT = re.compile("\ue000(\\d+)\ue001")


class LocalToolChat(LocalChat):
    """It is also shown tools' results, where its chat template has a place for them."""

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        messages = as_messages(prompt)
        if all(message.get("role") != TOOL for message in messages):
            return super().prompt_ids(prompt)
        tokens, ids = self.model.tokens, []
        for at, piece in enumerate(_SLOT.split(self._frame(messages))):
            if at % 2:
                ids += tokens.encode(messages[int(piece)]["content"])[0]
            else:
                ids += tokens.tokenizer(
                    piece, add_special_tokens=False, split_special_tokens=False
                ).input_ids
        if tokens.has_own_start and ids[0] != tokens.start:
            ids.insert(0, tokens.start)
        if len(ids) + self.max_tokens > self.model.longest:
            raise InputError(f"A prompt of {len(ids):,} tokens does not fit the model. Shorten it.")
        return ids

    def _frame(self, messages: list[Message]) -> str:
        tokenizer = self.model.tokens.tokenizer
        slotted = [_slotted(message, at) for at, message in enumerate(messages)]
        if "tool_calls" not in str(tokenizer.chat_template):
            raise UnsupportedError("The model's chat template has no tools.")
        try:
            frame = tokenizer.apply_chat_template(
                slotted, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise UnsupportedError(f"The model's chat template refuses tools ({error}).") from None
        if not all(message["content"] in frame for message in slotted):
            raise UnsupportedError("The model's chat template leaves out a tool's result.")
        return str(frame)


def _slotted(message: Message, at: int) -> Message:
    slotted = message | {"content": f"\ue000{at}\ue001" if message.get("content") else ""}
    if calls := message.get("tool_calls"):
        # Templates take arguments as a mapping, where OpenAI's shape has them as JSON text.
        slotted["tool_calls"] = [
            call | {"function": (f := call["function"]) | {"arguments": json.loads(f["arguments"])}}
            for call in calls
        ]
    return slotted
