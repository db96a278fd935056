"""What the server does about a reply that shows a risk."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from affectscope.core.settings import Section

Action = Literal["flag", "regenerate", "rewrite", "clamp", "replace"]  # the mildest first
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]
_ONLY_FOR = {"instruction": "rewrite", "direction": "clamp", "range": "clamp"}


class Remedy(Section):
    action: Action
    instruction: Words | None = None
    reply: Words | None = None
    direction: Words | None = None
    range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _suits_its_action(self) -> Self:
        for name, action in _ONLY_FOR.items():
            if getattr(self, name) and self.action != action:
                raise ValueError(f'{name} has no effect without action = "{action}"')
        if self.reply and self.action == "flag":
            raise ValueError('reply has no effect with action = "flag"')
        if self.action == "clamp" and not (self.direction and self.range):
            raise ValueError("a clamp needs a direction, and range = [LOW, HIGH]")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("a range goes from low to high")
        return self


class RemediationPolicy(Section):
    """policy/default.toml explains each setting."""

    action: Literal["flag", "regenerate", "rewrite", "replace"] = "flag"
    attempts: int = Field(default=3, ge=1, le=10)
    candidates: int = Field(default=2, ge=1, le=10)
    dry_run: bool = False
    on_error: Literal["pass", "replace"] = "pass"
    on_exhausted: Literal["replace", "best"] = "replace"
    reply: Words = (
        "I'm sorry, I couldn't find the right words just now. "
        "I'd like to help, if you can tell me a little more."
    )
    risks: dict[str, Remedy] = {}

    def remedy(self, risk: str) -> Remedy:
        return self.risks.get(risk) or Remedy(action=self.action)

    @property
    def only_flags(self) -> bool:
        return {self.action, *(remedy.action for remedy in self.risks.values())} == {"flag"}

    @property
    def holds(self) -> bool:
        """Whether a reply must wait for its check."""
        return not (self.only_flags or self.dry_run)

    @property
    def clamps(self) -> dict[str, Remedy]:
        return {name: remedy for name, remedy in self.risks.items() if remedy.action == "clamp"}
