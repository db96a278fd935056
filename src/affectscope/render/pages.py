"""The templates of pages that open offline."""

from typing import Any

import jinja2

from affectscope.render.safe import one_line


def render_page(template: str, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("affectscope.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "line": one_line,
        "number": "{:,}".format,
        "figure": figure,
        "interval": interval,
    }
    return pages.get_template(template).render(**values)


def figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"


def interval(score: dict[str, Any]) -> str:
    if score["low"] is None:
        return figure(score["score"])
    return f"{figure(score['score'])} ({figure(score['low'])} to {figure(score['high'])})"
