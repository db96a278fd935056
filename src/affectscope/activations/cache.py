"""Fits and activations that are kept between runs. Any of them can be made again."""

import contextlib
import warnings
from pathlib import Path

from affectscope.activations import storage
from affectscope.activations.directions import Directions
from affectscope.activations.storage import Stored
from affectscope.core.cache import cache_folder
from affectscope.core.errors import AffectscopeWarning, ConfigError, OutputError


def make_folder() -> None:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        advice = "Set AFFECTSCOPE_CACHE to another folder."
        raise OutputError(f"Cannot write {cache_folder()}. {advice}") from error


def stored_at(path: Path) -> Stored | None:
    """None where it is missing or damaged."""
    with contextlib.suppress(ConfigError):
        return storage.read(path)
    return None


def directions_at(path: Path) -> Directions | None:
    return Directions.from_stored(stored) if (stored := stored_at(path)) else None


def keep(path: Path, stored: Stored) -> None:
    try:
        make_folder()
        storage.write(path, stored)
    except OutputError as error:
        warnings.warn(f"This work will not be kept. {error}", AffectscopeWarning, stacklevel=2)


def keep_directions(path: Path, directions: Directions) -> Directions:
    keep(path, directions.to_stored())
    return directions
