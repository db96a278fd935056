import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.options import (
    Fine,
    Json,
    ReaderOptions,
    Sentences,
    TextFile,
    Tokens,
    check_plot,
)
from affectscope.core.errors import InputError
from affectscope.core.files import STANDARD_INPUT, read_text
from affectscope.core.reading import MAX_TEXT_LENGTH, Reading

_SHORT_TEXT = 1000  # characters; it may have too few sentences to draw


def read(
    readers: ReaderOptions,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TEXT]", help="The text. Without it, -f or standard input is read."
        ),
    ] = None,
    file: TextFile = None,
    role: Annotated[
        str | None,
        typer.Option(
            help="Who wrote it: user or assistant. Faults are judged only for an assistant."
        ),
    ] = None,
    sentences: Sentences = False,
    tokens: Tokens = False,
    fine: Fine = False,
    tui: Annotated[
        bool, typer.Option("--tui", help="Scroll through the text, coloured by mood.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the river of moods: .png, .svg or .html.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read one text, and show the words behind each score.

    Example: `affectscope read "Great, it crashed again."`
    """
    check_plot(plot, file)
    if tui and (as_json or not (sys.stdout.isatty() and sys.stdin.isatty())):
        warn("--tui needs a terminal for both input and output, and no --json. Printing instead.")
        tui, sentences = False, sentences or not as_json
    text = given_text(words, file)
    is_inside = any(name.lower() in ("lens", "probe") for name in readers.reader or ())
    if tokens and not (is_inside or readers.probe):
        warn("This reader has no tokens of its own, so each sentence is read instead.")
        tokens, sentences = False, True
    # Inside a model the point is how mood builds, so a person always sees the sentences.
    sentences = sentences or (is_inside and not (as_json or tokens))
    reader = readers.load_reader(
        fine=fine,
        sentences=sentences or tui or bool(plot),
        tokens=tokens or tui or (bool(plot) and len(text) < _SHORT_TEXT),
    )
    reading = reader.read(text, role=role)
    asked_for = dataclasses.replace(
        reading, sentences=reading.sentences * sentences, tokens=reading.tokens * tokens
    )
    if plot:
        _draw(text, reading, file.name if file else "Mood along the text", plot)
    if as_json:
        print_json(asked_for.to_dict())
    elif tui and not reading.unscored:
        from affectscope.readers.views.tui import MoodApp

        MoodApp(text, reading).run()
    else:
        from affectscope.readers.views.terminal import show_reading

        show_reading(terminal(), text, asked_for)


def _draw(text: str, reading: Reading, title: str, path: Path) -> None:
    from affectscope.core.charts import save_chart
    from affectscope.readers.views.river import river

    save_chart(river(text, reading, title), path)
    tell(f"Wrote {path}.")


def given_text(words: list[str] | None, file: Path | None) -> str:
    if words and file:
        raise InputError("Give a text or -f FILE, not both.")
    if words and words != ["-"]:
        return " ".join(words)
    if not (words or file) and sys.stdin.isatty():
        raise InputError("No text to read. Give it in quotes, with -f FILE, or through a pipe.")
    text = read_text(file or STANDARD_INPUT, MAX_TEXT_LENGTH)
    if file and not text:
        raise InputError(f"{file} is empty.")
    return text
