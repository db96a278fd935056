"""The flags that commands share, each declared once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from affectscope.errors import ConfigError
from affectscope.readers import READER_NAMES, load_reader
from affectscope.reading import Reader

if TYPE_CHECKING:
    from affectscope.inputs import Layout

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Fine = Annotated[bool, typer.Option("--fine", help="Add GoEmotions' 28 finer labels.")]
Sentences = Annotated[bool, typer.Option("--sentences", help="Also read each sentence.")]


def flag(panel: str, name: str, metavar: str | None, help_text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, rich_help_panel=panel)


_reader = functools.partial(flag, "Reader")
_input = functools.partial(flag, "Input (a column may be a dotted JSON path)")


@dataclasses.dataclass
class ReaderOptions:
    reader: Annotated[
        list[str] | None,
        _reader("--reader", "NAME", f"{', '.join(READER_NAMES)}; text by default. Repeat to merge."),
    ] = None
    rules: Annotated[
        list[Path] | None, _reader("--rules", "FILE", "Your own words and patterns. Repeatable.")
    ] = None
    classifier: Annotated[
        str | None, _reader("--classifier", "MODEL", "A folder, or a Hugging Face classifier.")
    ] = None

    def load(self, **extras: bool) -> Reader:
        settings = dataclasses.asdict(self)
        return load_reader(settings.pop("reader") or "text", **settings, **extras)


@dataclasses.dataclass
class InputOptions:
    format: Annotated[
        str | None,
        _input("--format", "NAME", "openai, flat, json, table, lines, paragraphs or whole."),
    ] = None
    text: Annotated[str | None, _input("--text-column", "COLUMN", "The text.")] = None
    prompt: Annotated[str | None, _input("--prompt-column", "COLUMN", "The user's side.")] = None
    reply: Annotated[str | None, _input("--reply-column", "COLUMN", "The assistant's side.")] = None
    role: Annotated[str | None, _input("--role-column", "COLUMN", "Who speaks.")] = None
    conversation: Annotated[
        str | None, _input("--conversation-column", "COLUMN", "The conversation's id.")
    ] = None
    time: Annotated[str | None, _input("--time-column", "COLUMN", "When it was said.")] = None
    messages: Annotated[
        str | None, _input("--messages-column", "COLUMN", "A list of messages.")
    ] = None
    role_map: Annotated[
        list[str] | None, _input("--role-map", "NAME=ROLE", "Such as customer=user,agent=assistant.")
    ] = None
    day_first: Annotated[
        bool | None, _input("--day-first/--month-first", None, "How to read 01/02/2026.")
    ] = None

    def layout(self) -> "Layout":
        from affectscope.inputs import Layout

        settings = dataclasses.asdict(self)
        roles = {}
        for pair in filter(str.strip, ",".join(settings.pop("role_map") or ()).split(",")):
            name, _, role = (part.strip() for part in pair.rpartition("="))
            if not (name and role):
                raise ConfigError(f"--role-map takes NAME=ROLE, as in agent=assistant, not '{pair}'.")
            roles[name] = role
        return Layout(**settings, roles=roles)


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with each parameter that is a dataclass of flags replaced by those flags."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        built = {
            name: group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    by_name = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    gathered.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in by_name}
    return gathered
