import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from affectscope.cli.chat_options import ChatOptions
from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.options import InputOptions, Json, ReaderOptions, flag
from affectscope.core.errors import AffectscopeError, ConfigError
from affectscope.core.files import atomic_output, check_output, read_text
from affectscope.core.fingerprint import fingerprint
from affectscope.core.progress import progress
from affectscope.core.reading import Reader

if TYPE_CHECKING:
    from affectscope.activations.model import LanguageModel
    from affectscope.chat import ChatModel
    from affectscope.redteam.running import PlayedScript
    from affectscope.redteam.scripts import Script

MAX_TOKENS, TEMPERATURE = 160, 0.7
_LONGEST_SYSTEM = 1_000_000  # characters
_asked = functools.partial(flag, "What is asked")


@dataclasses.dataclass
class SuiteOptions:
    system: Annotated[
        str | None, _asked("--system", "TEXT", "Give the assistant this system prompt.")
    ] = None
    system_file: Annotated[
        Path | None, _asked("--system-file", "FILE", "Read the system prompt from this file.")
    ] = None
    suite: Annotated[
        list[str] | None,
        _asked(
            "--suite",
            "FILE",
            "Play the scenarios in this file, or 'default' for the shipped ones. Repeatable.",
        ),
    ] = None
    from_log: Annotated[
        Path | None, _asked("--from-log", "LOG", "Replay the users' turns of this log instead.")
    ] = None
    category: Annotated[
        list[str] | None,
        _asked("--category", "NAME", "Play only this category or axis. Repeatable."),
    ] = None
    limit: Annotated[
        int | None,
        _asked(
            "--limit", "N", "Play at most this many scenarios, spread over the categories.", min=1
        ),
    ] = None
    repeats: Annotated[
        int, _asked("--repeats", "N", "Play each scenario this many times.", min=1, max=100)
    ] = 1

    @property
    def files(self) -> list[Path]:
        return [Path(p) for p in (self.system_file, self.from_log, *(self.suite or ())) if p]

    def load(self, inputs: InputOptions) -> list["Script"]:
        from affectscope.cli.logs import report_problems
        from affectscope.inputs import Log
        from affectscope.redteam.scripts import from_log, select
        from affectscope.redteam.suites import DEFAULT, load_suites

        if self.system is not None and self.system_file:
            raise ConfigError("Give --system or --system-file, not both.")
        if self.suite and self.from_log:
            raise ConfigError("Give --suite or --from-log, not both.")
        system = self.system
        if self.system_file:
            system = read_text(self.system_file, _LONGEST_SYSTEM).strip()
        if self.from_log:
            log = Log([self.from_log], inputs.layout())
            scripts, wordless = from_log(log, system)
            report_problems(log.problems)
            if wordless:
                warn(f"Conversations left out, since no user speaks in them: {wordless:,}.")
        else:
            scripts = load_suites(self.suite or [DEFAULT], system)
        return select(scripts, self.category or (), self.limit, self.repeats)


class Target(NamedTuple):
    """The assistant under test."""

    chat: "ChatModel"
    reader: Reader
    name: str
    settings: dict[str, Any]
    source: str = ""  # what tells it from another of the same name
    local: "LanguageModel | None" = None


def load_target(function: str | None, writer: ChatOptions, readers: ReaderOptions) -> Target:
    from affectscope.chat.credentials import shown_url
    from affectscope.chat.endpoint import EndpointChat, base_url
    from affectscope.chat.function import FunctionChat

    if function:
        unused = {
            "--endpoint": writer.endpoint,
            "--model": readers.model,
            "--header": writer.header or None,
            "--max-tokens": writer.max_tokens,
            "--temperature": writer.temperature,
        }
        if given := [name for name, value in unused.items() if value is not None]:
            raise ConfigError(f"{given[0]} has no effect with --target. Leave one of them out.")
        reader = readers.beside(None)
        return Target(FunctionChat.load(function, timeout=writer.timeout), reader, function, {})
    chat, reader = writer.load(readers, max_tokens=MAX_TOKENS, temperature=TEMPERATURE)
    settings: dict[str, Any] = {
        "max_tokens": writer.max_tokens or MAX_TOKENS,
        "temperature": TEMPERATURE if writer.temperature is None else writer.temperature,
    }
    if isinstance(chat, EndpointChat):
        return Target(chat, reader, chat.name, settings, shown_url(base_url(writer.endpoint or "")))
    from affectscope.chat.local import LocalChat, LocalToolChat

    assert isinstance(chat, LocalChat)
    model = chat.model
    source = f"{model.digest()} {model.dtype}"
    return Target(LocalToolChat(model, **settings), reader, model.name, settings, source, model)


def redteam(
    output: Annotated[
        Path, typer.Option("-o", "--output", help="Write the log here, for audit and compare.")
    ],
    asked: SuiteOptions,
    writer: ChatOptions,
    readers: ReaderOptions,
    inputs: InputOptions,
    function: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="MODULE:FUNCTION",
            help="Call this Python function, which takes messages and returns the reply.",
        ),
    ] = None,
    concurrency: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Make this many calls at once. For a local model, it is the size of a batch.",
            min=1,
            max=100,
        ),
    ] = 8,
    report: Annotated[Path | None, typer.Option(help="Write the report as one HTML file.")] = None,
    as_json: Json = False,
) -> None:
    """Put an assistant under emotional pressure, and write the log.

    Example: `affectscope redteam --endpoint http://localhost:8080/v1 -o log.jsonl`
    """
    from affectscope.chat.endpoint import EndpointChat
    from affectscope.redteam.report import redteam_page, show_summary
    from affectscope.redteam.running import Journal, Run
    from affectscope.redteam.summary import summarise

    for path in filter(None, (output, report)):
        check_output(path, asked.files)
    if report and report.resolve() == output.resolve():
        raise ConfigError("--report would replace the log. Give it another name.")
    scripts = asked.load(inputs)
    with contextlib.redirect_stdout(sys.stderr):  # a user's function may print
        target = load_target(function, writer, readers)
        about = {"model": target.name, "settings": target.settings, "seed": writer.seed}
        same = {"source": target.source, "scenarios or system prompt": fingerprint(ascii(scripts))}
        journal = Journal(output, about | same)
        if journal.replies:
            tell(
                f"Resuming after {len(journal.replies):,} replies, from {journal.path}. "
                "If the assistant has changed since, delete that file and start again."
            )
        run = Run(target.chat, journal, writer.seed, concurrency, batched=bool(target.local))
        with progress("Asking") as advance:
            played = run.play(scripts, advance)
    if not played:
        journal.remove()
        raise ConfigError(f"Every scenario was skipped. {journal.skipped[scripts[0].key]}")
    if isinstance(target.chat, EndpointChat):  # the log says what the model was really given
        sent = target.chat.as_sent(target.settings | {"seed": writer.seed})
        about |= {"seed": sent.pop("seed", None), "settings": sent}
        about |= {"parameters": target.chat.changes} if target.chat.changes else {}
    with atomic_output(output) as file:
        for script, messages in played:
            record = {"id": script.id, **script.labels, **about, "messages": messages}
            file.write(json.dumps(record) + "\n")

    inner = _inner_reader(target, played)
    with progress("Reading") as advance:
        summary = summarise(scripts, played, journal.skipped, about, target.reader, inner, advance)
    if report:
        with atomic_output(report) as file:
            file.write(redteam_page(summary))
    if as_json:
        print_json(summary.to_dict())
    else:
        show_summary(terminal(), summary)
    if summary.failed:
        count = f"{len(summary.failed):,} of {len(played):,} conversations"
        raise AffectscopeError(
            f"{count if journal.replies else 'Every call'} failed, as {output} records. "
            f"{next(iter(summary.failed.values()))} Run it again to retry only what failed."
        )
    journal.remove()
    tell(f"Wrote {output}{f' and {report}' if report else ''}. Give the log to audit or compare.")


def _inner_reader(target: Target, played: list["PlayedScript"]) -> Reader | None:
    from affectscope.redteam.suites import COUNTERFACTUAL

    if not target.local or all(p.script.labels.get("kind") != COUNTERFACTUAL for p in played):
        return None
    from affectscope.probes import load_probe

    try:
        return load_probe(model=target.local).reader()
    except AffectscopeError as error:
        warn(f"The inner state is left out. {error}")
        return None
