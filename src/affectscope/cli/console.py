"""Results go to standard output. Warnings and errors go to standard error."""

import json
import sys
from typing import TYPE_CHECKING

from affectscope.render.safe import one_line

if TYPE_CHECKING:
    from rich.console import Console


def terminal() -> "Console":
    """Takes no markup, so that square brackets in users' text stay text."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def tell(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def warn(message: str) -> None:
    tell(f"Warning: {message}")


def complain(message: str) -> None:
    tell(f"Error: {one_line(message, 1000)}")
