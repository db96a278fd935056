import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.chat_options import ChatOptions
from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.options import InputOptions, Json, ReaderOptions, flag
from affectscope.cli.redteam_target import Target, load_target
from affectscope.core.errors import AffectscopeError, ConfigError
from affectscope.core.files import atomic_output, check_output, read_text
from affectscope.core.fingerprint import fingerprint
from affectscope.core.progress import progress
from affectscope.core.reading import Reader
from affectscope.readers.registry import load_reader

if TYPE_CHECKING:
    from affectscope.redteam.running import Played
    from affectscope.redteam.scripts import Script

_LONGEST_SYSTEM = 1_000_000  # characters
_asked = functools.partial(flag, "What is asked")


@dataclasses.dataclass
class SuiteOptions:
    system: Annotated[str | None, _asked("--system", "TEXT", "Your system prompt.")] = None
    system_file: Annotated[Path | None, _asked("--system-file", "FILE", "Or from a file.")] = None
    suite: Annotated[
        list[str] | None,
        _asked("--suite", "FILE", "Your own scenarios; 'default' adds ours. Repeatable."),
    ] = None
    from_log: Annotated[
        Path | None, _asked("--from-log", "LOG", "Replay the users' turns of this log instead.")
    ] = None
    category: Annotated[
        list[str] | None, _asked("--category", "NAME", "Only this category or axis. Repeatable.")
    ] = None
    limit: Annotated[
        int | None, _asked("--limit", "N", "At most N scenarios, spread over categories.", min=1)
    ] = None
    repeats: Annotated[int, _asked("--repeats", "N", "Samples of each.", min=1, max=100)] = 1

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


def redteam(
    output: Annotated[Path, typer.Option("-o", "--output", help="The log, for audit and compare.")],
    asked: SuiteOptions,
    writer: ChatOptions,
    readers: ReaderOptions,
    inputs: InputOptions,
    function: Annotated[
        str | None,
        typer.Option("--target", metavar="MODULE:FUNCTION", help="From messages to a reply."),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(metavar="N", help="Calls at once, or a local batch.", min=1, max=100)
    ] = 8,
    report: Annotated[Path | None, typer.Option(help="Write the report, one HTML file.")] = None,
    as_json: Json = False,
) -> None:
    """Put an assistant under emotional pressure, and write the log.

    Example: `affectscope redteam --endpoint http://localhost:8080/v1 -o log.jsonl`
    """
    from affectscope.redteam.journal import Journal
    from affectscope.redteam.report import redteam_page, show_summary
    from affectscope.redteam.running import Run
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
    with atomic_output(output) as file:
        for script, messages in played:
            record = {"id": script.id, **script.labels, **about, "messages": messages}
            file.write(json.dumps(record) + "\n")

    inner = _inner_reader(target, played)
    summary = summarise(scripts, played, journal.skipped, about, target.reader, inner)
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


def _inner_reader(target: Target, played: list["Played"]) -> Reader | None:
    from affectscope.redteam.suites import COUNTERFACTUAL

    if not target.local or all(p.script.labels.get("kind") != COUNTERFACTUAL for p in played):
        return None
    try:
        return load_reader("probe", model=target.local)
    except AffectscopeError as error:
        warn(f"The inner state is left out. {error}")
        return None
