"""A row of a table, or a flat JSON object: one text, or a prompt and its reply."""

from collections.abc import Callable, Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, SYSTEM, TOOL, USER, Conversation, Turn
from affectscope.inputs.layout import Layout, lookup, metadata_of
from affectscope.inputs.records import UnusableRecordError
from affectscope.inputs.steps import message_steps
from affectscope.inputs.values import as_name

_ONE_CONVERSATION = "1"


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
    system: dict[str, str] = {}  # the last prompt, by its conversation

    def parse(record: Mapping[str, Any]) -> Conversation:
        nonlocal system
        name = names.of(lookup(record, id_column)) if id_column else _ONE_CONVERSATION
        speaker = layout.role_of(lookup(record, role_column))
        said = [(role or speaker, lookup(record, column)) for column, role in columns.items()]
        texts = [_text(cell, role) for role, cell in said]
        turns = []
        for (role, _), text in zip(said, texts, strict=True):
            if role == SYSTEM:
                system = {name: text} if name and text else {}
            elif role == TOOL or (record.get("tool_calls") and len(said) == 1 and not text):
                continue
            elif all(other is None for other in texts):
                raise UnusableRecordError(f"no text under '{next(iter(columns))}'")
            else:
                prompt = {"system": system[name]} if name in system else {}
                turns.append(Turn(text or "", role, prompt | metadata_of(record, used)))
        return Conversation(turns, name, named=id_column is not None)

    return parse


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


def _text(cell: Any, role: str | None) -> str | None:
    steps = message_steps({"content": cell}, ASSISTANT if role == ASSISTANT else USER)
    return next((step.text for step in steps if isinstance(step, Turn)), None)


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
        if _text(lookup(sample, column) or "", role) is not None
    }
