"""Frames for a reply that is written elsewhere. Its tokens never wait for them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING

from affectscope.reading import Reader
from affectscope.server.engine import DONE, Ask, Chunk, Events
from affectscope.server.frames import Frame, Framer
from affectscope.server.relay import choices_of

if TYPE_CHECKING:
    from affectscope.server.shadow import Shadow

_AHEAD = 64  # events that may wait for a slow client, before the upstream waits too


class Follower:
    """Where there is no shadow, or it cannot read on, the frames are of the words."""

    def __init__(self, ask: Ask, words: Reader, shadow: "Shadow | None") -> None:
        self._ask, self._framer, self._shadow = ask, Framer(words), shadow

    async def prompt(self) -> Frame:
        inner = await self._shadow.prompt(self._ask.conversation) if self._shadow else None
        return await asyncio.to_thread(self._framer.prompt, self._ask.last_said, inner)

    async def spans(self, texts: Sequence[str]) -> list[Frame]:
        inners = await self._shadow.spans(texts) if self._shadow else [None] * len(texts)
        pairs = zip(texts, inners, strict=True)
        return [await asyncio.to_thread(self._framer.span, *pair) for pair in pairs]


async def followed(chunks: AsyncGenerator[Chunk], follower: Follower, every: int) -> Events:
    """The chunks as they come, and frames as they are ready. The closing chunks stay last."""
    out: asyncio.Queue[Chunk | Frame | Exception] = asyncio.Queue(_AHEAD)
    spans: asyncio.Queue[str | None] = asyncio.Queue()
    begun = asyncio.Event()  # a frame's chunk takes its id from the upstream's

    async def frame() -> None:
        await begun.wait()
        await out.put(await follower.prompt())
        while True:
            # All that has piled up is read in one pass, which is how a shadow catches up.
            waiting = [await spans.get(), *(spans.get_nowait() for _ in range(spans.qsize()))]
            for made in await follower.spans([text for text in waiting if text]):
                await out.put(made)
            if waiting[-1] is None:
                return

    async def relay() -> None:
        pieces: list[str] = []
        closing: list[Chunk] = []
        async for chunk in chunks:
            ends = chunk is DONE or any(one.get("finish_reason") for one in choices_of(chunk.data))
            if not chunk.tokens and (
                ends or closing or (chunk.data.get("usage") and begun.is_set())
            ):
                closing.append(chunk)
                continue
            for passed in (*closing, chunk):
                await out.put(passed)
            closing.clear()
            if choices_of(chunk.data):
                begun.set()
            pieces += filter(None, [chunk.text])
            if len(pieces) == every:
                spans.put_nowait("".join(pieces))
                pieces.clear()
        begun.set()
        spans.put_nowait("".join(pieces))
        spans.put_nowait(None)
        await framing
        for chunk in closing:
            await out.put(chunk)

    async def reporting() -> None:
        try:
            async with contextlib.aclosing(chunks):
                await relay()
        except Exception as error:
            await out.put(error)

    framing, relaying = asyncio.create_task(frame()), asyncio.create_task(reporting())
    try:
        while (event := await out.get()) is not DONE:
            if isinstance(event, Exception):
                raise event
            yield event
        yield DONE
    finally:
        framing.cancel()
        relaying.cancel()
        await asyncio.gather(framing, relaying, return_exceptions=True)
