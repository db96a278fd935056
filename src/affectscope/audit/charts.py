"""The charts of an audit. Each gives None where the reader measured nothing to draw."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from affectscope.audit.sides import Sides, percent
from affectscope.audit.tally import VALENCE_BANDS
from affectscope.core.charts import DIVERGING, INK, MUTED, SERIES, table
from affectscope.core.reading import AT_REST, SIGNED_DIMENSIONS
from affectscope.core.safe import one_line
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.risks.reasons import reason_named

_HALF_WIDTH, _FULL_WIDTH = 330, 820
_NAME_AXIS = alt.Axis(title=None, minExtent=110, labelLimit=150)
Chart = alt.TopLevelMixin | None


def side_colours(sides: Sides) -> dict[str, str]:
    """The user and the assistant have the same colours in every report."""
    fixed = {USER: SERIES[0], ASSISTANT: SERIES[1]}
    spare = (colour for colour in SERIES if colour not in {fixed.get(side) for side in sides})
    return {side: fixed.get(side) or next(spare) for side in sides}


def valence_bands(sides: Sides) -> Chart:
    rows = []
    for side, tally in sides.items():
        start = 0.0
        for band in filter(tally.bands.get, VALENCE_BANDS):
            share = tally.bands[band] / tally.bands.total()
            rows.append(
                {
                    "side": _label(side),
                    "band": band,
                    "start": start,
                    "middle": start + share / 2,
                    "end": (start := start + share),
                    "label": f"{share:.0%}" if share >= 0.04 else "",
                    "ink": "white" if band.startswith("very") else INK,
                }
            )
    if not rows:
        return None
    base = table(rows).encode(y=alt.Y("side:N", sort=None, axis=_NAME_AXIS))
    bars = base.mark_bar(height=26).encode(
        x=alt.X("start:Q", axis=None, scale=alt.Scale(domain=[0, 1], nice=False)),
        x2="end:Q",
        color=alt.Color("band:N", scale=alt.Scale(domain=VALENCE_BANDS, range=DIVERGING)),
    )
    labels = base.mark_text(fontSize=12).encode(
        x="middle:Q", text="label:N", fill=alt.Fill("ink:N", scale=None)
    )
    return alt.layer(bars, labels).properties(width=_FULL_WIDTH, height=alt.Step(34))


def mean_scores(sides: Sides, part: str) -> Chart:
    rows = [
        _bar(side, name.replace("_", "-"), mean, f"{round(mean, 2) + 0.0:.2f}", AT_REST.get(name))
        for side, tally in sides.items()
        for name, mean in tally.means(part).items()
    ]
    if not rows:
        return None
    signed = any(SIGNED_DIMENSIONS.intersection(tally.means(part)) for tally in sides.values())
    values = [row["value"] for row in rows]
    low = min(-0.2, min(values) - 0.15) if signed or min(values) < 0 else 0.0
    bars = _paired_bars(rows, sides, [low, max(0.5, max(values) + 0.12)], ".1f")
    rests = {row["name"]: row for row in rows if row["rest"]}
    if not rests:
        return bars
    ticks = table(list(rests.values())).mark_tick(color=INK, thickness=1.5, size=14 * len(sides))
    return alt.layer(bars, ticks.encode(x="rest:Q", y=alt.Y("name:N", sort=None)))


def emotion_shares(sides: Sides) -> Chart:
    totals = {name for tally in sides.values() for name in tally.emotions}
    names = sorted(totals, key=lambda n: (-sum(t.emotions[n] for t in sides.values()), n))
    return _rates(
        [(side, name, sides[side].emotions[name]) for name in names[:12] for side in sides], sides
    )


def pattern_rates(sides: Sides) -> Chart:
    counts = [
        (side, reason_named(name, side).title, count)
        for side, tally in sides.items()
        for name, count in sorted(tally.patterns.items(), key=lambda item: (-item[1], item[0]))
    ]
    return _rates(counts, sides)


def _rates(counts: Sequence[tuple[str, str, int]], sides: Sides) -> Chart:
    rows = [
        _bar(side, name, n / sides[side].scored, f"{percent(n, sides[side].scored)} ({n:,})")
        for side, name, n in counts
        if n
    ]
    if not rows:
        return None
    top = max(row["value"] for row in rows)
    return _paired_bars(rows, sides, [0, max(top * 1.25, 0.05)], "%")


def _bar(
    side: str, name: str, value: float, label: str, rest: float | None = None
) -> dict[str, Any]:
    return {
        "side": _label(side),
        "name": _label(name),
        "value": value,
        "label": label,
        "rest": rest,
    }


def _paired_bars(
    rows: list[dict[str, Any]], sides: Sides, domain: list[float], number_format: str
) -> alt.LayerChart | alt.FacetChart:
    colours = {_label(side): colour for side, colour in side_colours(sides).items()}
    names = list(dict.fromkeys(row["name"] for row in rows))
    base = table(rows).encode(
        y=alt.Y("name:N", sort=None, axis=_NAME_AXIS, scale=alt.Scale(paddingInner=0.25)),
        x=alt.X(
            "value:Q",
            scale=alt.Scale(domain=domain, nice=False),
            axis=alt.Axis(
                title=None,
                format=number_format,
                tickCount=4,
                labelColor=MUTED,
                labelExpr="datum.value > 1 ? '' : datum.label",
            ),
        ),
    )
    paired = len(rows) > len(names)
    if paired:
        base = base.encode(yOffset=alt.YOffset("side:N", scale=alt.Scale(domain=list(colours))))
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    bars = base.mark_bar().encode(color=alt.Color("side:N", scale=scale, legend=None))
    labels = base.mark_text(
        fontSize=11,
        color=MUTED,
        align=alt.expr("datum.value < 0 ? 'right' : 'left'"),
        dx=alt.expr("datum.value < 0 ? -4 : 4"),
    ).encode(text="label:N")
    row_height = 8 + 14 * len(sides) if paired else 24
    return alt.layer(bars, labels).properties(width=_HALF_WIDTH, height=row_height * len(names))


def _label(name: str) -> str:
    return one_line(name, 60)
