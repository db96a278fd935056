"""How long work shows that it is moving, on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_SECONDS_BETWEEN_LINES = 10.0
_ITEMS_BETWEEN_REPORTS = 16
_Item = TypeVar("_Item")
Advance = Callable[[int, int], None]  # how much is done, and of how much


def unwatched(done: int, total: int) -> None:
    """The `Advance` for work that nobody watches."""


@contextlib.contextmanager
def progress(label: str, *, bar: bool = True) -> Iterator[Advance]:
    """A bar at a terminal. In a log, a line now and then."""
    if not (bar and sys.stderr.isatty()):
        yield _occasional_lines(label)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as shown:
        task = shown.add_task(label, total=None)
        yield lambda done, total: shown.update(task, completed=done, total=total or None)


def reporting(items: Iterable[_Item], report: Callable[[], None]) -> Iterator[_Item]:
    """The items, with a call of `report` before the first and then after every few."""
    for count, item in enumerate(items):
        if count % _ITEMS_BETWEEN_REPORTS == 0:
            report()
        yield item


def _occasional_lines(label: str) -> Advance:
    last = time.monotonic()

    def advance(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"{label}: {done / total:.0%}" if total else f"{label}...", file=sys.stderr)

    return advance
