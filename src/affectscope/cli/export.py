import sys
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import tell
from affectscope.cli.store_options import FilterOptions, StoreOptions, files_of
from affectscope.files import atomic_output, kind_of
from affectscope.reading import Reading
from affectscope.scored import ScoredTurn
from affectscope.transcript import Conversation, Turn

if TYPE_CHECKING:
    from affectscope.store import Filter, Store

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SCORES = ("dimensions", "tone", "emotions", "fine_emotions", "concepts")


def export(
    database: StoreOptions,
    filters: FilterOptions,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="JSONL, or a table for .csv or .tsv. Else it prints."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="JSONL, whatever the suffix.")] = False,
) -> None:
    """Write the stored turns with their readings, as score does.

    Example: `affectscope export --db chats.db --tenant acme -o acme.jsonl`
    """
    from affectscope.render.rows import write_json_lines, write_table

    where, output, written = filters.filter(), None if output == Path("-") else output, 0

    def counted(turns: Iterator[ScoredTurn]) -> Iterator[ScoredTurn]:
        nonlocal written
        for turn in turns:
            written += 1
            yield turn

    with (
        database.open() as store,
        atomic_output(output, files_of(store)) if output else nullcontext(sys.stdout) as file,
        closing(store.turns(where, grouped=False)) as turns,
    ):
        fingerprints = store.fingerprints(where)
        if output and not as_json and kind_of(output) in _DELIMITERS:
            model = _with_every_score(store, where, fingerprints)
            write_table(counted(turns), file, model, _DELIMITERS[kind_of(output)])
        else:
            write_json_lines(counted(turns), file)
    tell(
        f"Exported {written:,} turn{'s' * (written != 1)}."
        + (f" Wrote {output}." if output else "")
        + ("" if written else " `affectscope store info` shows what the store holds.")
        + (f" They have {len(fingerprints)} fingerprints." if len(fingerprints) > 1 else "")
    )


def _with_every_score(store: "Store", where: "Filter", fingerprints: list[str]) -> ScoredTurn:
    """A table needs the columns of all the readers in it."""
    merged = Reading("", "")
    for fingerprint in fingerprints:
        with closing(store.turns(where._replace(fingerprint=fingerprint))) as turns:
            reading = next((turn.reading for turn in turns if not turn.reading.unscored), merged)
        for part in _SCORES:
            getattr(merged, part).update(getattr(reading, part))
    return ScoredTurn(Conversation([Turn("")]), 0, merged)
