"""The charts of a probe, from the plain values of its report."""

import json
from typing import Any

import altair as alt

from affectscope.core.charts import DIVERGING, INK, MUTED, SERIES, table
from affectscope.core.pages import figure
from affectscope.core.safe import one_line

_LINES = {"probe": SERIES[0], "bag of words": SERIES[1], "shuffled labels": "#98a2b3"}
_MORE_COLOURS = ("#f4a09a", "#9ecae1", "#e9d021")


def layers_chart(name: str, target: dict[str, Any], layer: int, width: int) -> alt.TopLevelMixin:
    words = target["bag_of_words"]["score"]
    rows = [
        {"layer": row["layer"], "line": line, "score": score}
        for row in target["layers"]
        for line, score in zip(_LINES, (row["score"], words, row["shuffled"]), strict=True)
    ]
    across = alt.X(
        "layer:Q",
        scale=alt.Scale(nice=False),
        axis=alt.Axis(grid=False, tickMinStep=1, tickCount=8),
    )
    up = alt.Y("score:Q", title=target["metric"], scale=alt.Scale(zero=False))
    colour = alt.Color("line:N", scale=alt.Scale(domain=list(_LINES), range=list(_LINES.values())))
    band = table(target["layers"]).mark_area(opacity=0.15, color=SERIES[0])
    return alt.layer(
        band.encode(x=across, y=alt.Y("low:Q", title=target["metric"]), y2="high:Q"),
        table(rows).mark_line().encode(x=across, y=up, color=colour),
        table([{"layer": layer}]).mark_rule(color=INK, strokeDash=[3, 3]).encode(x=across),
    ).properties(title=one_line(name, 40), width=width, height=190)


def calibration_chart(name: str, target: dict[str, Any]) -> alt.TopLevelMixin:
    bins = target["calibration"]["bins"]
    values = [row[key] for row in bins for key in ("said", "observed")]
    ends = [0, 1] if target["metric"] == "AUC" or not values else [min(values), max(values)]
    place: dict[str, Any] = {
        "x": alt.X("said:Q", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=5)),
        "y": alt.Y("observed:Q", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=5)),
    }
    diagonal = table([{"said": end, "observed": end} for end in ends])
    return alt.layer(
        diagonal.mark_line(color=MUTED, strokeDash=[3, 3], strokeWidth=1).encode(**place),
        table(bins).mark_line(color=SERIES[0], point={"color": SERIES[0]}).encode(**place),
    ).properties(
        title=f"{one_line(name, 40)}: error {figure(target['calibration']['error'])}",
        width=390,
        height=170,
    )


def timeline_chart(timeline: dict[str, Any]) -> alt.TopLevelMixin:
    """The score at the probe's layer, above a heat map of every layer."""
    tokens, layer, name = timeline["tokens"], timeline["layer"], one_line(timeline["name"], 40)
    cells = [
        {"token": at, "layer": number, "score": score}
        for at, token in enumerate(tokens)
        for number, score in enumerate(token["layers"])
    ]
    own = [cell for cell in cells if cell["layer"] == layer]
    sizes = sorted(abs(cell["score"]) for cell in cells)
    if timeline["is_probability"]:
        shades = alt.Scale(domain=[0, 1], range=["#f6f7f9", SERIES[0]], interpolate="rgb")
    else:
        reach = sizes[len(sizes) * 97 // 100] or 1.0
        colours = [DIVERGING[0], "#f6f7f9", DIVERGING[-1]]
        shades = alt.Scale(domain=[-reach, 0, reach], range=colours, interpolate="rgb", clamp=True)
    # JSON is also a literal in Vega's expressions, so no token can be read as code.
    words = json.dumps([one_line(token["token"], 14) for token in tokens])
    labels = alt.Axis(labelExpr=f"{words}[datum.value]", labelAngle=-50, title=None)
    width = alt.Step(max(min(820 // len(tokens), 40), 15))
    bars = (
        table(own)
        .mark_bar()
        .encode(
            x=alt.X("token:O", axis=None),
            y=alt.Y("score:Q", title=f"at layer {layer}", axis=alt.Axis(tickCount=4)),
            color=alt.Color("score:Q", scale=shades, legend=alt.Legend(orient="right")),
        )
        .properties(width=width, height=90)
    )
    depth = len(tokens[0]["layers"])
    ticks = alt.Axis(values=list(range(0, depth, 1 + depth // 9)))
    heat = (
        table(cells)
        .mark_rect()
        .encode(
            x=alt.X("token:O", axis=labels),
            y=alt.Y("layer:O", sort="descending", axis=ticks),
            color=alt.Color("score:Q", scale=shades),
        )
        .properties(width=width, height=max(7 * depth, 100))
    )
    title = alt.Title(f"{name}, token by token", subtitle="Each layer is read by its own fit")
    return alt.vconcat(bars, heat, spacing=8, title=title)


def projection_chart(projection: dict[str, Any]) -> alt.TopLevelMixin:
    points = [
        {"x": point["x"], "y": point["y"], "group": one_line(point["group"], 30)}
        for point in projection["points"]
    ]
    scale = alt.Scale(range=[*SERIES, *_MORE_COLOURS])
    colour = alt.Color("group:N", scale=scale, legend=alt.Legend(orient="right"))
    bare = alt.Axis(labels=False, title=None)
    dots = table(points).mark_circle(size=36, opacity=0.75)
    placed: alt.Chart = dots.encode(
        x=alt.X("x:Q", axis=bare), y=alt.Y("y:Q", axis=bare), color=colour
    )
    return placed.properties(width=700, height=380)
