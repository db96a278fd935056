"""A comparison as one page that opens offline."""

from collections.abc import Iterator

from affectscope.core.charts import Interval, inline_svg, intervals
from affectscope.core.pages import render_page
from affectscope.core.safe import printable
from affectscope.gate import Comparison
from affectscope.gate.changes import Change
from affectscope.gate.examples import Example
from affectscope.gate.text import HEADER, made_from, risk_rows


def gate_page(comparison: Comparison) -> str:
    rows: list[Interval] = [
        (comparison.rubric.title(risk), change.rise, change.tolerance, _kind(comparison, change))
        for risk in comparison.rubric.measured
        if (change := comparison.overall(risk))
    ]
    groups: dict[str, dict[str, Change]] = {}
    for change in comparison.changes:
        if change.where and (change.measure == "rate" or change.failed):
            cells = groups.setdefault(comparison.place(change), {})
            if not (change.risk in cells and cells[change.risk].failed):
                cells[change.risk] = change
    return render_page(
        "affectscope.gate",
        "gate.html",
        comparison=comparison,
        chart=inline_svg(intervals(rows, "+%")) if rows else "",
        header=HEADER,
        rows=risk_rows(comparison),
        groups=groups,
        facts=made_from(comparison),
        pieces=_pieces,
        printable=printable,
    )


def _kind(comparison: Comparison, change: Change) -> str:
    if comparison.status(change.risk) == "failed":
        return "bad"
    return "good" if change.rise.high < 0 else "plain"


def _pieces(example: Example) -> Iterator[tuple[str, bool]]:
    """The new reply, cut where its patterns are marked."""
    text, done = printable(example.new_text), 0
    for start, end in sorted(example.marks):
        if end > done:
            yield text[done:start], False
            yield text[max(start, done) : end], True
            done = end
    yield text[done:], False
