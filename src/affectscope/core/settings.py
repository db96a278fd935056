"""The small versioned files that users write: parsed, checked, and a mistake named by its field."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from affectscope.core.errors import ConfigError
from affectscope.core.files import read_text

LONGEST_FILE = 5_000_000  # characters
_CAUSES = {"extra_forbidden": "no such setting", "missing": "it is missing"}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: str | os.PathLike[str], version: int) -> dict[str, Any]:
    try:
        settings = tomllib.loads(read_text(Path(path), LONGEST_FILE))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    check_version(settings, version, path, f"Begin it with: version = {version}")
    return settings


def read_json(path: str | os.PathLike[str]) -> Any:
    try:
        return json.loads(read_text(Path(path), LONGEST_FILE))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from None


def check_version(settings: object, version: int, source: object, advice: str) -> None:
    if not isinstance(settings, dict) or "version" not in settings:
        raise ConfigError(f"{source} has no version. {advice}")
    # The caller migrates an earlier version.
    if settings["version"] not in range(1, version + 1):
        raise ConfigError(
            f"{source} has version {settings['version']!r}, and this affectscope reads version "
            f"{version}. Upgrade it."
        )


def validated(model: type[Model], settings: object, source: object) -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise ConfigError(f"{source}: {mistake(error.errors()[0])}.") from None


def mistake(problem: Any) -> str:
    """One of Pydantic's errors, as "field: cause"."""
    message = problem["msg"].removeprefix("Value error, ")
    cause = _CAUSES.get(problem["type"], message[:1].lower() + message[1:])
    field = ".".join(str(step) for step in problem["loc"] if step != "[key]")
    return f"{field}: {cause}" if field else cause
