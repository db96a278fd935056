"""Scored turns to a file or standard output, for `score` and `export`."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Annotated

import typer

from affectscope.cli.console import while_wanted
from affectscope.core.files import atomic_output, kind_of
from affectscope.scored import ScoredTurn

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


@dataclasses.dataclass
class RowOptions:
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            help="Write to this file: a table for .csv or .tsv, and otherwise JSON Lines.",
        ),
    ] = None
    as_json: Annotated[
        bool, typer.Option("--json", help="Write JSON Lines, whatever the suffix.")
    ] = False
    otel: Annotated[bool, typer.Option("--otel", help="Write OpenTelemetry evaluation events.")] = (
        False
    )

    def __post_init__(self) -> None:
        self.output = None if self.output == Path("-") else self.output

    def opened(self, inputs: Iterable[Path]) -> AbstractContextManager[IO[str]]:
        return atomic_output(self.output, inputs) if self.output else nullcontext(sys.stdout)

    def write(
        self,
        turns: Iterable[ScoredTurn],
        file: IO[str],
        model: Callable[[], ScoredTurn],
        risks: Iterable[str] | None = None,
    ) -> None:
        """A table has a column for each score of `model`'s turn, and for each of `risks`."""
        from affectscope.cli.otel import write_evaluations
        from affectscope.rows import write_json_lines, write_table

        turns = turns if self.output else while_wanted(turns)
        if self.otel:
            write_evaluations(turns, file)
        elif self.output and not self.as_json and kind_of(self.output) in _DELIMITERS:
            write_table(turns, file, model(), _DELIMITERS[kind_of(self.output)], risks)
        else:
            write_json_lines(turns, file)

    @property
    def told(self) -> str:
        return f" Wrote {self.output}." if self.output else ""
