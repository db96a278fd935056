"""What goes into a check for drift, and what comes out."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

Kind = Literal["step", "slide", "limit", "traffic"]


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
