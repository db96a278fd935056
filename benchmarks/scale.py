"""Two workers against one, and what a turn costs: python -m benchmarks.scale DATA"""

import compileall
import functools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import affectscope
from affectscope.cli import run
from affectscope.inputs import Log
from benchmarks.common import best_times, data_folder, print_table
from benchmarks.main_job import write_log

TURNS = 20_000  # so that start-up is a small part of a run


def _score(log: Path, reader: str, workers: int) -> list[str]:
    return ["score", str(log), "--reader", reader, "--workers", str(workers), "-o", f"{log}.out"]


def _command(arguments: list[str]) -> None:
    command = [sys.executable, "-m", "affectscope", *arguments]
    one_thread = os.environ | {"AFFECTSCOPE_THREADS": "1"}
    subprocess.run(command, check=True, capture_output=True, env=one_thread)


def _cpu_seconds(arguments: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    _command(arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _parent_seconds(arguments: list[str]) -> float:
    start = time.process_time()
    run(arguments)
    return time.process_time() - start


def main(data: Path, folder: Path) -> None:
    # Distinct turns, since a repeat would come from a reader's cache.
    tiny, once, long = (write_log(folder / f"{n}.jsonl", data, n) for n in (2, 1000, TURNS))
    lengths = [len(turn.text) for talk in Log([once]) for turn in talk.turns]
    compileall.compile_dir(Path(affectscope.__file__).parent, quiet=1)

    jobs = (functools.partial(_command, _score(long, "rules", workers)) for workers in (1, 2))
    one, two = best_times(*jobs, rounds=2)
    job = f"`score`, rules, {TURNS:,} turns"
    print_table(["job", "one worker, s", "two workers, s", "speed"], [[job, one, two, one / two]])

    rows = []
    for reader in ("rules", "text"):
        start_up, alone = (_cpu_seconds(_score(log, reader, 1)) for log in (tiny, once))
        _parent_seconds(_score(tiny, reader, 2))  # for its imports
        parent = _parent_seconds(_score(once, reader, 2))
        each = [1000 * seconds / len(lengths) for seconds in (alone - start_up, parent)]
        rows.append([reader, *each, start_up])
    print(f"CPU seconds. A turn has {sum(lengths) / len(lengths):.0f} characters on average.\n")
    print_table(["reader", "1,000 turns", "the parent's part, with workers", "start-up"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(data_folder(), Path(scratch))
