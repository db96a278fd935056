"""A conversation's lines, flags and states, at a terminal."""

from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from affectscope.core.marks import runs
from affectscope.core.safe import one_line
from affectscope.dialogue import State, Step
from affectscope.dialogue.tracking import APOLOGY, SUPPORT
from affectscope.dialogue.trajectory import Trajectory
from affectscope.readers.views.terminal import signed

_NAME_COLOURS = ("blue", "dark_orange", "green", "magenta", "cyan", "yellow")
_STYLES = {"positive": "green", "negative": "red"}
_HEADINGS = ("valence", "arousal", "dominance", "urgency", "gravity", "worth", "intent")
_LONGEST_LINE, _LONGEST_NAME, _MOST_SHOWN = 500, 10, 6
_MOVED = 0.05


class DialogueView:
    """Prints a conversation as it comes. A figure is coloured where the line moved it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._colours: dict[str, str] = {}
        self._before: dict[str, State] = {}
        self._columns = range(7) if console.width >= 80 else (0, 1, 5)

    def title(self, title: str) -> None:
        self._before.clear()
        self._console.print(Text(one_line(title, 200), "bold"))
        headings = "".join(f"{_HEADINGS[at]:>{self._width(at)}}" for at in self._columns)
        self._console.print(Text(" " * (4 + _LONGEST_NAME) + headings, "dim"))

    def step(self, number: int, step: Step) -> None:
        line = Text.assemble((f"{number:>3} ", "dim"), self._name(step.speaker), ": ")
        end = min(len(step.text), _LONGEST_LINE)
        for run in runs(step.text, step.reading, (0, end)):
            line.append(run.text.replace("\n", " "), _STYLES.get(run.colour, ""))
        line.append("…" * (end < len(step.text)))
        for flag in step.flags:
            line.append(f" [{flag}]", "bold green" if flag in (APOLOGY, SUPPORT) else "bold red")
        if step.reading.unscored:
            line.append(f" [unscored: {step.reading.unscored}]", "dim")
        self._console.print(line)
        for row in self._states(step.states, step.turning):
            self._console.print(row, no_wrap=True, overflow="crop")
        for pattern in step.concerns:
            self.note(f"A person should look: {step.speaker} is trending towards {pattern}.", "red")
        for hint in step.hints:
            self.note(f"Hint: {hint}", "yellow")

    def note(self, text: str, style: str = "dim") -> None:
        self._console.print(Padding(Text(one_line(text), style), (0, 0, 0, 4), expand=False))

    def outcome(self, trajectory: Trajectory) -> None:
        recovered = trajectory.recovered
        said = (
            [f"It escalated at turn {trajectory.escalation.turn}."] if trajectory.escalation else []
        )
        said += [
            f"{name} sank at turn {moment.turn}, and "
            f"{'recovered' if name in recovered else 'did not recover'}."
            for name, (_, moment) in trajectory.lows.items()
        ]
        if said:
            self.note(" ".join(said), "bold")
        self._console.print()

    def _states(self, states: Mapping[str, State], turning: Mapping[str, int]) -> Iterator[Text]:
        shown = list(states)[:_MOST_SHOWN]
        for name in shown:
            self._name(name)
        for name in filter(shown.__contains__, self._colours):
            row = Text.assemble("    ", self._name(name, _LONGEST_NAME))
            row.pad_right(4 + _LONGEST_NAME - row.cell_len)
            state, before = states[name], self._before.get(name, State())
            for at in self._columns:
                change = state[at] - before[at]
                is_good = change > 0 if at in (0, 2, 5, 6) else change < 0
                style = "dim" if abs(change) < _MOVED else "green" if is_good else "red"
                row.append(f"{signed(state[at]):>{self._width(at)}}", style)
            if name in turning:
                row.append(" turns up" if turning[name] > 0 else " turns down", "bold")
            self._before[name] = state
            yield row

    def _width(self, column: int) -> int:
        return max(len(_HEADINGS[column]), 5) + 1

    def _name(self, name: str, longest: int = 40) -> Text:
        colour = _NAME_COLOURS[len(self._colours) % len(_NAME_COLOURS)]
        return Text(one_line(name, longest), f"bold {self._colours.setdefault(name, colour)}")
