"""Files of any known kind as one stream of conversations."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from affectscope.errors import InputError
from affectscope.files import STANDARD_INPUT, TextFile, open_text
from affectscope.inputs.containers import CONTAINERS, records_of
from affectscope.inputs.formats import FORMATS, Parser
from affectscope.inputs.layout import USUAL_NAMES, Layout, lookup, plain
from affectscope.inputs.records import Problems, Record, UnusableRecordError
from affectscope.inputs.times import AmbiguousDateError, infer_day_first, iso_time
from affectscope.reading import MAX_TEXT_LENGTH
from affectscope.transcript import Conversation

FORMAT_NAMES = (*FORMATS, *CONTAINERS)
_SAMPLED = 200  # records that decide the format and the order of day and month
_LONGEST_PIECE = 1000  # turns; a longer run of rows is handed on in pieces


class Log:
    """Iterate once, lazily. Afterwards `problems` holds what was skipped, and why."""

    def __init__(
        self, paths: Iterable[str | os.PathLike[str]], layout: Layout | None = None
    ) -> None:
        self.paths = [Path(path) for path in paths]
        self.layout = layout or Layout()
        self.problems = Problems()
        self._finished_bytes = 0
        self._open: TextFile | None = None
        if self.layout.format not in (None, *FORMAT_NAMES):
            known = ", ".join(FORMAT_NAMES)
            raise InputError(f"Unknown format '{self.layout.format}'. Choose among {known}.")
        # A slip in the last name should not wait for the first file to be read.
        for path in self.paths:
            if path != STANDARD_INPUT and not os.path.exists(path):  # noqa: PTH110 (never raises)
                raise InputError(f"Cannot read {path}: no such file.")

    @property
    def total_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths if path != STANDARD_INPUT)

    @property
    def bytes_read(self) -> int:
        return self._finished_bytes + (self._open.bytes_read() if self._open else 0)

    def __iter__(self) -> Iterator[Conversation]:
        for path in self.paths:
            with open_text(path) as self._open:
                yield from _joined(self._conversations(path, self._open))
                self._finished_bytes = self.bytes_read
                self._open = None

    def _conversations(self, path: Path, file: TextFile) -> Iterator[Conversation]:
        skipped_before, used = self.problems.skipped, 0
        records = records_of(path, file, self.layout, self.problems)
        sample = list(islice(records, _SAMPLED))
        objects = [record.value for record in sample if isinstance(record.value, dict)]
        if objects:
            parse, day_first = self._parser(file.name, objects), self._day_first(objects)
        for record in chain(sample, records):
            try:
                if not objects or not isinstance(record.value, dict):
                    raise UnusableRecordError("not a JSON object")
                conversation = _checked(parse(record.value))
            except UnusableRecordError as problem:
                self.problems.skip(file.name, record.line, str(problem))
                continue
            used += 1
            conversation.source = file.name
            if not conversation.id:
                conversation.named = False
                conversation.id = f"{path.name}:{used}" if len(self.paths) > 1 else str(used)
            self._settle_times(conversation, record, day_first)
            yield conversation
        if not used:
            if self.problems.skipped == skipped_before or self.problems.latest is None:
                raise InputError(f"{file.name} is empty: it holds no rows.")
            _, line, reason = self.problems.latest
            raise InputError(f"{file.name}: no line is usable. Line {line}: {reason}.")

    def _parser(self, name: str, objects: Sequence[Mapping[str, Any]]) -> Parser:
        keys = list(dict.fromkeys(key for value in objects for key in value))
        found = ", ".join(key[:40] for key in keys[:20])
        # With a list of messages, these flags may name keys inside a message.
        nested = any(FORMATS["openai"](value, self.layout) for value in objects)
        for purpose in USUAL_NAMES:
            column = getattr(self.layout, purpose)
            if not column or (nested and purpose in ("text", "role", "time")):
                continue
            if all(lookup(value, column) is None for value in objects):
                raise InputError(f"{name}: no '{column}' among {found}. Check --{purpose}-column.")
        # Optional keys may be missing from the first record, so the fullest is tried first.
        candidates = sorted(objects, key=len, reverse=True)
        for format_name, parser_for in FORMATS.items():
            if self.layout.format == format_name or self.layout.format not in FORMATS:
                for value in candidates:
                    if parse := parser_for(value, self.layout):
                        return parse
        raise InputError(f"{name}: no text column among {found}. Name it with --text-column.")

    def _day_first(self, objects: Sequence[Mapping[str, Any]]) -> bool | None:
        if self.layout.day_first is not None:
            return self.layout.day_first
        return infer_day_first(lookup(v, self.layout.column("time", v)) for v in objects)

    def _settle_times(
        self, conversation: Conversation, record: Record, day_first: bool | None
    ) -> None:
        """Whatever its column is called, a time goes under "time"."""
        for metadata in (conversation.metadata, *(turn.metadata for turn in conversation.turns)):
            column = self.layout.column("time", metadata) if metadata else None
            if (value := lookup(metadata, column)) is None:
                continue
            for key in [key for key in metadata if plain(key) == plain(str(column))]:
                del metadata[key]
            try:
                metadata["time"] = iso_time(value, day_first)
            except AmbiguousDateError:
                metadata["time"] = value
                if not self.problems.warnings:
                    self.problems.warnings.append(
                        f"{conversation.source}, line {record.line}: '{value}' could have the day "
                        "or the month first, so such dates are kept as typed. "
                        "Say which with --day-first or --month-first."
                    )


def _checked(conversation: Conversation) -> Conversation:
    if any(len(turn.text) > MAX_TEXT_LENGTH for turn in conversation.turns):
        raise UnusableRecordError(f"a text over the limit of {MAX_TEXT_LENGTH:,} characters")
    return conversation


def _joined(pieces: Iterable[Conversation]) -> Iterator[Conversation]:
    """Neighbouring rows with one id become one conversation, and turns are numbered through."""
    turns_so_far: Counter[str] = Counter()
    current: Conversation | None = None
    for piece in pieces:
        if (
            current
            and (piece.id, piece.metadata) == (current.id, current.metadata)
            and len(current.turns) < _LONGEST_PIECE
        ):
            current.turns += piece.turns
        elif piece.turns:
            if current:
                yield current
            current = piece
            piece.first_turn = turns_so_far[piece.id]
        turns_so_far[piece.id] += len(piece.turns)
    if current:
        yield current
