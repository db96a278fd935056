"""A local model that is also shown tools' results, where its chat template has a place for them."""

import json
import re

from jinja2 import TemplateError

from affectscope.chat.local import LocalChat
from affectscope.chat.reply import Message, Prompt, UnsupportedError, as_messages
from affectscope.core.errors import InputError
from affectscope.core.transcript import TOOL

# The template is filled with these, and never sees users' text, which so cannot forge a turn.
_SLOT = re.compile("\ue000(\\d+)\ue001")


class LocalToolChat(LocalChat):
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
