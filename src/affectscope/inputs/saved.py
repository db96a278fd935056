"""What `score` and `export` wrote, read back with its readings."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter

from affectscope.files import open_text
from affectscope.inputs.json_records import json_records, looks_like_json
from affectscope.inputs.records import Problems
from affectscope.inputs.storable import make_storable
from affectscope.reading import Reading
from affectscope.scored import ScoredTurn
from affectscope.transcript import Conversation, Turn

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".txt", "")
_LARGEST = 1e9  # far beyond any score, and small enough to square and sum
_ROW = TypeAdapter(
    tuple[Annotated[int, Field(ge=0, le=_LARGEST)], Turn, Reading],
    config=ConfigDict(strict=True, revalidate_instances="always"),
)


def saved_fingerprint(path: Path) -> str | None:
    """None for any other kind of file."""
    if not path.is_file() or path.suffix.lower() not in _SUFFIXES:
        return None
    with open_text(path) as file:
        if '"fingerprint"' not in file.head or not looks_like_json(file.head):
            return None
        for _, record in json_records(file, Problems()):
            reading = record.get("reading") if isinstance(record, dict) else None
            found = reading.get("fingerprint") if isinstance(reading, dict) else None
            return found if isinstance(found, str) else None
    return None


def saved_turns(path: Path, problems: Problems) -> Iterator[ScoredTurn]:
    for identifier, run in groupby(_rows(path, problems), key=lambda row: row[0]):
        _, numbers, turns, readings = zip(*run, strict=True)
        conversation = Conversation(list(turns), identifier, {}, numbers[0], str(path))
        make_storable(conversation)
        yield from (ScoredTurn(conversation, *pair) for pair in enumerate(readings))


def _rows(path: Path, problems: Problems) -> Iterator[tuple[str, int, Turn, Reading]]:
    with open_text(path) as file:
        for line, record in json_records(file, problems):
            try:
                yield _row(record)
            except (KeyError, TypeError, ValueError):
                problems.skip(file.name, line, "not a turn as `score` writes it")


def _row(record: Any) -> tuple[str, int, Turn, Reading]:
    turn = Turn(record["text"] or "", record["role"], record["metadata"])
    given = int(record["turn"]), turn, Reading.from_dict(record["reading"])
    number, turn, reading = _ROW.validate_python(given)
    scores = (reading.dimensions, reading.tone, reading.emotions, reading.concepts)
    numbers = [value for part in scores for value in part.values()]
    numbers += [pattern.confidence for pattern in reading.patterns]
    if any(abs(value) > _LARGEST for value in numbers):
        raise ValueError(numbers)
    return str(record["conversation"]), number, turn, reading
