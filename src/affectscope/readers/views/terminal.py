"""One reading, for a person at a terminal."""

from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.text import Text

from affectscope.core.marks import NOTICEABLE, runs
from affectscope.core.reading import AT_REST, FAULT_PREFIX, SIGNED_DIMENSIONS, Reading
from affectscope.core.safe import one_line
from affectscope.readers.views.moods import mood_colours

_LONGEST_SHOWN = 3000
_LISTED_EVIDENCE = 6
_SMALLEST_SHARE = 0.05
_LIKELY = 0.2  # a fault that is less likely than this is not shown
_STYLES = {"": "", "positive": "green", "negative": "red", "other": "yellow"}
_BAD_WHEN_HIGH = frozenset({"irritation", "deference"})


def show_reading(console: Console, text: str, reading: Reading) -> None:
    if reading.unscored:
        console.print(Text.assemble(("Unscored", "bold yellow"), f": {reading.unscored}."))
        return
    view = _View(console, text, reading)
    blocks = [
        view.sentences() if reading.sentences else view.quotation(),
        view.tokens(),
        view.verdict(),
        view.shares(reading.emotions),
        view.bars(reading.dimensions),
        view.bars(reading.tone),
        view.bars(reading.concepts),
        view.shares(view.faults),
        view.shares(reading.fine_emotions),
        view.patterns(),
        iter(()) if reading.sentences else view.evidence(),
        iter([Text(f"{reading.reader} reader, fingerprint {reading.fingerprint}", "dim")]),
    ]
    joined = (Text("\n").join(lines) for lines in map(list, blocks) if lines)
    console.print(Text("\n\n").join(joined))


def marked(text: str, reading: Reading, span: tuple[int, int]) -> Text:
    line = Text()
    for run in runs(text, reading, span):
        styles = [_STYLES[run.colour], "bold" * run.strong, "underline" * bool(run.patterns)]
        line.append(run.text, " ".join(filter(None, styles)))
    return line


class _View:
    def __init__(self, console: Console, text: str, reading: Reading) -> None:
        self.text, self.reading, self.width = text, reading, console.width
        names = [*reading.scores, *reading.emotions, *reading.concepts, *reading.fine_emotions]
        self.faults = {FAULT_PREFIX + name: p for name, p in reading.faults.items() if p >= _LIKELY}
        self.faults |= {name: p for name, p in reading.situation.items() if reading.holds(name)}
        names += self.faults
        self.console = console
        self.colours = mood_colours(reading.emotions)
        self.name_width = min(max(map(len, names), default=0), 24)
        self.half_bar = min(max((self.width - self.name_width - 10) // 2, 2), 12)
        self.full, self.empty, self.axis = "█·│" if console.encoding.startswith("utf") else "#.|"

    def quotation(self) -> Iterator[Text]:
        end = min(len(self.text.rstrip()), _LONGEST_SHOWN)
        yield marked(self.text, self.reading, (0, end))
        if more := len(self.text.rstrip()) - end:
            yield Text(f"... and {more:,} more characters, all of them read.", "dim")

    def verdict(self) -> Iterator[Text]:
        reading = self.reading
        if reading.emotion:
            figures = {"confidence": reading.confidence, "intensity": reading.intensity}
            known = [f"{name} {value:.2f}" for name, value in figures.items() if value is not None]
            yield Text.assemble(
                (one_line(reading.emotion), "bold"), (f"  {', '.join(known)}", "dim")
            )

    def shares(self, shares: Mapping[str, float]) -> Iterator[Text]:
        for name in sorted(shares, key=lambda name: -shares[name]):
            if shares[name] >= _SMALLEST_SHARE:
                bar = self._bar(shares[name], self.colours.get(name, "magenta"))
                yield self._row(name, bar, f"{shares[name]:5.0%}")

    def bars(self, scores: Mapping[str, float]) -> Iterator[Text]:
        for name, value in scores.items():
            if name in SIGNED_DIMENSIONS or value < 0:
                yield self._row(name, self._signed_bar(value), signed(value))
            else:
                colour = "red" if name in _BAD_WHEN_HIGH else "cyan"
                at_rest = abs(value - AT_REST.get(name, 0.0)) < 0.1
                yield self._row(
                    name, self._bar(value, "dim" if at_rest else colour), f"{value:5.2f}"
                )

    def patterns(self) -> Iterator[Text]:
        shown = self.reading.patterns[: 4 * _LISTED_EVIDENCE]
        for name, confidence, start, end in shown:
            yield self._quoting(Text.assemble((name, "bold red"), f" {confidence:.2f}"), start, end)
        if more := len(self.reading.patterns) - len(shown):
            yield Text(f"... and {more:,} more, which --json lists.", "dim")

    def evidence(self) -> Iterator[Text]:
        # A sentence that is the whole text would only repeat the bars.
        whole = len(self.text.strip())
        items = [e for e in self.reading.evidence if e.cue != "sentence" or e.end - e.start < whole]
        for item in sorted(items, key=lambda item: -abs(item.effect))[:_LISTED_EVIDENCE]:
            if abs(item.effect) >= NOTICEABLE:
                cue = "" if item.cue in ("word", "sentence") else f" ({one_line(item.cue)})"
                label = Text(f"{item.score:<{self.name_width}} {item.effect:+.2f}{cue}", "dim")
                yield self._quoting(label, item.start, item.end)

    def sentences(self) -> Iterator[Text]:
        width = max(len(part.emotion or "") for _, _, part in self.reading.sentences)
        for start, end, part in self.reading.sentences:
            line = Text()
            if "valence" in self.reading.dimensions:
                valence = part.dimensions.get("valence")
                line.append("      " if valence is None else f"{signed(valence)} ", "bold")
            if width:
                line.append(self._mood(part, width))
            words = marked(self.text, part, (start, end))
            words.plain = words.plain.replace("\n", " ")
            notes = [part.unscored] if part.unscored else [found.name for found in part.patterns]
            words.append("".join(f"  [{note}]" for note in notes), "dim")
            indent = len(line) + 1
            for at, row in enumerate(words.wrap(self.console, max(self.width - indent, 20))):
                row.rstrip()
                yield Text.assemble(" " * (indent - 1) if at else line, " ", row)

    def tokens(self) -> Iterator[Text]:
        width = max((len(part.emotion or "") for _, _, part in self.reading.tokens), default=0)
        for start, end, part in self.reading.tokens:
            if token := one_line(self.text[start:end]):
                figures = (part.dimensions or part.concepts).values()
                scores = "".join(f"{signed(value)} " for value in figures)
                yield Text.assemble(self._mood(part, width), (scores, "dim"), " ", token)

    def _mood(self, part: Reading, width: int) -> Text:
        mood = Text(
            f"{one_line(part.emotion or ''):<{width}} ", self.colours.get(part.emotion or "", "")
        )
        if not self.reading.dimensions and part.intensity is not None:
            mood.append(f"{part.intensity:.2f} ", "dim")
        return mood

    def _row(self, name: str, bar: Text, figure: str) -> Text:
        label = one_line(name, self.name_width)
        return Text.assemble(f"{label:<{self.name_width}}  ", bar, f"  {figure}")

    def _bar(self, value: float, style: str) -> Text:
        cells = 2 * self.half_bar + 1
        filled = round(min(value, 1.0) * cells)
        return Text.assemble((self.full * filled, style), (self.empty * (cells - filled), "dim"))

    def _signed_bar(self, value: float) -> Text:
        filled = round(min(abs(value), 1.0) * self.half_bar)
        left, right = (filled, 0) if value < 0 else (0, filled)
        return Text.assemble(
            (self.empty * (self.half_bar - left), "dim"),
            (self.full * left, "red"),
            (self.axis, "dim"),
            (self.full * right, "green"),
            (self.empty * (self.half_bar - right), "dim"),
        )

    def _quoting(self, label: Text, start: int, end: int) -> Text:
        room = max(self.width - len(label) - 5, 20)
        return Text.assemble(label, f'  "{one_line(self.text[start:end], room)}"')


def signed(value: float) -> str:
    return f"{value:+.2f}" if round(value, 2) else " 0.00"
