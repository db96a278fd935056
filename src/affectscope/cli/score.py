import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import tell
from affectscope.cli.options import Fine, InputOptions, Logs, ReaderOptions, Sentences, Tokens
from affectscope.cli.scale_options import ScaleOptions
from affectscope.files import atomic_output, kind_of
from affectscope.scored import ScoredTurn, score_turns
from affectscope.transcript import Conversation, Turn

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def score(
    files: Logs,
    readers: ReaderOptions,
    inputs: InputOptions,
    scale: ScaleOptions,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="JSONL, or a table for .csv or .tsv. Else it prints."),
    ] = None,
    sentences: Sentences = False,
    tokens: Tokens = False,
    fine: Fine = False,
    as_json: Annotated[bool, typer.Option("--json", help="JSONL, whatever the suffix.")] = False,
) -> None:
    """Write a reading for every turn or text, in order.

    Example: `affectscope score chats.jsonl -o scores.csv`
    """
    from affectscope.cli.logs import scoring
    from affectscope.inputs import Log
    from affectscope.render.rows import write_json_lines, write_table

    log = Log(files, inputs.layout())
    output = None if output == Path("-") else output
    outcomes: Counter[str | None] = Counter()
    with (
        scale.reader(readers, fine=fine, sentences=sentences, tokens=tokens) as reader,
        atomic_output(output, files) if output else nullcontext(sys.stdout) as file,
        scoring(log, reader, bar=not file.isatty()) as turns,
    ):
        turns = _counted(turns, outcomes)
        if output and not as_json and kind_of(output) in _DELIMITERS:
            model = next(score_turns([Conversation([Turn("It is here.")])], reader))
            write_table(turns, file, model, _DELIMITERS[kind_of(output)])
        else:
            write_json_lines(turns, file)
    unscored = ", ".join(f"{count:,} {cause}" for cause, count in outcomes.most_common() if cause)
    tell(
        f"Scored {outcomes[None]:,} of {outcomes.total():,} turns."
        + (f" Unscored: {unscored}." if unscored else "")
        + (f" Wrote {output}." if output else "")
    )


def _counted(turns: Iterable[ScoredTurn], outcomes: Counter[str | None]) -> Iterator[ScoredTurn]:
    for turn in turns:
        outcomes[turn.reading.unscored] += 1
        yield turn
