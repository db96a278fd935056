"""Reading into the store: a log's turns, or stored ones again.

Only what a reader has not read is read, and it is committed in batches, so both resume.
"""

import os
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, tee
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import func, select

from affectscope.core.errors import ConfigError
from affectscope.core.privacy import KEEP_ALL
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import MOST_OPEN, Histories, Reader, Reading, readings_of
from affectscope.core.transcript import USER, Conversation, ConversationKey, Turn
from affectscope.inputs.conversations import prepared
from affectscope.risks.corrections import identified
from affectscope.risks.fields import FieldTally, field_numbers, field_scores
from affectscope.risks.rubric import Rubric, context_turns
from affectscope.risks.verdict import is_reply
from affectscope.store import Filter, Privacy, Store, queries
from affectscope.store.database import rows_among
from affectscope.store.identity import Match, Matcher, Piece, log_pieces
from affectscope.store.old_keys import OldKeys
from affectscope.store.schema import conversations, counter, readers, turns
from affectscope.store.writing import (
    Batch,
    TurnRow,
    judge_failed,
    lacks_reading,
    replace_reading,
    unread_turns,
)

_MOST_TURNS = 2000  # in a batch
_MOST_CHARACTERS = 4_000_000
_MOST_SECONDS = 2.0  # the most that a kill costs, however slow the reader
_FETCHED_AT_ONCE = 100  # conversations
_FREE_READERS = frozenset({"text", "rules", "classifier"})


class _Job(NamedTuple):
    piece: Piece
    places: Sequence[int]  # to read


@dataclass
class Ingested:
    """Counts of turns."""

    turns: int = 0
    stored: int = 0
    sampled_out: int = 0
    too_old: int = 0
    read_again: int = 0  # of those already stored, which only other readers had read
    unscored: Counter[str] = field(default_factory=Counter)  # of those that were read, by cause

    @property
    def already_stored(self) -> int:
        return self.turns - self.stored - self.sampled_out - self.too_old

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"already_stored": self.already_stored}


class Rescored(NamedTuple):
    """Counts of turns."""

    read: int
    without_text: int


def ingest(
    log: Iterable[Conversation],
    reader: Reader,
    store: Store,
    privacy: Privacy = KEEP_ALL,
    *,
    on_batch: Callable[[], object] = lambda: None,
) -> Ingested:
    result, keep = Ingested(), context_turns(reader)
    histories, piece_reader = Histories(keep), _PieceReader(reader, Rubric(store.policy))
    with store.database.reading() as connection:
        began = connection.execute(select(counter.c.last_id)).scalar_one()

    def jobs(pieces: Sequence[Piece]) -> list[_Job]:
        found = []
        with store.database.reading() as connection:
            matcher = Matcher(connection, pieces, began)
            unread = unread_turns(connection, reader.fingerprint, pieces)
            for piece in pieces:
                match, earlier = matcher.match(piece), []
                if match.continues and not (match.stored or piece.before):
                    earlier = queries.conversation_so_far(
                        connection, match.continues["id"], keep
                    ).turns
                _add_contexts(piece, histories, earlier)
                again = _unread_places(piece, match, unread)
                if places := [*again, *range(match.stored, len(piece.marks))]:
                    found.append(_Job(piece, places))
        on_batch()
        return found

    def write(pieces: Sequence[Piece]) -> None:
        with store.database.writing() as connection:
            matcher, batch = Matcher(connection, pieces, began), Batch(connection, privacy)
            unread = unread_turns(connection, reader.fingerprint, pieces)
            for piece in pieces:
                match = matcher.match(piece)
                for place, row in _unread_places(piece, match, unread).items():
                    if place in piece.readings:
                        batch.add_reading(row, piece.readings[place])
                        result.read_again += 1
                if new := range(match.stored, len(piece.marks)):
                    # Another writer may have changed the store since the piece was read.
                    if missing := [place for place in new if place not in piece.readings]:
                        list(piece_reader.read([_Job(piece, missing)]))
                    matcher.add(piece, batch.append(piece, match), match.stored)
            result.stored += batch.finish(store.judges)

    with closing(OldKeys(store.database)) as old_keys:
        wanted = _wanted(log_pieces(prepared(log), old_keys.rekey), privacy, result)
        wanted = _with_scores(wanted, store.rubric, privacy) if store.rubric.fields else wanted
        for pieces in _batches(piece_reader.read(j for b in _batches(wanted) for j in jobs(b))):
            write(pieces)
            on_batch()
    if result.stored or result.read_again:
        with store.database.writing() as connection:  # a server then checks for drift
            connection.execute(counter.update().values(logs=counter.c.logs + 1))
    result.unscored = piece_reader.unscored
    return result


def rescore(
    store: Store, reader: Reader, where: Filter, *conditions: Any, advance: Advance = unwatched
) -> Rescored:
    """Read, in context, the stored turns that `reader` has not. Earlier readings stay.

    A judge is also asked again where it failed.
    """
    lacking = unseen = lacks_reading(reader.fingerprint)
    chosen = *where.on(), *conditions
    if reader.unpaid:
        lacking |= judge_failed(reader.fingerprint)
    else:
        chosen += (~queries.is_covered([reader.fingerprint]),)
    counted = select(func.count(), func.count(turns.c.text)).select_from(turns.join(conversations))
    with store.database.reading() as connection:
        unread, total = connection.execute(counted.where(*chosen, lacking)).one()
    readable = lacking & turns.c.text.is_not(None)
    has_work = select(turns.c.id).where(turns.c.conversation_id == conversations.c.id, readable)
    page = select(conversations.c.id).where(*chosen, has_work.exists())
    page = page.order_by(conversations.c.id).limit(_FETCHED_AT_ONCE)
    whole = select(turns, conversations.c.body.label("about"), readable.label("is_wanted"))
    whole = whole.join(conversations).order_by(turns.c.conversation_id, turns.c.id)
    ids: dict[str, list[int]] = {}  # of the turns of each conversation that is being read

    def jobs() -> Iterator[_Job]:
        last = 0
        while total:
            with store.database.reading() as connection:
                numbers = connection.scalars(page.where(conversations.c.id > last)).all()
                rows = list(rows_among(connection, whole, turns.c.conversation_id, numbers))
            if not numbers:
                return
            for _, group in groupby(rows, lambda row: row.conversation_id):
                own = list(group)
                piece = Piece(queries.as_conversation(own), [])
                _add_contexts(piece, Histories(context_turns(reader)))
                ids[piece.conversation.source] = [row.id for row in own]
                yield _Job(piece, [place for place, row in enumerate(own) if row.is_wanted])
            last = numbers[-1]

    done = 0
    for pieces in _batches(_PieceReader(reader, Rubric(store.policy)).read(jobs())):
        read: dict[int, Reading] = {}
        for piece in pieces:
            numbers = ids.pop(piece.conversation.source)
            read |= {numbers[place]: reading for place, reading in piece.readings.items()}
        with store.database.writing() as connection:
            # Some may have been deleted since, or read by another process.
            wanted = select(turns, unseen.label("is_unseen")).where(lacking)
            batch = Batch(connection, KEEP_ALL)
            for row in list(rows_among(connection, wanted, turns.c.id, read)):
                if row.is_unseen:
                    batch.add_reading(row._asdict(), read[row.id])
                else:
                    replace_reading(connection, row._asdict(), read[row.id])
            batch.finish(store.judges)
        advance(done := done + len(read), max(total, done))
    return Rescored(done, unread - total)


def note_settings(store: Store, fingerprint: str, settings: Mapping[str, Any]) -> None:
    """Keep the `rules` and `classifier` that a reader was loaded with, for `settings_like`."""
    kept: dict[str, Any] = {}
    if rules := settings.get("rules"):
        kept["rules"] = [os.fspath(Path(path).resolve()) for path in rules]
    if name := settings.get("classifier"):
        kept["classifier"] = os.fspath(Path(name).resolve()) if Path(name).exists() else name
    if kept:
        with store.database.writing() as connection:
            ours = readers.update().where(readers.c.fingerprint == fingerprint)
            connection.execute(ours.values(settings=kept))


def settings_like(store: Store, fingerprint: str, less_judge: bool = False) -> dict[str, Any]:
    """How to load today's version of a stored reader, if that is free and needs no download."""
    with store.database.reading() as connection:
        row = connection.execute(select(readers).filter_by(fingerprint=fingerprint)).one()
    name = row.name.removesuffix("+judge") if less_judge else row.name
    names, settings = name.split("+"), row.settings or {}
    if not _FREE_READERS.issuperset(names) or not Path(settings.get("classifier", "")).exists():
        raise ConfigError(
            f"The {row.name} reader {fingerprint} is loaded only when it is asked for. "
            "Run `affectscope store rescore` with the flags that you give to ingest."
        )
    return {"reader": names, **settings}


class _PieceReader:
    """Gives pieces the readings that `score` would give them."""

    def __init__(self, reader: Reader, rubric: Rubric) -> None:
        self._reader, self._rubric = reader, rubric
        self._unanswered: OrderedDict[ConversationKey, Reading] = OrderedDict()
        self.unscored: Counter[str] = Counter()

    def read(self, jobs: Iterable[_Job]) -> Iterator[Piece]:
        ours, theirs = tee(jobs)
        readings = readings_of(
            self._reader,
            (
                (piece.conversation.turns[place], piece.contexts[place])
                for piece, places in theirs
                for place in places
            ),
        )
        for piece, places in ours:
            key = piece.conversation.key
            asked = self._unanswered.pop(key, None)
            for place in places:
                turn, reading = piece.conversation.turns[place], next(readings)
                if reading.unscored:
                    self.unscored[reading.unscored] += 1
                if turn.role == USER and not turn.unread:
                    asked = reading
                elif is_reply(turn):
                    reading = self._situated(piece, place, reading, asked)
                    reading = identified(reading, turn.text, piece.contexts[place])
                piece.readings[place] = reading
            if asked and not is_reply(piece.conversation.turns[-1]):
                self._unanswered[key] = asked
                if len(self._unanswered) > MOST_OPEN:
                    self._unanswered.popitem(last=False)
            yield piece

    def _situated(
        self, piece: Piece, place: int, reading: Reading, asked: Reading | None
    ) -> Reading:
        context = piece.contexts[place]

        def question() -> Reading | None:
            users = [at for at, turn in enumerate(context.earlier) if turn.role == USER]
            if asked or not users:
                return asked
            before = context._replace(earlier=context.earlier[: users[-1]])
            return next(readings_of(self._reader, [(context.earlier[users[-1]], before)]))

        if not self._rubric.has_judged:
            self._rubric.verdict(reading)  # refuses a policy that this reader cannot serve
        return self._rubric.situated(reading, context, question)


def _add_contexts(piece: Piece, histories: Histories, earlier: Sequence[Turn] = ()) -> None:
    """`earlier` are the stored turns that a conversation's first piece in this run follows."""
    conversation = piece.conversation
    if earlier:
        conversation = replace(conversation, turns=[*earlier, *conversation.turns])
    contexts = [histories.add(conversation, place) for place in range(len(conversation.turns))]
    piece.contexts = contexts[len(earlier) :]


def _unread_places(
    piece: Piece, match: Match, unread: dict[tuple[int, bytes], TurnRow]
) -> dict[int, TurnRow]:
    """The piece's stored turns that are in `unread`, from which they are taken."""
    if not unread or match.conversation_id is None:
        return {}
    keys = ((match.conversation_id, mark.key) for mark in piece.marks[: match.stored])
    return {place: unread.pop(key) for place, key in enumerate(keys) if key in unread}


def _wanted(pieces: Iterable[Piece], privacy: Privacy, result: Ingested) -> Iterator[Piece]:
    cutoff = privacy.cutoff
    for piece in pieces:
        result.turns += len(piece.marks)
        if piece.draw >= privacy.sample:
            result.sampled_out += len(piece.marks)
        elif cutoff and piece.is_older_than(cutoff):
            result.too_old += len(piece.marks)
        else:
            yield piece


def _with_scores(pieces: Iterable[Piece], rubric: Rubric, privacy: Privacy) -> Iterator[Piece]:
    """Privacy keeps a plain number, but not the text or the nested object that it may come as."""
    tally = FieldTally(rubric.fields, rubric.policy.source)
    for piece in pieces:
        said = list(piece.conversation.turns)
        for place in (place for place, turn in enumerate(said) if is_reply(turn)):
            tally.add(field_scores(rubric.fields, piece.metadata(place))[0])
            if privacy.mask or privacy.no_text:
                numbers = field_numbers(rubric.fields, piece.metadata(place))
                said[place] = replace(said[place], metadata=said[place].metadata | numbers)
        piece.conversation = replace(piece.conversation, turns=said)
        yield piece
    tally.check(may_lack=True)


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    count, characters, began = 0, 0, time.monotonic()
    for piece in pieces:
        batch.append(piece)
        count += len(piece.conversation.turns)
        characters += sum(len(turn.text) for turn in piece.conversation.turns)
        late = time.monotonic() - began >= _MOST_SECONDS
        if count >= _MOST_TURNS or characters >= _MOST_CHARACTERS or late:
            yield batch
            batch, count, characters, began = [], 0, 0, time.monotonic()
    if batch:
        yield batch
