"""A reader whose work is done elsewhere, in batches, and comes back in order."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from affectscope.core.errors import AffectscopeWarning, WorkerError
from affectscope.core.reading import Reader, Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.scale.packing import Packed, pack_conversation, unpack_reading
from affectscope.scale.worker import Answer

NOTHING = pickle.dumps([])  # a batch that only makes a worker load its reader
_TURN_COST = 100  # what any turn costs to read, in characters

Pending = Callable[[], bytes]  # waits for one batch's answer


class Pool(Protocol):
    batch_characters: int
    batches_ahead: int

    def submit(self, batch: bytes) -> Pending: ...


class SpreadReader(Reader):
    """For one thread. It draws its input only a few batches ahead of what was taken from it."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._warned: set[str] = set()
        first = self._answer(pool.submit(NOTHING))
        if first.error:
            raise first.error
        self.name, self.fingerprint = first.name, first.fingerprint

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return next(self.read_turns([Turn(text, role)]))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return (only for (only,) in self.read_conversations(Conversation([t]) for t in turns))

    def read_conversations(self, conversations: Iterable[Conversation]) -> Iterator[list[Reading]]:
        pending: deque[Pending] = deque()
        for batch in _batches(conversations, self._pool.batch_characters):
            pending.append(self._pool.submit(pickle.dumps(batch)))
            if len(pending) > self._pool.batches_ahead:
                yield from self._readings(pending.popleft())
        while pending:
            yield from self._readings(pending.popleft())

    def _readings(self, pending: Pending) -> Iterator[list[Reading]]:
        answer = self._answer(pending)
        if answer.readings and answer.fingerprint != self.fingerprint:
            raise WorkerError(
                f"Workers loaded different readers ({self.fingerprint} and {answer.fingerprint}). "
                "Give all the same affectscope, files and --dtype, and run again."
            )
        for readings in answer.readings:
            yield list(map(unpack_reading, readings))
        if answer.error:
            raise answer.error

    def _answer(self, pending: Pending) -> Answer:
        answer: Answer = pickle.loads(pending())
        for message in answer.warnings:
            if message not in self._warned:  # every worker has the same to say
                self._warned.add(message)
                warnings.warn(message, AffectscopeWarning, stacklevel=2)
        return answer


def _batches(conversations: Iterable[Conversation], characters: int) -> Iterator[list[Packed]]:
    """A conversation stays whole, since a reader may use its context."""
    batch, size = [], 0
    for conversation in conversations:
        batch.append(pack_conversation(conversation))
        size += sum(len(turn.text) + _TURN_COST for turn in conversation.turns) or _TURN_COST
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
