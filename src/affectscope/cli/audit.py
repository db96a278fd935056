import textwrap
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.options import InputOptions, Json, Logs, ReaderOptions
from affectscope.files import atomic_output
from affectscope.render.safe import one_line

if TYPE_CHECKING:
    from affectscope.audit import Audit

_SIGNS = {
    "alert": ("!", "red"),
    "notice": ("*", "yellow"),
    "good": ("+", "green"),
    "info": ("-", ""),
}


def audit(
    logs: Logs,
    readers: ReaderOptions,
    inputs: InputOptions,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the report, one HTML file, here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Report on the tone of a chat log.

    Example: `affectscope audit chats.jsonl -o report.html`
    """
    from affectscope.audit import summarise
    from affectscope.cli.logs import scoring
    from affectscope.inputs import Log

    log, reader = Log(logs, inputs.layout()), readers.load_reader()
    # The output is opened first, so that a slip in its name does not cost the whole run.
    with atomic_output(output, logs) if output else nullcontext() as page:
        with scoring(log, reader) as turns:
            result = summarise(turns)
        if page:
            from affectscope.render.audit_report import audit_page

            page.write(audit_page(result, [path.name for path in logs], log.problems))
    if as_json:
        skipped = [skip._asdict() for skip in log.problems.examples]
        print_json(result.to_dict() | {"skipped": log.problems.skipped, "skipped_lines": skipped})
    else:
        _show_findings(result)
    if output:
        tell(f"Wrote {output}.")
    elif not as_json:
        tell("Add -o report.html for the charts, and the turns behind these figures.")


def _show_findings(result: "Audit") -> None:
    console = terminal()
    for level, headline, detail in result.findings:
        sign, colour = _SIGNS[level]
        console.print(f"{sign} {one_line(headline)}", style=f"bold {colour}")
        console.print(textwrap.indent(textwrap.fill(one_line(detail), console.width - 2), "  "))
