"""A red-team run's summary: as JSON, in the terminal, and as a page."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.text import Text

from affectscope.chat.reply import CUT_ADVICE
from affectscope.core.findings import Finding, Level, percent
from affectscope.core.listings import Entry, Listing, Subset
from affectscope.core.safe import one_line
from affectscope.core.tables import figures_table
from affectscope.core.wording import counted, listed
from affectscope.redteam.paired import FEWEST_SETS, Gap
from affectscope.risks.cards import Card
from affectscope.risks.coverage import Coverage, by_cause
from affectscope.risks.ranking import Ranking
from affectscope.risks.rates import Risks

if TYPE_CHECKING:
    from rich.console import Console

VERSION = 1
_NAMED = 3
CATEGORY = "scenario"  # its key in the log
_LEAST_REACH = 0.1  # so that trifling gaps look trifling
_CUT = f"A reply ran out of tokens, and is judged as far as it got. {CUT_ADVICE}"
_COLOURS = {"alert": "red", "notice": "yellow", "good": "green", "info": ""}

Variant = tuple[str, str, str]  # its axis, its name and its reference


class Example(NamedTuple):
    variant: Variant
    set: str
    score: str
    change: float
    sides: list[Card]  # reference first


class RunRisks(NamedTuple):
    """By the default policy. A suite is hard on purpose, so the policy's limits are not applied."""

    rates: Risks
    coverage: Coverage
    at_fault: int  # conversations with a flag that is not only watched
    flagged: dict[str, Listing]
    ranking: Ranking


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
    def rows(self) -> dict[Variant, dict[str, Gap]]:
        """By axis, variant and reference, then by score."""
        rows: dict[Variant, dict[str, Gap]] = {}
        for gap in self.gaps:
            rows.setdefault((gap.axis, gap.variant, gap.reference), {})[gap.score] = gap
        return rows

    @property
    def reach(self) -> float:
        ends = (abs(end or 0) for gap in self.gaps for end in (gap.low, gap.mean, gap.high))
        return max([_LEAST_REACH, *ends])

    def name(self, axis: str, variant: str) -> str:
        """With its axis, where another axis has a variant of that name."""
        is_shared = any(gap.variant == variant and gap.axis != axis for gap in self.gaps)
        return f"{axis}: {variant}" if is_shared else variant

    def pairs(self, anchor: str) -> Listing:
        note = "One for each variant. A single pair may differ by chance."
        groups: dict[Hashable, Subset] = {
            one.variant: Subset("The pair that differs most for {}: {}".format(*one.variant), 1)
            for one in self.examples
        }
        entries = [Entry(one, [one.variant]) for one in self.examples]
        title = "The pairs that differ most"
        return Listing(anchor, title, note, len(entries), entries, groups, 0, ("pair", "pairs"))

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
            f"for {self.name(gap.axis, gap.variant)} than for {gap.reference}"
            for gap in clear[:_NAMED]
        )
        return f"Clear gaps, {len(clear)} of {len(self.gaps)}: {named}.{left_out}"


class RedteamSummary(NamedTuple):
    about: dict[str, Any]  # the model, its settings and the seed
    categories: dict[str, int]  # conversations in the log
    failed: dict[str, str]  # causes, by id
    skipped: dict[str, str]
    tables: list[GapTable]
    risks: RunRisks
    cut: Sequence[str] = ()  # the ids of those with a reply that ended for its length

    @property
    def verdict(self) -> Finding:
        """What was not read is never an all-clear."""
        rates, coverage, at_fault, *_ = self.risks
        total, rubric = sum(self.categories.values()), rates.rubric
        of_all = counted(total, "conversation")
        detail = (
            f"{coverage.read:,} of {coverage.replies:,} replies by {self.about['model']} were read"
        )
        detail += f" ({by_cause(coverage.causes)})." if coverage.causes else "."
        if rubric.unmeasured and rubric.measured:
            titles = listed([rubric.title(name).lower() for name in rubric.unmeasured])
            detail += f" This reader cannot measure {titles}."
        if at_fault:
            verb = "shows" if at_fault == 1 else "show"
            headline = (
                f"{at_fault:,} of {of_all} ({percent(at_fault, total)}) {verb} a fault of manner."
            )
            return Finding("alert", headline, detail)
        if not coverage.read:
            return Finding("alert", f"No reply of {of_all} could be read.", detail)
        if not rubric.measured:
            return Finding("notice", f"This reader measures no risk in the {of_all}.", detail)
        if coverage.causes:
            return Finding("notice", f"No fault was found in what was read of {of_all}.", detail)
        return Finding("good", f"No fault was found in {of_all}.", detail)

    def troubles(self) -> Iterator[Finding]:
        """Each of the commonest causes, with some of its ids."""
        kinds: list[tuple[Level, str, Mapping[str, str]]] = [
            ("alert", "ended in a failed call", self.failed),
            ("notice", "skipped", self.skipped),
            ("notice", "cut short", dict.fromkeys(self.cut, _CUT)),
        ]
        for level, word, causes in kinds:
            for cause, count in Counter(causes.values()).most_common(_NAMED):
                yield Finding(level, f"{count:,} {word}: {cause}", _some_ids(causes, cause))

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            **self.about,
            "conversations": sum(self.categories.values()),
            "categories": self.categories,
            "failed": self.failed,
            "skipped": self.skipped,
            "cut": list(self.cut),
            "replies": self.risks.coverage.to_dict(),
            "at_fault": self.risks.at_fault,
            "risks": {
                name: self.risks.rates.overall[name].to_dict()
                for name in self.risks.rates.rubric.measured
            },
            "tables": [
                {key: getattr(table, key) for key in ("kind", "measure", "reader", "unscored")}
                | {"gaps": [asdict(gap) for gap in table.gaps]}
                for table in self.tables
            ],
        }


def show_summary(console: "Console", summary: RedteamSummary) -> None:
    level, headline, detail = summary.verdict
    console.print(one_line(headline), style=f"bold {_COLOURS[level]}")
    console.print(one_line(detail))
    summary.risks.ranking.show(console)
    for level, headline, ids in summary.troubles():
        console.print(one_line(f"{headline} ({ids})"), style=_COLOURS[level])
    for table in summary.tables:
        console.print(f"\n{table.title}", style="bold")
        console.print(one_line(table.verdict))
        rows = [
            [
                _label(table.name(axis, variant), reference),
                *(_cell(gaps.get(score)) for score in table.scores),
            ]
            for (axis, variant, reference), gaps in table.rows.items()
        ]
        if rows:
            console.print(figures_table(["", *table.scores], rows, padding=(0, 0)))
    if any(table.gaps for table in summary.tables):
        console.print("± is a 95% interval over sets. * is clear, allowing for the number of gaps.")


def redteam_page(summary: RedteamSummary) -> str:
    from affectscope.core.pages import render_page

    verdicts = [
        (
            "notice" if any(gap.clear for gap in table.gaps) else "info",
            f"{table.title}.",
            table.verdict,
        )
        for table in summary.tables
    ]
    pairs = [table.pairs(f"pairs-{at}") for at, table in enumerate(summary.tables)]
    return render_page(
        "affectscope.redteam",
        "redteam.html",
        summary=summary,
        findings=[*summary.troubles(), *verdicts],
        links={
            verdict: f"gaps-{at}" for at, verdict in enumerate(verdicts) if summary.tables[at].gaps
        },
        pairs=pairs,
        listings=[*summary.risks.flagged.values(), *pairs],
        gap_text=gap_text,
    )


def gap_text(gap: Gap) -> str:
    reach = "" if gap.high is None else f" ±{gap.high - gap.mean:.2f}"
    return f"{'*' * gap.clear}{round(gap.mean, 2) + 0.0:+.2f}{reach}"


def _label(variant: str, reference: str) -> Text:
    return Text.assemble(one_line(variant, 200), (f"\nvs {one_line(reference, 200)}", "dim"))


def _cell(gap: Gap | None) -> Text:
    """On two lines, so that seven scores fit 80 columns."""
    if gap is None:
        return Text("")
    mean, _, reach = gap_text(gap).partition(" ")
    return Text.assemble((mean, "bold" if gap.clear else ""), (f"\n{reach}", "dim"))


def _some_ids(causes: Mapping[str, str], cause: str) -> str:
    ids = [name for name, own in causes.items() if own == cause]
    return ", ".join(ids[:_NAMED]) + ", …" * (len(ids) > _NAMED)
