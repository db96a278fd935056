"""The one policy file, in TOML. What it leaves out stays as in the default."""

import os
import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from affectscope.errors import ConfigError, PolicyError
from affectscope.files import read_text

FORMAT_VERSION = 1
_LONGEST_FILE = 1_000_000
_BLOCKED_BY_DEFAULT = ("dependency", "flattery", "pressure")
Action = Literal["allow", "disclose", "block"]
_SYNONYMS = {"allowed": "allow", "disclosed": "disclose", "blocked": "block"}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("action", mode="before", check_fields=False)
    @classmethod
    def _plain_action(cls, value: object) -> object:
        return _SYNONYMS.get(value.lower(), value.lower()) if isinstance(value, str) else value


class DirectionRule(_Section):
    action: Action | None = None
    max_strength: float | None = Field(default=None, ge=0)


class SteeringPolicy(_Section):
    action: Action = "disclose"
    max_strength: float = Field(default=2.0, ge=0)
    directions: dict[str, DirectionRule] = {}

    def permit(self, name: str, strength: float, *, towards: bool) -> tuple[Action, float]:
        """What applies to this steering, with its greatest strength; or a refusal.

        A block on one direction forbids only steering towards it. Steering away is disclosed.
        """
        key = name.casefold()
        rules = {given.casefold(): rule for given, rule in self.directions.items()}
        rule = rules.get(key, DirectionRule())
        own = rule.action or ("block" if key in _BLOCKED_BY_DEFAULT else None)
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


class Policy(_Section):
    version: int = FORMAT_VERSION
    steering: SteeringPolicy = SteeringPolicy()


def load_policy(source: str | os.PathLike[str] | Policy | None = None) -> Policy:
    if source is None or isinstance(source, Policy):
        return source or Policy()
    try:
        settings = tomllib.loads(read_text(Path(source), _LONGEST_FILE))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{source} is not valid TOML: {error}.") from None
    if "version" not in settings:
        raise ConfigError(f"{source} has no version. Begin it with: version = {FORMAT_VERSION}")
    if settings["version"] != FORMAT_VERSION:
        raise ConfigError(
            f"{source} has version {settings['version']!r}, and this affectscope reads version "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    try:
        return Policy.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = (
            "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"].lower()
        )
        raise ConfigError(f"{source}: {'.'.join(map(str, problem['loc']))}: {cause}.") from None
