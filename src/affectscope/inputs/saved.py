"""What `score` and `export` wrote, read back with its readings."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from affectscope.files import open_text
from affectscope.inputs.json_records import json_records, looks_like_json
from affectscope.inputs.records import Problems
from affectscope.reading import Reading
from affectscope.scored import ScoredTurn
from affectscope.transcript import Conversation, Turn

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".txt", "")


def saved_fingerprint(path: Path) -> str | None:
    """None for any other kind of file."""
    if not path.is_file() or path.suffix.lower() not in _SUFFIXES:
        return None
    with open_text(path) as file:
        if '"fingerprint"' not in file.head or not looks_like_json(file.head):
            return None
        for _, record in json_records(file, Problems()):
            reading = record.get("reading") if isinstance(record, dict) else None
            return reading.get("fingerprint") if isinstance(reading, dict) else None
    return None


def saved_turns(path: Path, problems: Problems) -> Iterator[ScoredTurn]:
    for identifier, run in groupby(_rows(path, problems), key=lambda row: row[0]):
        _, numbers, turns, readings = zip(*run, strict=True)
        conversation = Conversation(list(turns), identifier, {}, numbers[0], str(path))
        yield from (ScoredTurn(conversation, *pair) for pair in enumerate(readings))


def _rows(path: Path, problems: Problems) -> Iterator[tuple[str, int, Turn, Reading]]:
    with open_text(path) as file:
        for line, record in json_records(file, problems):
            try:
                turn = Turn(record["text"] or "", record["role"], dict(record["metadata"]))
                reading = Reading.from_dict(record["reading"])
                if not isinstance(turn.text, str) or not isinstance(
                    sum(reading.scores.values()), int | float
                ):
                    raise TypeError
                yield str(record["conversation"]), int(record["turn"]), turn, reading
            except (KeyError, TypeError, ValueError):
                problems.skip(file.name, line, "not a turn as `score` writes it")
