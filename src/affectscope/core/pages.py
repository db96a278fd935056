"""The templates of pages that open offline."""

from typing import Any

import jinja2
from markupsafe import Markup

from affectscope.core.findings import percent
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
    pages.globals["percent"] = percent
    return pages.get_template(template).render(**values)


def framed(page: str, title: str) -> str:
    """A page for a notebook's cell. The frame keeps its styles in, and lets no script run."""
    # Without a base of its own, a link to a section would load the notebook inside the frame.
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)
    frame = Markup(
        '<iframe title="{}" sandbox srcdoc="{}" '
        'style="width: 100%; height: 700px; border: 0; background: white"></iframe>'
    )
    return str(frame.format(title, page))


def figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"


def interval(score: dict[str, Any]) -> str:
    if score["low"] is None:
        return figure(score["score"])
    return f"{figure(score['score'])} ({figure(score['low'])} to {figure(score['high'])})"
