"""The templates of pages that open offline."""

from typing import Any

import jinja2

from affectscope.core.safe import one_line


def render_page(package: str, template: str, /, **values: Any) -> str:
    """A template of that package's, which may use the shared ones here."""
    loaders = [jinja2.PackageLoader(name) for name in (package, "affectscope.core")]
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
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
