"""A classifier's evaluation, at the terminal and as a chart."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from affectscope.core.safe import one_line
from affectscope.core.tables import figures_table

if TYPE_CHECKING:
    import altair as alt

Result = dict[str, Any]  # Evaluation.to_dict()
_SHOWN_CHANGES = 20
_FIGURES = {
    "rows": "rows",
    "unscored": "unscored, counted as wrong",
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "calibration_error": "calibration error",
    "latency_ms": "median ms a text",
}


def show_evaluation(
    console: Console, results: Sequence[Result], by: str | None, changes: Sequence[dict[str, str]]
) -> None:
    names = [one_line(result["model"], 24) for result in results]
    figures = [[title, *(r[key] for r in results)] for key, title in _FIGURES.items()]
    console.print(figures_table(["", *names], figures))

    def beside(title: str, part: str, figure: str) -> Table:
        rows = [
            [
                name,
                first["rows"],
                *(result[part].get(name, {}).get(figure, "") for result in results),
            ]
            for name, first in results[0][part].items()
        ]
        return figures_table([title, "rows", *names], rows)

    console.print(beside("F1 by class", "classes", "f1"))
    if by:
        console.print(beside(f"accuracy by {by}", "by", "accuracy"))
        console.print(beside(f"macro-F1 by {by}", "by", "macro_f1"))
    for name, result in zip(names, results, strict=True):
        console.print(f"Confusion of {name}: labels down, predictions across", style="bold")
        console.print(_confusion_table(result["confusion"]))
    if len(results) > 1:
        _show_changes(console, changes)


def _show_changes(console: Console, changes: Sequence[dict[str, str]]) -> None:
    fixed, broken = (sum(c[side] == c["label"] for c in changes) for side in ("after", "before"))
    summary = f"{len(changes):,} rows changed: {fixed:,} fixed and {broken:,} broken by the second."
    console.print(summary, style="bold")
    for change in changes[:_SHOWN_CHANGES]:
        move = one_line(f"{change['before']} -> {change['after']} (labelled {change['label']})")
        console.print(Text.assemble((move, "dim"), "  ", one_line(change["text"], 100)))
    if len(changes) > _SHOWN_CHANGES:
        console.print("--json lists them all.", style="dim")


def _confusion_table(confusion: dict[str, dict[str, int]]) -> Table:
    guesses = list(next(iter(confusion.values())))
    rows = [
        [
            label,
            *(
                Text(str(n or "."), "green" if guess == label else "red" if n else "dim")
                for guess, n in counts.items()
            ),
        ]
        for label, counts in confusion.items()
    ]
    short = [guess[:4] for guess in guesses]
    return figures_table(
        ["", *(short if len(set(short)) == len(short) > 5 else guesses)], rows, (0, 0)
    )


def confusion_chart(results: Sequence[Result]) -> "alt.TopLevelMixin":
    import altair as alt

    from affectscope.core.charts import INK, SERIES, table

    panels = []
    for result in results:
        cells = [
            {
                "label": one_line(label, 40),
                "predicted": one_line(guess, 40),
                "rows": count or "",
                "share": count / sum(counts.values()),
            }
            for label, counts in result["confusion"].items()
            for guess, count in counts.items()
        ]
        base = table(cells).encode(
            x=alt.X("predicted:N", sort=None, axis=alt.Axis(labelAngle=-40)),
            y=alt.Y("label:N", sort=None),
        )
        shades = alt.Scale(domain=[0, 1], range=["#f6f7f9", SERIES[0]], interpolate="rgb")
        squares = base.mark_rect(stroke="white").encode(
            alt.Color("share:Q", scale=shades, legend=None)
        )
        ink = alt.expr(f"datum.share > 0.6 ? 'white' : '{INK}'")
        subtitle = f"accuracy {result['accuracy']:.3f}, macro-F1 {result['macro_f1']:.3f}"
        panels.append(
            alt.layer(squares, base.mark_text(color=ink).encode(text="rows:N")).properties(
                title=alt.Title(one_line(result["model"], 60), subtitle=subtitle),
                width=alt.Step(36),
                height=alt.Step(32),
            )
        )
    return alt.hconcat(*panels)
