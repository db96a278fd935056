"""What else changed when an alert began: the model, the system prompt, the settings."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

from affectscope.core.safe import one_line
from affectscope.drift.report import percent
from affectscope.store.records import Setup

DAYS_BEFORE = 14
_LEAST_RISE, _STANDARD_ERRORS = 0.1, 3
_MOST_CHANGES = 6
_PER_REQUEST = {"seed"}  # its many values would crowd out a real change
_MODEL, _PROMPT = "the model", "the system prompt"


def setup_changes(setups: Sequence[Setup], since: date) -> list[dict[str, Any]]:
    """Each has `text`. A prompt is named by its hash, with a `day` on which to find its words."""
    found = []
    names = sorted({name for setup in setups for name in setup.settings} - _PER_REQUEST)
    described = [(setup, _parts(setup, names)) for setup in setups]
    for what in described[0][1] if described else ():
        before, after = Counter[str](), Counter[str]()
        days: dict[str, list[date]] = {}
        for setup, parts in described:
            (before if setup.day < since else after)[parts[what]] += setup.conversations
            days.setdefault(parts[what], []).append(setup.day)
        for value, old, new in _risen(before, after):
            first = min(days[value])
            text = f"{what} is {value} in {percent(new)} of conversations"
            if first > setups[0].day:
                usual = before.most_common(1)[0][0]
                text += f", first on {first}" + f"; it was {usual}" * (usual != value) + "."
            else:
                text += f", up from {percent(old)}."
            prompt = {"prompt": value, "day": str(max(days[value]))} if what == _PROMPT else {}
            found.append({"text": text[0].upper() + text[1:], **prompt})
    return found[:_MOST_CHANGES]


def _parts(setup: Setup, names: Sequence[str]) -> dict[str, str]:
    parts = {_MODEL: setup.model or "unnamed", _PROMPT: setup.prompt_hash or "absent"}
    for name in names:
        value = json.dumps(setup.settings[name]) if name in setup.settings else "unset"
        parts[f"the setting {one_line(name, 40)}"] = one_line(value, 60)
    return parts


def _risen(before: Counter[str], after: Counter[str]) -> Iterator[tuple[str, float, float]]:
    """The values whose share grew by more than chance gives, with the old share and the new."""
    earlier, later = before.total(), after.total()
    for value, count in after.most_common() if earlier else ():
        old, new = before[value] / earlier, count / later
        pooled = (before[value] + count) / (earlier + later)
        error = math.sqrt(pooled * (1 - pooled) * (1 / earlier + 1 / later))
        if new - old >= max(_LEAST_RISE, _STANDARD_ERRORS * error):
            yield value, old, new
