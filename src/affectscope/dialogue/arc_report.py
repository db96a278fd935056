"""The arcs of books, at a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from affectscope.core.marks import excerpt
from affectscope.core.safe import one_line
from affectscope.core.tables import figures_table
from affectscope.dialogue.arcs import Arc, ReadPassage, darkness

_EXCERPT = 220
_LEAST_RANGE = 0.05  # so that a flat curve is not blown up into drama


def show_arcs(console: Console, arcs: Sequence[Arc]) -> None:
    for arc in arcs:
        _show_arc(console, arc)
    rows = [
        (f"{place}. {arc.book.title}", f"{arc.darkness['score']:+.3f}", _interval(arc))
        for place, arc in enumerate(arcs, 1)
    ]
    console.print(figures_table(["darkest first", "darkness", "95% interval"], rows))


def _interval(arc: Arc) -> str:
    low, high = arc.darkness["low"], arc.darkness["high"]
    return "too short" if low is None else f"{low:+.3f} to {high:+.3f}"


def _show_arc(console: Console, arc: Arc) -> None:
    facts = [f"{arc.words:,} words", f"{len(arc.chapters) or 'no'} chapters"]
    facts += [f"{count:,} passages unscored ({cause})" for cause, count in arc.unscored.items()]
    console.print(Text.assemble((one_line(arc.book.title, 100), "bold"), "  ", ", ".join(facts)))
    blocks = "▁▂▃▄▅▆▇█" if console.encoding.startswith("utf") else "_.-=+*#@"
    width = min(max(console.width - 32, 10), 100)
    for name, curve in arc.curves.items():
        low, high = min(curve), max(curve)
        scale = (len(blocks) - 1) / max(high - low, _LEAST_RANGE)
        picks = (curve[at * (len(curve) - 1) // (width - 1)] for at in range(width))
        line = "".join(blocks[round((value - low) * scale)] for value in picks)
        console.print(
            Text.assemble(f"  {name:<11}", (line, "cyan"), (f"  {low:+.2f} to {high:+.2f}", "dim"))
        )
    for title, style, passages in (
        ("Darkest", "red", arc.darkest),
        ("Brightest", "green", arc.brightest),
    ):
        console.print(Text(f"\n  {title}", f"bold {style}"))
        for passage in passages:
            console.print(Padding(_quoted(passage), (0, 0, 0, 4), expand=False))
    if arc.patterns:
        rates = ", ".join(f"{name} {found['rate']:g}" for name, found in arc.patterns.items())
        line_of_rates = Text.assemble(("Patterns in 10,000 words: ", "bold"), rates)
        console.print(Padding(line_of_rates, (1, 0, 0, 2), expand=False))
    console.print()


def _quoted(one: ReadPassage) -> Text:
    text, dark = one.passage.text, darkness(one.reading)
    start, end = excerpt(text, one.reading, "negative" if dark > 0 else "", "valence", _EXCERPT)
    place = ", ".join(filter(None, [one_line(one.passage.chapter, 40), f"{one.position:.0%} in"]))
    quote = "…" * (start > 0) + one_line(text[start:end]) + "…" * (end < len(text))
    return Text.assemble((f"{dark:+.2f} {place}: ", "dim"), quote)
