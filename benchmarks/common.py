"""What the benchmarks share: the held-out cases, timing, and Markdown tables."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from recipes import corpora

CASES = Path(__file__).with_name("cases")


def cases(name: str) -> list[dict[str, str]]:
    return corpora.tsv(CASES / f"{name}.tsv")


def data_folder() -> Path:
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("Give the folder of public data, laid out as recipes/README.md says.")
    return Path(sys.argv[1])


def pearson(first: ArrayLike, second: ArrayLike) -> float:
    return float(np.corrcoef(np.asarray(first), np.asarray(second))[0, 1])


def best_times(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each job's least seconds. They take turns, so that a busy moment hits all alike."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, times in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
    return [min(times) for times in seconds]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("|", " | ".join(header), "|")
    print("|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
    print()
