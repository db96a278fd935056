"""The flags that commands share, each declared once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from affectscope.core.errors import ConfigError, require_extra
from affectscope.core.reading import Reader
from affectscope.readers.registry import READER_NAMES, layer_numbers, load_reader

if TYPE_CHECKING:
    from affectscope.activations.model import LanguageModel
    from affectscope.inputs import Layout
    from affectscope.probes import Probe

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LOGS_HELP = "Log files or folders, in any known format. Give - for standard input."
Logs = Annotated[list[Path], typer.Argument(help=LOGS_HELP)]
Plot = Annotated[Path | None, typer.Option("--plot", help="Save a chart as .png, .svg or .html.")]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", help="Use this policy file, not the default.")
]
CorrectionFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--corrections",
        metavar="FILE",
        help="Honour this file of wrongly flagged and missed replies. It can be repeated.",
    ),
]
RiskFiles = Annotated[
    list[Path] | None,
    typer.Option("--risk-file", metavar="FILE", help="Use this risk from `teach`. Repeatable."),
]
Mask = Annotated[bool, typer.Option("--mask", help="Hide e-mail addresses, phones and cards.")]
NoText = Annotated[bool, typer.Option("--no-text", help="Leave out all quoted text.")]
Words = Annotated[list[str] | None, typer.Argument(metavar="[TEXT]", help="The text, or use -f.")]
TextFile = Annotated[Path | None, typer.Option("-f", "--file", help="Read this file.")]
Fine = Annotated[bool, typer.Option("--fine", help="Add GoEmotions' 28 finer labels.")]
Sentences = Annotated[bool, typer.Option("--sentences", help="Also read each sentence.")]
Tokens = Annotated[bool, typer.Option("--tokens", help="Also read each token (lens or probe).")]


def flag(panel: str, name: str, metavar: str | None, help_text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, rich_help_panel=panel, **limits)


_FORMATS = (
    "Such as openai, gemini, otel, langfuse, langsmith, claude-code, flat or lines. By default the "
    "format is detected, and `affectscope preview` shows it."
)
_reader = functools.partial(flag, "Reader")
_model = functools.partial(flag, "Language model")
_input = functools.partial(flag, "Input (a column may be a dotted JSON path)")


Lens = Annotated[
    str | None,
    _model("--lens", "FILE", "A fitted or published lens, or OWNER/REPO@REVISION on the hub."),
]
OneProbe = Annotated[
    Path | None,
    _model("--probe", "FILE", "A probe file. The default is the shipped probe of states."),
]
Axes = Annotated[
    Path | None, _model("--axes", "FILE", "Your own axes, as 'name: word, word, word'.")
]


@dataclasses.dataclass
class ModelOptions:
    model: Annotated[
        str | None,
        _model("--model", "NAME", "A hub name or a folder. The default is SmolLM2-360M-Instruct."),
    ] = None
    layer: Annotated[
        list[str] | None,
        _model("--layer", "N", "The layer to read, counted from 0, or a range such as 14-21."),
    ] = None
    device: Annotated[
        str | None, _model("--device", "NAME", "cpu, cuda, mps, or auto to spread over GPUs.")
    ] = None
    dtype: Annotated[str | None, _model("--dtype", "NAME", "float32, bfloat16 or float16.")] = None
    revision: Annotated[str | None, _model("--revision", "NAME", "A branch, tag or commit.")] = None
    batch_size: Annotated[
        int | None,
        _model(
            "--batch-size", "N", "How many windows of text go through the model at once.", min=1
        ),
    ] = None

    def load(self, *, encoders: bool = False) -> tuple["LanguageModel", tuple[int, ...] | None]:
        """The model, and the layers that were named."""
        layers = layer_numbers(self.layer)
        require_extra("models", "Reading inside a model", "torch", "transformers")
        from affectscope.activations.model import LanguageModel

        model = LanguageModel.load(
            self.model,
            device=self.device,
            dtype=self.dtype,
            revision=self.revision,
            encoders=encoders,
        )
        return model, model.check_layers(layers) if layers else None

    def load_probe(
        self, path: Path | None, toward: str | None = None
    ) -> tuple["Probe", tuple[int, ...] | None]:
        """That probe, with its own model unless another was named; or the one that has `toward`."""
        from affectscope.probes.sources import attach, default_probe, read_probe

        if not path:
            model, layers = self.load(encoders=True)
            return default_probe(model, toward, self.batch_size), layers
        directions = read_probe(path)
        self.model = self.model or directions.origin.name
        model, layers = self.load(encoders=True)
        return attach(directions, model, path), layers


@dataclasses.dataclass
class ReaderOptions(ModelOptions):
    reader: Annotated[
        list[str] | None,
        _reader(
            "--reader",
            "NAME",
            f"One of {', '.join(READER_NAMES)}, or an installed plug-in. The default is text. "
            "Repeat the flag to merge readers.",
        ),
    ] = None
    rules: Annotated[
        list[Path] | None, _reader("--rules", "FILE", "Your own words and patterns. Repeatable.")
    ] = None
    classifier: Annotated[
        str | None,
        _reader(
            "--classifier", "MODEL", "Read emotions with this trained folder or Hugging Face model."
        ),
    ] = None
    probe: Annotated[
        list[Path] | None, _reader("--probe", "FILE", "A probe, scored under concepts. Repeatable.")
    ] = None
    lens: Lens = None
    axes: Axes = None

    def load_reader(self, **extras: Any) -> Reader:
        settings = dataclasses.asdict(self)
        return load_reader(settings.pop("reader") or "text", **settings | extras)

    @property
    def looks_inside(self) -> bool:
        return bool(self.probe or {"lens", "probe"} & {name.lower() for name in self.reader or ()})

    def beside(self, writer: "LanguageModel | None") -> Reader:
        """The reader, for a command in which the flags of the model are the writer's."""
        spent = (
            dict.fromkeys(("device", "dtype", "revision"))
            if writer or not self.looks_inside
            else {}
        )
        return self.load_reader(**spent, model=writer if self.looks_inside else None)


@dataclasses.dataclass
class InputOptions:
    format: Annotated[
        str | None,
        _input("--format", "NAME", _FORMATS),
    ] = None
    text: Annotated[
        str | None, _input("--text-column", "COLUMN", "The column that holds the text.")
    ] = None
    prompt: Annotated[
        str | None, _input("--prompt-column", "COLUMN", "The column of the user's messages.")
    ] = None
    reply: Annotated[
        str | None, _input("--reply-column", "COLUMN", "The column of the assistant's replies.")
    ] = None
    role: Annotated[
        str | None, _input("--role-column", "COLUMN", "The column that says who speaks.")
    ] = None
    conversation: Annotated[
        str | None, _input("--conversation-column", "COLUMN", "The column of conversation ids.")
    ] = None
    time: Annotated[str | None, _input("--time-column", "COLUMN", "The column of times.")] = None
    messages: Annotated[
        str | None,
        _input("--messages-column", "COLUMN", "The column that holds a list of messages."),
    ] = None
    role_map: Annotated[
        list[str] | None,
        _input(
            "--role-map", "NAME=ROLE", "Treat a speaker as a role, as in customer=user. Repeatable."
        ),
    ] = None
    day_first: Annotated[
        bool | None, _input("--day-first/--month-first", None, "How to read 01/02/2026.")
    ] = None
    span: Annotated[
        str | None,
        _input("--span", "NAME", "In traces, read the model calls under this name. * is any text."),
    ] = None
    accept_doubts: Annotated[
        bool, _input("--accept-doubts", None, "Let a gate pass on a log that looks misread.")
    ] = False

    def layout(self) -> "Layout":
        from affectscope.inputs import Layout

        settings = dataclasses.asdict(self)
        roles = pairs(settings.pop("role_map"), "--role-map", "NAME=ROLE, as in agent=assistant")
        return Layout(**settings, roles=roles)


def pairs(given: list[str] | None, name: str, shape: str) -> dict[str, str]:
    """From a flag that takes NAME=VALUE, repeated or with commas."""
    found = {}
    for pair in filter(str.strip, ",".join(given or ()).split(",")):
        key, _, value = (part.strip() for part in pair.rpartition("="))
        if not (key and value):
            raise ConfigError(f"{name} takes {shape}, not '{pair}'.")
        found[key] = value
    return found


def check_plot(plot: Path | None, *inputs: Path | None) -> None:
    """Before the work, refuse a --plot that cannot be drawn or would replace an input."""
    if plot:
        from affectscope.core.charts import check_chart_path

        check_chart_path(plot, filter(None, inputs))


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
            name: group(
                **{field.name: given.pop(field.name) for field in dataclasses.fields(group)}
            )
            for name, group in groups.items()
        }
        command(**given, **built)

    by_name = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    gathered.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in by_name}
    return gathered
