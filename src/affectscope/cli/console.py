"""Results go to standard output. Warnings and errors go to standard error."""

import json
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from affectscope.core.safe import one_line

if TYPE_CHECKING:
    from rich.console import Console

_SIGNS = {
    "alert": ("!", "red"),
    "notice": ("*", "yellow"),
    "good": ("+", "green"),
    "info": ("-", ""),
}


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
    print(one_line(message), file=sys.stderr)


def warn(message: str) -> None:
    tell(f"Warning: {message}")


def complain(message: str) -> None:
    tell(f"Error: {one_line(message, 1000)}")
