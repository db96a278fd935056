import sys
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, terminal
from affectscope.cli.options import Fine, Json, ReaderOptions, Sentences
from affectscope.errors import InputError
from affectscope.files import STANDARD_INPUT, read_text
from affectscope.reading import MAX_TEXT_LENGTH


def read(
    readers: ReaderOptions,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="Or use -f, or standard input.")
    ] = None,
    file: Annotated[Path | None, typer.Option("-f", "--file", help="Read this file.")] = None,
    role: Annotated[
        str | None, typer.Option(help="user or assistant: look only for that side's patterns.")
    ] = None,
    sentences: Sentences = False,
    fine: Fine = False,
    as_json: Json = False,
) -> None:
    """Read one text, and show the words behind each score.

    Example: `affectscope read "Great, it crashed again."`
    """
    text = given_text(words, file)
    reading = readers.load(fine=fine, sentences=sentences).read(text, role=role)
    if as_json:
        print_json(reading.to_dict())
    else:
        from affectscope.render.terminal import show_reading

        show_reading(terminal(), text, reading)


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
