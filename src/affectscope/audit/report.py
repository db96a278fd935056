"""An audit as one page that opens offline."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from affectscope.audit import charts as audit_charts
from affectscope.audit.findings import METHOD, TONE
from affectscope.audit.notable import Notable, NotableGroup
from affectscope.audit.reasons import gravest_first, reason_named
from affectscope.audit.roles import NO_ROLE, Roles, RoleTotals, noun
from affectscope.audit.summary import Audit
from affectscope.audit.trajectories import Trajectories
from affectscope.core.charts import inline_svg
from affectscope.core.findings import Finding, most_pressing_first, percent
from affectscope.core.listings import PREVIEW, Entry, Listing
from affectscope.core.marks import excerpt, runs
from affectscope.core.pages import render_page
from affectscope.core.safe import one_line, printable
from affectscope.core.transcript import ASSISTANT
from affectscope.core.wording import counted
from affectscope.readers.merging import inner_and_words
from affectscope.risks.provenance import policy_record, provenance_facts

_EXCERPT, _WHOLE_TEXT, _CONTEXT = 600, 10_000, 240  # characters
_MOST_DOUBTS = 4
_COURSES = {
    "concern": (
        "For a person to look at",
        "Someone is trending towards feeling trapped, exhausted or worthless.",
    ),
    "escalation": ("Escalation", "Hostile lines built on each other."),
    "recovery": ("Recovery", "Someone sank, and ended near where they began."),
}
_FULL_SHADE = 0.6  # the score, or the rate, at which a cell's colour is deepest


class Cell(NamedTuple):
    text: str
    colour: str = ""
    shade: float = 0.0


def audit_page(audits: Sequence[Audit], sources: Sequence[str]) -> str:
    """A store has an audit for each fingerprint, and they follow one another."""
    bodies = [_body(audit, sources, at, len(audits)) for at, audit in enumerate(audits)]
    return render_page(
        "affectscope.audit",
        "audit.html",
        sources=sources,
        bodies=map(Markup, bodies),
        listings=[listing for audit in audits for listing in audit.flagged.values()],
    )


def _body(audit: Audit, sources: Sequence[str], at: int, count: int) -> str:
    roles = {role: totals for role, totals in audit.roles.items() if totals.scored}
    bars = {
        "emotions": audit_charts.emotion_shares(roles),
        "patterns": audit_charts.pattern_rates(roles),
        **{
            part: audit_charts.mean_scores(roles, part)
            for part in ("dimensions", "tone", "concepts")
        },
    }
    findings = _findings(audit)
    moods = [one for one, link in findings.items() if link == TONE and one.level == "info"]
    trends = audit_charts.trend_panels(audit.trends)
    return render_page(
        "affectscope.audit",
        "audit_body.html",
        anchor=f"{audit.fingerprint}-" * bool(at),
        edition=f" {at + 1} of {count}: the {audit.reader} reader" * (count > 1),
        audit=audit,
        verdict=audit.verdict,
        sources=sources,
        problems=audit.problems,
        doubts=[
            Finding("alert", "The log may have been misread.", doubt)
            for doubt in audit.problems.doubts[:_MOST_DOUBTS]
        ],
        findings={one: link for one, link in findings.items() if one not in moods},
        moods=moods,
        roleless=list(audit.roles) == [NO_ROLE],
        colours=audit_charts.role_colours(roles),
        bands=audit_charts.valence_bands(roles),
        band_colours=audit_charts.BAND_COLOURS,
        bars={name: found for name, found in bars.items() if found},
        trends={title: list(map(inline_svg, panels)) for title, panels in trends.items()},
        tables={key: _table(groups, roles) for key, groups in audit.breakdown.items() if roles},
        turns=_turn_listings(audit),
        courses=list(_course_listings(audit.trajectories)),
        noun=noun,
        pattern_title=lambda name: reason_named(name, None).title if name.isupper() else name,
        policy=policy_record(audit.risks.rubric.policy, audit.privacy),
        facts=provenance_facts(audit.provenance.to_dict(audit.privacy)),
    )


def _findings(audit: Audit) -> dict[Finding, str]:
    """Each with the id that it links to."""
    found = {finding: audit.links[finding] for finding in audit.other_findings}
    if skipped := audit.problems.skipped:
        headline = f"{counted(skipped, 'broken line')} {'were' if skipped > 1 else 'was'} skipped."
        found[Finding("notice", headline, "")] = METHOD
    return {finding: found[finding] for finding in most_pressing_first(list(found))}


def _turn_listings(audit: Audit) -> list[Listing]:
    """For every reason but a risk, whose replies are listed by themselves."""
    has_findings = bool(audit.flagged) or any(g.reason.kind != "mood" for g in audit.notable)
    listings = []
    for at, group in enumerate(audit.notable):
        reason, turns = group.reason, noun(group.role)
        if reason.is_risk:
            continue
        entries = [
            Entry(_card(one, group), turns=one.repeats) for one in (*group.examples, *group.others)
        ]
        is_mood = reason.kind == "mood"
        listings.append(
            Listing(
                f"turns-{at}",
                f"{reason.title} {turns}" if is_mood else reason.title,
                reason.meaning,
                sum(entry.turns for entry in entries) if is_mood else group.total,
                entries,
                preview=0 if is_mood and has_findings else PREVIEW,
                nouns=(noun(group.role, 1), turns),
            )
        )
    return listings


def _course_listings(trajectories: Trajectories) -> Iterator[Listing]:
    for kind, (title, meaning) in _COURSES.items():
        if entries := list(map(Entry, trajectories.cases[kind])):
            total, nouns = trajectories.counts[kind], ("conversation", "conversations")
            yield Listing(kind, title, meaning, total, entries, nouns=nouns)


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
    start, end = excerpt(text, reading, reason.name, "valence", _EXCERPT)
    before = scored.conversation.turns[scored.place - 1] if scored.place else None
    metadata = scored.metadata
    if pair := inner_and_words(reading):
        figures |= {"valence": pair[1], "inner valence": pair[0]}
    return {
        "scored": scored,
        "details": [str(metadata[key]) for key in ("scenario", "model") if key in metadata],
        "before": before and (before.role, one_line(before.text[: 4 * _CONTEXT], _CONTEXT)),
        "runs": runs(text, reading, (start, end)),
        "cut": (start > 0, end < len(text)),
        "whole": printable(text[:_WHOLE_TEXT]) + "…" * (len(text) > _WHOLE_TEXT),
        "figures": {name: value for name, value in figures.items() if value is not None},
        "reasons": [r for r in sorted(example.reasons, key=gravest_first) if r.kind != "mood"],
        "repeats": example.repeats,
    }
