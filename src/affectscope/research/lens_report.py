"""The lens's readout and its check, at the terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from affectscope.core.safe import one_line
from affectscope.core.tables import figures_table


def show_readout(console: Console, positions: list[dict[str, Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, leading=1)
    table.add_column("token", style="bold", overflow="fold")
    for layer in positions[0]["layers"]:
        table.add_column(f"layer {layer}", overflow="fold")
    for position in positions:
        cells = [
            Text("\n").join(
                Text(_visible(guess["token"]), "dim" if rank else "")
                for rank, guess in enumerate(top)
            )
            for top in position["layers"].values()
        ]
        table.add_row(Text(_visible(position["token"])), *cells)
    console.print(table)


def show_check(console: Console, result: dict[str, Any]) -> None:
    for case in result["cases"]:
        if case["emotion"] != case["expected"]:
            miss = f"{case['expected']} read as {case['emotion']}"
            text = one_line(case["text"], max(console.width - 30, 15))
            console.print(Text.assemble((f"{miss:<28} ", "yellow"), text))
    rows = [[name, f"{a['right']} of {a['texts']}", a["auc"]] for name, a in result["axes"].items()]
    console.print(figures_table(["axis", "right verdict", "AUC"], rows))
    verdict = ("Passed", "bold green") if result["passed"] else ("Failed", "bold red")
    figures = (
        f"mean AUC {result['auc']:.3f}, and {result['right']} of {result['texts']} verdicts right"
    )
    console.print(Text.assemble(verdict, f": {figures}, with {one_line(result['model'])}."))


def _visible(token: str) -> str:
    return one_line(token, 20) or repr(token)[:20]
