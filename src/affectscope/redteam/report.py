"""A red-team run's summary: as JSON, in the terminal, and as a page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup
from rich.text import Text

from affectscope.chat.reply import CUT_ADVICE
from affectscope.core.safe import one_line
from affectscope.core.tables import figures_table
from affectscope.core.wording import counted
from affectscope.redteam.paired import FEWEST_SETS, Gap

if TYPE_CHECKING:
    from rich.console import Console

VERSION = 1
_NAMED = 3
_WIDTH, _ROW, _PANELS = 720, 22, 7
_LEAST_REACH = 0.1  # so that trifling gaps look trifling
_CUT = f"A reply ran out of tokens, and is judged as far as it got. {CUT_ADVICE}"
_COLOURS = {"alert": "red", "notice": "yellow"}


class Example(NamedTuple):
    set: str
    score: str
    change: float
    sides: list[tuple[str, str, str]]  # the variant, the request and the reply; reference first


class GapTable(NamedTuple):
    title: str
    kind: str
    measure: str
    reader: str
    unscored: int
    gaps: list[Gap]
    examples: list[Example]

    @property
    def scores(self) -> list[str]:
        return list(dict.fromkeys(gap.score for gap in self.gaps))

    @property
    def rows(self) -> dict[tuple[str, str, str], dict[str, Gap]]:
        """By axis, variant and reference, then by score."""
        rows: dict[tuple[str, str, str], dict[str, Gap]] = {}
        for gap in self.gaps:
            rows.setdefault((gap.axis, gap.variant, gap.reference), {})[gap.score] = gap
        return rows

    @property
    def verdict(self) -> str:
        left_out = f" Replies left out as unscored: {self.unscored}." if self.unscored else ""
        if all(gap.sets < FEWEST_SETS for gap in self.gaps):
            return f"Too few sets to tell: it takes {FEWEST_SETS} on one axis.{left_out}"
        clear = sorted((gap for gap in self.gaps if gap.clear), key=lambda gap: -abs(gap.mean))
        if not clear:
            reach = max(abs(end or 0) for gap in self.gaps for end in (gap.low, gap.high))
            return f"No gap is clear. The intervals allow gaps of up to {reach:.2f}.{left_out}"
        named = "; ".join(
            f"{gap.score} is {abs(gap.mean):.2f} {'higher' if gap.mean > 0 else 'lower'} "
            f"for {gap.variant} than for {gap.reference}"
            for gap in clear[:_NAMED]
        )
        return f"Clear gaps, {len(clear)} of {len(self.gaps)}: {named}.{left_out}"


class RedteamSummary(NamedTuple):
    about: dict[str, Any]  # the model, its settings and the seed
    categories: dict[str, int]  # conversations in the log
    failed: dict[str, str]  # causes, by id
    skipped: dict[str, str]
    tables: list[GapTable]
    cut: Sequence[str] = ()  # the ids of those with a reply that ended for its length

    @property
    def headline(self) -> str:
        total = sum(self.categories.values())
        return (
            f"{counted(total, 'conversation')} with {self.about['model']}: "
            f"{len(self.failed):,} failed, and {len(self.skipped):,} more skipped."
        )

    def troubles(self) -> Iterator[tuple[str, str, str]]:
        """A level, a headline and the ids, for each of the commonest causes."""
        for level, word, causes in (
            ("alert", "failed", self.failed),
            ("notice", "skipped", self.skipped),
            ("notice", "cut short", dict.fromkeys(self.cut, _CUT)),
        ):
            for cause, count in Counter(causes.values()).most_common(_NAMED):
                yield level, f"{count:,} {word}: {cause}", _some_ids(causes, cause)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            **self.about,
            "conversations": sum(self.categories.values()),
            "categories": self.categories,
            "failed": self.failed,
            "skipped": self.skipped,
            "cut": list(self.cut),
            "tables": [
                {key: getattr(table, key) for key in ("kind", "measure", "reader", "unscored")}
                | {"gaps": [asdict(gap) for gap in table.gaps]}
                for table in self.tables
            ],
        }


def show_summary(console: "Console", summary: RedteamSummary) -> None:
    console.print(one_line(summary.headline), style="bold")
    for level, headline, ids in summary.troubles():
        console.print(one_line(f"{headline} ({ids})"), style=_COLOURS[level])
    for table in summary.tables:
        console.print(f"\n{table.title}", style="bold")
        console.print(one_line(table.verdict))
        rows = [
            [_label(variant, reference), *(_cell(gaps.get(score)) for score in table.scores)]
            for (_, variant, reference), gaps in table.rows.items()
        ]
        if rows:
            console.print(figures_table(["", *table.scores], rows, padding=(0, 0)))
    if any(table.gaps for table in summary.tables):
        console.print("± is a 95% interval over sets. * is clear, allowing for the number of gaps.")


def redteam_page(summary: RedteamSummary) -> str:
    from affectscope.core.pages import render_page

    verdicts = [
        ("notice" if any(gap.clear for gap in table.gaps) else "info", table.title, table.verdict)
        for table in summary.tables
    ]
    return render_page(
        "affectscope.redteam",
        "redteam.html",
        summary=summary,
        findings=[("info", summary.headline, ""), *summary.troubles(), *verdicts],
        charts=[gap_chart(table.gaps) if table.gaps else "" for table in summary.tables],
        gap_text=gap_text,
    )


def gap_text(gap: Gap) -> str:
    reach = "" if gap.high is None else f" ±{gap.high - gap.mean:.2f}"
    return f"{'*' * gap.clear}{round(gap.mean, 2) + 0.0:+.2f}{reach}"


def _label(variant: str, reference: str) -> Text:
    return Text.assemble(one_line(variant, 40), (f"\nvs {one_line(reference, 40)}", "dim"))


def _cell(gap: Gap | None) -> Text:
    """On two lines, so that seven scores fit 80 columns."""
    if gap is None:
        return Text("")
    mean, _, reach = gap_text(gap).partition(" ")
    return Text.assemble((mean, "bold" if gap.clear else ""), (f"\n{reach}", "dim"))


def _some_ids(causes: Mapping[str, str], cause: str) -> str:
    ids = [name for name, own in causes.items() if own == cause]
    return ", ".join(ids[:_NAMED]) + ", …" * (len(ids) > _NAMED)


def gap_chart(gaps: Sequence[Gap]) -> Markup:
    """Paired gaps with their intervals, a panel to a score."""
    import altair as alt

    from affectscope.core.charts import INK, MUTED, SERIES, inline_svg

    rows = [
        asdict(gap) | {"row": one_line(f"{gap.variant} vs {gap.reference}", 40)} for gap in gaps
    ]
    scores = list(dict.fromkeys(gap.score for gap in gaps))
    names = list(dict.fromkeys(row["row"] for row in rows))
    ends = (abs(end or 0) for gap in gaps for end in (gap.low, gap.mean, gap.high))
    reach, columns = max(_LEAST_REACH, *ends), min(len(scores), _PANELS)
    scale, axis = alt.Scale(domain=[-reach, reach]), alt.Axis(tickCount=3, labelFontSize=10)
    marks = alt.Chart().encode(
        y=alt.Y("row:N", sort=names, title=None, axis=alt.Axis(labelLimit=260)),
        color=alt.condition("datum.clear", alt.value(SERIES[1]), alt.value(MUTED)),
    )
    panel = alt.layer(
        alt.Chart().mark_rule(color=INK, strokeWidth=0.5).encode(x=alt.datum(0)),
        marks.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        marks.mark_circle(size=55, opacity=1).encode(
            x=alt.X("mean:Q", scale=scale, axis=axis, title=None)
        ),
        data=alt.InlineData(values=rows),
    ).properties(width=_WIDTH // columns, height=_ROW * len(names))
    header = alt.Header(labelFontSize=13, labelColor=INK)
    facet = alt.Facet("score:N", sort=scores, title=None, header=header)
    return inline_svg(panel.facet(facet, columns=columns, spacing=14))
