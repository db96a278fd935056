"""Workers on Ray Data: one endless dataset of batches, mapped by a pool of actors."""

import asyncio
import functools
import itertools
import logging
import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow
import ray
from ray.data import ActorPoolStrategy, DataContext, Datasource, ReadTask
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from ray.data.block import BlockMetadata

from affectscope.core.errors import ConfigError, WorkerError
from affectscope.scale.reader import NOTHING, Pending
from affectscope.scale.settings import Settings, looks_inside
from affectscope.scale.worker import ONE_THREAD, Worker

_RETRIES = 3


def share_out(
    settings: Settings, resources: Mapping[str, float], workers: int | None
) -> tuple[int, float]:
    """How many workers, and how much of a GPU each has. Each has one CPU."""
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    if not looks_inside(settings) or str(settings.get("device")).lower() == "cpu":
        gpus = 0
    if (workers or 1) > cpus:
        raise ConfigError(f"The cluster has {cpus} CPUs. Add machines, or give fewer --workers.")
    workers = workers or min(gpus or cpus, cpus)
    sharing = -(-workers // gpus) if gpus else 0
    return workers, 100 // sharing / 100 if sharing else 0


class RayPool:
    batch_characters = 200_000

    def __init__(self, settings: Settings, workers: int | None) -> None:
        workers, gpus = share_out(settings, ray.cluster_resources(), workers)
        self.batches_ahead = 4 * workers
        self._tickets = itertools.count()
        self._answers: dict[int, bytes] = {}
        self._feed: Any = ray.remote(num_cpus=0)(_Feed).remote()
        _configure(DataContext.get_current())
        # Asking for no CPU also keeps Ray from fusing the source with one of the actors.
        source = ray.data.read_datasource(_Source(self._feed), override_num_blocks=1, num_cpus=0)
        with warnings.catch_warnings(action="ignore"):  # 2.64 is to drop `max_task_retries`
            answered = source.map_batches(
                _Actor,
                fn_constructor_args=[settings],
                batch_size=None,
                batch_format="pyarrow",
                compute=ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
                num_cpus=1,
                num_gpus=gpus,
                max_task_retries=_RETRIES,
            )
        self._rows = _rows(answered)

    def submit(self, batch: bytes) -> Pending:
        ticket = next(self._tickets)
        self._feed.put.remote(ticket, batch)
        return functools.partial(self._wait, ticket)

    def close(self) -> None:
        """The dataset has no end, and the thread that runs it must not outlive the cluster."""
        for thread in threading.enumerate():
            if isinstance(thread, StreamingExecutor):
                thread.shutdown(force=False)

    def _wait(self, ticket: int) -> bytes:
        try:
            while ticket not in self._answers:
                row = next(self._rows)
                self._answers[row["ticket"]] = row["payload"]
                self._feed.forget.remote(row["ticket"])
        except (ray.exceptions.RayError, ray.exceptions.RpcError) as error:
            cause = str(error).strip().rpartition("\n")[2].rstrip(".")
            raise WorkerError(
                f"Ray gave up: {cause}. Check that every machine has this affectscope, "
                "and memory for its workers."
            ) from error
        return self._answers.pop(ticket)


def _rows(dataset: ray.data.Dataset) -> Iterator[dict[str, Any]]:
    """Block by block, since `iter_rows` fetches ahead, and would wait for batches not yet sent."""
    for bundle in dataset.iter_internal_ref_bundles():
        tables: list[pyarrow.Table] = ray.get(list(bundle.block_refs))
        for table in tables:
            yield from table.to_pylist()


def _configure(context: DataContext) -> None:
    context.target_max_block_size = 1  # hand each row on at once, rather than gather 128 MB
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _row(ticket: int, payload: bytes) -> pyarrow.Table:
    return pyarrow.table(
        {"ticket": [ticket], "payload": pyarrow.array([payload], pyarrow.large_binary())}
    )


class _Feed:
    """Keeps each batch until it is answered, so that the source can be run again if it dies."""

    def __init__(self) -> None:
        self._batches: dict[int, bytes] = {}
        self._arrived: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._asked_up_to = -1

    async def put(self, ticket: int, batch: bytes) -> None:
        self._batches[ticket] = batch
        self._arrived[ticket].set()

    async def get(self, ticket: int) -> bytes:
        if ticket > self._asked_up_to:
            await self._arrived[ticket].wait()
            self._asked_up_to = ticket
        return self._batches.get(ticket, NOTHING)

    async def forget(self, ticket: int) -> None:
        self._batches.pop(ticket, None)
        self._arrived.pop(ticket, None)


class _Source(Datasource):
    def __init__(self, feed: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._feed = feed

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *args: Any, **kwargs: Any) -> list[ReadTask]:
        feed = self._feed

        def rows() -> Iterator[pyarrow.Table]:
            for ticket in itertools.count():
                yield _row(ticket, ray.get(feed.get.remote(ticket)))

        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(rows, unknown)]


class _Actor:
    def __init__(self, settings: Settings) -> None:
        os.environ.update(ONE_THREAD)
        self._worker = Worker(settings)

    def __call__(self, table: pyarrow.Table) -> Iterator[pyarrow.Table]:
        for row in table.to_pylist():
            yield _row(row["ticket"], self._worker.answer(row["payload"]))
