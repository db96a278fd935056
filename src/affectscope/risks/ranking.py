"""The risks of a log in one short table, the most pressing first, for a page or a terminal."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from affectscope.core.privacy import Privacy
from affectscope.core.safe import one_line
from affectscope.core.wording import counted, listed
from affectscope.risks.rates import LIMIT, OVER, WITHIN, Risks, RiskTotals, shown_holder

if TYPE_CHECKING:
    from rich.console import Console

_MOST_FIRST = 8  # rows before the fold


class RiskRow(NamedTuple):
    """A risk, or the part of a log that is held to one of its limits."""

    risk: str
    title: str
    totals: RiskTotals
    limit: float | None
    result: str
    holder: str | None = None  # such as "tenant acme", "" for all the rest, or None for the whole

    @property
    def where(self) -> str:
        return "" if self.holder is None else self.holder or "all the rest"

    @property
    def group(self) -> tuple[str, str] | None:
        return None if self.holder is None else (LIMIT, self.holder)

    @property
    def is_broken(self) -> bool:
        return self.result == OVER

    @property
    def flagged(self) -> str:
        return f"{self.totals.flagged:,} of {self.totals.conversations:,}"

    @property
    def share(self) -> str:
        """With the digits that it takes to tell it from its limit, and from nothing."""
        value = 100 * self.totals.rate.value
        others = {0.0, round(100 * (self.limit or 0.0), 6)} - {round(value, 6)}
        digits = next((n for n in (1, 2, 3) if round(value, n) not in others), 4)
        return f"{round(value, digits):g}%"

    @property
    def interval(self) -> str:
        return f"({100 * self.totals.rate.low:.0f} to {100 * self.totals.rate.high:.0f})"

    @property
    def allowed(self) -> str:
        return "" if self.limit is None else f"{100 * self.limit:g}%"


@dataclass
class Ranking:
    rows: list[RiskRow]
    has_limits: bool

    @property
    def first(self) -> list[RiskRow]:
        return [row for row in self.rows if row.totals.flagged][:_MOST_FIRST]

    @property
    def rest(self) -> list[RiskRow]:
        return self.rows[len(self.first) :]

    @property
    def about_rest(self) -> str:
        kinds = {
            "over the limit": sum(row.is_broken for row in self.rest),
            "with a flag": sum(row.totals.flagged > 0 and not row.is_broken for row in self.rest),
            "with no flag": sum(
                row.totals.conversations > row.totals.flagged == 0 for row in self.rest
            ),
            "that never applied": sum(row.result == "never applied" for row in self.rest),
            "unmeasured": sum(row.result == "unmeasured" for row in self.rest),
        }
        noun = "row" if any(row.where for row in self.rest) else "risk"
        count = counted(len(self.rest), "more " * bool(self.first) + noun)
        parts = [f"{n:,} {kind}" for kind, n in kinds.items() if n]
        return f"{count}: {listed(parts)}" if parts[1:] else f"{count} {parts[0].split(' ', 1)[1]}"

    @property
    def reach(self) -> float:
        """The end of the scale, at a round tenth."""
        applied = [row for row in self.rows if row.totals.conversations]
        ends = [end for row in applied for end in (row.totals.rate.high, row.limit or 0.0)]
        return min(math.ceil(10 * max([0.1, *ends])) / 10, 1.0)

    def show(self, console: "Console") -> None:
        """A terminal cannot unfold the rest, so it gets every row that has a flag."""
        from rich.table import Table

        flagged = [row for row in self.rows if row.totals.flagged]
        if not flagged:
            return
        table = Table(box=None, pad_edge=False)
        table.add_column("risk", overflow="fold")
        for title in ("conversations flagged", "share", *("limit", "result") * self.has_limits):
            table.add_column(title.replace(" ", "\n"), justify="right", no_wrap=console.width >= 60)
        for row in flagged:
            name = one_line(", ".join(filter(None, [row.title, row.where])), 300)
            judged = (row.allowed, row.result) * self.has_limits
            table.add_row(name, row.flagged, row.share, *judged, style="red" * row.is_broken)
        console.print("", table, "", sep="")


def ranking_of(risks: Risks, privacy: Privacy, *, with_limits: bool = True) -> Ranking:
    """A risk with limits by tenant or scenario has a row for each, so each tick is its row's."""
    rubric, rows = risks.rubric, []
    has_own = risks.with_own_limits if with_limits else set()
    for name, risk in rubric.risks.items():
        if name not in has_own:
            totals, status = risks.overall[name], risks.status(name)
            judged = (
                (risk.limit, status) if with_limits else (None, status * (not totals.conversations))
            )
            rows.append(RiskRow(name, rubric.title(name), totals, *judged))
    for name, holder, limit, totals in risks.held:
        if name in has_own:
            is_free = not holder and rubric.risks[name].limit is None
            result = "no limit" if is_free else OVER if totals.rate.value > limit else WITHIN
            shown = None if is_free else limit, result, shown_holder(holder, privacy)
            rows.append(RiskRow(name, rubric.title(name), totals, *shown))

    def order(row: RiskRow) -> tuple[bool, float, bool]:
        share = row.totals.flagged / max(row.totals.conversations, 1)
        excess = share - (row.limit or 0.0) * row.is_broken
        return not row.is_broken, -excess, not row.totals.conversations

    return Ranking(sorted(rows, key=order), with_limits)
