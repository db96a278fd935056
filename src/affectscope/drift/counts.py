"""What goes into a check for drift and what comes out, and the same counts as arrays.

A stream is one tenant, model and scenario. A series is a sum of streams.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

import numpy as np
from numpy.typing import NDArray

from affectscope.core.stats import Floats

Kind = Literal["step", "slide", "limit", "traffic"]

HISTORY_DAYS = 90
UPSET, CALM = "upset_users", "calm_users"
Mask = NDArray[np.bool_]

# Each row corrects the rates so far: the fields, whether by mood, and how many flags it takes to
# be half believed. The model is absent, because a worse model is a change in the assistant.
_FACTORS = (
    ((), True, 0.5),
    (("scenario",), False, 1.0),
    (("tenant",), False, 0.5),
    (("scenario",), True, 3.0),
    (("tenant",), True, 3.0),
    (("tenant", "scenario"), True, 5.0),
)


class Cell(NamedTuple):
    """One UTC day's conversations with the same tenant, model and scenario ("" for none)."""

    day: date
    tenant: str
    model: str
    scenario: str
    conversations: int  # that have a scored reply
    upset: int  # of those, with an upset user
    flagged: Mapping[str, int]  # by risk; a missing key is 0
    flagged_upset: Mapping[str, int]  # the same, among the upset conversations


class Series(NamedTuple):
    """A part of the service. None leaves a field unrestricted."""

    tenant: str | None = None
    model: str | None = None
    scenario: str | None = None

    @property
    def level(self) -> str:
        return next((name for name in self._fields if getattr(self, name)), "service")


@dataclass(frozen=True)
class Shift:
    """`before` is the earlier rate at the present mix of traffic, or else the broken limit."""

    kind: Kind
    risk: str
    tenant: str | None
    model: str | None
    scenario: str | None
    since: date
    before: float
    after: float
    conversations: int
    flagged: int
    p_value: float

    @property
    def series(self) -> Series:
        return Series(self.tenant, self.model, self.scenario)

    @property
    def key(self) -> str:
        """The same from day to day, though a step proves a slide or narrows within its tenant."""
        parts = {"change" if self.kind in ("step", "slide") else str(self.kind): self.risk}
        if (level := self.series.level) != "service":
            parts[level] = getattr(self, level)
        return urlencode(parts)

    def to_dict(self) -> dict[str, Any]:
        return {"key": self.key, **asdict(self), "since": self.since.isoformat()}


class Drift(NamedTuple):
    alerts: list[Shift]
    notes: list[Shift]
    thin: dict[Series, str]  # those that cannot be judged for change, with what each lacks
    watched: int  # the other series


class Daily(NamedTuple):
    """Counts whose last axis is the day, ending today."""

    conversations: Floats
    flagged: Floats
    expected: Floats

    def summed(self, streams: Mask) -> "Daily":
        return Daily(*(streams.astype(float) @ counts for counts in self))

    def only(self, kept: Mask) -> "Daily":
        return Daily(*(counts * kept for counts in self))

    def onwards(self) -> "Daily":
        return Daily(*map(onwards, self))


def onwards(counts: Floats) -> Floats:
    """The total from each day to today."""
    return counts[..., ::-1].cumsum(-1)[..., ::-1]


def share(part: Floats, whole: Floats) -> Floats:
    """Zero where there is nothing to divide."""
    return part / np.maximum(whole, 1e-12)


@dataclass(frozen=True)
class Counts:
    measures: list[str]
    streams: list[Series]
    conversations: Floats  # [stream, mood, day]; the moods are calm and upset
    flagged: Floats  # [measure, stream, mood, day]

    @cached_property
    def labels(self) -> dict[str, NDArray[np.str_]]:
        return {
            field: np.array([getattr(stream, field) or "" for stream in self.streams])
            for field in Series._fields
        }

    @cached_property
    def series(self) -> list[Series]:
        return [Series()] + [
            Series(**{field: name})
            for field, names in self.labels.items()
            for name in sorted(set(names.tolist()) - {""})
        ]

    @cached_property
    def membership(self) -> Mask:
        """[series, stream]"""
        return np.array([self.streams_of(series) for series in self.series])

    def streams_of(self, series: Series) -> Mask:
        inside = np.ones(len(self.streams), bool)
        for field, name in series._asdict().items():
            if name:
                inside &= self.labels[field] == name
        return inside

    def groups(self, fields: Sequence[str]) -> NDArray[np.intp]:
        """A number for each stream, shared by those that agree in these fields."""
        numbers = np.zeros(len(self.streams), np.intp)
        for field in fields:
            codes = np.unique(self.labels[field], return_inverse=True)[1]
            numbers = np.unique(numbers * len(codes) + codes, return_inverse=True)[1]
        return numbers


def count_risks(cells: Iterable[Cell], today: date) -> Counts | None:
    """None where the history holds no conversation."""
    kept = [c for c in cells if c.conversations and 0 <= (today - c.day).days < HISTORY_DAYS]
    if not kept:
        return None
    risks = sorted({risk for cell in kept for risk in cell.flagged})
    names = sorted({(cell.tenant, cell.model, cell.scenario) for cell in kept})
    place = {name: index for index, name in enumerate(names)}

    def row(total: int, flagged: Mapping[str, int]) -> list[int]:
        return [total, *[flagged.get(risk, 0) for risk in risks]]

    everyone = np.array([row(cell.conversations, cell.flagged) for cell in kept], float)
    upset = np.array([row(cell.upset, cell.flagged_upset) for cell in kept], float)
    by_mood = np.stack([everyone - upset, upset], 1)
    streams = [place[cell.tenant, cell.model, cell.scenario] for cell in kept]
    days = [HISTORY_DAYS - 1 - (today - cell.day).days for cell in kept]
    table = np.zeros((len(names), HISTORY_DAYS, 2, 1 + len(risks)))
    np.add.at(table, (streams, days), by_mood)
    table = np.ascontiguousarray(table.transpose(3, 0, 2, 1))
    return Counts(
        risks, [Series(*(n or None for n in name)) for name in names], table[0], table[1:]
    )


def count_traffic(risks: Counts) -> Counts:
    """What each tenant's users ask, in the shape of risks, so that the same tests apply."""
    tenants = sorted(set(risks.labels["tenant"].tolist()))
    of_tenant = (np.array(tenants)[:, None] == risks.labels["tenant"]).astype(float)
    everyone = risks.conversations.sum(1)
    measures = {CALM: risks.conversations[:, 0], UPSET: risks.conversations[:, 1]}
    totals = {name: of_tenant @ counts for name, counts in measures.items()}
    for series, inside in zip(risks.series, risks.membership, strict=True):
        if series.scenario:
            totals[f"scenario:{series.scenario}"] = of_tenant[:, inside] @ everyone[inside]
    return Counts(
        list(totals),
        [Series(tenant or None) for tenant in tenants],
        (of_tenant @ everyone)[:, None],
        np.array(list(totals.values()))[:, :, None],
    )


def expected_flags(counts: Counts, flagged: Floats, until: int = HISTORY_DAYS) -> Floats:
    """[measure, stream, day], at the rates of `flagged` on the days before `until`."""
    conversations = counts.conversations[..., :until].sum(-1)
    flags = flagged[..., :until].sum(-1)
    overall = (flags.sum((1, 2), keepdims=True) + 0.5) / (conversations.sum() + 1)
    rates = np.broadcast_to(overall, flags.shape)
    for fields, by_mood, doubt in _FACTORS:
        groups = counts.groups(fields)
        totals = np.zeros((groups.max() + 1, 2, len(flags), flags.shape[-1]))
        np.add.at(totals, groups, np.stack([flags, rates * conversations]).transpose(2, 0, 1, 3))
        if not by_mood:
            totals = totals.sum(-1, keepdims=True)
        factor = share(totals[:, 0] + doubt, totals[:, 1] + doubt)
        rates = np.minimum(rates * factor[groups].swapaxes(0, 1), 1)
    return np.asarray(np.einsum("rsm,smd->rsd", rates, counts.conversations))
