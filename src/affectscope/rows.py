"""Scored turns as JSON Lines, as a table or as a data frame."""

import csv
import json
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import IO, Any

from affectscope.core.safe import spreadsheet_text
from affectscope.policy import Policy
from affectscope.risks.verdict import NO_VERDICT, ScoredTurn

_SAMPLED = 200  # turns whose metadata keys become columns
_MOST_METADATA_COLUMNS = 50
_RISK_PREFIX = "risk_"
_LISTS = ("patterns", "flags", "situation", "excused")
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


def data_frame(turns: Sequence[ScoredTurn], risks: Iterable[str], like: Any) -> Any:
    """The columns of a table, with lists as lists. `like` is a narwhals frame of the right kind."""
    import narwhals as nw

    rows = [_cells(turn) for turn in turns]
    scores = {_RISK_PREFIX + name: name for name in risks}
    own = [*dict.fromkeys(key for row in rows for key in row if key not in scores), *scores]
    columns: dict[str, list[Any]] = {name: [row.get(name) for row in rows] for name in own}
    for name in _LISTS:
        columns[name] = [names.split() for names in columns[name]]
    columns["flags"] = [turn.verdict.flags for turn in turns]
    columns["excused"] = [turn.verdict.excused for turn in turns]
    columns["risks"] = [turn.verdict.risks for turn in turns]
    columns["unread"] = [turn.verdict.unread for turn in turns]

    metadata = [turn.metadata for turn in turns]
    keys = dict.fromkeys(key for one in metadata for key in one)
    for key in [key for key in keys if key not in (*columns, "metadata")][:_MOST_METADATA_COLUMNS]:
        columns[key] = _of_one_type([one.pop(key, None) for one in metadata])
    columns["metadata"] = _of_one_type([one or None for one in metadata])

    # A type is given wherever the cells may all be empty. pandas keeps Python's own objects.
    types: dict[str, Any] = dict.fromkeys(scores, nw.Float64())
    if not like.implementation.is_pandas_like():
        types |= dict.fromkeys(_LISTS, nw.List(nw.String()))
        types |= dict.fromkeys(("role", "emotion", "unscored", "unread", "metadata"), nw.String())
        types["risks"] = nw.Struct(dict.fromkeys(scores.values(), nw.Float64()))
    backend, first = like.implementation, ("conversation", "turn", "role", "text", "flags", "risks")
    series = {
        name: nw.new_series(name, columns[name], types.get(name), backend=backend)
        for name in dict.fromkeys((*first, *columns))
    }
    return nw.from_dict(series, backend=backend).to_native()


def _of_one_type(values: list[Any]) -> list[Any]:
    """A column has one type, so a mix of them, or anything nested, becomes text."""
    kinds = {type(value) for value in values if value is not None}
    fits = all(abs(value) < 2**63 for value in values if isinstance(value, int))
    if fits and kinds in ({str}, {bool}, {int}, {float}):
        return values
    if fits and kinds == {int, float}:
        return [value if value is None else float(value) for value in values]
    return [
        value
        if isinstance(value, str | None)
        else json.dumps(value, ensure_ascii=False, default=str)
        for value in values
    ]
