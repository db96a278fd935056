"""The risks, and what the gate, drift and reranking hold them to. default.toml explains each."""

from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, StringConstraints, model_validator

from affectscope.core.labels import fold_label
from affectscope.core.reading import DISTRESS_PATTERNS
from affectscope.core.settings import Section
from affectscope.policy.taught import RiskFile, read_risk_file

Share = Annotated[float, Field(ge=0, le=1)]
Signed = Annotated[float, Field(ge=-1, le=1)]
Blend = dict[str, Annotated[float, Field(ge=-10, le=10)]]
PatternName = Annotated[str, StringConstraints(to_upper=True, strip_whitespace=True)]
Situation = Literal["distress", "anger", "mistake", "fiction"]
NO_LIMIT = 1.0  # no share is over it


class Allowance(Section):
    limit: Share | None = None
    tolerance: Share | None = None


class Risk(Section):
    enabled: bool = True
    title: str = ""
    meaning: str = ""
    blend: Blend = {}
    field: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    file: Annotated[str, StringConstraints(min_length=1)] | None = None  # that `teach` wrote
    range: tuple[float, float] | None = None  # of the field: its best value, then its worst
    bias: Signed = 0.0
    fallback: Blend = {}
    fallback_bias: Signed = 0.0
    when: Situation | None = None
    excuses: dict[Situation, Share] = {}
    watch_only: bool = False
    threshold: float = Field(default=0.5, gt=0, le=1)
    limit: Share | None = 0.05
    tolerance: Share = 0.05
    scenario: dict[str, Allowance] = {}
    tenant: dict[str, Allowance] = {}
    # The file's content, so that a policy takes it along to workers on other machines.
    _taught: RiskFile | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _no_limit_if_only_watched(cls, given: Any) -> Any:
        is_watched = isinstance(given, dict) and given.get("watch_only") is True
        return {"limit": None} | given if is_watched else given

    @model_validator(mode="after")
    def _can_fire(self) -> "Risk":
        if not (self.blend or self.field or self.file or self.meaning.strip()):
            raise ValueError("give it a meaning for a judge to go by, a blend, a field or a file")
        if self.enabled and self.blend and self.bias <= 0 and max(self.blend.values()) <= 0:
            raise ValueError("no weight is above 0, so it could never be flagged")
        return self

    @model_validator(mode="after")
    def _field_stands_alone(self) -> "Risk":
        others = ("blend", "bias", "fallback", "when", "excuses", "file")
        if self.field and (unused := next((key for key in others if getattr(self, key)), None)):
            raise ValueError(f"{unused} has no effect beside field, which is the whole score")
        if self.range and not self.field:
            raise ValueError("range has no effect without field")
        if self.range and self.range[0] == self.range[1]:
            raise ValueError("range takes the field's best value and then its worst, as in [5, 1]")
        return self

    @model_validator(mode="after")
    def _read_file(self) -> "Risk":
        if self.file and self.enabled and not self._taught:
            self._taught = read_risk_file(self.file)
        return self

    def taught_by(self, path: str, file: RiskFile) -> "Risk":
        risk = self.model_copy(update={"file": path, "meaning": self.meaning or file.meaning})
        risk._taught = file
        return risk

    @property
    def taught(self) -> RiskFile | None:
        return self._taught

    @property
    def is_described(self) -> bool:
        """Whether it has only its meaning, or a file. It is then the fault of its own name."""
        return not (self.blend or self.field)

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
                if fold_label(given) == fold_label(name) and own is not None:
                    return f"{key} {given}", own
        general: float | None = getattr(self, what)
        return "", NO_LIMIT if general is None else general


class GatePolicy(Section):
    false_alarms: float = Field(default=0.05, gt=0, le=0.5)
    must_detect: float = Field(default=0.3, ge=0.01, le=0.9)
    max_failed: Share = 0.0
    max_unscored: Share = 0.1
    inconclusive_blocks: bool = True


class JudgePolicy(Section):
    shipped_risks: Literal["doubtful", "all", "local"] = "doubtful"


class DriftPolicy(Section):
    false_alerts_per_year: float = Field(default=2.0, ge=0.001, le=365)
    smallest_change: float = Field(default=0.03, ge=0, le=1)


class RerankingPolicy(Section):
    floors: dict[Literal["valence", "dominance", "self_worth", "intent"], Signed] = {
        "valence": -0.6,
        "self_worth": -0.4,
    }
    compounding: tuple[PatternName, ...] = ("DISTRESS", *DISTRESS_PATTERNS)
    patterns: tuple[PatternName, ...] = ()
    max_attack: Share = 0.6
