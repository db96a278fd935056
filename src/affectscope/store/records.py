"""What queries give back."""

from datetime import date, datetime
from typing import Any, NamedTuple

from affectscope.risks.occasions import Occasions
from affectscope.scored import ScoredTurn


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
    occasions: Occasions
    scores: dict[str, float]  # by risk; empty but for a scored reply
    flagged: list[str]
    review_reason: str | None


class Heading(NamedTuple):
    """A conversation without its turns."""

    id: int
    name: str  # its id in the log
    fingerprint: str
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
    heading: Heading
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
