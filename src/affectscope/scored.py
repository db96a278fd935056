"""Scoring a log, and reading back what `score` and `export` wrote."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, tee
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter

from affectscope.core.files import open_text
from affectscope.core.reading import Reader, Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs.conversations import prepared, restored
from affectscope.inputs.json_records import json_records, looks_like_json
from affectscope.inputs.layout import Layout
from affectscope.inputs.memory import Data, frame_of, log_of, warn_of
from affectscope.inputs.records import Problems
from affectscope.policy import PolicySource
from affectscope.readers.registry import default_reader, with_taught
from affectscope.risks.rubric import Rubric, judge_turns
from affectscope.risks.verdict import OpenConversations as OpenConversations
from affectscope.risks.verdict import ScoredTurn, Verdict
from affectscope.rows import data_frame

__all__ = ["ScoredTurn", "Verdict", "score_turns"]

_SAVED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".txt", "")
_LARGEST = 1e9  # far beyond any score, and small enough to square and sum


def score(
    data: Data,
    *,
    reader: Reader | None = None,
    policy: PolicySource = None,
    layout: Layout | None = None,
) -> Any:
    """A row for each turn, with its reading and, for a reply, its `risks` and `flags`.

    `data` is a path, a list of conversations or of messages, or a pandas or Polars DataFrame.
    A frame gives a frame of its own kind. The others give a list of the dicts that the `score`
    command writes. `layout` names columns that do not have their usual names.
    """
    frame, rubric = frame_of(data), Rubric(policy)
    log = log_of(data if frame is None else frame, layout)
    reader = with_taught(reader or default_reader(), rubric.policy)
    turns = [one.scored for one in judge_turns(read_turns(log, reader), rubric)]
    warn_of(log.problems)
    if frame is None:
        return [turn.to_dict() for turn in turns]
    return data_frame(turns, rubric.risks, frame)


def score_turns(
    conversations: Iterable[Conversation], reader: Reader, *, policy: PolicySource = None
) -> Iterator[ScoredTurn]:
    """Every turn with its reading, and each reply with its verdict, in order and lazily."""
    rubric = Rubric(policy)
    judged = judge_turns(read_turns(conversations, with_taught(reader, rubric.policy)), rubric)
    return (turn.scored for turn in judged)


def read_turns(conversations: Iterable[Conversation], reader: Reader) -> Iterator[ScoredTurn]:
    """`score_turns` without the verdicts, for a caller that judges by a rubric of its own."""
    kept, read = tee(prepared(conversations))
    for conversation, readings in zip(kept, reader.read_conversations(read), strict=True):
        for place, reading in enumerate(readings):
            yield ScoredTurn(conversation, place, reading)


def saved_fingerprint(path: Path) -> str | None:
    """None for any other kind of file."""
    if not path.is_file() or path.suffix.lower() not in _SAVED_SUFFIXES:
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
    """What `score` and `export` wrote, with its readings. The policy of the day judges them."""
    # A conversation's turns are numbered on by one, so the difference is constant within a piece.
    rows = enumerate(_rows(path, problems))
    for _, run in groupby(rows, key=lambda row: (row[1][0].key, row[1][0].first_turn - row[0])):
        pieces, readings = zip(*(row for _, row in run), strict=True)
        conversation = replace(pieces[0], turns=[piece.turns[0] for piece in pieces])
        conversation.prepared = True
        yield from (ScoredTurn(conversation, *pair) for pair in enumerate(readings))


def _rows(path: Path, problems: Problems) -> Iterator[tuple[Conversation, Reading]]:
    with open_text(path) as file:
        for line, record in json_records(file, problems):
            try:
                yield _row(record, str(path))
            except (AttributeError, KeyError, TypeError, ValueError):
                problems.skip(file.name, line, "not a turn as `score` writes it")


def _row(record: Any, file: str) -> tuple[Conversation, Reading]:
    turn = Turn(record["text"] or "", record["role"], record["metadata"])
    given = int(record["turn"]), turn, Reading.from_dict(record["reading"])
    number, turn, reading = _row_checker().validate_python(given)
    scores = [reading.dimensions, reading.tone, reading.emotions, reading.concepts]
    scores += [reading.faults, reading.faults_if_unasked, reading.situation]
    numbers = [value for part in scores for value in part.values()]
    numbers += [pattern.confidence for pattern in reading.patterns]
    if not all(abs(value) <= _LARGEST for value in numbers):
        raise ValueError(numbers)
    return restored(record, turn, number, file), reading


@cache
def _row_checker() -> TypeAdapter[tuple[int, Turn, Reading]]:
    return TypeAdapter(
        tuple[Annotated[int, Field(ge=0, le=_LARGEST)], Turn, Reading],
        config=ConfigDict(strict=True, revalidate_instances="always"),
    )
