"""Frames for a reply that is written elsewhere. Its tokens never wait for them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING

from affectscope.core.reading import Reader
from affectscope.server.generation.engine import DONE, Chunk, Events, ReplyRequest, choices_of
from affectscope.server.generation.frames import Frame, Framer

if TYPE_CHECKING:
    from affectscope.server.generation.host import Shadow

_AHEAD = 64  # events that may wait for a slow client, before the upstream waits too


class Follower:
    """Where there is no shadow, or it cannot read on, the frames are of the words."""

    def __init__(self, request: ReplyRequest, words: Reader, shadow: "Shadow | None") -> None:
        self._request, self._framer, self._shadow = request, Framer(words), shadow

    async def prompt(self) -> Frame:
        inner = await self._shadow.prompt(self._request.conversation) if self._shadow else None
        return await asyncio.to_thread(self._framer.prompt, self._request.last_said, inner)

    async def spans(self, texts: Sequence[str]) -> list[Frame]:
        inners = await self._shadow.spans(texts) if self._shadow else [None] * len(texts)
        pairs = zip(texts, inners, strict=True)
        return [await asyncio.to_thread(self._framer.span, *pair) for pair in pairs]


async def followed(chunks: AsyncGenerator[Chunk], follower: Follower, every: int) -> Events:
    """The chunks as they come, and frames as they are ready. The closing chunks stay last."""
    merge = _Merge(chunks, follower, every)
    try:
        while (event := await merge.out.get()) is not DONE:
            if isinstance(event, Exception):
                raise event
            yield event
        yield DONE
    finally:
        await merge.stop()


class _Merge:
    def __init__(self, chunks: AsyncGenerator[Chunk], follower: Follower, every: int) -> None:
        self.out: asyncio.Queue[Chunk | Frame | Exception] = asyncio.Queue(_AHEAD)
        self._spans: asyncio.Queue[str | None] = asyncio.Queue()
        self._begun = asyncio.Event()  # a frame's chunk takes its id from the upstream's
        self._framing = asyncio.create_task(self._frame(follower))
        self._relaying = asyncio.create_task(self._relay(chunks, every))

    async def stop(self) -> None:
        self._framing.cancel()
        self._relaying.cancel()
        await asyncio.gather(self._framing, self._relaying, return_exceptions=True)

    async def _frame(self, follower: Follower) -> None:
        await self._begun.wait()
        await self.out.put(await follower.prompt())
        waiting: list[str | None] = []
        while None not in waiting:
            # All that has piled up is read in one pass, which is how a shadow catches up.
            waiting = [await self._spans.get()]
            waiting += [self._spans.get_nowait() for _ in range(self._spans.qsize())]
            for frame in await follower.spans([text for text in waiting if text]):
                await self.out.put(frame)

    async def _relay(self, chunks: AsyncGenerator[Chunk], every: int) -> None:
        try:
            async with contextlib.aclosing(chunks):
                closing = await self._pass_on(chunks, every)
            self._begun.set()
            self._spans.put_nowait(None)
            await self._framing
            for chunk in closing:
                await self.out.put(chunk)
        except Exception as error:
            await self.out.put(error)

    async def _pass_on(self, chunks: AsyncGenerator[Chunk], every: int) -> list[Chunk]:
        """All but the closing chunks, which it returns."""
        pieces: list[str] = []
        closing: list[Chunk] = []
        async for chunk in chunks:
            if chunk.is_closing or (closing and not chunk.tokens):
                closing.append(chunk)
                continue
            for passed in (*closing, chunk):
                await self.out.put(passed)
            closing.clear()
            if choices_of(chunk.data):
                self._begun.set()
            pieces += filter(None, [chunk.text])
            if len(pieces) == every:
                self._spans.put_nowait("".join(pieces))
                pieces.clear()
        self._spans.put_nowait("".join(pieces))
        return closing
