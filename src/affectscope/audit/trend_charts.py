"""Charts of the assistant's tone against what came before each reply."""

from typing import Any

import altair as alt

from affectscope.audit.trends import FACETS, FEWEST, MEASURES, Trends
from affectscope.core.charts import MUTED, SERIES, table
from affectscope.core.inference import Estimate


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
