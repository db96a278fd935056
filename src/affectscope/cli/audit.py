from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, show_findings, tell
from affectscope.cli.options import (
    InputOptions,
    Json,
    Logs,
    Mask,
    NoText,
    PolicyFile,
    ReaderOptions,
)
from affectscope.errors import InputError
from affectscope.files import atomic_output, check_output


def audit(
    logs: Logs,
    readers: ReaderOptions,
    inputs: InputOptions,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the report, one HTML file, here.")
    ] = None,
    policy: PolicyFile = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Beside scenario, model and tenant. Repeatable."),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Metadata to set tone against, such as a rating."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if a limit is broken.")] = False,
    mask: Mask = False,
    no_text: NoText = False,
    as_json: Json = False,
) -> None:
    """Report on the tone of a chat log.

    Example: `affectscope audit chats.jsonl -o report.html`
    """
    from affectscope.audit import summarise
    from affectscope.audit.privacy import Privacy
    from affectscope.audit.provenance import hashed
    from affectscope.cli.logs import scoring
    from affectscope.inputs import Log
    from affectscope.policy import load_policy

    log, rules = Log(logs, inputs.layout()), load_policy(policy)
    if output:
        check_output(output, log.files)
    with scoring(log, readers.load_reader()) as turns:
        result = summarise(
            turns, policy=rules, by=by or (), outcomes=outcome or (), privacy=Privacy(mask, no_text)
        )
    result.provenance.inputs = hashed(log.files)
    if check and not result.risks.rubric.measured:
        raise InputError(
            "There is nothing to check: no reply by an assistant was read for any risk. "
            "Use the default reader, and name the assistant with --role-map NAME=assistant."
        )
    if output:
        from affectscope.render.audit_report import audit_page

        with atomic_output(output) as page:
            page.write(audit_page(result, [path.name for path in logs], log.problems))
    if as_json:
        skipped = [skip._asdict() for skip in log.problems.examples]
        print_json(result.to_dict() | {"skipped": log.problems.skipped, "skipped_lines": skipped})
    else:
        show_findings(result.findings)
    if output:
        tell(f"Wrote {output}.")
    elif not as_json:
        tell("Add -o report.html for the charts, and the turns behind these figures.")
    if check and result.risks.breaches:
        raise typer.Exit(1)
