"""Putting turns into the store, and taking them out."""

from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import false, func, select

from affectscope.core.reading import Reader
from affectscope.scored import ScoredTurn
from affectscope.store.deletion import Deleted, delete
from affectscope.store.filters import Filter, label
from affectscope.store.identity import Piece, live_piece
from affectscope.store.matching import Known, match_live
from affectscope.store.privacy import Privacy
from affectscope.store.schema import alerts, conversations, deliveries
from affectscope.store.views import Views
from affectscope.store.writing import Batch

KEEP_ALL = Privacy()


class Store(Views):
    """Safe to share among threads. A failure of the database is a `StoreError`."""

    def add(
        self,
        turns: Sequence[ScoredTurn],
        privacy: Privacy = KEEP_ALL,
        *,
        reader: Reader | None = None,
    ) -> int:
        """One live exchange. Gives how many turns were new.

        The turns share a conversation that holds the history and ends with the reply, whose
        `time` or `response_id` marks this exchange. Only the new turns need be given: history
        that is neither stored nor given is read by `reader`, or else left out.
        """
        if not turns:
            return 0
        piece = live_piece(turns[-1].conversation, turns[-1].reading.fingerprint)
        if piece.draw >= privacy.sample:
            return 0
        piece.readings = {turn.place: turn.reading for turn in turns}
        if reader and len(piece.readings) < len(piece.places):
            with self.database.reading() as connection:
                stored = match_live(connection, piece).stored
            missing = [place for place in piece.places[stored:] if place not in piece.readings]
            read = reader.read_turns(piece.conversation.turns[place] for place in missing)
            piece.readings.update(zip(missing, read, strict=True))
        with self.database.writing() as connection:
            match, batch = match_live(connection, piece), Batch(connection, privacy)
            if match.stored < len(piece.places):
                batch.append(piece, match, renumber=True)
            return batch.finish(self.rubric(piece.fingerprint))

    def unstored(self, pieces: Sequence[Piece]) -> list[range]:
        """For each piece of a log, the places that need a reading."""
        with self.database.reading() as connection:
            known = Known(connection, pieces)
        return [piece.places[known.match(piece).stored :] for piece in pieces]

    def write(
        self, pieces: Sequence[Piece], privacy: Privacy, read: Callable[[Piece], object]
    ) -> int:
        """Pieces of a log, from one reader, in one transaction. Gives how many turns were new.

        `read` fills in a piece's readings, where the store has changed since `unstored`.
        """
        with self.database.writing() as connection:
            known, batch = Known(connection, pieces), Batch(connection, privacy)
            for piece in pieces:
                match = known.match(piece)
                if match.stored == len(piece.places):
                    continue
                if piece.places[match.stored] not in piece.readings:
                    read(piece)
                known.add(piece, batch.append(piece, match))
            return batch.finish(self.rubric(pieces[0].fingerprint))

    def delete(self, where: Filter) -> Deleted:
        """A filter of one whole tenant takes its alerts too."""
        is_tenant = where.tenant is not None and where == Filter(where.tenant)
        theirs = alerts.c.tenant == label(where.tenant) if is_tenant else false()
        return delete(self.database, where.on(), theirs)

    def prune(self, cutoff: datetime) -> Deleted:
        """Conversations whose last turn is earlier, and alerts that had ended or gone quiet."""
        owed = select(deliveries.c.alert_id).where(deliveries.c.delivered.is_(None))
        is_old = func.coalesce(alerts.c.resolved, alerts.c.last_seen) < cutoff
        stale = is_old & alerts.c.id.not_in(owed)
        return delete(self.database, [conversations.c.latest < cutoff], stale)
