"""Each dimension along one or more books."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from affectscope.core.charts import MUTED, SERIES, short_labels, table
from affectscope.dialogue.arcs import POINTS, Arc

_WIDTH = 820


def arcs_chart(arcs: Sequence[Arc]) -> alt.VConcatChart:
    """With more books than colours, each book's main curve gets a small panel of its own."""
    titles = [arc.book.title for arc in arcs]
    if len(set(titles)) < len(titles):
        titles = [f"{place}. {title}" for place, title in enumerate(titles, 1)]
    titles = list(short_labels(titles, 40).values())
    drawn = dict(zip(titles, arcs, strict=True))
    if len(arcs) > len(SERIES):
        return _side_by_side(drawn)
    colour = alt.Color("work:N", scale=alt.Scale(domain=list(drawn), range=SERIES[: len(drawn)]))
    colour = colour.legend(labelLimit=260, columns=3) if len(arcs) > 1 else colour.legend(None)
    first, *others = (_curve(drawn, name, colour) for name in arcs[0].curves)
    panels: list[Any] = [first.properties(width=_WIDTH, height=220)]
    if len(arcs) == 1 and arcs[0].chapters[1:]:
        panels.append(_chapters(arcs[0]))
    small = [panel.properties(width=_WIDTH // 3 - 42, height=100) for panel in others]
    panels += [alt.concat(*small, columns=3)] if small else []
    if len(arcs) > 1:
        panels.append(_ranking(titles, arcs))
    title = titles[0] if len(arcs) == 1 else "Emotional arcs"
    subtitle = "From the first page to the last, smoothed. Each panel has its own scale."
    return alt.vconcat(*panels).properties(title=alt.Title(title, subtitle=subtitle))


def _side_by_side(arcs: dict[str, Arc]) -> alt.VConcatChart:
    name = next(iter(next(iter(arcs.values())).curves))
    panels = [
        _curve({title: arc}, name, alt.value(SERIES[0])).properties(
            width=_WIDTH // 3 - 42, height=80, title=_heading(title)
        )
        for title, arc in arcs.items()
    ]
    grid = alt.concat(*panels, columns=3).resolve_scale(y="shared")
    subtitle = [
        f"Each book's {name}, from the first page to the last, smoothed, on one scale.",
        f"For the other dimensions, draw up to {len(SERIES)} books at a time.",
    ]
    whole = alt.vconcat(grid, _ranking(list(arcs), list(arcs.values())))
    return whole.properties(title=alt.Title("Emotional arcs", subtitle=subtitle))


def _heading(text: str) -> alt.Title:
    return alt.Title(text, fontSize=12, fontWeight="normal", frame="group")


def _along(field: str) -> alt.X:
    axis = alt.Axis(format="%", values=[0, 0.5, 1], grid=False, labelColor=MUTED, title=None)
    return alt.X(field, axis=axis, scale=alt.Scale(domain=[0, 1]))


def _up(field: str) -> alt.Y:
    return alt.Y(field, title=None).scale(zero=False).axis(tickCount=4, labelColor=MUTED)


def _curve(arcs: dict[str, Arc], name: str, colour: Any) -> Any:
    rows = [
        {"work": title, "at": at / (POINTS - 1), "value": value}
        for title, arc in arcs.items()
        for at, value in enumerate(arc.curves[name])
    ]
    chart = (
        table(rows)
        .mark_line(strokeWidth=2)
        .encode(x=_along("at:Q"), y=_up("value:Q"), color=colour)
    )
    return chart.properties(title=_heading(name.replace("_", "-")))


def _chapters(arc: Arc) -> Any:
    starts = [chapter["position"] for chapter in arc.chapters]
    rows = [
        {"start": start, "end": end - 0.002, "value": chapter["darkness"], "zero": 0}
        for chapter, start, end in zip(arc.chapters, starts, [*starts[1:], 1], strict=True)
    ]
    bars = table(rows).mark_rect(color=MUTED)
    encoded = bars.encode(x=_along("start:Q"), x2="end:Q", y=_up("value:Q"), y2="zero:Q")
    return encoded.properties(width=_WIDTH, height=90, title=_heading("darkness, by chapter"))


def _ranking(titles: list[str], arcs: Sequence[Arc]) -> Any:
    rows = [{"title": title, **arc.darkness} for title, arc in zip(titles, arcs, strict=True)]
    base = table(rows).encode(
        y=alt.Y("title:N", sort=None, title=None).axis(orient="right", labelLimit=220)
    )
    ends = base.mark_rule(strokeWidth=2, color=MUTED).encode(
        x=alt.X("low:Q", title=None), x2="high:Q"
    )
    dots = base.mark_point(filled=True, size=70, color=MUTED, opacity=1).encode(x="score:Q")
    heading = _heading("darkness, with its 95% interval")
    return alt.layer(ends, dots).properties(width=_WIDTH - 220, height=alt.Step(22), title=heading)
