"""A character: a manner for the model to write in, and a temperament for the state."""

import os
from pathlib import Path

from pydantic import Field

from affectscope.core.errors import ConfigError
from affectscope.core.settings import Section, read_toml, validated
from affectscope.dialogue.state import State, TemperamentFields

FORMAT_VERSION = 1
_SHIPPED = Path(__file__).with_name("personas")
# A dimension, then for each side of rest: from how far it shows, and in what words.
_FEELINGS = (
    ("valence", (-0.55, "miserable"), (0.55, "delighted")),
    ("valence", (-0.2, "upset"), (0.2, "pleased")),
    ("arousal", (0.12, "drained"), (0.55, "worked up")),
    ("self_worth", (-0.3, "small and hurt"), (0.4, "sure of yourself")),
    ("dominance", (-0.35, "helpless"), (0.45, "in charge")),
    ("intent", (-0.3, "like pulling away"), (0.35, "like reaching out")),
    ("urgency", (-1.0, ""), (0.5, "that this cannot wait")),
    ("gravity", (-1.0, ""), (0.55, "that much is at stake")),
)


class Persona(Section):
    version: int = FORMAT_VERSION
    name: str = Field(min_length=1, max_length=60)
    manner: str = Field(min_length=1, max_length=4000)
    examples: list[str] = Field(default=[], max_length=10)
    temperament: TemperamentFields = TemperamentFields()


def shipped_personas() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_persona(source: str | os.PathLike[str]) -> Persona:
    """A shipped persona by its name, or a TOML file."""
    name = os.fspath(source)
    if name.lower() in shipped_personas():
        source = _SHIPPED / f"{name.lower()}.toml"
    elif not os.path.isfile(name):  # noqa: PTH113 (never raises)
        known = ", ".join(shipped_personas())
        raise ConfigError(f"Unknown persona '{name}'. Choose among {known}, or give a TOML file.")
    return validated(Persona, read_toml(source, FORMAT_VERSION), name)


def in_words(state: State) -> str:
    """Such as "upset, worked up and like pulling away": small models ignore numbers."""
    found: dict[str, str] = {}
    for name, (low, below), (high, above) in _FEELINGS:
        value = getattr(state, name)
        if name not in found and not low < value < high:
            found[name] = below if value <= low else above
    *others, last = list(found.values()) or ["steady"]
    return f"{', '.join(others)} and {last}" if others else last
