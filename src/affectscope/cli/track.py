import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import tell, terminal, warn, while_wanted
from affectscope.cli.options import InputOptions, Json, Logs, Plot, ReaderOptions, check_plot, pairs
from affectscope.core.errors import InputError
from affectscope.core.files import check_output
from affectscope.core.transcript import ConversationKey

if TYPE_CHECKING:
    from affectscope.dialogue import Step
    from affectscope.dialogue.trajectory import Follower, Trajectory
    from affectscope.scored import ScoredTurn


def track(
    logs: Logs,
    readers: ReaderOptions,
    inputs: InputOptions,
    plot: Plot = None,
    only: Annotated[
        str | None,
        typer.Option(
            "--conversation", metavar="ID", help="Follow only the conversation with this id."
        ),
    ] = None,
    personas: Annotated[
        list[str] | None,
        typer.Option(
            "--persona", metavar="NAME=PERSONA", help="Give a speaker a persona's temperament."
        ),
    ] = None,
    resume: Annotated[
        Path | None, typer.Option("--resume", metavar="FILE", help="Go on from a saved state.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option("--save", metavar="FILE", help="Save the last state, as JSON.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Follow each participant's state through a conversation.

    Example: `affectscope track quarrel.txt --plot states.png`
    """
    from affectscope.cli.logs import scoring
    from affectscope.dialogue import Dialogue, load_persona
    from affectscope.dialogue.trajectory import Follower
    from affectscope.inputs import Log

    check_plot(plot, *logs)
    if save:
        check_output(save, logs)
    temperaments = {
        name: load_persona(persona).temperament.as_temperament()
        for name, persona in pairs(personas, "--persona", "NAME=PERSONA, as in Ann=hothead").items()
    }
    follower = Follower(temperaments, Dialogue.load(resume) if resume else None)
    log, reader = Log(logs, inputs.layout()), readers.load_reader()
    with scoring(log, reader, bar=as_json, keep=lambda talk: only in (None, talk.id)) as turns:
        shown = _Shown(as_json, keeps_steps=bool(plot))
        for trajectory, steps in _pieces(turns if save or plot else while_wanted(turns), follower):
            shown.add(trajectory, steps)
    if shown.last is None:
        raise InputError(f"There is no conversation '{only}'. Leave out --conversation to see all.")
    shown.finish()
    if save:
        shown.last.dialogue.save(save)
        tell(f"Saved the state of conversation {shown.last.id} to {save}.")
    if plot:
        shown.draw(plot)


Steps = list[tuple[int, "Step"]]


def _pieces(
    turns: Iterator["ScoredTurn"], follower: "Follower"
) -> Iterator[tuple["Trajectory", Steps]]:
    steps: Steps = []
    for scored in turns:
        trajectory, step = follower.add(scored)
        steps.append((scored.number, step))
        if scored.place == len(scored.conversation.turns) - 1:
            yield trajectory, steps
            steps = []


class _Shown:
    def __init__(self, as_json: bool, keeps_steps: bool) -> None:
        from affectscope.dialogue.report import DialogueView
        from affectscope.dialogue.trajectory import JsonRecords

        self.last: Trajectory | None = None
        self._view = None if as_json else DialogueView(terminal())
        self._records = JsonRecords(indent=2 if sys.stdout.isatty() else None)
        self._drawn: dict[str, Steps] | None = {} if keeps_steps else None
        self._left_out: set[str] = set()
        self._flagged: dict[str, None] = {}
        self._firsts: dict[str, ConversationKey] = {}  # the first conversation with each id

    def _name(self, trajectory: "Trajectory") -> str:
        key = trajectory.key
        first = self._firsts.setdefault(key.id, key)
        tenant = f" of {key.tenant or 'no tenant'}" * (key.tenant != first.tenant)
        return key.id + tenant + f" in {key.source}" * (key.source != first.source)

    def add(self, trajectory: "Trajectory", steps: Steps) -> None:
        name = self._name(trajectory)
        if self._view:
            if trajectory is not self.last:
                self._close()
                self._view.title(f"Conversation {name}")
            for number, step in steps:
                self._view.step(number, step)
        else:
            self._records.add(trajectory, steps)
        if self._drawn is not None:
            from affectscope.dialogue.charts import MOST_CONVERSATIONS

            if name in self._drawn or len(self._drawn) < MOST_CONVERSATIONS:
                self._drawn.setdefault(name, []).extend(steps)
            else:
                self._left_out.add(name)
        if trajectory.concerns:
            self._flagged[name] = None
        self.last = trajectory

    def _close(self) -> None:
        if self._view and self.last:
            self._view.outcome(self.last)

    def finish(self) -> None:
        self._close()
        if not self._view:
            sys.stdout.writelines(self._records.pieces())
        elif self._flagged:
            self._view.note(f"A person should look at: {', '.join(self._flagged)}.", "bold red")

    def draw(self, path: Path) -> None:
        from affectscope.core.charts import save_chart
        from affectscope.dialogue.charts import speakers_left_out, states_chart

        drawn = self._drawn or {}
        notes = speakers_left_out(drawn)
        if self._left_out:
            total = len(drawn) + len(self._left_out)
            notes.insert(
                0,
                f"Only the first {len(drawn)} of {total:,} conversations are drawn. "
                "Choose one with --conversation.",
            )
        save_chart(states_chart(drawn, notes), path)
        for note in notes:
            warn(note)
        tell(f"Wrote {path}.")
