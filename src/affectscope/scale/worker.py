"""What runs in each worker: one reader, loaded once, that answers packed batches."""

import dataclasses
import gc
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from operator import attrgetter
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from affectscope.core.errors import AffectscopeError, AffectscopeWarning
from affectscope.core.reading import Context, Evidence, Part, Pattern, Reader, Reading, in_order
from affectscope.core.transcript import Turn
from affectscope.readers.registry import load_reader
from affectscope.scale.settings import Settings, unpacked

# The workers fill the cores already.
ONE_THREAD = dict.fromkeys(
    ("AFFECTSCOPE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"
)

# Turns and readings travel as plain tuples, which pickle several times faster than classes.
Packed = tuple[Any, ...]

_LISTS = ("patterns", "evidence", "sentences", "tokens")
_PLAIN = [field.name for field in dataclasses.fields(Reading) if field.name not in _LISTS]
_plain_values = attrgetter(*_PLAIN)


def pack_run(context: Context, turns: Sequence[Turn]) -> Packed:
    """Turns that follow on from `context`. Their metadata stays with the caller."""
    said = [(turn.text, turn.role) for turn in (*context.earlier, *turns)]
    return said, len(context.earlier), context.system


def unpack_run(packed: Packed, earlier_turns: int) -> Iterator[tuple[Turn, Context]]:
    said, first, system = packed
    turns = [Turn(*turn) for turn in said]
    return in_order(turns[first:], Context(tuple(turns[:first]), system), earlier_turns)


def pack_reading(reading: Reading) -> Packed:
    return (
        _plain_values(reading),
        list(map(tuple, reading.patterns)),
        list(map(tuple, reading.evidence)),
        [(start, end, pack_reading(part)) for start, end, part in reading.sentences],
        [(start, end, pack_reading(part)) for start, end, part in reading.tokens],
    )


def unpack_reading(packed: Packed) -> Reading:
    plain, patterns, evidence, sentences, tokens = packed
    return Reading(
        **dict(zip(_PLAIN, plain, strict=True)),
        patterns=list(map(Pattern._make, patterns)),
        # A reply has dozens of these, and this way runs no Python code for each.
        evidence=list(map(tuple.__new__, repeat(Evidence), evidence)),
        sentences=[Part(start, end, unpack_reading(part)) for start, end, part in sentences],
        tokens=[Part(start, end, unpack_reading(part)) for start, end, part in tokens],
    )


class Answer(NamedTuple):
    name: str
    fingerprint: str
    measures: frozenset[str]
    earlier_turns: int
    readings: list[Packed]  # for each turn, up to the one that failed
    warnings: list[str]
    error: AffectscopeError | None


class Worker:
    def __init__(self, settings: Settings) -> None:
        gc.set_threshold(50_000)  # readings hold no cycles
        self._settings = settings
        self._reader: Reader | None = None

    def answer(self, batch: bytes) -> bytes:
        """A pickled `Answer`. A user's mistake travels in it, to be raised by the caller."""
        readings: list[Packed] = []
        about: tuple[str, str, frozenset[str], int] = "", "", frozenset(), 0
        error = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", AffectscopeWarning)
            try:
                reader = self._loaded()
                about = reader.name, reader.fingerprint, reader.measures, reader.earlier_turns
                runs = (unpack_run(run, reader.earlier_turns) for run in pickle.loads(batch))
                for reading in reader.read_in_context(chain.from_iterable(runs)):
                    readings.append(pack_reading(reading))
            except AffectscopeError as mistake:
                error = mistake
        said = [str(warning.message) for warning in caught]
        return pickle.dumps(Answer(*about, readings, said, error))

    def _loaded(self) -> Reader:
        if self._reader is None:
            with unpacked(self._settings) as settings:
                self._reader = load_reader(**settings)
        return self._reader


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve() -> None:
    """Take settings and then batches from standard input, and answer on standard output."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the answers
    inbox: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)  # the parent has gone, even in the middle of a batch

    # With a thread for each pipe, neither side waits on a full one.
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    threading.Thread(target=listen, daemon=True).start()
    worker, sender = Worker(inbox.get()), ThreadPoolExecutor(1)
    while True:
        sender.submit(send, answers, worker.answer(inbox.get()))
