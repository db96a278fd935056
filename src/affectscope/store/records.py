"""What queries take, and what they give back."""

from datetime import date, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, and_, or_, select

from affectscope.core.fingerprint import fingerprint
from affectscope.core.labels import LABELS, fold_label
from affectscope.inputs.conversations import storable
from affectscope.scored import ScoredTurn
from affectscope.store.schema import conversations, coverage, turns

_LONGEST_LABEL = 200  # characters; PostgreSQL limits the size of an index's entry


def short_text(value: object) -> str:
    """A value from a log, as a column holds it."""
    text = "" if value is None else storable(str(value))
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 16] + fingerprint(text)
    return text


def label(value: object) -> str:
    """A tenant, model, scenario, region or endpoint, as a column holds it."""
    return short_text(fold_label(value))


class Filter(NamedTuple):
    """Selects whole conversations. None is any value, and "" is those that have none."""

    tenant: str | None = None
    model: str | None = None
    scenario: str | None = None
    region: str | None = None
    endpoint: str | None = None
    since: date | None = None  # the UTC day on which a conversation began; both ends count
    until: date | None = None
    conversation: str | None = None  # its id in the log
    fingerprint: str | None = None

    def on(self, table: Table = conversations) -> list[ColumnElement[bool]]:
        """The conditions on `conversations`, or those of them that `rollups` has columns for."""
        column = table.c
        conditions = [
            self._has_model()
            if name == "model" and table is conversations
            else column[name] == label(value)
            for name in LABELS
            if (value := getattr(self, name)) is not None
        ]
        conditions += [column.day >= self.since] if self.since else []
        conditions += [column.day <= self.until] if self.until else []
        if table is conversations and self.conversation is not None:
            conditions.append(column.name == short_text(self.conversation))
        if table is conversations and self.fingerprint is not None:
            read = coverage.alias()
            theirs = read.c.fingerprint == short_text(self.fingerprint)
            conditions.append(
                select(read).where(read.c.conversation_id == column.id, theirs).exists()
            )
        return conditions

    def on_turns(self) -> list[ColumnElement[bool]]:
        """The conditions on `turns`: a reply belongs to the model that wrote it."""
        if self.model is None:
            return []
        return [or_(turns.c.model.is_(None), turns.c.model == label(self.model))]

    def _has_model(self) -> ColumnElement[bool]:
        model, stored, reply = label(self.model), conversations.c, turns.alias()
        wrote = select(reply.c.id).where(
            reply.c.conversation_id == stored.id, reply.c.model == model
        )
        return or_(
            and_(~stored.several_models, stored.model == model),
            and_(stored.several_models, wrote.exists()),
        )


class ReaderInfo(NamedTuple):
    fingerprint: str
    reader: str
    conversations: int
    turns: int
    first_day: date
    last_day: date


class StoredTurn(NamedTuple):
    id: int
    conversation_id: int  # the store's own. The log's is `scored.conversation.id`
    time: datetime
    scored: ScoredTurn
    scores: dict[str, float]  # by risk; empty but for a scored reply
    flagged: list[str]
    review_reason: str | None


class ConversationSummary(NamedTuple):
    """A conversation without its turns."""

    id: int
    name: str  # its id in the log
    fingerprint: str  # of the reader that `upset` and `flagged` are from
    day: date
    latest: datetime
    tenant: str
    model: str
    scenario: str
    region: str
    endpoint: str
    turns: int
    upset: bool
    flagged: list[str]


class StoredConversation(NamedTuple):
    heading: ConversationSummary
    system: str
    settings: dict[str, Any]
    turns: list[StoredTurn]


class Setup(NamedTuple):
    """A model, prompt and settings with which conversations began on a day."""

    day: date
    model: str
    prompt_hash: str
    system: str
    settings: dict[str, Any]
    conversations: int
