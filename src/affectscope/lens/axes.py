"""An axis is a cluster of anchor words, and so a direction in the last layer."""

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from affectscope.activations.directions import NEUTRAL
from affectscope.activations.model import LanguageModel
from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.core.files import read_text

DATA = Path(__file__).with_name("data")
FORMAT_VERSION = 1
FEWEST_ANCHORS = 3
MOST_AXES = 100
_LONGEST_FILE = 1_000_000

Axes = dict[str, list[str]]
AxesSource = str | os.PathLike[str] | Mapping[str, Sequence[str]] | None


def load_axes(source: AxesSource = None) -> Axes:
    """The built-in eight, or a user's own, which gain the neutral axis if they lack one."""
    built_in = _parse("axes.txt", (DATA / "axes.txt").read_text(encoding="utf-8"))
    if source is None:
        return built_in
    if isinstance(source, Mapping):
        axes = _from_mapping("axes=", source)
    else:
        axes = _parse(os.fspath(source), read_text(Path(source), _LONGEST_FILE))
    if not 0 < len(axes.keys() - {NEUTRAL}) <= MOST_AXES:
        raise ConfigError(
            f"Give 1 to {MOST_AXES} axes besides neutral, as in 'calm: calm, quiet, still'."
        )
    return axes if NEUTRAL in axes else axes | {NEUTRAL: built_in[NEUTRAL]}


def axis_directions(model: LanguageModel, axes: Axes) -> Tensor:
    """[axis, width]. What all axes share, such as how likely any adjective is, is taken out."""
    directions, dropped = [], []
    for name, words in axes.items():
        tokens = {word: model.tokens.single(word) for word in words}
        kept = [token for token in tokens.values() if token is not None]
        lost = [word for word, token in tokens.items() if token is None]
        if len(kept) < FEWEST_ANCHORS:
            raise ConfigError(
                f"The axis '{name}' needs {FEWEST_ANCHORS} anchors that are single tokens in "
                f"'{model.name}', and has {len(kept)}"
                + (f" (not {', '.join(lost)})" if lost else "")
                + ". Give it more short, common words with --axes FILE."
            )
        directions.append(model.parts.logit_directions(kept).mean(0))
        dropped += [f"{', '.join(lost)} ({name})"] if lost else []
    if dropped:
        message = f"Dropped anchors that are not single tokens in this model: {'; '.join(dropped)}."
        warnings.warn(message, AffectscopeWarning, stacklevel=2)
    stacked = torch.stack(directions)
    return stacked - stacked.mean(0)


def _parse(file: str, text: str) -> Axes:
    if text.lstrip().startswith("{"):
        try:
            return _from_mapping(file, json.loads(text))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{file} is not valid JSON ({error}).") from None
    axes: Axes = {}
    for number, line in enumerate(text.splitlines(), 1):
        if content := line.partition("#")[0].strip():
            name, *rest = map(str.strip, re.split(r"(?<!\s)\s*[:=\t]", content, maxsplit=1))
            if not (name and (words := _words(rest))):
                raise ConfigError(f"{file}, line {number}: expected 'name: word, word, word'.")
            if name.lower() == "version":
                _check_version(f"{file}, line {number}", words[0])
            else:
                axes[name.lower()] = _words([*axes.get(name.lower(), ()), *words])
    return axes


def _from_mapping(place: str, given: Mapping[str, object]) -> Axes:
    axes = {}
    for name, words in given.items():
        if name == "version":
            _check_version(place, str(words))
        elif isinstance(words, str | list | tuple | set):
            axes[name.strip().lower()] = _words(
                [words] if isinstance(words, str) else list(map(str, words))
            )
        else:
            raise ConfigError(f"{place}: the axis '{name}' needs a list of words.")
    return axes


def _words(pieces: Sequence[str]) -> list[str]:
    found = re.findall(r"[^\s,;\[\]\"']+(?:'\w+)?", " ".join(pieces).lower())
    return list(dict.fromkeys(found))


def _check_version(place: str, version: str) -> None:
    if version != str(FORMAT_VERSION):
        raise ConfigError(
            f"{place}: this affectscope reads version {FORMAT_VERSION}, not {version}. Upgrade it."
        )
