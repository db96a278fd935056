"""Charts of risks: their rates, their changes, and tone against what came before."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from affectscope.audit.inference import Estimate
from affectscope.audit.trends import FACETS, FEWEST, MEASURES, Trends
from affectscope.render.charts import DIVERGING, INK, MUTED, SERIES, table
from affectscope.render.safe import one_line

_COLOURS = {"bad": DIVERGING[0], "plain": MUTED, "good": DIVERGING[-1]}
Interval = tuple[
    str, Estimate, float, str
]  # its name, the estimate, the line to stay under, a colour


def intervals(rows: Sequence[Interval], number_format: str) -> Any:
    """A dot and its interval for each risk, with a tick at what is allowed."""
    values = [
        {"name": one_line(name, 40), **estimate._asdict(), "line": line, "colour": _COLOURS[kind]}
        for name, estimate, line, kind in rows
    ]
    base = table(values).encode(
        y=alt.Y("name:N", sort=None, title=None).axis(labelLimit=220, grid=True)
    )
    colour = alt.Color("colour:N", scale=None)
    axis = alt.Axis(format=number_format, tickCount=6, labelColor=MUTED, title=None)
    return alt.layer(
        base.mark_rule(strokeWidth=3, opacity=0.55).encode(
            x=alt.X("low:Q", axis=axis), x2="high:Q", color=colour
        ),
        base.mark_point(filled=True, size=90, opacity=1).encode(x="value:Q", color=colour),
        base.mark_tick(color=INK, thickness=1.5, size=18).encode(x="line:Q"),
    ).properties(width=720, height=alt.Step(26))


def trends_chart(trends: Trends) -> Any:
    """A row for each facet that varies, and a column for each measure. None if none does."""
    rows = []
    for facet, (title, _, _) in FACETS.items():
        steps = [step for step in trends.steps(facet) if step[1] >= FEWEST]
        if len(steps) > 1:
            names = [name for name in MEASURES if all(name in means for _, _, means in steps)]
            panels = [
                _trend(name, [(step, means[name]) for step, _, means in steps]) for name in names
            ]
            rows.append(alt.hconcat(*panels, spacing=10, title=alt.Title(title, fontSize=13)))
    return alt.vconcat(*rows, spacing=22) if rows else None


def _trend(name: str, points: list[tuple[str, Estimate]]) -> Any:
    values = [{"step": step, **estimate._asdict()} for step, estimate in points]
    low = min(0.0, *(estimate.low for _, estimate in points))
    high = max(0.3, *(estimate.high for _, estimate in points))
    base = table(values).encode(
        x=alt.X("step:N", sort=None, title=None).axis(labelAngle=-40, labelFontSize=10)
    )
    y = alt.Y("low:Q", title=None, scale=alt.Scale(domain=[low, high])).axis(
        tickCount=3,
        labelColor=MUTED,
        labelFontSize=10,
        minExtent=30,
        format="%" if name == "flagged" else ".1f",
    )
    return alt.layer(
        base.mark_area(opacity=0.2, color=SERIES[1]).encode(y=y, y2="high:Q"),
        base.mark_line(color=SERIES[1], point={"color": SERIES[1]}).encode(y="value:Q"),
    ).properties(
        width=115, height=80, title=alt.Title(name, fontSize=11, fontWeight="normal", frame="group")
    )
