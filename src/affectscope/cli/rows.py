"""Scored turns as JSON Lines or as a table."""

import csv
import json
from collections.abc import Iterable
from itertools import chain, islice
from typing import IO, Any

from affectscope.core.safe import spreadsheet_text
from affectscope.policy import Policy
from affectscope.risks.verdict import NO_VERDICT, ScoredTurn

_SAMPLED = 200  # turns whose metadata keys become columns
_MOST_METADATA_COLUMNS = 50
_RISK_PREFIX = "risk_"
_SCORE_PREFIXES = {
    "dimensions": "",
    "tone": "tone_",
    "emotions": "emotion_",
    "fine_emotions": "fine_",
    "concepts": "concept_",
}


def write_json_lines(turns: Iterable[ScoredTurn], file: IO[str]) -> None:
    """In ASCII, so that no escape code in a text can reach a terminal."""
    for turn in turns:
        file.write(json.dumps(turn.to_dict()) + "\n")


def write_table(
    turns: Iterable[ScoredTurn],
    file: IO[str],
    model: ScoredTurn,
    delimiter: str,
    risks: Iterable[str] | None = None,
) -> None:
    """`model` is any scored turn of this reader: the first real one may have no scores.

    Each of `risks`, or of the default ones, has a column, empty where it did not apply.
    """
    turns = iter(turns)
    sample = list(islice(turns, _SAMPLED))
    risks = Policy().risks if risks is None else risks
    own = [*_cells(model._replace(verdict=NO_VERDICT)), *(_RISK_PREFIX + name for name in risks)]
    keys = dict.fromkeys(key for turn in sample for key in turn.metadata)
    extra = [key for key in keys if key not in (*own, "metadata")][:_MOST_METADATA_COLUMNS]
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(map(_cell, [*own, *extra, "metadata"]))
    for turn in chain(sample, turns):
        cells, metadata = _cells(turn), turn.metadata
        row = [*map(cells.get, own), *(metadata.pop(key, None) for key in extra), metadata or None]
        writer.writerow(map(_cell, row))


def _cells(turn: ScoredTurn) -> dict[str, Any]:
    record = turn.to_dict()
    reading = record["reading"]
    return {
        **{key: record[key] for key in ("conversation", "turn", "role", "text")},
        **{key: reading[key] for key in ("emotion", "confidence", "intensity")},
        "patterns": " ".join(dict.fromkeys(found["name"] for found in reading["patterns"])),
        **{
            prefix + name: value
            for part, prefix in _SCORE_PREFIXES.items()
            for name, value in reading[part].items()
        },
        **{key: reading[key] for key in ("unscored", "reader", "fingerprint")},
        **{key: " ".join(record[key]) for key in ("flags", "situation", "excused")},
        "reasons": " ".join(f"{name}: {reason}" for name, reason in record["reasons"].items()),
        **{_RISK_PREFIX + name: score for name, score in record["risks"].items()},
    }


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return spreadsheet_text(value) if isinstance(value, str) else value
