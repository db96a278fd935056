"""A plain table for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from affectscope.core.safe import one_line


def figures_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], padding: tuple[int, int] = (0, 1)
) -> Table:
    """Names in the first column, and figures in the rest."""
    table = Table(box=box.SIMPLE_HEAD, padding=padding)
    for at, title in enumerate(header):
        table.add_column(_cell(title), justify="right" if at else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text(f"{value:.3f}" if isinstance(value, float) else one_line(str(value), 40))
