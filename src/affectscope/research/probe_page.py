"""A probe's report as a page, and its scores at the terminal."""

import math
from typing import Any

from rich.console import Console
from rich.text import Text

from affectscope.core.pages import figure, interval, render_page
from affectscope.core.safe import one_line
from affectscope.core.tables import figures_table

_CHANCE = {"r": 0.0, "AUC": 0.5}
_FEW_ROWS = 30
_SHOWN_LAYERS = 8
_TOKEN_WIDTH, _SCORE_WIDTH = 16, 8  # with their padding


def probe_page(report: dict[str, Any]) -> str:
    from affectscope.core.charts import inline_svg
    from affectscope.research import probe_charts as draw

    targets = report["targets"].items()
    width = 390 if len(targets) > 1 else 820
    charts = {
        "layers": [
            inline_svg(draw.layers_chart(name, target, report["layer"], width))
            for name, target in targets
        ],
        "calibration": [inline_svg(draw.calibration_chart(*item)) for item in targets],
        "timeline": inline_svg(draw.timeline_chart(report["timeline"])),
        "projection": inline_svg(draw.projection_chart(report["projection"])),
    }
    methods = sorted({name for _, target in targets for name in target["methods"]}, reverse=True)
    return render_page(
        "affectscope.research",
        "probe.html",
        report=report,
        findings=probe_findings(report),
        charts=charts,
        methods=methods,
    )


def probe_findings(report: dict[str, Any]) -> list[tuple[str, str, str]]:
    """A level, a headline and a detail for each target."""
    found = []
    for name, target in report["targets"].items():
        own, words, rows = target["probe"], target["bag_of_words"]["score"], target["test_rows"]
        if rows < _FEW_ROWS or own["low"] is None:
            level, verdict = "notice", "too few test rows to tell how well it is read"
        elif own["low"] <= _CHANCE[target["metric"]]:
            level, verdict = "alert", "not read better than chance"
        elif own["low"] <= (target["bag_of_words"]["high"] or 0):
            level, verdict = "notice", "read, but not clearly better than by its words alone"
        else:
            level, verdict = "good", "read better than by its words alone"
        detail = (
            f"{target['metric']} {interval(own)} on {rows:,} test rows. A bag of words gives "
            f"{figure(words)}, shuffled labels "
            f"{figure(target['layers'][report['layer']]['shuffled'])}, "
            f"and a small MLP {figure(target['methods']['MLP']['score'])}."
        )
        if rows < _FEW_ROWS:
            detail += f" A verdict takes {_FEW_ROWS} test rows, so about {5 * _FEW_ROWS} in all."
        found.append((level, f"{name}: {verdict}.", detail))
    return found


def show_fit(console: Console, summary: dict[str, Any]) -> None:
    console.print(
        one_line(f"Layer {summary['layer']} of {summary['model']}, by {summary['method']}.")
    )
    rivals = summary.get("methods", {})
    rows = [
        [label, score["metric"], score["rows"], interval(found)]
        for name, score in summary["scores"].items()
        for label, found in [
            (name, score),
            *((f"... by {m}", s) for m, s in rivals.get(name, {}).items()),
        ]
    ]
    console.print(figures_table(["", "metric", "test rows", "score (95% interval)"], rows))


def show_risks_fit(console: Console, summary: dict[str, Any]) -> None:
    data = summary["data"]
    console.print(one_line(f"{summary['model']}, on {data['rows']:,} replies of {data['source']}."))
    rows = [
        [name, score["faulty"], interval(score), f"{score['found']:.0%}", f"{score['wrong']:.1%}"]
        for name, score in summary["scores"].items()
    ]
    header = ["held out", "faulty", "AUC (95% interval)", "found", "clean, flagged"]
    console.print(figures_table(header, rows))
    for cause, names in summary["unmeasured"].items():
        console.print(one_line(f"Left unmeasured, {cause}: {', '.join(names)}."))


def show_timeline(console: Console, timeline: dict[str, Any]) -> None:
    depth, own = len(timeline["tokens"][0]["layers"]), timeline["layer"]
    # A narrow terminal gets fewer layers, not clipped figures. One column is for the probe's own.
    room = min(max((console.width - _TOKEN_WIDTH) // _SCORE_WIDTH - 1, 1), _SHOWN_LAYERS)
    layers = sorted({own, *range(depth - 1, -1, -math.ceil(depth / room))})
    middle = 0.5 if timeline["is_probability"] else 0.0

    def cell(score: float, layer: int) -> Text:
        colour = "dim" if abs(score - middle) < 0.2 else "green" if score > middle else "red"
        return Text(f"{score:.2f}", f"{colour} bold" if layer == own else colour)

    rows = [[t["token"], *(cell(t["layers"][n], n) for n in layers)] for t in timeline["tokens"]]
    console.print(one_line(f"{timeline['name']} by token and layer; * is the probe's own."))
    console.print(figures_table(["token", *(f"{n}{'*' * (n == own)}" for n in layers)], rows))
