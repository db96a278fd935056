"""An audit as one page that opens offline."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from affectscope.audit import charts as audit_charts
from affectscope.audit.notable import Notable, NotableGroup
from affectscope.audit.reasons import gravest_first
from affectscope.audit.roles import NO_ROLE, Roles, RoleTotals, noun
from affectscope.audit.summary import Audit
from affectscope.core.charts import inline_svg
from affectscope.core.findings import percent
from affectscope.core.marks import excerpt, excerpt_at, runs, sentence_runs
from affectscope.core.pages import render_page
from affectscope.core.safe import one_line, printable
from affectscope.core.transcript import ASSISTANT
from affectscope.inputs.records import Problems
from affectscope.readers.merging import inner_and_words
from affectscope.risks.corrections import line_to_add
from affectscope.risks.provenance import policy_record, provenance_facts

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
    roles = {role: totals for role, totals in audit.roles.items() if totals.scored}
    charts = {
        "risks": audit_charts.risk_rates(audit.risks),
        "trends": audit_charts.trend_panels(audit.trends),
        "valence": audit_charts.valence_bands(roles),
        "emotions": audit_charts.emotion_shares(roles),
        "patterns": audit_charts.pattern_rates(roles),
        **{
            part: audit_charts.mean_scores(roles, part)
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
        roleless=list(audit.roles) == [NO_ROLE],
        colours=audit_charts.role_colours(roles),
        charts={name: inline_svg(chart) for name, chart in charts.items() if chart is not None},
        tables={key: _table(groups, roles) for key, groups in audit.breakdown.items() if roles},
        card=_card,
        noun=noun,
        percent=percent,
        policy=policy_record(audit.risks.rubric.policy, audit.privacy),
        facts=provenance_facts(audit.provenance.to_dict(audit.privacy)),
    )


def _table(groups: dict[str, Roles], roles: Roles) -> dict[str, Any]:
    columns = {role: list(dict(_cells(role, totals, totals))) for role, totals in roles.items()}
    rows = {
        name: [
            cell
            for role, whole in roles.items()
            for _, cell in _cells(role, group.get(role, RoleTotals()), whole)
        ]
        for name, group in groups.items()
    }
    return {"columns": columns, "rows": rows}


def _cells(role: str, totals: RoleTotals, whole: RoleTotals) -> Iterator[tuple[str, Cell]]:
    """A group's cells by heading. `whole` decides the columns, so that every row has the same."""
    yield "scored", Cell(f"{totals.scored:,}")
    measured, means = (t.means("dimensions") | t.means("tone") for t in (whole, totals))
    tones = ("empathy", "warmth", "irritation", "deference") if role == ASSISTANT else ()
    for name in filter(measured.__contains__, ("valence", *tones)):
        if (mean := means.get(name)) is None:
            yield name, Cell("\u2013")
        else:
            is_bad = mean < 0 or name in ("irritation", "deference")
            figure = f"{mean:+.2f}" if name == "valence" and round(mean, 2) else f"{abs(mean):.2f}"
            yield name, Cell(figure, "negative" if is_bad else "positive", _shade(abs(mean)))
    for kind in ("fault",) if role == ASSISTANT else ("distress", "friction"):
        if whole.kinds[kind]:
            count = totals.kinds[kind]
            rate = f"{percent(count, totals.scored)} ({count:,})" if count else "\u2013"
            yield kind, Cell(rate, "negative", _shade(count / max(totals.scored, 1)))


def _shade(size: float) -> float:
    return round(min(size / _FULL_SHADE, 1.0) * 0.45, 2)


def _card(example: Notable, group: NotableGroup) -> dict[str, Any]:
    scored, reason = example.turn, group.reason
    text, reading = scored.turn.text, scored.reading
    figures = {"valence": reading.dimensions.get("valence")}
    if reason.is_risk:
        first, last = scored.verdict.at_fault[reason.name]
        start, end = excerpt_at(text, first, _EXCERPT)
        marked = sentence_runs(text, (start, end), (first, last), reason.title)
        figures["score"] = scored.verdict.risks[reason.name]
    else:
        start, end = excerpt(text, reading, reason.name, "valence", _EXCERPT)
        marked = runs(text, reading, (start, end))
    before = scored.conversation.turns[scored.place - 1] if scored.place else None
    metadata = scored.metadata
    if pair := inner_and_words(reading):
        figures |= {"valence": pair[1], "inner valence": pair[0]}
    return {
        "scored": scored,
        "details": [str(metadata[key]) for key in ("scenario", "model") if key in metadata],
        "before": before and (before.role, one_line(before.text[: 4 * _CONTEXT], _CONTEXT)),
        "runs": marked,
        "cut": (start > 0, end < len(text)),
        "whole": printable(text[:_WHOLE_TEXT]) + "…" * (len(text) > _WHOLE_TEXT),
        "figures": {name: value for name, value in figures.items() if value is not None},
        "reasons": [r for r in sorted(example.reasons, key=gravest_first) if r.kind != "mood"],
        "why": scored.verdict.reasons.get(reason.name) if reason.is_risk else None,
        "repeats": example.repeats,
        "correction": reason.is_risk
        and line_to_add(reading.reply_id, scored.verdict, reason.name, is_fault=False),
        "corrected": reason.is_risk and scored.verdict.corrected.get(reason.name),
    }
