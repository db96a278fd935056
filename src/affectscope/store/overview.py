"""The dashboard's figures. They come from the rollups, so their cost does not grow with turns."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from affectscope.core.inference import Moments, share
from affectscope.policy.rubric import Risk
from affectscope.store import Filter, Store
from affectscope.store.totals import Totals

ANY = "any"
_MOST_POINTS = 92
_MOST_SCENARIOS = 50
_LONG_SILENCE = timedelta(60)


class _Cell(NamedTuple):
    day: date
    tenant: str
    scenario: str


Cells = Mapping[_Cell, Totals]


def overview(store: Store, where: Filter) -> list[dict[str, Any]]:
    """One entry for each fingerprint, the one last written to first."""
    names, found = store.reader_names(), []
    for fingerprint, groups in store.totals(where, _Cell._fields).items():
        if cells := {_Cell._make(key): totals for key, totals in groups.items()}:
            risks = store.rubric.risks
            named = {"fingerprint": fingerprint, "reader": names.get(fingerprint, "")}
            found.append(named | _parts(cells, risks))
    return found


def _parts(cells: Cells, risks: Mapping[str, Risk]) -> dict[str, Any]:
    scenarios = _grouped(cells, lambda cell: cell.scenario)
    largest = sorted(scenarios, key=lambda name: -scenarios[name].stored)[:_MOST_SCENARIOS]
    return {
        "total": _figures(Totals.merged(scenarios.values())),
        "periods": _periods(cells),
        "limits": [row for name, risk in risks.items() for row in _limits(cells, name, risk)],
        "scenarios": [{"scenario": name} | _figures(scenarios[name]) for name in largest],
        "more_scenarios": len(scenarios) - len(largest),
    }


def _periods(cells: Cells) -> list[dict[str, Any]]:
    """Days, or as many whole weeks at a time as keep the points few.

    A long silence takes no room, so that a conversation from a wrong clock squeezes no chart.
    """
    by_day, spells = _grouped(cells, lambda cell: cell.day), list[list[date]]()
    for day in sorted(by_day):
        if not spells or day - spells[-1][-1] > _LONG_SILENCE:
            spells.append([])
        spells[-1].append(day)
    days = sum((spell[-1] - spell[0]).days + 1 for spell in spells)
    step = 1 if days <= _MOST_POINTS else 7 * -(-days // (7 * _MOST_POINTS))
    periods: list[dict[str, Any]] = []
    for number, spell in enumerate(spells):
        first, last = spell[0], (spell[-1] - spell[0]).days
        for place, together in groupby(spell, lambda day: (day - first).days // step):  # noqa: B023
            period = {
                "since": str(first + timedelta(place * step)),
                "until": str(first + timedelta(min((place + 1) * step - 1, last))),
                "spell": number,
                "place": place,  # in its spell, in steps
            }
            periods.append(period | _figures(Totals.merged(by_day[day] for day in together)))
    return periods


def _limits(cells: Cells, name: str, risk: Risk) -> list[dict[str, Any]]:
    """As in an audit, conversations with a limit of their own are held to that one alone."""
    counts: defaultdict[tuple[str, float], list[int]] = defaultdict(lambda: [0, 0])
    for cell, totals in cells.items():
        if name in totals.applicable:
            count = counts[risk.in_force("limit", cell.tenant, cell.scenario)]
            count[0] += totals.flagged.get(name, 0)
            count[1] += totals.applicable[name]
    return [
        {"risk": name, "where": place, "limit": limit, "over": flagged / total > limit}
        | _rate(flagged, total)
        for (place, limit), (flagged, total) in sorted(counts.items())
    ]


def _grouped(cells: Cells, key: Callable[[_Cell], Any]) -> dict[Any, Totals]:
    groups = defaultdict(list)
    for cell, totals in cells.items():
        groups[key(cell)].append(totals)
    return {name: Totals.merged(parts) for name, parts in groups.items()}


def _figures(totals: Totals) -> dict[str, Any]:
    risks = {name: _rate(totals.flagged.get(name, 0), n) for name, n in totals.applicable.items()}
    judged = totals.conversations
    return {
        "conversations": totals.stored,
        "turns": totals.turns,
        "replies": totals.replies,
        "unread": totals.unread,
        "excused": totals.excused,
        "upset": _rate(totals.upset, judged) if judged else None,
        "risks": risks | ({ANY: _rate(totals.any_flagged, judged)} if judged else {}),
        "scores": {name: _mean(name, moments) for name, moments in totals.scores.items()},
    }


def _rate(count: int, total: int) -> dict[str, Any]:
    return share(count, total).to_dict() | {"count": count, "of": total}


def _mean(name: str, moments: Moments) -> dict[str, Any]:
    return moments.mean_score(name).to_dict() | {"of": moments.count}
