"""Workers on this machine.

Each has pipes of its own. In the standard library's pools they share one, and a worker that is
killed while it writes leaves the parent waiting for ever.
"""

import contextlib
import functools
import itertools
import os
import pickle
import subprocess
import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from affectscope.core.errors import AffectscopeWarning, ConfigError, WorkerError
from affectscope.core.reading import Reader
from affectscope.scale.reader import NOTHING, Pending, SpreadReader
from affectscope.scale.settings import Settings, check_shareable, looks_inside
from affectscope.scale.worker import ONE_THREAD, send

MOST_WORKERS = 256
_COMMAND = [sys.executable, "-Pc", "from affectscope.scale.worker import serve; serve()"]


@contextlib.contextmanager
def process_reader(
    workers: int, name: str | Sequence[str] = "text", **rest: Any
) -> Iterator[Reader]:
    """`load_reader(name, **rest)` in each of `workers` processes, which end with the block."""
    settings = {"name": name, **rest}
    if not 1 <= workers <= MOST_WORKERS:
        raise ConfigError(f"--workers is from 1 to {MOST_WORKERS} on one machine, not {workers}.")
    check_shareable(settings)
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(contextlib.closing(_Process(settings))) for _ in range(workers)
        ]
        # A lens or probe may be fitted on first use: one worker does it, and the rest find it.
        for process in () if looks_inside(settings) else processes[1:]:
            process.submit(NOTHING)
        yield SpreadReader(_Processes(processes))


class _Processes:
    batch_characters = 40_000

    def __init__(self, processes: Sequence["_Process"]) -> None:
        self.batches_ahead = 6 * len(processes)
        self._in_turn = itertools.cycle(processes)

    def submit(self, batch: bytes) -> Pending:
        return next(self._in_turn).submit(batch)


@dataclass
class _Job:
    batch: bytes
    answer: bytes | None = None
    retried: bool = False


class _Process:
    """One worker. If it dies, another takes its place and its unanswered batches."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unanswered: deque[_Job] = deque()
        self._start()

    def submit(self, batch: bytes) -> Pending:
        self._unanswered.append(job := _Job(batch))
        self._send(batch)
        return functools.partial(self._wait, job)

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._answers.close()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _start(self) -> None:
        try:
            self._child = subprocess.Popen(
                _COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C is for the parent, which then ends its workers
            )
        except OSError as error:
            raise WorkerError(f"Cannot start a worker: {error}. Give fewer --workers.") from error
        assert self._child.stdin
        assert self._child.stdout
        self._requests, self._answers = self._child.stdin, self._child.stdout
        for message in (self._settings, *(job.batch for job in self._unanswered)):
            self._send(message)

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a death is dealt with when the answer is due
            send(self._requests, message)

    def _wait(self, job: _Job) -> bytes:
        while job.answer is None:
            try:
                self._unanswered[0].answer = pickle.load(self._answers)
                self._unanswered.popleft()
            except (EOFError, pickle.UnpicklingError):
                self._replace()
        return job.answer

    def _replace(self) -> None:
        self.close()
        if self._unanswered[0].retried:
            raise WorkerError(
                "A worker died twice at the same place, perhaps for lack of memory. "
                "Give fewer --workers, or leave the flag out."
            )
        self._unanswered[0].retried = True
        warnings.warn("A worker died. Another reads its turns.", AffectscopeWarning, stacklevel=2)
        self._start()
