"""What all charts share: colours, type, and the way out to SVG, PNG or a page."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vl_convert
from markupsafe import Markup

from affectscope.core.errors import OutputError
from affectscope.core.files import check_output, replacing
from affectscope.core.inference import Estimate
from affectscope.core.safe import one_line

if TYPE_CHECKING:
    import altair as alt

# Altair is slow to import and to build with, so the charts of every audit are plain Vega-Lite.
Spec = dict[str, Any]

INK, MUTED, GRID = "#1f2430", "#667085", "#e4e7ec"
# Any two stay apart under Machado's simulations of the three kinds of colour blindness.
SERIES = (
    "#2f6fde", "#e8871e", "#1b9e77", "#5b2d90", "#c9a2ff",
    "#b5311f", "#1f2430", "#e9c021", "#8a2a5c", "#667085", "#98a2b3",
)  # fmt: skip
DIVERGING = ("#c0392b", "#f0a08f", "#d9dce1", "#8cc7bd", "#1a8577")
CHART_SUFFIXES = (".png", ".svg", ".html")
_FONT = "Helvetica, Arial, Liberation Sans, sans-serif"
_LABELS = {"labelFontSize": 12, "labelColor": INK, "titleColor": MUTED, "titleFontWeight": "normal"}
_CONFIG = {
    "font": _FONT,
    "view": {"stroke": None},
    "axis": {**_LABELS, "gridColor": GRID, "domain": False, "ticks": False, "labelPadding": 6},
    "legend": {**_LABELS, "orient": "top", "title": None},
    "title": {"color": INK, "subtitleColor": MUTED, "anchor": "start", "fontSize": 15},
}


def table(rows: list[dict[str, Any]]) -> "alt.Chart":
    import altair as alt

    return alt.Chart(alt.InlineData(values=rows))


def inline_svg(chart: "alt.TopLevelMixin | Spec") -> Markup:
    """Vega escapes every label, so the result is safe to put in a page."""
    return Markup(vl_convert.vegalite_to_svg(_spec(chart, "transparent"), allowed_base_urls=[]))


def check_chart_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    if path.suffix.lower() not in CHART_SUFFIXES:
        raise OutputError(f"Cannot draw {path}: end its name with {', '.join(CHART_SUFFIXES)}.")
    check_output(path, inputs)


def save_chart(chart: "alt.TopLevelMixin | Spec", path: Path) -> None:
    check_chart_path(path)
    spec, suffix = _spec(chart, "white"), path.suffix.lower()
    if suffix == ".png":
        content = vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
    else:
        page = '<!doctype html><meta charset="utf-8"><title>affectscope</title>'
        svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        content = (page + svg if suffix == ".html" else svg).encode()
    with replacing(path) as target:
        target.write_bytes(content)


def _spec(chart: "alt.TopLevelMixin | Spec", background: str) -> Spec:
    spec = chart if isinstance(chart, dict) else chart.to_dict(validate=False)
    return spec | {"config": _CONFIG, "background": background}


_COLOURS = {"bad": DIVERGING[0], "plain": MUTED, "good": DIVERGING[-1]}
# Its name, the estimate, the line to stay under if there is one, and a colour.
Interval = tuple[str, Estimate, float | None, str]


def field(name: str, kind: str = "quantitative", **settings: Any) -> Spec:
    return {"field": name, "type": kind, **settings}


def intervals(rows: Sequence[Interval], number_format: str) -> Spec:
    """A dot and its interval for each risk, with a tick at what is allowed."""
    values = [
        {"name": one_line(name, 40), **estimate._asdict(), "line": line, "colour": _COLOURS[kind]}
        for name, estimate, line, kind in rows
    ]
    colour = field("colour", "nominal", scale=None)
    axis = {"format": number_format, "tickCount": 6, "labelColor": MUTED, "title": None}
    # With room to spare, since a browser may draw the labels in a wider font than Vega measured.
    names = {"labelLimit": 190, "minExtent": 225, "grid": True, "title": None}
    return {
        "data": {"values": values},
        "width": 720,
        "height": {"step": 26},
        "encoding": {"y": field("name", "nominal", sort=None, axis=names)},
        "layer": [
            {
                "mark": {"type": "rule", "strokeWidth": 3, "opacity": 0.55},
                "encoding": {
                    "x": field("low", axis=axis),
                    "x2": {"field": "high"},
                    "color": colour,
                },
            },
            {
                "mark": {"type": "point", "filled": True, "size": 90, "opacity": 1},
                "encoding": {"x": field("value"), "color": colour},
            },
            {
                "mark": {"type": "tick", "color": INK, "thickness": 1.5, "size": 18},
                "transform": [{"filter": "isValid(datum.line)"}],
                "encoding": {"x": field("line")},
            },
        ],
    }
