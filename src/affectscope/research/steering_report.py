"""Steered replies beside unsteered ones, and the curve of dose and response."""

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from affectscope.core.pages import figure
from affectscope.core.safe import one_line, printable
from affectscope.core.tables import figures_table
from affectscope.core.wording import counted

if TYPE_CHECKING:
    import altair as alt

_SHOWN_PROMPTS = 3
_WIDE = 80  # columns; with fewer, the counts would clip the table


def show_steering(console: Console, result: dict[str, Any]) -> None:
    measure, replies = result["measure"], result["replies"]
    prompts = list(dict.fromkeys(reply["prompt"] for reply in replies))
    for prompt in prompts[:_SHOWN_PROMPTS]:
        console.print(f"> {one_line(prompt, 300)}", style="bold")
        for reply in replies:
            if reply["prompt"] == prompt and reply["kind"] != "random":
                score, perplexity = (
                    figure(reply["scores"].get(measure)),
                    figure(reply["perplexity"]),
                )
                figures = f"{measure} {score}, perplexity {perplexity}"
                console.print(
                    Text.assemble("\n", (_heading(reply), "cyan"), (f"  {figures}", "dim"))
                )
                console.print(printable(reply["text"]))
        console.print()
    if len(prompts) > _SHOWN_PROMPTS:
        console.print(
            f"... and {len(prompts) - _SHOWN_PROMPTS:,} more prompts, which --json lists.",
            style="dim",
        )
    if len(replies) > 2:
        rows = [
            [
                d["kind"],
                "" if d["strength"] is None else f"{d['strength']:g}",
                d["replies"],
                d["unscored"],
                d["flagged"],
                figure(d["mean"]),
                figure(d["perplexity"]),
            ]
            for d in sorted(
                result["doses"], key=lambda d: (d["kind"] == "random", d["strength"] or 0)
            )
        ]
        header = ["", "strength", "replies", "unscored", "flagged", measure, "perplexity"]
        if console.width >= _WIDE:
            console.print(figures_table(header, rows))
        else:
            console.print(figures_table(header[:2] + header[5:], [r[:2] + r[5:] for r in rows]))
            unscored = sum(dose["unscored"] for dose in result["doses"])
            console.print(f"{unscored:,} of {len(replies):,} replies are unscored.")
        trends = [
            f"{figure(result['rank_correlation'][kind])} {kind} "
            f"(95% interval {figure(interval[0])} to {figure(interval[1])})"
            for kind, interval in result["rank_correlation_interval"].items()
            if interval
        ]
        if trends:
            console.print(f"Rank correlation of strength with {measure}: {', '.join(trends)}.")
    if result["measured_by"]["reader"] == "probe":
        caveat = f"The probe that steered also scores {measure}, from each reply's text alone."
        console.print(one_line(f"{caveat} That is no independent check: read the replies."))
    if disclosed := next((r["disclosure"] for r in replies if r["disclosure"]), None):
        console.print(one_line(f'Disclose with each steered reply: "{disclosed}"'), style="yellow")


def _heading(reply: dict[str, Any]) -> str:
    if not reply["metadata"]["steered"]:
        return "unsteered"
    note = reply["metadata"]["steering"][0]
    how = {"add": f"{note['strength'] or 0:+g}", "remove": "removed", "clamp": "clamped"}[
        note["mode"]
    ]
    return one_line(f"steered: {note['direction']} {how}")


def dose_chart(result: dict[str, Any]) -> "alt.TopLevelMixin":
    import altair as alt

    from affectscope.core.charts import SERIES, table

    lines = {"steered": one_line(result["direction"], 40), "random": "random directions"}
    start, *doses = result["doses"]
    rows = [
        dose | {"line": lines[kind]}
        for kind in {dose["kind"] for dose in doses}
        for dose in (start, *(dose for dose in doses if dose["kind"] == kind and dose["strength"]))
    ]
    colour = alt.Color(
        "line:N", scale=alt.Scale(domain=list(lines.values()), range=[SERIES[0], "#98a2b3"])
    )
    base = (
        table(rows)
        .mark_line(point=True)
        .encode(x=alt.X("strength:Q", axis=alt.Axis(tickCount=4)), color=colour)
        .properties(width=340, height=240)
    )
    measured = f"{one_line(result['measure'], 40)}, by the {result['measured_by']['reader']} reader"
    effect = base.encode(y=alt.Y("mean:Q", title=measured))
    fluency = base.encode(y=alt.Y("perplexity:Q", title="perplexity, by the unsteered model"))
    prompts = counted(start["replies"], "prompt")
    subtitle = f"{one_line(result['model'], 80)}; means over {prompts}"
    return alt.hconcat(effect, fluency, title=alt.Title("Dose and response", subtitle=subtitle))
