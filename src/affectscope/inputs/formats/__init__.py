"""Shapes of record, and choosing among them from a file's first records.

To add one, write a function that gives a parser for a sample record, and list it in `FORMATS`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from affectscope.core.files import UnrelatedFileError
from affectscope.inputs.calls import Parser
from affectscope.inputs.formats import (
    chatgpt,
    flat,
    langfuse,
    openai,
    otel,
    sharegpt,
)
from affectscope.inputs.layout import USUAL_NAMES, Layout, lookup
from affectscope.inputs.records import decoded

# A parser for records like the one given, or None where they are not of this format.
Format = Callable[[Mapping[str, Any], Layout], Parser | None]

# Tried in this order, so the most particular come first.
FORMATS: dict[str, Format] = {
    "otel": otel.otlp_parser,
    "openinference": otel.openinference_parser,
    "chatgpt": chatgpt.parser_for,
    "sharegpt": sharegpt.parser_for,
    "anthropic": openai.anthropic_parser,
    "openai": openai.parser_for,
    "langfuse": langfuse.parser_for,
    "flat": flat.parser_for,
}


_BY_COLUMN = ("openai", "flat")  # the formats in which a flag can name the text


def recognise(
    name: str, objects: Sequence[Mapping[str, Any]], layout: Layout
) -> tuple[str, Parser]:
    keys = list(dict.fromkeys(key for value in objects for key in value))
    found = ", ".join(" ".join(key.split())[:40] for key in keys[:20]) or "no keys"
    # With a list of messages, these flags may name keys inside a message.
    lists = (decoded(lookup(value, layout.column("messages", value))) for value in objects)
    nested = any(isinstance(messages, list) for messages in lists)
    for purpose in USUAL_NAMES:
        column = getattr(layout, purpose)
        if not column or (nested and purpose in ("text", "role", "time")):
            continue
        if all(lookup(value, column) is None for value in objects):
            raise UnrelatedFileError(
                f"{name}: no '{column}' among {found}. Check --{purpose}-column."
            )
    # Optional keys may be missing from the first record, so the fullest is tried first.
    candidates = sorted(objects, key=len, reverse=True)
    for format_name in _formats_to_try(layout):
        for value in candidates:
            if parse := FORMATS[format_name](value, layout):
                return format_name, parse
    if layout.format in FORMATS and layout.format != "flat":
        raise UnrelatedFileError(
            f"{name} is not in the {layout.format} format: its keys are {found}. "
            f"Leave out --format, or choose among {', '.join(FORMATS)}."
        )
    raise UnrelatedFileError(
        f"{name}: no text column among {found}. Name it with --text-column or --messages-column, "
        f"or use a known format: {', '.join(FORMATS)}, or lines for a list with no header."
    )


def _formats_to_try(layout: Layout) -> Sequence[str]:
    if layout.format in FORMATS:
        return [layout.format]
    if layout.prompt or layout.reply:
        return _BY_COLUMN[::-1]
    return _BY_COLUMN if layout.text or layout.messages else list(FORMATS)
