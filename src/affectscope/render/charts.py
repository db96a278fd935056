"""What all charts share: colours, type, and the way out to SVG, PNG or a page."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import altair as alt
import vl_convert
from markupsafe import Markup

from affectscope.errors import OutputError
from affectscope.files import check_output, replacing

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


def table(rows: list[dict[str, Any]]) -> alt.Chart:
    return alt.Chart(alt.InlineData(values=rows))


def inline_svg(chart: alt.TopLevelMixin) -> Markup:
    """Vega escapes every label, so the result is safe to put in a page."""
    return Markup(vl_convert.vegalite_to_svg(_spec(chart, "transparent"), allowed_base_urls=[]))


def check_chart_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    if path.suffix.lower() not in CHART_SUFFIXES:
        raise OutputError(f"Cannot draw {path}: end its name with {', '.join(CHART_SUFFIXES)}.")
    check_output(path, inputs)


def save_chart(chart: alt.TopLevelMixin, path: Path) -> None:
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


def _spec(chart: alt.TopLevelMixin, background: str) -> dict[str, Any]:
    return chart.to_dict(validate=False) | {"config": _CONFIG, "background": background}
