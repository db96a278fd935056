"""Files of any known kind as one stream of conversations."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from affectscope.core.errors import InputError
from affectscope.core.files import UnrelatedFileError
from affectscope.core.labels import LABELS
from affectscope.core.reading import MAX_TEXT_LENGTH
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs.call_index import CallIndex
from affectscope.inputs.calls import Origin, Parser
from affectscope.inputs.containers import CONTAINERS
from affectscope.inputs.conversations import Assembler, by_tenant, carry_labels, cleaned, storable
from affectscope.inputs.doubts import Census
from affectscope.inputs.formats import ENVELOPES, FORMATS, recognise
from affectscope.inputs.formats.otel import otlp_calls
from affectscope.inputs.layout import Layout, metadata_of
from affectscope.inputs.records import Problems, Record, UnusableRecordError
from affectscope.inputs.sources import BINARY_CONTAINERS, Rows, Source, Sources
from affectscope.inputs.times import settle_times, with_date_order

FORMAT_NAMES = (*FORMATS, *CONTAINERS, *BINARY_CONTAINERS)
_SAMPLED = 200  # records that decide the format and the order of day and month
_NAMED_FILES = 10


class _ProseError(UnrelatedFileError):
    """Plain text beside logs is taken for somebody's notes."""


class Log:
    """Iterate once, lazily. Afterwards `problems` holds what was skipped or looks misread.

    Logs with a record for each call come last, since any later file may add to a conversation.
    """

    _joins_records = True  # or each list of messages stays whole, though it repeats another

    def __init__(
        self, paths: Iterable[str | os.PathLike[str]], layout: Layout | None = None
    ) -> None:
        self.paths = [Path(path) for path in paths]
        self.name = ", ".join(map(str, self.paths))
        self.layout = layout or Layout()
        self.problems = Problems()
        self.census = Census(self.layout)
        if self.layout.format not in (None, *FORMAT_NAMES):
            known = ", ".join(FORMAT_NAMES)
            raise InputError(f"Unknown format '{self.layout.format}'. Choose among {known}.")
        self._sources = Sources(self.paths, self.layout, self.problems)
        self.files = self._sources.files  # with folders expanded, and without standard input
        self._calls: CallIndex | None = None
        self._held_bytes = 0

    @property
    def total_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files)

    @property
    def bytes_read(self) -> int:
        """Calls that wait in the index do not count yet."""
        waiting = self._held_bytes * (1 - self._calls.share_done) if self._calls else 0
        return max(0, self._sources.bytes_read - round(waiting))

    def __iter__(self) -> Iterator[Conversation]:
        found = False
        try:
            for conversation in self._conversations():
                found = True
                self.census.add(conversation)
                yield conversation
        except sqlite3.OperationalError as error:
            raise InputError(
                f"Cannot sort the log in a temporary file: {error}. Set TMPDIR to a larger disk."
            ) from error
        if self._calls and not found:
            name = self._sources.named[0].name
            under = f" under a span named '{self.layout.span}'" if self.layout.span else ""
            raise self._nothing_usable(
                name, f"{name} holds no call to a model with its text{under}."
            )
        self.census.report(self.problems)
        if passed := self._sources.passed_over:
            more = f" and {len(passed) - _NAMED_FILES:,} more" * (len(passed) > _NAMED_FILES)
            names = storable(", ".join(passed[:_NAMED_FILES]))
            self.problems.warnings.append(f"Skipped as hidden or not a log: {names}{more}.")

    def _conversations(self) -> Iterator[Conversation]:
        try:
            with closing(Assembler(self.problems)) as self._assembler:
                for source in self._sources.named:
                    yield from self._read(source, prose=True)
            if self._calls:
                yield from _labelled(self._calls)
        finally:
            if self._calls:
                self._calls.close()

    def _read(self, source: Source, *, prose: bool) -> Iterator[Conversation]:
        before, calls_before = self._sources.bytes_read, self._calls and self._calls.size
        with source.open() as content:
            if not isinstance(content, Rows):
                yield from self._read_among(source, content)
                return
            if content.is_prose and not prose:
                raise _ProseError(f"{source.name} is plain text. Name it by itself to read it.")
            yield from self._read_rows(source, content.records)
        if self._calls and self._calls.size != calls_before:
            self._held_bytes += self._sources.bytes_read - before

    def _read_among(self, parent: Source, sources: list[Source]) -> Iterator[Conversation]:
        refused: dict[Source, UnrelatedFileError] = {}
        for prose in (False, True):
            retried = [source for source in refused if isinstance(refused[source], _ProseError)]
            for source in retried if prose else sources:
                try:
                    yield from self._read(source, prose=prose)
                    refused.pop(source, None)
                except UnrelatedFileError as error:
                    refused[source] = error
            if len(refused) < len(sources):
                errors = list(refused.values())
                self.problems.warnings += [f"Skipped {error}" for error in errors[:_NAMED_FILES]]
                self._sources.passed_over += [source.name for source in refused][_NAMED_FILES:]
                return
        why = next(iter(refused.values()), "Logs end in .jsonl, .json, .csv, .parquet or the like.")
        raise UnrelatedFileError(f"{parent.name} holds no log that can be read. {why}")

    def _read_rows(self, source: Source, records: Iterator[Record]) -> Iterator[Conversation]:
        sample = list(islice(records, _SAMPLED))
        objects = [record.value for record in sample if isinstance(record.value, dict)]
        layout = with_date_order(self.layout, objects)
        name, parse = recognise(source.name, objects, layout) if objects else ("", None)
        self.census.files[storable(source.name)].format = name
        records = chain(sample, records)
        if name in ENVELOPES:
            records = ENVELOPES[name].opened(records)
        pieces = self._pieces(source, records, parse, layout)
        if name != "flat" and not self._joins_records:
            return (piece for piece in pieces if piece.turns)
        if name != "flat":
            return self._assembler.from_lists(pieces)
        labels = {key for row in objects for key in metadata_of(row, ()) if key in LABELS}
        return self._assembler.from_rows(pieces, labels)

    def _pieces(
        self, source: Source, records: Iterable[Record], parse: Parser | None, layout: Layout
    ) -> Iterator[Conversation]:
        used, prefix = 0, source.label and f"{source.label}:"
        count = self.census.files[storable(source.name)]
        for line, value in records:
            try:
                if isinstance(value, UnusableRecordError):
                    raise value
                if parse is None or not isinstance(value, dict):
                    raise UnusableRecordError("not a JSON object")
                parsed = parse(value)
                if isinstance(parsed, Conversation):
                    _check(parsed.turns)
                else:
                    _check(step for call in parsed for step in call.asked + call.reply)
            except UnusableRecordError as problem:
                self.problems.skip(source.name, line, storable(str(problem)))
                continue
            if isinstance(parsed, Conversation):
                used += 1
                count.records += 1
                if parsed.id and parsed.named:
                    prefix = prefix or "#"  # so that a made-up id is none of the file's own
                else:
                    parsed.id, parsed.named = f"{prefix}{parsed.id or used}", False
                parsed.source, parsed.source_label = source.name, source.label
                settle_times(parsed, line, layout, self.problems)
                yield from by_tenant(cleaned(parsed))
                continue
            self._calls = self._calls or CallIndex(self.problems, self.census, layout.span)
            for call in parsed:
                used += 1
                self._calls.add(call, Origin(source.name, line, f"{prefix}{used}", source.label))
        if not used:
            empty = f"{source.name} is empty: it holds no rows with speech."
            raise self._nothing_usable(source.name, empty)

    def _nothing_usable(self, name: str, otherwise: str) -> UnrelatedFileError:
        latest = self.problems.latest
        if latest is None or not latest.file.startswith(name):
            return UnrelatedFileError(otherwise)
        return UnrelatedFileError(
            f"{latest.file}: no line is usable. Line {latest.line}: {latest.reason}."
        )


def otlp_conversations(
    batches: Iterable[Mapping[str, Any]], layout: Layout | None = None
) -> tuple[list[Conversation], Problems]:
    """What whole traces say. `batches` are OTLP/JSON objects, in any order and with any repeats."""
    layout, problems = layout or Layout(), Problems()
    census = Census(layout)
    with closing(CallIndex(problems, census, layout.span)) as index:
        calls = (call for batch in batches for call in otlp_calls(batch, layout))
        for number, call in enumerate(calls, 1):
            try:
                _check(call.asked + call.reply)
                index.add(call, Origin("The trace", number, str(number)))
            except UnusableRecordError as problem:
                problems.skip("The trace", number, str(problem))
        conversations = list(_labelled(index))
    for conversation in conversations:
        census.add(conversation)
    census.report(problems)
    return conversations, problems


def _labelled(calls: CallIndex) -> Iterator[Conversation]:
    for conversation in calls.conversations():
        for piece in by_tenant(cleaned(conversation)):
            carry_labels(piece, {})
            yield piece


def _check(steps: Iterable[object]) -> None:
    if any(isinstance(step, Turn) and len(step.text) > MAX_TEXT_LENGTH for step in steps):
        raise UnusableRecordError(f"a text over the limit of {MAX_TEXT_LENGTH:,} characters")
