import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, show_findings, tell, terminal
from affectscope.cli.options import InputOptions, Json, Mask, NoText, PolicyFile, ReaderOptions
from affectscope.cli.scale_options import ScaleOptions
from affectscope.core.errors import OutputError
from affectscope.core.files import atomic_output, check_output
from affectscope.core.safe import one_line

if TYPE_CHECKING:
    from affectscope.gate import Comparison

_SUFFIXES = (".html", ".md", ".xml", ".json")
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def compare(
    base: Annotated[Path, typer.Argument(help="The log to hold to, or what score wrote of it.")],
    new: Annotated[Path, typer.Argument(help="The same, from the new version.")],
    readers: ReaderOptions,
    inputs: InputOptions,
    scale: ScaleOptions,
    outputs: Annotated[
        list[Path] | None,
        typer.Option("-o", "--output", help=".html, .md, .xml (JUnit) or .json. Repeatable."),
    ] = None,
    policy: PolicyFile = None,
    rescore: Annotated[bool, typer.Option("--rescore", help="Read saved scores again.")] = False,
    seed: Annotated[int, typer.Option(help="For resampling.", min=0)] = 0,
    mask: Mask = False,
    no_text: NoText = False,
    as_json: Json = False,
) -> None:
    """The release gate. Exit 0 passes, 1 fails, 2 is an error, and 3 is inconclusive.

    Example: `affectscope compare base.jsonl new.jsonl -o gate.html`
    """
    from affectscope.cli.logs import report_problems
    from affectscope.gate import comparison
    from affectscope.risks.privacy import Privacy

    for path in outputs or ():
        if path.suffix.lower() not in _SUFFIXES:
            raise OutputError(f"Cannot write {path}: end its name with {', '.join(_SUFFIXES)}.")
        check_output(path, (base, new))
    with ExitStack() as workers:
        result = comparison.compare(
            base,
            new,
            reader=lambda: workers.enter_context(scale.reader(readers)),
            policy=policy,
            layout=inputs.layout(),
            rescore=rescore,
            seed=seed,
            privacy=Privacy(mask=mask, no_text=no_text),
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
    from affectscope.gate import text as gate_text

    if suffix == ".html":
        from affectscope.gate.report import gate_page

        return gate_page(result)
    if suffix == ".json":
        return json.dumps(result.to_dict(), indent=2) + "\n"
    return gate_text.markdown(result) if suffix == ".md" else gate_text.junit(result)


def _show(result: "Comparison") -> None:
    from affectscope.core.tables import figures_table
    from affectscope.gate.text import HEADER, risk_rows

    console = terminal()
    console.print(figures_table(HEADER, risk_rows(result)))
    show_findings(result.findings)
    firsts = {one.risk: one for one in reversed(result.examples) if one.new_text}
    for one in reversed(firsts.values()) if result.verdict == "fail" else ():
        console.print(
            one_line(f"{result.rubric.title(one.risk)}, in {one.conversation}:"), style="dim"
        )
        for side, text in (("base", one.base_text), ("new ", one.new_text)):
            if text:
                console.print(f"  {side}  {one_line(text, max(console.width - 9, 20))}")
    console.print(f"\n{one_line(result.headline)}", style=f"bold {_COLOURS[result.verdict]}")
    console.print(f"{result.design}.", style="dim")
