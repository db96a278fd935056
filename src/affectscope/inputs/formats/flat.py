"""A row of a table, or a flat JSON object: one text, or a prompt and its reply."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from affectscope.core.labels import fold_label
from affectscope.core.transcript import (
    ASSISTANT,
    FILTERED,
    NO_CONTENT,
    SYSTEM,
    UNSPOKEN_ROLES,
    USER,
    Conversation,
    Turn,
    message_turn,
    was_filtered,
)
from affectscope.inputs.calls import turns_in
from affectscope.inputs.layout import Layout, lookup, metadata_of
from affectscope.inputs.messages import payload_steps
from affectscope.inputs.records import UnusableRecordError, as_name

_ONE_CONVERSATION = "1"
_REMEMBERED_PROMPTS = 5000


def parser_for(
    sample: Mapping[str, Any], layout: Layout
) -> Callable[[Mapping[str, Any]], Conversation] | None:
    columns = _speech_columns(sample, layout)
    if not columns:
        return None
    role_column = layout.column("role", sample)
    id_column = layout.column("conversation", sample)
    # Rows that take turns, with nothing to group them by, are one conversation.
    in_dialogue = role_column is not None and None in columns.values()
    if id_column is None and not in_dialogue:
        id_column = "id"
    used = [*columns, role_column, id_column, *(["reading", "turn"] * ("reading" in sample))]
    names = _Names(fills_down=in_dialogue)
    prompts = _SystemPrompts()

    def parse(record: Mapping[str, Any]) -> Conversation:
        name = names.of(lookup(record, id_column)) if id_column else _ONE_CONVERSATION
        speaker = layout.role_of(lookup(record, role_column))
        said = [(role or speaker, lookup(record, column)) for column, role in columns.items()]
        texts = [_text(cell, role, layout) for role, cell in said]
        metadata = metadata_of(record, used)
        turns = []
        for (role, _), text in zip(said, texts, strict=True):
            if role == SYSTEM:
                prompts.note(name, metadata, text or "")
            elif role in UNSPOKEN_ROLES or (
                record.get("tool_calls") and len(said) == 1 and not text
            ):
                continue
            elif all(other is None for other in texts) and role != ASSISTANT:
                raise UnusableRecordError(f"no text under '{next(iter(columns))}'")
            else:
                turn = Turn(text or "", role, prompts.of(name, metadata) | metadata)
                if role == ASSISTANT and was_filtered(metadata):
                    turn.metadata["unread"] = FILTERED
                elif role == ASSISTANT and text is None and not turn.failed:
                    turn.metadata["unread"] = NO_CONTENT
                turns.append(turn)
        return Conversation(turns, name, named=id_column is not None)

    return parse


class _SystemPrompts:
    """The latest system row of each recent conversation, since their rows may be interleaved."""

    def __init__(self) -> None:
        self._prompts: OrderedDict[tuple[str, str], str] = OrderedDict()

    def note(self, name: str, metadata: Mapping[str, Any], text: str) -> None:
        if name:
            self._prompts[key := (name, fold_label(metadata.get("tenant")))] = text
            self._prompts.move_to_end(key)
        if len(self._prompts) > _REMEMBERED_PROMPTS:
            self._prompts.popitem(last=False)

    def of(self, name: str, metadata: Mapping[str, Any]) -> dict[str, str]:
        if not self._prompts:
            return {}
        tenant = fold_label(metadata.get("tenant"))
        text = self._prompts.get((name, tenant)) or self._prompts.get((name, ""))
        return {"system": text} if text else {}


class _Names:
    """A spreadsheet may give an id on a conversation's first row only, as merged cells do."""

    def __init__(self, *, fills_down: bool) -> None:
        self._fills_down, self._last = fills_down, ""

    def of(self, cell: Any) -> str:
        name = as_name(cell)
        if name and name == self._last:
            self._fills_down = False  # here every row has its id, so a blank means none
        self._last = name or (self._last if self._fills_down else "")
        return self._last


def _text(cell: Any, role: str | None, layout: Layout) -> str | None:
    if isinstance(cell, dict | list) and role in (USER, ASSISTANT):
        turns = turns_in(payload_steps(cell, role, layout))
        if said := [turn.text for turn in turns if turn.role == role and not turn.unread]:
            return "\n".join(said)
    turn = message_turn({"content": cell}, ASSISTANT if role == ASSISTANT else USER)
    return None if turn is None or turn.metadata else turn.text  # it has metadata only if unread


def _speech_columns(sample: Mapping[str, Any], layout: Layout) -> dict[str, str | None]:
    """Each column that holds speech, with the role that it implies."""
    text, prompt, reply = (layout.column(name, sample) for name in ("text", "prompt", "reply"))
    chosen: dict[str | None, str | None]
    if layout.text:
        chosen = {text: USER, reply: ASSISTANT} if layout.reply else {text: None}
    elif layout.prompt or layout.reply or (reply and not (text and layout.column("role", sample))):
        # Beside a reply, "message" is the prompt, and "user" is then only a name.
        asked = layout.prompt or (
            text if text and str(prompt).lower() in ("none", "user") else prompt
        )
        chosen = {asked: USER, reply: ASSISTANT}
    elif text:
        chosen = {text: None}
    else:
        chosen = {prompt: USER} if str(prompt).lower() != "user" else {}
    return {
        column: role
        for column, role in chosen.items()
        if column and (column in sample or lookup(sample, column) is not None)
        if _text(lookup(sample, column) or "", role, layout) is not None
    }
