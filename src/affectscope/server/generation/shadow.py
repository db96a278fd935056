"""A local model that reads along with one reply of an upstream's."""

import asyncio
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from affectscope.activations.directions import Scores
from affectscope.activations.stepping import STEP_TOKENS, Stepper
from affectscope.chat.stepwise import TokenisedPrompt
from affectscope.core.errors import AffectscopeError
from affectscope.core.transcript import ASSISTANT, USER, Conversation
from affectscope.server.generation.frames import Inner
from affectscope.server.generation.host import Host
from affectscope.server.wire import log


class Shadow:
    """It gives None from where the text outgrows its context, or the model fails."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._stepper: Stepper | None = Stepper(host.model, host.vectors, writes=False)

    async def prompt(self, conversation: Conversation) -> Inner | None:
        try:
            prompt = await asyncio.to_thread(TokenisedPrompt.of, self._host.model, conversation)
        except AffectscopeError as error:
            self._give_up(error)
            return None
        scores = await self._read(prompt.ids)
        return None if scores is None else self._host.inner(scores[prompt.asked], USER, "shadow")

    async def spans(self, texts: Sequence[str]) -> list[Inner | None]:
        encode = self._host.model.tokens.encode
        rows = await asyncio.to_thread(lambda: [encode(text)[0] for text in texts])
        if (scores := await self._read(list(chain.from_iterable(rows)))) is None:
            return [None] * len(texts)
        parts = np.split(scores, list(accumulate(map(len, rows)))[:-1])
        return [self._host.inner(p, ASSISTANT, "shadow") if len(p) else None for p in parts]

    async def _read(self, ids: list[int]) -> Scores | None:
        if self._stepper and self._stepper.length + len(ids) > self._host.model.longest:
            self._stepper = None
        if not (self._stepper and ids):
            return None
        try:
            parts = [
                await self._host.step(self._stepper.feed, ids[at : at + STEP_TOKENS])
                for at in range(0, len(ids), STEP_TOKENS)
            ]
        except AffectscopeError as error:
            self._give_up(error)
            return None
        return np.concatenate(parts)

    def _give_up(self, error: AffectscopeError) -> None:
        log.warning("The shadow left a reply to the text reader. %s", error)
        self._stepper = None
