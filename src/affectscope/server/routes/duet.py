"""Two shipped personas, live."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from fastapi import APIRouter, Request, Response
from pydantic import Field, field_validator

from affectscope.chat.reply import ChatError, Prompt, Reply, as_messages, ran_out
from affectscope.dialogue.duet import MAX_TOKENS, TEMPERATURE, Duet
from affectscope.dialogue.persona import load_persona, shipped_personas
from affectscope.server.generation.engine import Completion, ReplyRequest, speech_of, whole_choices
from affectscope.server.generation.replies import Replies
from affectscope.server.layout import layout
from affectscope.server.routes.common import Body
from affectscope.server.service import Served
from affectscope.server.wire import EventStream, aep_event

PATH = "/api/v1/duet"
router = APIRouter(tags=["Duet"])


class DuetRequest(Body):
    first: str
    second: str
    scenario: str = Field(max_length=1000)
    turns: int = Field(default=8, ge=1, le=40)
    seed: int = Field(default=0, ge=0)
    nudge: str | None = Field(default=None, max_length=1000)
    candidates: int = Field(default=1, ge=1, le=8)
    max_tokens: int = Field(default=MAX_TOKENS, ge=1, le=4096, description="For each line.")

    @field_validator("first", "second")
    @classmethod
    def _shipped(cls, name: str) -> str:
        if name.lower() not in shipped_personas():
            raise ValueError(f"Choose among {', '.join(shipped_personas())}")
        return name


@router.post(PATH)
async def duet(given: DuetRequest, request: Request, service: Served) -> Response:
    """A scene as Server-Sent Events: line, error, and last done."""
    service.replies.check_room()
    chat = _Writer(service.replies, request.state.tenant, given.max_tokens)
    scene = Duet(
        load_persona(given.first),
        load_persona(given.second),
        chat=chat,
        reader=service.words,
        policy=service.settings.policy,
        **given.model_dump(exclude={"first", "second", "max_tokens"}),
    )
    return EventStream(_written(scene, chat))


async def _written(scene: Duet, chat: "_Writer") -> AsyncGenerator[bytes]:
    # Its own thread, since it waits on replies, which need the shared ones.
    thread, lines = ThreadPoolExecutor(1, "duet"), iter(scene)
    try:
        while line := await asyncio.wrap_future(thread.submit(lambda: next(lines, None))):
            shown = await asyncio.to_thread(layout, line.step.text) if line.step else None
            yield aep_event("line", **line.to_dict(), layout=shown)
        yield aep_event("done")
    finally:
        chat.stop()
        thread.shutdown(wait=False)


class _Writer:
    """A `ChatModel` for another thread, whose replies take their turn with everyone's."""

    def __init__(self, replies: Replies, tenant: str | None, max_tokens: int) -> None:
        self._replies, self._tenant, self._loop = replies, tenant, asyncio.get_running_loop()
        self._max_tokens = max_tokens
        self._lock, self._stopped = threading.Lock(), False
        self._pending: Future[Completion] = Future()

    def reply(self, prompt: Prompt, seed: int = 0) -> Reply:
        sampling = {"max_tokens": self._max_tokens, "temperature": TEMPERATURE, "seed": seed}
        body = {"messages": as_messages(prompt), **sampling}
        wanted = ReplyRequest(
            body, PATH, self._tenant, every=None, is_fiction=True, ours=(*sampling,)
        )
        with self._lock:
            if self._stopped:
                raise ChatError("The duet was stopped.")
            self._pending = asyncio.run_coroutine_threadsafe(
                self._replies.whole(wanted), self._loop
            )
        answer = self._pending.result().body
        return Reply(speech_of(answer), is_cut=ran_out(whole_choices(answer)[0].finish_reason))

    def replies(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> list[Reply]:
        return list(map(self.reply, prompts, seeds))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._pending.cancel()
