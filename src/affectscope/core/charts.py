"""What all charts share: colours, type, and the way out to SVG, PNG or a page."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vl_convert
from markupsafe import Markup

from affectscope.core.errors import OutputError
from affectscope.core.files import check_output, replacing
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
# Vega measures text in Liberation Sans. A viewer without it may draw labels a sixth wider.
_PADDING = {"left": 36, "right": 36, "top": 5, "bottom": 5}
_LABELS = {"labelFontSize": 12, "labelColor": INK, "titleColor": MUTED, "titleFontWeight": "normal"}
_CONFIG = {
    "font": _FONT,
    "view": {"stroke": None},
    "axis": {**_LABELS, "gridColor": GRID, "domain": False, "ticks": False, "labelPadding": 6},
    "legend": {**_LABELS, "orient": "top", "title": None, "columnPadding": 28},
    "title": {"color": INK, "subtitleColor": MUTED, "anchor": "start", "fontSize": 15, "offset": 8},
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
    return {"padding": _PADDING} | spec | {"config": _CONFIG, "background": background}


def short_labels(names: Iterable[str], longest: int) -> dict[str, str]:
    """A label for each name, and never one for two. Long names tend to differ at their ends."""
    labels = {}
    for name in names:
        line, half = one_line(name), (longest - 1) // 2
        labels[name] = line if len(line) <= longest else f"{line[:half]}…{line[-half:]}"
    if len(set(labels.values())) == len(labels):
        return labels
    return {name: f"{place}. {label}" for place, (name, label) in enumerate(labels.items(), 1)}


def field(name: str, kind: str = "quantitative", **settings: Any) -> Spec:
    return {"field": name, "type": kind, **settings}
