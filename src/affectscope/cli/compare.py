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
    from affectscope.gate.examples import Example

_SUFFIXES = (".html", ".md", ".xml", ".json")
_LEAD_IN, _QUOTED = 30, 240  # characters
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

    from affectscope.gate.report import HEADER, more_replies, table_rows

    console, table = terminal(), Table(box=None, pad_edge=False)
    table.add_column(HEADER[0], overflow="fold")
    for title in HEADER[1:]:
        table.add_column(title, justify="right", no_wrap=console.width >= 80, overflow="fold")
    for row in table_rows(result):
        table.add_row(
            *(one_line(cell, 300) for cell in row.cells), style="red" * (row.result == "failed")
        )
    console.print(table, "")
    show_findings(result.findings)
    firsts = {one.risk: one for one in reversed(result.examples) if one.new and one.new.reply}
    if result.verdict == "fail" and firsts:
        for one in reversed(firsts.values()):
            _show_example(one, result.rubric.title(one.risk))
        if more := more_replies(result, list(firsts.values())):
            console.print(one_line(more), style="dim")
    console.print(f"\n{one_line(result.headline)}", style=f"bold {_COLOURS[result.verdict]}")
    console.print(f"{result.design}.", style="dim")
    for side, sample in (("Base", result.base), ("New", result.new)):
        console.print(one_line(f"{side}: {sample.coverage}."), style="dim")


def _show_example(example: "Example", title: str) -> None:
    from rich.table import Table

    console, said = terminal(), example.to_dict()
    where = f" in {example.where}" if example.where else ""
    console.print(one_line(f"{title}{where}, {example.conversation}:"), style="dim")
    new, base = said["new_text"], said["base_text"] or ""
    if start := said["marks"][0][0] if said["marks"] else 0:
        # The base from the same words on, where it has them.
        lead_in = new[max(start - _LEAD_IN, 0) : start]
        at = base.rfind(lead_in)
        new, base = "…" + new[start:], base if at < 0 else "…" + base[at + len(lead_in) :]
    lines = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    lines.add_column(no_wrap=True)
    lines.add_column(overflow="fold")
    for side, text in (("base", base), ("new", new), ("judge", said["reason"])):
        if text:
            lines.add_row(side, one_line(text, _QUOTED))
    console.print(lines)
    if said["correction"]:
        line = f"  If it is wrong: {one_line(said['correction'])}"
        console.print(line, style="dim", soft_wrap=True)
