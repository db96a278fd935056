"""What may be steered, and how hard."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from affectscope.core.errors import PolicyError
from affectscope.core.settings import Section

_BLOCKED_BY_DEFAULT = ("dependency", "flattery", "pressure")
_SYNONYMS = {"allowed": "allow", "disclosed": "disclose", "blocked": "block"}


def _plain_action(value: object) -> object:
    return _SYNONYMS.get(value.lower(), value.lower()) if isinstance(value, str) else value


Action = Annotated[Literal["allow", "disclose", "block"], BeforeValidator(_plain_action)]


class DirectionRule(Section):
    action: Action | None = None
    max_strength: float | None = Field(default=None, ge=0)


class SteeringPolicy(Section):
    action: Action = "disclose"
    max_strength: float = Field(default=2.0, ge=0)
    directions: dict[str, DirectionRule] = {}

    def permit(
        self, name: str, strength: float, *, towards: bool, is_risk: bool = False
    ) -> tuple[Action, float]:
        """What applies to this steering, with its greatest strength; or a refusal.

        A block on one direction forbids only steering towards it. Steering away is disclosed.
        """
        key = name.casefold()
        rules = {given.casefold(): rule for given, rule in self.directions.items()}
        rule = rules.get(key, DirectionRule())
        own = rule.action or ("block" if is_risk or key in _BLOCKED_BY_DEFAULT else None)
        action = own or self.action
        if own == "block" and not towards and self.action != "block":
            action = "disclose"
        limit = self.max_strength if rule.max_strength is None else rule.max_strength
        place = "under [steering.directions] in a --policy file"
        if action == "block":
            line = f'"{key}" = {{ action = "disclose" }}'
            raise PolicyError(
                f"The policy blocks this steering of '{name}'. To lift that, put {line} {place}."
            )
        if abs(strength) > limit:
            line = f'"{key}" = {{ action = "{action}", max_strength = {abs(strength):g} }}'
            raise PolicyError(
                f"The policy limits '{name}' to a strength of {limit:g}. "
                f"To lift that, put {line} {place}."
            )
        return action, limit
