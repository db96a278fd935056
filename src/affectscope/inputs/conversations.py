"""What a conversation is: the one place that gives it its key and its labels."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from affectscope.core.credentials import without_credentials
from affectscope.core.labels import LABELS, fold_label
from affectscope.core.transcript import USER, Conversation, Turn

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_runs = itertools.count(1)


def prepared(conversations: Iterable[Conversation]) -> Iterator[Conversation]:
    """Conversations that were built by hand, as a `Log` would have given them.

    The originals are left alone, and what a `Log` gave passes straight through.
    """
    run = next(_runs)
    for number, given in enumerate(conversations, 1):
        if given.prepared:
            yield given
            continue
        turns = [Turn(turn.text, turn.role, turn.metadata) for turn in given.turns]
        conversation = replace(given, turns=turns)
        if not conversation.id:
            conversation.id, conversation.named = f"#{number}", False
            conversation.source = conversation.source or f"run {run}"
        for piece in by_tenant(cleaned(conversation)):
            carry_labels(piece, {})
            yield piece


def saved_identity(conversation: Conversation) -> dict[str, Any]:
    """The keys that a saved turn needs, beside its metadata, to find its conversation again."""
    saved: dict[str, Any] = {"conversation": conversation.id}
    if not conversation.named:
        saved["named"] = False
    if conversation.source_label:
        saved["source"] = conversation.source_label
    return saved


def restored(row: Mapping[str, Any], turn: Turn, number: int, file: str) -> Conversation:
    """The piece that one saved turn is. Neighbouring pieces with one `key` may be joined."""
    label = str(row.get("source") or "")
    conversation = Conversation(
        [turn],
        str(row["conversation"]),
        first_turn=number,
        source=f"{file}/{label}" if label else file,
        named=row.get("named") is not False,
        source_label=label,
    )
    cleaned(conversation).prepared = True
    return conversation


def storable(text: str) -> str:
    """NUL and lone surrogates become U+FFFD, one for one, so that offsets hold."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def cleaned(conversation: Conversation) -> Conversation:
    """With text that any database or terminal will take, and no credential in its metadata."""
    conversation.id, conversation.source = storable(conversation.id), storable(conversation.source)
    conversation.source_label = storable(conversation.source_label)
    conversation.metadata = _clean_metadata(conversation.metadata)
    for turn in conversation.turns:
        turn.text, turn.role = storable(turn.text), turn.role and storable(turn.role)
        turn.metadata = _clean_metadata(turn.metadata)
    return conversation


def by_tenant(conversation: Conversation) -> list[Conversation]:
    """One piece for each tenant that its turns name, which is nearly always one piece."""
    tenant = conversation.metadata.get("tenant")
    given = [turn.metadata.get("tenant", tenant) for turn in conversation.turns]
    tenant = next((name for name in given if name is not None), None)
    if tenant is None:
        return [conversation]
    pieces: dict[str, Conversation] = {}
    for turn, own in zip(conversation.turns, given, strict=True):
        tenant = tenant if own is None else own
        if (folded := fold_label(tenant)) not in pieces:
            shared = conversation.metadata | {"tenant": tenant}
            pieces[folded] = replace(conversation, turns=[], metadata=shared)
        pieces[folded].turns.append(turn)
    return list(pieces.values())


def carry_labels(piece: Conversation, before: Mapping[str, Any]) -> dict[str, Any]:
    """Give every turn its labels, and return those of the last. `before` is from earlier pieces.

    A turn keeps its own. A user's turn with none has those of the reply to it, and any other has
    its conversation's, or else those of the turn before.
    """
    piece.prepared = True
    last = dict(before)
    for name in LABELS:
        shared = piece.metadata.get(name)
        values = [turn.metadata.get(name) for turn in piece.turns]
        if values.count(None) == len(values):
            if (value := last.get(name) if shared is None else shared) is not None:
                piece.metadata[name] = last[name] = value
            continue
        for at in reversed(range(len(values) - 1)):
            if values[at] is None and piece.turns[at].role == USER:
                values[at] = values[at + 1]
        last.setdefault(name, next(value for value in values if value is not None))
        for turn, value in zip(piece.turns, values, strict=True):
            last[name] = next(v for v in (value, shared, last[name]) if v is not None)
            if last[name] != shared:
                turn.metadata[name] = last[name]
    return last


def _clean_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """A copy, in which a label is under its usual name, and a blank one is absent."""
    if not metadata:
        return {}
    clean = {}
    for key, value in _storable_values(without_credentials(metadata)).items():
        name = str(key).strip().lower()
        if name not in LABELS:
            clean[key] = value
        elif fold_label(value) and (key == name or name not in clean):
            clean[name] = value.strip() if isinstance(value, str) else value
    return clean


def _storable_values(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {_storable_values(key): _storable_values(item) for key, item in value.items()}
    return list(map(_storable_values, value)) if isinstance(value, list) else value
