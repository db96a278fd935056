"""Results go to standard output. Warnings and errors go to standard error."""

import contextlib
import io
import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from affectscope.core.errors import OutputError
from affectscope.core.safe import one_line

if TYPE_CHECKING:
    from rich.console import Console

_SIGNS = {
    "alert": ("!", "red"),
    "notice": ("*", "yellow"),
    "good": ("+", "green"),
    "info": ("-", ""),
}


_Item = TypeVar("_Item")


class _Outlet(io.RawIOBase):
    """A standard stream that drops what nobody will get, so that a verdict keeps its exit code."""

    def __init__(self, stream: TextIO, is_results: bool) -> None:
        self._raw, self._is_results = getattr(stream.buffer, "raw", stream.buffer), is_results
        self._stream = stream  # which would close its file if it were collected
        self.is_lost = False

    def write(self, data: Any) -> int | None:
        try:
            return len(data) if self.is_lost else self._raw.write(data)
        except OSError as error:
            self.is_lost = True
            # A closed pipe means that its reader has all it wants, as `head` does.
            if self._is_results and not isinstance(error, BrokenPipeError):
                cause = (error.strerror or str(error)).lower()
                raise OutputError(f"Cannot write to standard output: {cause}.") from error
            return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw.fileno()

    def isatty(self) -> bool:
        return self._raw.isatty()


def guard_standard_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115
        outlet = io.BufferedWriter(_Outlet(stream, is_results=name == "stdout"))
        by_line = stream.line_buffering or stream.write_through
        setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, "replace", None, by_line))


def while_wanted(items: Iterable[_Item]) -> Iterator[_Item]:
    """For work that only prints: the command ends quietly once standard output has no reader."""
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    for item in items:
        if isinstance(outlet, _Outlet) and outlet.is_lost:
            sys.exit(0)
        yield item


def terminal() -> "Console":
    """Takes no markup, so that square brackets in users' text stay text."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def show_findings(findings: Iterable[tuple[str, str, str]]) -> None:
    console = terminal()
    for level, headline, detail in findings:
        sign, colour = _SIGNS[level]
        console.print(f"{sign} {one_line(headline)}", style=f"bold {colour}")
        if detail:
            show_detail(detail)


def show_detail(detail: str) -> None:
    console = terminal()
    console.print(textwrap.indent(textwrap.fill(one_line(detail), console.width - 2), "  "))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def tell(message: str) -> None:
    sys.stdout.flush()  # keeps the two in order, and claims no success if this one is full
    print(one_line(message), file=sys.stderr)


def warn(message: str) -> None:
    tell(f"Warning: {message}")


def complain(message: str) -> None:
    with contextlib.suppress(OutputError):  # the first error is the one to report
        sys.stdout.flush()
    tell(f"Error: {one_line(message, 1000)}")
