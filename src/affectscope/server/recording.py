"""Finished exchanges into the store. It runs on the thread of `Exchanges`."""

import uuid
from collections.abc import Callable
from typing import Any

from affectscope.core.reading import Reader
from affectscope.core.transcript import ASSISTANT, Conversation, as_conversation
from affectscope.inputs.conversations import cleaned
from affectscope.inputs.formats.openai import parse
from affectscope.inputs.layout import Layout, settings_in
from affectscope.inputs.records import UnusableRecordError
from affectscope.scored import ScoredTurn, score_turns
from affectscope.server.exchanges import Exchange
from affectscope.server.storage import Storage
from affectscope.store import StoreError

_DRAFTS = "/api/v1/duet"  # personas' candidate lines, which nobody was told
_FROM_MESSAGES = ("tool_calls", "tool_failures")


class Recorder:
    def __init__(self, storage: Storage, reader: Callable[[], Reader], in_context: bool) -> None:
        self._storage, self._reader, self._in_context = storage, reader, in_context

    def record(self, exchange: Exchange) -> None:
        if not _is_traffic(exchange):
            return
        try:
            self._add(exchange)
        except Exception as error:
            self.miss(exchange)
            if not isinstance(error, StoreError):  # which `Storage` has logged
                raise

    def miss(self, exchange: Exchange) -> None:
        if _is_traffic(exchange):
            self._storage.count_unstored(_tenant(exchange))

    def _add(self, exchange: Exchange) -> None:
        conversation, reader = conversation_of(exchange), self._reader()
        last = len(conversation.turns) - 1
        if self._in_context:
            turns = list(score_turns([conversation], reader))
        else:
            [reading] = reader.read_turns(conversation.turns[last:])
            turns = [ScoredTurn(conversation, last, reading)]
        with self._storage.using() as store:
            store.add(turns, self._storage.privacy, reader=reader)


def conversation_of(exchange: Exchange) -> Conversation:
    """The history and the reply, as a log of the same messages would give them."""
    messages = [*exchange.messages, {"role": ASSISTANT, "content": exchange.reply}]
    try:
        parsed = parse({"messages": messages}, Layout(), "messages")
    except UnusableRecordError:
        parsed = []
    said = parsed if isinstance(parsed, Conversation) else as_conversation(messages)
    for turn in said.turns:
        # A message's other keys are the client's, and must not refile it.
        kept = {key: turn.metadata[key] for key in _FROM_MESSAGES if key in turn.metadata}
        turn.metadata = kept | {"time": exchange.time.isoformat()}
    said.turns[-1].metadata |= {"response_id": uuid.uuid4().hex} | exchange.metadata
    metadata: dict[str, Any] = exchange.labels | {
        "tenant": _tenant(exchange),
        "model": exchange.model,
        "endpoint": exchange.endpoint,
        "system": said.metadata.get("system"),
        "settings": settings_in(exchange.settings),
    }
    name = metadata.pop("conversation", "")
    shared = {key: value for key, value in metadata.items() if value}
    made_up = f"live-{uuid.uuid4().hex[:12]}"
    return cleaned(Conversation(said.turns, name or made_up, shared, named=bool(name)))


def _is_traffic(exchange: Exchange) -> bool:
    """A reply that only calls a tool has no speech. The next call brings it as history."""
    return exchange.endpoint != _DRAFTS and bool(exchange.reply)


def _tenant(exchange: Exchange) -> str | None:
    return exchange.labels.get("tenant") if exchange.tenant is None else exchange.tenant
