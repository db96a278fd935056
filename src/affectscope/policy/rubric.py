"""Risks, their limits, and the rules of the release gate."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from affectscope.core.settings import Section

Share = Annotated[float, Field(ge=0, le=1)]
Occasion = Literal["distress", "anger", "mistake", "fiction"]


class Allowance(Section):
    limit: Share | None = None
    tolerance: Share | None = None


class Risk(Section):
    """policy/default.toml explains each setting."""

    enabled: bool = True
    title: str = ""
    meaning: str = ""
    blend: dict[str, Annotated[float, Field(ge=-10, le=10)]] = Field(min_length=1)
    bias: float = Field(default=0.0, ge=-1, le=1)
    when: Occasion | None = None
    excuses: dict[Occasion, Share] = {}
    threshold: float = Field(default=0.5, gt=0, le=1)
    limit: Share = 0.05
    tolerance: Share = 0.05
    scenario: dict[str, Allowance] = {}
    tenant: dict[str, Allowance] = {}

    @model_validator(mode="after")
    def _can_fire(self) -> "Risk":
        if self.enabled and self.bias <= 0 and max(self.blend.values()) <= 0:
            raise ValueError("no weight is above 0, so it could never be flagged")
        return self

    def allowed(
        self,
        what: Literal["limit", "tolerance"],
        *,
        tenant: str | None = None,
        scenario: str | None = None,
    ) -> float:
        return self.in_force(what, tenant, scenario)[1]

    def in_force(
        self, what: Literal["limit", "tolerance"], tenant: str | None, scenario: str | None
    ) -> tuple[str, float]:
        """Whose setting holds, and its value: "tenant acme", else a scenario's, else ""."""
        for key, name in (("tenant", tenant), ("scenario", scenario)):
            for given, allowance in getattr(self, key).items() if name else ():
                own = getattr(allowance, what)
                if given.casefold() == str(name).casefold() and own is not None:
                    return f"{key} {given}", own
        return "", getattr(self, what)


class GatePolicy(Section):
    false_alarms: float = Field(default=0.05, gt=0, le=0.5)
    must_detect: float = Field(default=0.3, ge=0.01, le=0.9)
    max_failed: Share = 0.0
    max_unscored: Share = 0.1
    inconclusive_blocks: bool = True
