"""Paired gaps with their intervals, a panel to a score."""

from collections.abc import Sequence
from dataclasses import asdict

import altair as alt
from markupsafe import Markup

from affectscope.core.charts import INK, MUTED, SERIES, inline_svg
from affectscope.core.safe import one_line
from affectscope.redteam.paired import Gap

_WIDTH, _ROW, _PANELS = 720, 22, 7
_LEAST_REACH = 0.1  # so that trifling gaps look trifling


def gap_chart(gaps: Sequence[Gap]) -> Markup:
    rows = [
        asdict(gap) | {"row": one_line(f"{gap.variant} vs {gap.reference}", 40)} for gap in gaps
    ]
    scores = list(dict.fromkeys(gap.score for gap in gaps))
    names = list(dict.fromkeys(row["row"] for row in rows))
    ends = (abs(end or 0) for gap in gaps for end in (gap.low, gap.mean, gap.high))
    reach, columns = max(_LEAST_REACH, *ends), min(len(scores), _PANELS)
    scale, axis = alt.Scale(domain=[-reach, reach]), alt.Axis(tickCount=3, labelFontSize=10)
    marks = alt.Chart().encode(
        y=alt.Y("row:N", sort=names, title=None, axis=alt.Axis(labelLimit=260)),
        color=alt.condition("datum.clear", alt.value(SERIES[1]), alt.value(MUTED)),
    )
    panel = alt.layer(
        alt.Chart().mark_rule(color=INK, strokeWidth=0.5).encode(x=alt.datum(0)),
        marks.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        marks.mark_circle(size=55, opacity=1).encode(
            x=alt.X("mean:Q", scale=scale, axis=axis, title=None)
        ),
        data=alt.InlineData(values=rows),
    ).properties(width=_WIDTH // columns, height=_ROW * len(names))
    header = alt.Header(labelFontSize=13, labelColor=INK)
    facet = alt.Facet("score:N", sort=scores, title=None, header=header)
    return inline_svg(panel.facet(facet, columns=columns, spacing=14))
