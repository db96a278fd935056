"""A reader whose work is done elsewhere, in batches, and comes back in order."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from affectscope.core.errors import AffectscopeWarning, WorkerError
from affectscope.core.reading import Context, Reader, Reading, runs
from affectscope.core.transcript import Turn
from affectscope.scale.worker import Answer, Packed, pack_run, unpack_reading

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
        self.measures, self.earlier_turns = first.measures, first.earlier_turns

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return next(self.read_turns([Turn(text, role)]))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        pending: deque[Pending] = deque()
        for batch in _batches(turns, self._pool.batch_characters):
            pending.append(self._pool.submit(pickle.dumps(batch)))
            if len(pending) > self._pool.batches_ahead:
                yield from self._readings(pending.popleft())
        while pending:
            yield from self._readings(pending.popleft())

    def _readings(self, pending: Pending) -> Iterator[Reading]:
        answer = self._answer(pending)
        if answer.readings and answer.fingerprint != self.fingerprint:
            raise WorkerError(
                f"Workers loaded different readers ({self.fingerprint} and {answer.fingerprint}). "
                "Give all the same affectscope, files and --dtype, and run again."
            )
        yield from map(unpack_reading, answer.readings)
        if answer.error:
            raise answer.error

    def _answer(self, pending: Pending) -> Answer:
        answer: Answer = pickle.loads(pending())
        for message in answer.warnings:
            if message not in self._warned:  # every worker has the same to say
                self._warned.add(message)
                warnings.warn(message, AffectscopeWarning, stacklevel=2)
        return answer


def _batches(turns: Iterable[tuple[Turn, Context]], characters: int) -> Iterator[list[Packed]]:
    """Turns that follow on from each other stay together, so their context travels once."""
    batch, size = [], 0
    for context, run in runs(turns):
        batch.append(pack_run(context, run))
        size += sum(len(turn.text) + _TURN_COST for turn in run)
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
