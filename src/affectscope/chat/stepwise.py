"""A local model's reply a token at a time, with each token's scores from the same pass."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from affectscope.activations.directions import Scores
from affectscope.activations.model import LanguageModel
from affectscope.activations.stepping import STEP_TOKENS, Stepper
from affectscope.activations.templates import TURN_BITS, Chat, chat_tokens
from affectscope.chat.local import LocalChat
from affectscope.core.transcript import USER, Conversation

_BROKEN = "\ufffd"  # what part of a character decodes to


class TokenisedPrompt(NamedTuple):
    ids: list[int]
    asked: list[int]  # the places of the user's last message; else the last place

    @classmethod
    def of(cls, model: LanguageModel, conversation: Conversation) -> "TokenisedPrompt":
        start, pieces = chat_tokens(model.tokens, Chat.of(conversation), prompt=True)
        ids, turns = [start], [-1]
        for more, offsets in pieces:
            ids += more
            turns += [first >> TURN_BITS for first, _ in offsets]
        users = [at for at, turn in enumerate(conversation.turns) if turn.role == USER]
        asked = [at for at, turn in enumerate(turns) if users and turn == users[-1]]
        return cls(ids, asked or [len(ids) - 1])

    def parts(self) -> list[list[int]]:
        return [self.ids[at : at + STEP_TOKENS] for at in range(0, len(self.ids), STEP_TOKENS)]


class Step(NamedTuple):
    """A token has a state only once it is fed back, so its scores come a step after its text."""

    scores: Scores | None = None  # of the user's last message at first, then of the token before
    text: str = ""
    finish: str | None = None  # "stop" or "length", on the last step


def write(
    chat: LocalChat,
    prompt: TokenisedPrompt,
    vectors: Mapping[int, Tensor],
    seed: int = 0,
    stops: Sequence[str] = (),
) -> Iterator[Step]:
    """Each `next` is one pass of the model. The draws are those of `chat.reply`."""
    stepper = Stepper(chat.model, vectors)
    read: list[Scores] = []
    for part in prompt.parts():
        if read:
            yield Step()
        read.append(stepper.feed(part))
    scores = np.concatenate(read)[prompt.asked]
    draw, spelling = torch.Generator().manual_seed(seed), Spelling(chat.model.tokens.tokenizer)
    stopper, finish = Stopper(stops), "length"
    for left in reversed(range(chat.max_tokens)):
        if (token := chat.sample(stepper.logits, draw)) in chat.stops:
            finish = "stop"
            break
        yield Step(scores, stopper.let_through(spelling.add(token)))
        scores = stepper.feed([token], last=stopper.stopped or not left)
        if stopper.stopped:
            break
    rest = stopper.let_through(spelling.rest()) + stopper.held
    yield Step(scores, rest, "stop" if stopper.stopped else finish)


class Spelling:
    """Tokens to text, in whole characters."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer.backend_tokenizer
        self._before: list[int] = []  # some tokenizers spell a token by what it follows
        self._waiting: list[int] = []

    def add(self, token: int) -> str:
        self._waiting.append(token)
        text = self._unsaid()
        if not text or text.endswith(_BROKEN):
            return ""
        self._before, self._waiting = self._waiting, []
        return text

    def rest(self) -> str:
        """What still waits, less a character that was cut short."""
        return self._unsaid().rstrip(_BROKEN)

    def _unsaid(self) -> str:
        decode = self._tokenizer.decode
        return str(decode(self._before + self._waiting)[len(decode(self._before)) :])


class Stopper:
    """Holds back whatever may be the beginning of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = list(filter(None, stops))
        self.held, self.stopped = "", False

    def let_through(self, more: str) -> str:
        if self.stopped:
            return ""
        text = self.held + more
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.held, self.stopped = "", True
            return text[: min(found)]
        cut = next(
            (at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stops)),
            len(text),
        )
        self.held = text[cut:]
        return text[:cut]
