"""Results go to standard output. Progress, warnings and errors go to standard error."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from affectscope.render.safe import one_line

if TYPE_CHECKING:
    from rich.console import Console

_SECONDS_BETWEEN_LINES = 10.0
Advance = Callable[[int, int], None]  # how much is done, and of how much


def terminal(*, stderr: bool = False) -> "Console":
    """Takes no markup, so that square brackets in users' text stay text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def tell(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def warn(message: str) -> None:
    tell(f"Warning: {message}")


def complain(message: str) -> None:
    tell(f"Error: {one_line(message, 1000)}")


@contextlib.contextmanager
def progress(label: str, *, bar: bool = True) -> Iterator[Advance]:
    """A bar at a terminal. In a log, a line now and then."""
    if not (bar and sys.stderr.isatty()):
        yield _occasional_lines(label)
        return
    from rich.progress import Progress

    with Progress(console=terminal(stderr=True), transient=True, redirect_stdout=False) as shown:
        task = shown.add_task(label, total=None)
        yield lambda done, total: shown.update(task, completed=done, total=total or None)


def _occasional_lines(label: str) -> Advance:
    last = time.monotonic()

    def advance(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            tell(f"{label}: {done / total:.0%}" if total else f"{label}...")

    return advance
