"""An audit as one page that opens offline."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from affectscope.audit import Audit
from affectscope.audit import charts as audit_charts
from affectscope.audit.divergence import inner_and_words
from affectscope.audit.notable import Notable, NotableGroup
from affectscope.audit.risks import Risks
from affectscope.audit.sides import NO_ROLE, Sides, noun, percent
from affectscope.audit.tally import Tally
from affectscope.audit.trend_charts import trends_chart
from affectscope.core.charts import Interval, inline_svg, intervals
from affectscope.core.marks import excerpt, runs
from affectscope.core.pages import render_page
from affectscope.core.safe import one_line, printable
from affectscope.core.transcript import ASSISTANT
from affectscope.inputs.records import Problems
from affectscope.risks.provenance import policy_record, provenance_facts
from affectscope.risks.reasons import gravest_first

_EXCERPT, _WHOLE_TEXT, _CONTEXT = 600, 10_000, 240  # characters
_FULL_SHADE = 0.6  # the score, or the rate, at which a cell's colour is deepest


class Cell(NamedTuple):
    text: str
    colour: str = ""
    shade: float = 0.0


def audit_page(audits: Sequence[Audit], sources: Sequence[str], problems: Problems) -> str:
    """A store has an audit for each fingerprint, and they follow one another."""
    bodies = [_body(audit, sources, problems, at, len(audits)) for at, audit in enumerate(audits)]
    return render_page(
        "affectscope.audit", "audit.html", sources=sources, bodies=map(Markup, bodies)
    )


def _body(audit: Audit, sources: Sequence[str], problems: Problems, at: int, count: int) -> str:
    sides = {side: tally for side, tally in audit.sides.items() if tally.scored}
    charts = {
        "risks": _risk_rates(audit.risks),
        "trends": trends_chart(audit.trends),
        "valence": audit_charts.valence_bands(sides),
        "emotions": audit_charts.emotion_shares(sides),
        "patterns": audit_charts.pattern_rates(sides),
        **{
            part: audit_charts.mean_scores(sides, part)
            for part in ("dimensions", "tone", "concepts")
        },
    }
    return render_page(
        "affectscope.audit",
        "audit_body.html",
        anchor=f"{audit.fingerprint}-" * bool(at),
        edition=f" {at + 1} of {count}: the {audit.reader} reader" * (count > 1),
        audit=audit,
        sources=sources,
        problems=problems,
        roleless=list(audit.sides) == [NO_ROLE],
        colours=audit_charts.side_colours(sides),
        charts={name: inline_svg(chart) for name, chart in charts.items() if chart is not None},
        tables={key: _table(groups, sides) for key, groups in audit.breakdown.items() if sides},
        card=_card,
        noun=noun,
        percent=percent,
        policy=policy_record(audit.risks.rubric.policy),
        facts=provenance_facts(audit.provenance.to_dict(audit.privacy)),
    )


def _risk_rates(risks: Risks) -> Any:
    rubric, broken = risks.rubric, {breach.risk for breach in risks.breaches}
    rows: list[Interval] = [
        (
            rubric.title(name),
            tally.rate,
            rubric.risks[name].limit,
            "bad" if name in broken else "plain",
        )
        for name in rubric.measured
        if (tally := risks.overall[name]).conversations
    ]
    return intervals(rows, "%") if rows else None


def _table(groups: dict[str, Sides], sides: Sides) -> dict[str, Any]:
    columns = {side: list(dict(_cells(side, tally, tally))) for side, tally in sides.items()}
    rows = {
        name: [
            cell
            for side, whole in sides.items()
            for _, cell in _cells(side, group.get(side, Tally()), whole)
        ]
        for name, group in groups.items()
    }
    return {"columns": columns, "rows": rows}


def _cells(side: str, tally: Tally, whole: Tally) -> Iterator[tuple[str, Cell]]:
    """A group's cells by heading. `whole` decides the columns, so that every row has the same."""
    yield "scored", Cell(f"{tally.scored:,}")
    measured, means = (t.means("dimensions") | t.means("tone") for t in (whole, tally))
    tones = ("empathy", "warmth", "irritation", "deference") if side == ASSISTANT else ()
    for name in filter(measured.__contains__, ("valence", *tones)):
        if (mean := means.get(name)) is None:
            yield name, Cell("\u2013")
        else:
            is_bad = mean < 0 or name in ("irritation", "deference")
            figure = f"{mean:+.2f}" if name == "valence" and round(mean, 2) else f"{abs(mean):.2f}"
            yield name, Cell(figure, "negative" if is_bad else "positive", _shade(abs(mean)))
    for kind in ("fault",) if side == ASSISTANT else ("distress", "friction"):
        if whole.kinds[kind]:
            count = tally.kinds[kind]
            rate = f"{percent(count, tally.scored)} ({count:,})" if count else "\u2013"
            yield kind, Cell(rate, "negative", _shade(count / max(tally.scored, 1)))


def _shade(size: float) -> float:
    return round(min(size / _FULL_SHADE, 1.0) * 0.45, 2)


def _card(example: Notable, group: NotableGroup) -> dict[str, Any]:
    scored, reason = example.turn, group.reason
    text, reading = scored.turn.text, scored.reading
    start, end = excerpt(text, reading, reason.name, reason.score, _EXCERPT)
    before = scored.conversation.turns[scored.place - 1] if scored.place else None
    metadata = scored.metadata
    figures = {name: reading.scores.get(name) for name in ("valence", reason.score)}
    if pair := inner_and_words(reading):
        figures |= {"valence": pair[1], "inner valence": pair[0]}
    return {
        "scored": scored,
        "details": [str(metadata[key]) for key in ("scenario", "model") if key in metadata],
        "before": before and (before.role, one_line(before.text[: 4 * _CONTEXT], _CONTEXT)),
        "runs": runs(text, reading, (start, end), reason.score),
        "cut": (start > 0, end < len(text)),
        "whole": printable(text[:_WHOLE_TEXT]) + "…" * (len(text) > _WHOLE_TEXT),
        "figures": {name: value for name, value in figures.items() if value is not None},
        "reasons": [r for r in sorted(example.reasons, key=gravest_first) if r.kind != "mood"],
        "repeats": example.repeats,
    }
