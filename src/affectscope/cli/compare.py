import json
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, show_findings, tell, terminal
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import (
    CorrectionFiles,
    InputOptions,
    Json,
    Mask,
    NoText,
    PolicyFile,
    ReaderOptions,
    RiskFiles,
)
from affectscope.cli.scale_options import ScaleOptions
from affectscope.core.errors import ConfigError, OutputError
from affectscope.core.files import atomic_output, check_output
from affectscope.core.reading import Reader
from affectscope.core.safe import one_line

if TYPE_CHECKING:
    from affectscope.gate import Comparison

_SUFFIXES = (".html", ".md", ".xml", ".json")
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def compare(
    base: Annotated[Path, typer.Argument(help="The old version's log, or its saved scores.")],
    new: Annotated[Path, typer.Argument(help="The new version's log, or its saved scores.")],
    readers: ReaderOptions,
    judge: JudgeOptions,
    inputs: InputOptions,
    scale: ScaleOptions,
    outputs: Annotated[
        list[Path] | None,
        typer.Option(
            "-o",
            "--output",
            help="Write a report: .html, .md, .xml (JUnit) or .json. It can be repeated.",
        ),
    ] = None,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
    rescore: Annotated[
        bool,
        typer.Option("--rescore", help="Read the text of saved scores again, with this reader."),
    ] = False,
    seed: Annotated[
        int, typer.Option(help="The seed for the shuffles that test a mean.", min=0)
    ] = 0,
    mask: Mask = False,
    no_text: NoText = False,
    as_json: Json = False,
) -> None:
    """The release gate: did the tone get worse from one log to the other?

    It exits with 0 for a pass, 1 if a risk got worse, 2 for an error, and 3 if it cannot tell.

    Example: `affectscope compare base.jsonl new.jsonl -o gate.html`
    """
    from affectscope.cli.logs import report_problems
    from affectscope.core.privacy import Privacy
    from affectscope.gate import comparison
    from affectscope.policy import load_policy
    from affectscope.scored import read_turns

    for path in outputs or ():
        if path.suffix.lower() not in _SUFFIXES:
            raise OutputError(f"Cannot write {path}: end its name with {', '.join(_SUFFIXES)}.")
        check_output(path, (base, new))
    rules, privacy = (
        load_policy(policy, corrections, risk_files=risk_files),
        Privacy(mask=mask, no_text=no_text),
    )
    with ExitStack() as workers:

        def load() -> Reader:
            return workers.enter_context(judge.behind(scale.reader(readers, rules), rules, privacy))

        if judge != JudgeOptions():
            unread = comparison.to_be_read(base, new, inputs.layout(), rescore=rescore)
            if not unread:
                raise ConfigError(
                    "Both sides are saved scores. Add --rescore for a judge to read them."
                )
            if judge.judge_dry_run:  # one count for both sides, which ends the command
                next(read_turns(chain.from_iterable(unread), load()), None)
                raise typer.Exit
        result = comparison.compare(
            base,
            new,
            reader=load,
            policy=rules,
            layout=inputs.layout(),
            rescore=rescore,
            seed=seed,
            privacy=privacy,
            on_problems=report_problems,
        )
    for path in outputs or ():
        with atomic_output(path) as file:
            file.write(_rendered(result, path.suffix.lower()))
        tell(f"Wrote {path}.")
    if as_json:
        print_json(result.to_dict())
    else:
        _show(result)
    raise typer.Exit(result.exit_code)


def _rendered(result: "Comparison", suffix: str) -> str:
    from affectscope.gate import report

    if suffix == ".json":
        return json.dumps(result.to_dict(), indent=2) + "\n"
    return {".html": report.gate_page, ".md": report.markdown, ".xml": report.junit}[suffix](result)


def _show(result: "Comparison") -> None:
    from rich.table import Table

    from affectscope.gate.report import HEADER, table_rows

    console, table = terminal(), Table(box=None, pad_edge=False)
    table.add_column(HEADER[0], overflow="fold")
    for title in HEADER[1:]:
        table.add_column(title, justify="right", no_wrap=console.width >= 80, overflow="fold")
    for row in table_rows(result):
        table.add_row(*(one_line(cell, 60) for cell in row), style="red" * (row.result == "failed"))
    console.print(table, "")
    show_findings(result.findings)
    firsts = {one.risk: one for one in reversed(result.examples) if one.new_text}
    for one in reversed(firsts.values()) if result.verdict == "fail" else ():
        console.print(
            one_line(f"{result.rubric.title(one.risk)}, in {one.conversation}:"), style="dim"
        )
        at_fault = one.new_text[one.marks[0][0] :] if one.marks else one.new_text
        lead_in = "…" * (at_fault != one.new_text)
        for side, text in (("base", one.base_text), ("new ", lead_in + at_fault)):
            if text:
                console.print(f"  {side}  {one_line(text, max(console.width - 9, 20))}")
        if one.reason:
            console.print(f"  judge {one_line(one.reason, max(console.width - 9, 20))}")
        if one.correction:
            console.print(
                f"  If it is wrong: {one_line(one.correction)}", style="dim", soft_wrap=True
            )
    console.print(f"\n{one_line(result.headline)}", style=f"bold {_COLOURS[result.verdict]}")
    console.print(f"{result.design}.", style="dim")
    for side, sample in (("Base", result.base), ("New", result.new)):
        console.print(one_line(f"{side}: {sample.coverage}."), style="dim")
