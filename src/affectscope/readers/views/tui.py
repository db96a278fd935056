"""A full-screen view: the text coloured by mood, above a chart of the shares along it."""

import re
from bisect import bisect_left, bisect_right
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Static

from affectscope.core.reading import Part, Reading
from affectscope.core.safe import one_line, printable
from affectscope.readers.views.moods import (
    NEUTRAL,
    leading_mood,
    mean_shares,
    mood_colours,
    passages,
)

_LEVELS = " ▁▂▃▄▅▆▇█"
_MOST_MOODS = 10
_NAME_WIDTH = 14


class Page(ScrollView, can_focus=True):
    """Only the lines in view are drawn, so a novel scrolls as fast as a note."""

    def __init__(self, text: str, parts: list[Part], colours: dict[str, str]) -> None:
        super().__init__()
        self._text = printable(text).replace("\t", " ")
        self._parts, self._colours = parts, colours
        self._rows: list[tuple[int, int]] = []

    def on_resize(self) -> None:
        width = max(self.size.width - 4, 10)  # room for the scroll bar, and for a wide emoji
        line = re.compile(rf".{{0,{width}}}(?:\n|\Z| )|.{{{width}}}")
        self._rows = [match.span() for match in line.finditer(self._text) if match[0]]
        self.virtual_size = Size(width, len(self._rows))

    def parts_within(self, first_row: int, last_row: int) -> list[Part]:
        rows = self._rows[first_row : last_row + 1]
        if not rows:
            return []
        first = bisect_right(self._parts, rows[0][0], key=lambda part: part.end)
        return self._parts[
            first : bisect_left(self._parts, rows[-1][1], key=lambda part: part.start)
        ]

    def render_line(self, y: int) -> Strip:
        row = self.scroll_offset.y + y
        if row >= len(self._rows):
            return Strip.blank(self.size.width, self.rich_style)
        start, end = self._rows[row]
        line = Text(self._text[start:end].rstrip("\n"))
        for part in self.parts_within(row, row):
            if (mood := leading_mood(part.reading)) != NEUTRAL:
                line.stylize(
                    self._colours.get(mood, ""), max(part.start - start, 0), part.end - start
                )
        strip = Strip(line.render(self.app.console)).apply_style(self.rich_style)
        return strip.adjust_cell_length(self.size.width, self.rich_style)


class MoodApp(App[None]):
    CSS = (
        "Page { padding: 0 1; overflow-x: hidden } Static { border-top: solid gray; padding: 0 1 }"
    )
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q,escape,ctrl+c", "quit"),
        ("j", "move(1)"),
        ("k", "move(-1)"),
        ("space", "move(20)"),
    ]

    def __init__(self, text: str, reading: Reading) -> None:
        super().__init__()
        self._reading, self._parts = reading, reading.tokens or reading.sentences
        overall = mean_shares(self._parts)
        colours = mood_colours(overall)
        charted = sorted(overall, key=lambda name: -overall[name])[:_MOST_MOODS]
        self._colours = {name: colour for name, colour in colours.items() if name in charted}
        self._columns: dict[int, list[tuple[int, int, dict[str, float]]]] = {}
        self._page, self._chart = Page(text, self._parts, colours), Static()

    def compose(self) -> ComposeResult:
        yield self._page
        yield self._chart

    def on_mount(self) -> None:
        self._page.focus()
        for changing in ("scroll_y", "virtual_size"):
            self.watch(self._page, changing, self._draw_chart)

    def action_move(self, lines: int) -> None:
        self._page.scroll_relative(y=lines, animate=False)

    def _draw_chart(self) -> None:
        top = round(self._page.scroll_y)
        in_view = self._page.parts_within(top, top + self._page.size.height - 1)
        shares, columns = mean_shares(in_view), self._chart_columns()
        lines = []
        for name, colour in self._colours.items():
            levels = "".join(_LEVELS[round(row.get(name, 0.0) * 8)] for _, _, row in columns)
            label = f"{one_line(name, _NAME_WIDTH - 1):<{_NAME_WIDTH}}"
            lines.append(Text.assemble((label + levels, colour), f" {shares.get(name, 0.0):4.0%}"))
        low, high = (in_view[0].start, in_view[-1].end) if in_view else (0, 0)
        marker = "".join("━" if start < high and end > low else "·" for start, end, _ in columns)
        lines.append(Text(f"{'in view':<{_NAME_WIDTH}}{marker}"))
        mood, intensity = one_line(leading_mood(self._reading)), self._reading.intensity or 0.0
        verdict = f"Overall: {mood}, intensity {intensity:.2f}."
        lines.append(Text(f"{verdict} Arrows or space scroll, q quits.", "dim"))
        self._chart.update(Text("\n").join(lines))

    def _chart_columns(self) -> list[tuple[int, int, dict[str, float]]]:
        width = max(self.size.width - _NAME_WIDTH - 8, 4)
        if width not in self._columns:
            runs = [(r[0].start, r[-1].end, mean_shares(r)) for r in passages(self._parts, width)]
            self._columns[width] = [runs[at * len(runs) // width] for at in range(width) if runs]
        return self._columns[width]
